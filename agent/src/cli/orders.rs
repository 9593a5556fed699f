//! The commands that change something on the device.

use super::follow::follow;
use super::{Context, Output, args::Hold, queries};
use crate::base::{Bytes, Code, Error, Name, Result, text};
use crate::daemon::load;
use crate::pack::draft::Notes;
use crate::protocol::command::Request;
use crate::protocol::status::{ModelStatus, State, Status};
use crate::records::Slot;
use crate::socket::client::Client;
use crate::store::gc::Collected;
use serde_json::json;

fn of_model<'a>(status: &'a Status, model: &'a Name) -> impl Iterator<Item = &'a ModelStatus> {
    status.models.iter().filter(move |entry| entry.name == *model)
}

/// Runs `work` again if it went to another command's helper, and that one stopped before answering.
pub fn with_agent<T>(
    context: &Context,
    mut work: impl FnMut(&mut Client) -> Result<T>,
) -> Result<(Client, T)> {
    loop {
        let mut client = context.connect()?;
        match work(&mut client) {
            Err(error) if error.code == Code::Cancelled && !client.has_helper() => {}
            done => return done.map(|done| (client, done)),
        }
    }
}

/// What a command that waits has asked for.
pub enum Goal {
    Live,
    /// Live, or staged.
    Ready,
    /// Live, and built since each slot's next engine had this sequence number.
    Rebuilt(Vec<(Slot, u64)>),
}

/// The entry of `ordered` whose release is no longer wanted in `status`.
fn overruled<'a>(ordered: &'a Status, status: &Status, model: &'a Name) -> Option<&'a ModelStatus> {
    of_model(ordered, model)
        .find(|asked| !of_model(status, model).any(|entry| entry.wanted_release == asked.wanted_release))
}

fn superseded(asked: &ModelStatus, what: &str) -> Error {
    let (name, version) = (&asked.name, text::or_unknown(asked.wanted.as_ref()));
    error!(
        Superseded,
        "another order came before version {version} of {name} was {what}; `stoker history {name}` shows what happened"
    )
}

/// Waits until the model has come as far as it can, and says how that is.
pub fn await_outcome(
    context: &Context,
    client: &mut Client,
    ordered: Status,
    model: &Name,
    goal: &Goal,
    no_wait: bool,
    notes: &Notes,
) -> Result<Output> {
    let has_ended = |entry: &ModelStatus| !entry.pending || (entry.error.is_some() && !entry.busy);
    if no_wait && !context.json && client.has_helper() && !of_model(&ordered, model).all(has_ended) {
        tracing::warn!("no daemon is running, so the work waits for one, or for `stoker sync`");
    }
    let resume = Request::Attend { model: model.clone() };
    let status = follow(context, client, ordered.clone(), &resume, |status| {
        match overruled(&ordered, status, model) {
            // What has gone live may yet be rolled back.
            Some(_) => !of_model(status, model).any(is_switching),
            None => no_wait || of_model(status, model).all(has_ended),
        }
    })?;
    let stuck = |entry: &ModelStatus| {
        (entry.state == State::Waiting && !no_wait).then(|| error!(OptionUnavailable, "{}", entry.reason))
    };
    let own_failure = of_model(&status, model)
        .find_map(|entry| entry.error.clone().or_else(|| stuck(entry)))
        .filter(|_| overruled(&ordered, &status, model).is_none());
    let is_reached = |asked: &ModelStatus| {
        let Some(entry) = of_model(&status, model).find(|entry| entry.runtime == asked.runtime) else {
            return false;
        };
        let is_staged = entry.state == State::Staged && entry.wanted_release == asked.wanted_release;
        let is_live = entry.release == asked.wanted_release;
        let is_new = |(slot, next): &(Slot, u64)| {
            slot.runtime != entry.runtime
                || context
                    .store()
                    .load_slot(slot)
                    .is_ok_and(|stored| stored.live().is_some_and(|live| live.sequence >= *next))
        };
        match goal {
            Goal::Live => is_live,
            Goal::Ready => is_live || is_staged,
            Goal::Rebuilt(before) => is_staged || (is_live && before.iter().all(is_new)),
        }
    };
    let missed = of_model(&ordered, model)
        .find(|asked| !no_wait && asked.state != State::Retired && !is_reached(asked));
    let what = if matches!(goal, Goal::Rebuilt(_)) { "rebuilt" } else { "live" };
    queries::conclude(
        context,
        &status,
        model,
        own_failure.or(missed.map(|asked| superseded(asked, what))),
        notes,
    )
}

pub fn start(context: &Context, request: Request, no_wait: bool) -> Result<Output> {
    let model = request.model().ok_or_else(|| error!(BadArguments, "name a model"))?;
    let goal = match request {
        Request::Rebuild { .. } => {
            let slots =
                load::stored_slots(&context.store())?.into_iter().filter(|(slot, _)| slot.model == *model);
            Goal::Rebuilt(slots.map(|(slot, stored)| (slot, stored.next_sequence())).collect())
        }
        Request::Activate { .. } => Goal::Live,
        _ => Goal::Ready,
    };
    let (mut client, status) = with_agent(context, |client| client.call(&request))?;
    await_outcome(context, &mut client, status, model, &goal, no_wait, &Notes::default())
}

fn is_switching(entry: &ModelStatus) -> bool {
    entry.busy && matches!(entry.state, State::Switching | State::Confirming)
}

/// Returns the status just after the order, and in the end.
/// Gives an order, and waits only while the link changes and the apps reload.
fn switch(context: &Context, request: &Request, model: &Name) -> Result<(Status, Status)> {
    let (store, attend) = (context.store(), Request::Attend { model: model.clone() });
    let links = || -> Vec<_> {
        let slots = store.slots().into_iter().filter(|slot| slot.model == *model);
        slots.map(|slot| store.live_folder(&slot).read_link().ok()).collect()
    };
    // An agent that is killed may have obeyed without answering, and a second rollback would go further back.
    let mut before = None;
    let (mut client, status): (_, Status) = with_agent(context, |client| {
        let is_obeyed = *before.get_or_insert_with(links) != links();
        client.call(if is_obeyed { &attend } else { request })
    })?;
    let ended = follow(context, &mut client, status.clone(), &attend, |status| {
        !of_model(status, model).any(is_switching)
    })?;
    Ok((status, ended))
}

pub fn rollback(context: &Context, model: Name, runtime: Option<Name>) -> Result<Output> {
    let (ordered, status) = switch(context, &Request::Rollback { model: model.clone(), runtime }, &model)?;
    let failure = match overruled(&ordered, &status, &model) {
        Some(asked) if of_model(&status, &model).all(|entry| entry.release != asked.wanted_release) => {
            Some(superseded(asked, "live again"))
        }
        _ => of_model(&status, &model).find_map(|entry| match entry.version == entry.wanted {
            true => entry.unconfirmed.clone(),
            false => entry.error.clone(),
        }),
    };
    queries::conclude(context, &status, &model, failure, &Notes::default())
}

pub fn remove(context: &Context, model: Name) -> Result<Output> {
    let (_, status) = switch(context, &Request::Remove { model: model.clone() }, &model)?;
    let failure = of_model(&status, &model).find_map(|entry| match entry.wanted_release {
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
    with_agent(context, |client| client.call::<Status>(&Request::Unpin { model: model.clone() }))?;
    Output::new(json!({"name": model, "pinned": false}), format!("{model} follows the fleet again"))
}

pub fn gc(context: &Context) -> Result<Output> {
    let (_, done): (_, Collected) = with_agent(context, |client| client.call(&Request::Gc))?;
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
    let (_, status): (_, Status) = with_agent(context, |client| client.call(&request))?;
    let text =
        if status.holds.is_empty() { "nothing is held".into() } else { queries::describe_holds(&status) };
    Output::new(json!({"holds": status.holds}), text)
}

/// An unreachable broker and a replayed message are normal, and no failure.
pub fn sync(context: &Context) -> Result<Output> {
    let (mut client, status) = with_agent(context, |client| client.call(&Request::Sync))?;
    let status = follow(context, &mut client, status, &Request::Sync, |status| !status.busy)?;
    let failed = status.models.iter().find_map(|entry| Some(entry.error.clone()?.about(&entry.name)));
    let failure = failed.or(status.refused.clone().filter(|refusal| refusal.code != Code::StaleGeneration));
    Ok(Output::new(&status, queries::describe(&status))?.failing(failure))
}
