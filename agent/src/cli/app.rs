//! `app add`: writes the drop-in, says what the app's own config needs, and tries the hooks.

use super::{Context, Output, follow::follow, queries};
use crate::base::{Name, Result, text};
use crate::config::App;
use crate::daemon::load;
use crate::protocol::command::Request;
use crate::protocol::status::{ModelStatus, State, Status};
use crate::records::Slot;
use crate::setup::advice::advice;
use crate::setup::app::{self, AppFlags, Kind};
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add an app to the config, say what its own config needs, and try its hooks
    Add(Box<AppFlags>),
    /// Write an app's files again, reload it, and have it confirm the live engines
    Try {
        /// The app's name in the config
        name: Name,
    },
}

fn only_model(context: &Context) -> Result<Vec<Name>> {
    let status = queries::current_status(context)?;
    let mut names: Vec<_> =
        status.models.into_iter().filter(|it| it.set.is_none()).map(|it| it.name).collect();
    names.dedup();
    match names.len() {
        1 => Ok(names),
        0 => fail!(BadArguments, "there is no model here yet, so name the app's with --model"),
        _ => fail!(BadArguments, "name the app's models with --model; there are {}", text::join(names, ", ")),
    }
}

fn advise(context: &Context, flags: &AppFlags, app: &App) -> Result<Vec<String>> {
    let (store, mut all) = (context.store(), Vec::new());
    let world = load::world(context.config.clone(), &store)?;
    for model in &app.models {
        let slot = Slot { model: model.clone(), runtime: app.runtime.clone() };
        let (view, folder) = (world.view(&slot), store.live_folder(&slot));
        let opens_members = !matches!(flags.kind, Kind::Python | Kind::Cpp);
        match view.stored.live() {
            Some(set) if set.is_set() && opens_members => {
                all.extend(set.members.iter().map(|(model, member)| {
                    advice(
                        flags.kind,
                        &flags.name,
                        app,
                        &folder.join(model),
                        view.member_engine(model, member),
                    )
                }))
            }
            live => all.push(advice(flags.kind, &flags.name, app, &folder, live)),
        }
    }
    all.dedup();
    Ok(all)
}

/// The agent runs the hooks, so they have the rights that they will have after a switch.
fn try_hooks(context: &Context, model: &Name, app: &App, is_told: bool) -> Result<Option<ModelStatus>> {
    let attend = Request::Attend { model: model.clone() };
    let order = if is_told { Request::Announce { model: model.clone() } } else { attend.clone() };
    let (client, status) = context.connector().call(&order)?;
    let has_ended = |status: &Status| !status.of(model).any(|it| it.busy && it.state == State::Confirming);
    let status = follow(context, client, status, &attend, has_ended)?;
    Ok(status.of(model).find(|entry| entry.runtime == app.runtime && entry.version.is_some()).cloned())
}

/// What came of the hooks for each model, and the same in words.
fn try_app(context: &Context, app: &App, is_told: bool) -> Result<(Vec<ModelStatus>, String)> {
    let (mut tried, mut lines) = (Vec::new(), Vec::new());
    for model in &app.models {
        let entry = try_hooks(context, model, app, is_told)?;
        let untried = || "it has no live engine yet, so the hooks were not tried".into();
        lines.push(format!("{model}: {}", entry.as_ref().map_or_else(untried, |entry| entry.reason.clone())));
        tried.extend(entry);
    }
    Ok((tried, lines.join("\n")))
}

pub fn app(context: &Context, command: &Command) -> Result<Output> {
    let (tried, output) = match command {
        Command::Add(flags) => {
            let models = if flags.models.is_empty() { only_model(context)? } else { flags.models.clone() };
            let (path, app) = app::add(context.config_file.as_deref(), flags, &models)?;
            context.ask::<bool>(&Request::Reload)?;
            // The agent tells a new app by itself.
            let is_told = context.config.apps.get(&flags.name).is_some_and(|old| old.layout == app.layout);
            let (tried, outcome) = try_app(context, &app, is_told)?;
            let advice = advise(context, flags, &app)?.join("\n");
            let json = json!({"name": flags.name, "config": path, "advice": advice, "models": tried});
            (tried, Output::new(json, format!("wrote {}\n\n{advice}\n\n{outcome}", path.display()))?)
        }
        Command::Try { name } => {
            let unknown =
                || error!(BadArguments, "the config has no app called {name}; `stoker app add` adds one");
            let (tried, outcome) =
                try_app(context, context.config.apps.get(name).ok_or_else(unknown)?, true)?;
            let json = json!({"name": name, "models": tried});
            (tried, Output::new(json, outcome)?)
        }
    };
    Ok(output.failing(tried.into_iter().find_map(|entry| entry.unconfirmed)))
}
