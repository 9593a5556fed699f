//! Waits for the agent, and shows its progress on standard error.

use super::Context;
use crate::base::control::Progress;
use crate::base::{Code, Result};
use crate::protocol::command::Request;
use crate::protocol::status::{ModelStatus, Status};
use crate::socket::client::Client;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

/// A bar on a terminal, a line for each change in a log, and nothing with `--json`.
pub struct Display {
    bar: Option<ProgressBar>,
    quiet: bool,
    last_topic: String,
}

impl Display {
    pub fn new(context: &Context) -> Self {
        let bar = (!context.json && std::io::stderr().is_terminal()).then(ProgressBar::new_spinner);
        Self { bar, quiet: context.json, last_topic: String::new() }
    }

    /// A log gets a new line only when `topic` changes.
    pub fn show(&mut self, topic: &str, message: &str, progress: Option<&Progress>) {
        if let Some(bar) = &self.bar {
            let amount = progress.and_then(|progress| Some((progress.done, progress.total?)));
            let template = match amount {
                Some(_) => "{spinner} {msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
                None => "{spinner} {elapsed:>3} {wide_msg}",
            };
            bar.set_style(
                ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()),
            );
            if let Some((done, total)) = amount {
                bar.set_length(total);
                bar.set_position(done);
            }
            bar.set_message(message.to_owned());
            bar.tick();
        } else if !self.quiet && self.last_topic != topic {
            self.last_topic = topic.into();
            let _ = writeln!(std::io::stderr(), "{message}");
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// Polls until `is_done`. If the agent stops meanwhile, another is started and given `resume`.
pub fn follow(
    context: &Context,
    mut client: Client,
    mut status: Status,
    resume: &Request,
    is_done: impl Fn(&Status) -> bool,
) -> Result<Status> {
    let (mut display, started) = (Display::new(context), Instant::now());
    while !is_done(&status) {
        let followed =
            |model: &&ModelStatus| model.pending && resume.model().is_none_or(|name| *name == model.name);
        if let Some(model) = status.models.iter().filter(followed).min_by_key(|model| !model.busy) {
            // A count that moves is no new stage.
            let stage = model.progress.as_ref().map(|progress| (&progress.stage, progress.done > 0));
            let topic = format!("{} {} {} {} {stage:?}", model.name, model.runtime, model.state, model.busy);
            display.show(&topic, &format!("{}: {}", model.name, model.reason), model.progress.as_ref());
        }
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        );
        status = match client.call(&Request::Status) {
            Err(error) if error.code == Code::Cancelled && !client.has_helper() => {
                // The socket of an agent that is dying may take one more connection.
                let (successor, status) = context.connector().call(resume)?;
                client = successor;
                status
            }
            answer => answer?,
        };
    }
    Ok(status)
}
