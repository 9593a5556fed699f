//! Starts an agent: as the daemon, or as one command's helper.

use super::{Context, Output};
use crate::base::{Code, Result, heap};
use crate::config::{self, Config};
use crate::daemon::{Agent, Event, Role, owner::become_owner};
use crate::protocol::command::{self, Reply, Request};
use crate::protocol::status::Status;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::process::ExitCode;
use std::sync::Arc;
use std::{path::Path, time::Duration};

fn open(config: Arc<Config>, config_file: Option<&Path>, role: Role) -> Result<Agent> {
    let agent = Agent::open(config, config_file, role).map_err(|error| match error.code {
        Code::PermissionDenied => {
            error!(PermissionDenied, "{error}; use sudo, or set state_dir in a --config file")
        }
        _ => error,
    })?;
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let events = agent.events();
    std::thread::spawn(move || {
        // A helper ends with its command, which under nohup outlives a hang-up.
        for signal in signals.forever().filter(|signal| *signal != SIGHUP || role == Role::Daemon) {
            let _ = events.send(if signal == SIGHUP { Event::Reload } else { Event::Stop });
        }
    });
    Ok(agent)
}

pub fn run(context: &Context) -> Result<Output> {
    let state_dir = &context.config.state_dir;
    heap::share_one_arena();
    become_owner(state_dir)?;
    let (mut said_so, mut named_fault) = (false, false);
    let agent = loop {
        match open(context.config.clone(), context.config_file.as_deref(), Role::Daemon) {
            Err(error) if error.code == Code::Busy => {}
            // Apps have their engines meanwhile, and nothing may be there to start the daemon again.
            Err(error) if error.code.is_disk_fault() => {
                if !std::mem::replace(&mut named_fault, true) {
                    tracing::error!("waiting until the disk takes writes: {error}");
                }
                std::thread::sleep(Duration::from_secs(1));
                continue;
            }
            opened => break opened?,
        }
        if context.ask(&Request::Status)?.is_some_and(|status: Status| status.daemon) {
            fail!(Busy, "a daemon is running on {} already", state_dir.display());
        }
        if !std::mem::replace(&mut said_so, true) {
            tracing::info!("waiting for a command that is using {}", state_dir.display());
        }
        std::thread::sleep(Duration::from_millis(200));
    };
    tracing::info!("stoker {} is ready in {}", env!("CARGO_PKG_VERSION"), state_dir.display());
    agent.run();
    Output::new(serde_json::json!({}), "")
}

pub fn reload(context: &Context) -> Result<Output> {
    let reloaded = context.ask::<bool>(&Request::Reload)?.is_some();
    // systemd sets this for ExecReload, so the daemon is there, but in another folder.
    if !reloaded && std::env::var_os("MAINPID").is_some() {
        fail!(BadConfig, "a new state_dir needs a restart");
    }
    let text =
        if reloaded { "the new config is in force" } else { "the config is valid; no daemon is running" };
    let warnings = context.ask(&Request::Status)?.map(|status: Status| status.warnings).unwrap_or_default();
    let text = text.to_owned() + &super::queries::describe_warnings(&warnings);
    Output::new(serde_json::json!({"reloaded": reloaded, "warnings": warnings}), text)
}

/// Greets its parent on standard output, and works until its standard input ends.
pub fn helper(config_file: Option<&Path>) -> ExitCode {
    let opened = config::load::load(config_file).and_then(|config| {
        become_owner(&config.state_dir)?;
        open(config.into(), config_file, Role::Helper)
    });
    let greeting =
        opened.as_ref().map_or_else(|error| Reply::Error(error.clone()), |_| Reply::Ok(true.into()));
    let (Ok(()), Ok(agent)) = (command::send(std::io::stdout(), &greeting), opened) else {
        return ExitCode::FAILURE;
    };
    let events = agent.events();
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        events.send(Event::Stop).is_ok()
    });
    agent.run();
    ExitCode::SUCCESS
}
