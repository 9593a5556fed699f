//! The command line: arguments in, one `Output` out.

mod air_gap;
mod app;
mod args;
mod checks;
mod commands;
mod compare;
mod detect;
mod export;
mod fleet;
mod follow;
mod inspect;
mod install;
mod operator;
mod orders;
mod output;
mod queries;
mod service;
mod setup;

use crate::base::{Error, Result};
use crate::config::{self, Config};
use crate::pack::trtexec_flags;
use crate::protocol::command::Request;
use crate::socket::client::Connector;
use crate::store::Store;
use clap::Parser;
use clap::error::{ContextKind, ErrorKind};
use commands::{Cli, Command};
use output::Output;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use tracing::Level;

struct Context {
    config: Arc<Config>,
    config_file: Option<PathBuf>,
    json: bool,
}

impl Context {
    fn store(&self) -> Store {
        Store::at(&self.config.state_dir)
    }

    fn connector(&self) -> Connector {
        Connector { config: self.config.clone(), config_file: self.config_file.clone() }
    }

    /// Asks the agent, if one is running.
    fn ask<T: serde::de::DeserializeOwned>(&self, request: &Request) -> Result<Option<T>> {
        self.connector().ask(request)
    }
}

/// For man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => return refuse_usage(&usage),
    };
    start_logging(&cli.command);
    let json = cli.json;
    if matches!(cli.command, Command::Helper) {
        return service::helper(cli.config.as_deref());
    }
    output::finish(run(cli), json)
}

fn refuse_usage(usage: &clap::Error) -> ExitCode {
    let json = std::env::args_os().any(|word| word == "--json");
    let takes_recipe = std::env::args_os().any(|word| word == "install" || word == "create");
    let unknown = usage
        .get(ContextKind::InvalidArg)
        .filter(|_| takes_recipe && usage.kind() == ErrorKind::UnknownArgument);
    if let Some((flag, advice)) =
        unknown.and_then(|flag| Some((flag, trtexec_flags::advice(&flag.to_string())?)))
    {
        output::finish(Err(error!(BadArguments, "{flag} is a flag of trtexec; {advice}")), json);
        return ExitCode::from(2);
    }
    if !json || !usage.use_stderr() {
        usage.exit();
    }
    let ours = std::error::Error::source(usage).and_then(|cause| cause.downcast_ref::<Error>()).cloned();
    let message = usage.to_string();
    let message = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    output::finish(Err(ours.unwrap_or_else(|| error!(BadArguments, "{message}"))), json);
    ExitCode::from(2)
}

fn start_logging(command: &Command) {
    use fleet::args::Fleet::{Controller, Serve};
    let is_service = matches!(command, Command::Run | Command::Fleet(Serve { .. } | Controller { .. }));
    let level = std::env::var("STOKER_LOG").ok().and_then(|level| level.trim().parse().ok());
    let level = level.unwrap_or(if is_service { Level::INFO } else { Level::WARN });
    use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};
    // Libraries stay silent at every level, because their messages can hold whole URLs.
    let ours = Targets::new().with_target("stoker", level);
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    // The journal adds its own times, and a person at a terminal needs none.
    let timed = is_service && std::env::var_os("JOURNAL_STREAM").is_none();
    let lines = if timed { lines.boxed() } else { lines.without_time().boxed() };
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}

fn run(cli: Cli) -> Result<Output> {
    let context = &Context {
        config: Arc::new(config::load::load(cli.config.as_deref())?),
        config_file: cli.config,
        json: cli.json,
    };
    context.config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    match cli.command {
        Command::Detect { root } => detect::detect(context, root),
        Command::Inspect { file } => inspect::inspect(context, &file),
        Command::Compare(args) => compare::compare(&args),
        Command::Diagnose { log } => inspect::diagnose(&log),
        Command::Install(install) => install::install(context, &install),
        Command::List => queries::list(context),
        Command::Path { model, runtime } => queries::path(context, model, runtime),
        Command::Status => queries::status(context),
        Command::Why { model } => queries::why(context, &model),
        Command::Logs { model } => queries::show_logs(&crate::daemon::logs::last(&context.config, &model)?),
        Command::History { model, limit } => queries::history(context, model.as_ref(), limit),
        Command::Doctor { tensorrt } => checks::doctor(context, tensorrt),
        Command::App(command) => app::app(context, &command),
        Command::Rollback { model, runtime } => orders::rollback(context, model, runtime),
        Command::Rebuild { model, pace } => {
            orders::start(context, Request::Rebuild { model, now: pace.now }, pace.no_wait)
        }
        Command::Retry { model, pace } => {
            orders::start(context, Request::Retry { model, now: pace.now }, pace.no_wait)
        }
        Command::Activate { model } => orders::start(context, Request::Activate { model }, false),
        Command::Remove { model } => orders::remove(context, model),
        Command::Unpin { model } => orders::unpin(context, model),
        Command::Gc => orders::gc(context),
        Command::Hold(hold) => orders::hold(context, hold),
        Command::Export { model, runtime, out } => export::export(context, model, runtime, &out),
        Command::Identity => queries::identity(context),
        Command::Report { out } => air_gap::report(context, &out),
        Command::Setup(args) => setup::setup(context, &args),
        Command::Selftest => checks::selftest(context),
        Command::SupportBundle { out } => checks::support_bundle(context, &out),
        Command::Sync => orders::sync(context),
        Command::Run | Command::Helper => service::run(context),
        Command::Reload => service::reload(context),
        Command::Key(key) => operator::key(key),
        Command::Release(release) => operator::release(&context.config, *release),
        Command::Fleet(fleet) => fleet::fleet(context, fleet),
    }
}
