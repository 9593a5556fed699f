//! The commands that change something on the device.

use super::follow::follow;
use super::{Context, Output, args::Hold, queries};
use crate::base::{Bytes, Code, Name, Result};
use crate::daemon::outcome::{Goal, Ordered};
use crate::pack::draft::Notes;
use crate::protocol::command::Request;
use crate::protocol::status::Status;
use crate::socket::client::Client;
use crate::store::gc::Collected;
use serde_json::json;

/// Waits until the model has come as far as it can, and says how that is.
pub fn await_outcome(
    context: &Context,
    client: Client,
    order: &Ordered,
    status: Status,
    no_wait: bool,
    notes: &Notes,
) -> Result<Output> {
    if no_wait {
        if !context.json && client.has_helper() && !order.has_ended(&status) {
            tracing::warn!("no daemon is running, so the work waits for one, or for `stoker sync`");
        }
        let failure = status.of(order.model).find_map(|entry| entry.error.clone());
        return queries::conclude(context, &status, order.model, failure, notes);
    }
    let resume = Request::Attend { model: order.model.clone() };
    let status = follow(context, client, status, &resume, |status| order.has_ended(status))?;
    queries::conclude(context, &status, order.model, order.failure(&status), notes)
}

pub fn start(context: &Context, request: Request, no_wait: bool) -> Result<Output> {
    let model = request.model().ok_or_else(|| error!(BadArguments, "name a model"))?;
    let goal = match request {
        Request::Rebuild { .. } => Goal::rebuilt(context.store(), model)?,
        Request::Activate { .. } => Goal::Live,
        _ => Goal::Ready,
    };
    let (client, status) = context.connector().call(&request)?;
    await_outcome(context, client, &Ordered::new(model, &status, goal), status, no_wait, &Notes::default())
}

/// Gives an order, and waits only while the link changes and the apps reload.
fn switch<'a>(context: &Context, request: &Request, model: &'a Name) -> Result<(Ordered<'a>, Status)> {
    let (store, attend) = (context.store(), Request::Attend { model: model.clone() });
    let links = || -> Vec<_> {
        let slots = store.slots().into_iter().filter(|slot| slot.model == *model);
        slots.map(|slot| store.live_folder(&slot).read_link().ok()).collect()
    };
    // An agent that is killed may have obeyed without answering, and a second rollback would go further back.
    let mut before = None;
    let (client, status) = context.connector().with_agent(|client| {
        let is_obeyed = *before.get_or_insert_with(links) != links();
        client.call(if is_obeyed { &attend } else { request })
    })?;
    let order = Ordered::new(model, &status, Goal::Live);
    follow(context, client, status, &attend, |status| order.has_switched(status))
        .map(|status| (order, status))
}

pub fn rollback(context: &Context, model: Name, runtime: Option<Name>) -> Result<Output> {
    let (order, status) = switch(context, &Request::Rollback { model: model.clone(), runtime }, &model)?;
    queries::conclude(context, &status, &model, order.rollback_failure(&status), &Notes::default())
}

pub fn remove(context: &Context, model: Name) -> Result<Output> {
    let (_, status) = switch(context, &Request::Remove { model: model.clone() }, &model)?;
    let failure = status.of(&model).find_map(|entry| match entry.wanted_release {
        Some(_) => Some(error!(Superseded, "another order came before {model} was removed")),
        None => entry.error.clone(),
    });
    let text = if failure.is_none() {
        format!("removed {model}; `stoker gc` frees the rest of its files")
    } else {
        String::new()
    };
    Ok(Output::new(json!({"name": model, "removed": failure.is_none()}), text)?.failing(failure))
}

pub fn unpin(context: &Context, model: Name) -> Result<Output> {
    context.connector().call::<Status>(&Request::Unpin { model: model.clone() })?;
    Output::new(json!({"name": model, "pinned": false}), format!("{model} follows the fleet again"))
}

pub fn gc(context: &Context) -> Result<Output> {
    let (_, done): (_, Collected) = context.connector().call(&Request::Gc)?;
    let text = format!(
        "freed {} and removed {} engine(s); {} is kept",
        Bytes(done.freed_bytes),
        done.engines_removed,
        Bytes(done.kept_bytes)
    );
    Output::new(done, text)
}

pub fn hold(context: &Context, Hold { length, name, release }: Hold) -> Result<Output> {
    let request = if release {
        Request::Release { name }
    } else {
        Request::Hold { name: name.unwrap_or_else(Name::default_name), milliseconds: length.0 }
    };
    let (_, status): (_, Status) = context.connector().call(&request)?;
    let text =
        if status.holds.is_empty() { "nothing is held".into() } else { queries::describe_holds(&status) };
    Output::new(json!({"holds": status.holds}), text)
}

/// An unreachable broker and a replayed message are normal, and no failure.
pub fn sync(context: &Context) -> Result<Output> {
    let (client, status) = context.connector().call(&Request::Sync)?;
    let status = follow(context, client, status, &Request::Sync, |status| !status.busy)?;
    let failed = status.models.iter().find_map(|entry| Some(entry.error.clone()?.about(&entry.name)));
    let failure = failed.or(status.refused.clone().filter(|refusal| refusal.code != Code::StaleGeneration));
    Ok(Output::new(&status, queries::describe(&status))?.failing(failure))
}
