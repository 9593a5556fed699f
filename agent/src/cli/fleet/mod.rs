//! `fleet`: the operator's commands.

pub mod args;
mod devices;
mod filter;
mod flags;
mod history;
mod pull;
mod questions;
mod rollout;
mod status;
mod steering;
mod together;
mod trust;

use super::{Context, Output, operator::signing_key};
use crate::base::{Name, Result, text};
use crate::fleet::changes::{Change, Steering};
use crate::fleet::editor::{self, Extent};
use crate::fleet::{enrolment, overrides, serve::Server};
use crate::protocol::orders::Order;
use args::{Fleet, Key};
use serde_json::json;

/// The typed arguments have neither the command's name nor `--message`, which all the commands share.
fn state_purpose() {
    let matches = super::command().get_matches();
    if let Some((name, matches)) = matches.subcommand_matches("fleet").and_then(|fleet| fleet.subcommand()) {
        let message = matches.get_one::<String>("message").map(|message| text::excerpt(message));
        crate::fleet::history::set_purpose(name.into(), message.filter(|message| !message.is_empty()));
    }
}

pub fn fleet(context: &Context, command: Fleet) -> Result<Output> {
    state_purpose();
    let config = &*context.config;
    let change = |model: Name, key: Key, change| {
        let applied = editor::apply(config, &signing_key(&key.key)?, &model, &change, key.skip_checks)?;
        Output::new(&applied, &applied.message)
    };
    let order = |order, args: args::Order| change(args.model, args.key, Change::Order(order, args.device));
    match command {
        Fleet::Rollout(args) => rollout::rollout(context, *args),
        Fleet::Status(args) => status::status(context, &args),
        Fleet::History(args) => history::history(config, &args),
        Fleet::Classes => status::classes(config),
        Fleet::Why { device, model, key } => questions::why(config, &device, model.as_ref(), key.as_deref()),
        Fleet::Logs { device, model, key } => questions::logs(config, &device, &model, &key),
        Fleet::Advance(args) => steering::advance(context, args),
        Fleet::Controller { args, listen } => steering::controller(config, args, listen),
        Fleet::Wait(args) => steering::wait(context, args),
        Fleet::Pause(args) => steering::steer(config, args, Steering::Pause),
        Fleet::Resume(args) => steering::steer(config, args, Steering::Resume),
        Fleet::Abort(args) => steering::steer(config, args, Steering::Abort),
        Fleet::Promote { args, force } => steering::steer(config, args, Steering::Promote { force }),
        Fleet::Rollback(args) => steering::rollback(config, args),
        Fleet::Pin { device, model, version, key } => change(model, key, Change::Pin { device, version }),
        Fleet::Unpin { device, model, key } => change(model, key, Change::Unpin { device }),
        Fleet::Remove { model, select, key } => change(model, key, Change::Remove(select.to_selector()?)),
        Fleet::Retry(args) => order(Order::Retry, args),
        Fleet::Rebuild(args) => order(Order::Rebuild, args),
        Fleet::BuildNow(args) => order(Order::BuildNow, args),
        Fleet::Cancel(args) => order(Order::Cancel, args),
        Fleet::ClearOverride { device, model, key } => {
            let generation =
                overrides::clear(config, &signing_key(&key.key)?, &device, &model, key.skip_checks)?;
            let text = format!("{device} is ordered to end its local override of {model}");
            Output::new(json!({"device": device, "generation": generation, "message": text}), text)
        }
        Fleet::Pull(args) => pull::pull(context, &args),
        Fleet::Trust(command) => trust::trust(config, command),
        Fleet::Publish { force, key: Key { key, skip_checks } } => {
            let extent = if force { Extent::Overruling } else { Extent::Everything };
            let (generation, documents) = editor::publish(config, &signing_key(&key)?, extent, skip_checks)?;
            let text = format!("published {documents} document(s); the fleet is at generation {generation}");
            Output::new(json!({"generation": generation, "documents": documents}), text)
        }
        Fleet::Enroll(args) => devices::enroll(config, &args),
        Fleet::Replace(args) => devices::replace(config, &args),
        Fleet::Label(args) => devices::label(config, &args),
        Fleet::Forget { device } => {
            enrolment::forget(config, &device)?;
            let text = format!("forgot {device}; it appears again, not enrolled, if it ever reports");
            Output::new(json!({"device": device}), text)
        }
        Fleet::Serve { folders } => {
            Server::open(&config.mqtt, folders)?.run().and(Output::new(json!({}), ""))
        }
    }
}
