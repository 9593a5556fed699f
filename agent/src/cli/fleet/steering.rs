//! The commands that move a recorded rollout on, steer it, wait for it, or undo it.

use super::args::{Advance, Rollback, Steer, Wait};
use super::rollout::{describe_event, topic};
use super::status::describe_failures;
use crate::base::{Name, Result, heap, text};
use crate::cli::output::{or_dash, printable, table};
use crate::cli::{Context, Output, follow::Display, operator::signing_key};
use crate::config::Config;
use crate::fleet::changes::{Change, Steering};
use crate::fleet::controller::{self, Controller};
use crate::fleet::rollback::{self, Move};
use crate::fleet::rollout::{Event, leases, wait};
use crate::fleet::{editor, file::FleetFile, observer::Observer};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Instant;

pub fn steer(config: &Config, Steer { model, key }: Steer, steering: Steering) -> Result<Output> {
    let change = Change::Steer(steering, leases::now());
    let applied = editor::apply(config, &signing_key(&key.key)?, &model, &change, key.skip_checks)?;
    Output::new(&applied, &applied.message)
}

pub fn rollback(config: &Config, args: Rollback) -> Result<Output> {
    let (model, rollback) =
        (&args.model, rollback::Rollback { to: args.to, select: args.select.to_selector()? });
    if let Some(key) = args.key.filter(|_| !args.dry_run) {
        let change = Change::Rollback(rollback);
        let applied = editor::apply(config, &signing_key(&key)?, model, &change, args.skip_checks)?;
        return Output::new(&applied, &applied.message);
    }
    let before = FleetFile::read(config)?.contents;
    let mut after = before.clone();
    let message = rollback.apply(model, &mut after)?;
    let moves = rollback::moves(model, &before, &after, &Observer::open(&config.mqtt, &before)?.census);
    let row = |it: &Move| {
        let devices = text::excerpt(&text::join(&it.devices, ", "));
        [or_dash(it.from.as_ref()), or_dash(it.to.as_ref()), it.devices.len().to_string(), devices]
    };
    let devices = match moves.is_empty() {
        true => "no device that has reported would change\n".into(),
        false => table(["FROM", "TO", "COUNT", "DEVICES"], moves.iter().map(row)),
    };
    let text = format!("{devices}without --dry-run, {message}; nothing was published");
    Output::new(json!({"message": message, "moves": moves}), text)
}

pub fn advance(context: &Context, Advance { key, setup }: Advance) -> Result<Output> {
    let mut display = Display::new(context);
    let mut tell = |model: &Name, event: Event| {
        let message = printable(&format!("{model}: {}", describe_event(&event)));
        display.show(&message, &message, None)
    };
    let (rollouts, untold) =
        controller::advance(&context.config, &signing_key(&key.key)?, &setup, key.skip_checks, &mut tell)?;
    let line =
        |it: &controller::Advanced| format!("{} {}: {}\n", it.name, or_dash(it.version.as_ref()), it.state);
    let text = if rollouts.is_empty() {
        "no rollout is under way".into()
    } else {
        rollouts.iter().map(line).collect::<String>()
    };
    let error = rollouts.iter().find_map(|it| Some(it.error.clone()?.about(&it.name)));
    Ok(Output::new(json!({"rollouts": rollouts}), text)?.failing(error.or(untold.into_iter().next())))
}

pub fn controller(
    config: &Config,
    Advance { key, setup }: Advance,
    listen: Option<std::net::SocketAddr>,
) -> Result<Output> {
    heap::share_one_arena();
    let (started, mut logged) = (Instant::now(), BTreeMap::new());
    let mut tell = |model: &Name, event: Event| {
        let message = printable(&describe_event(&event));
        let topic = topic(&event, &message, started);
        if logged.insert(model.clone(), topic.clone()) != Some(topic) {
            tracing::info!("{model}: {message}");
        }
    };
    Controller::run(config, &signing_key(&key.key)?, &setup, key.skip_checks, listen, &mut tell)?;
    Output::new(json!({}), "")
}

pub fn wait(context: &Context, args: Wait) -> Result<Output> {
    let mut display = Display::new(context);
    let waited = wait::wait(&context.config, &args.model, args.version.as_ref(), args.timeout, |record| {
        display.show(&record.describe(), &record.describe(), None)
    })?;
    let late = match waited.late.len() {
        0 => String::new(),
        count => format!(", with {count} late device(s)"),
    };
    let text = format!("{} {} is {}{late}\n", waited.name, or_dash(waited.version.as_ref()), waited.outcome);
    Ok(Output::new(&waited, text + &describe_failures(&waited.failures))?.failing(waited.error))
}
