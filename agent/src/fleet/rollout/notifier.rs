//! Sends notices to a webhook and to a command, each at least once.

use super::notices::{self, Notice, Told};
use super::retries::Setback;
use crate::apps::hook;
use crate::base::control::Control;
use crate::base::document::{self, Document};
use crate::base::url::{Url, parse_url};
use crate::base::{Digest, Error, Name, Result, Span, durable, text};
use crate::config::{CommandLine, Config};
use crate::fleet::file::{Contents, FleetFile};
use crate::net::http::{Client, Route};
use reqwest::{Method, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// No rollout moves meanwhile.
const PATIENCE: Span = Span::seconds(15);

/// Who is told. The comments are the `--help` text.
#[derive(Default, clap::Args)]
pub struct Recipients {
    /// Gets JSON when a rollout halts, awaits approval, is overdue or ends
    #[arg(
        long,
        value_name = "URL",
        env = "STOKER_WEBHOOK",
        hide_env_values = true,
        help_heading = "Notifications"
    )]
    pub webhook: Option<String>,
    /// Runs at those times, with $STOKER_EVENT, $STOKER_MODEL, $STOKER_VERSION and $STOKER_MESSAGE
    #[arg(long, value_name = "COMMAND", help_heading = "Notifications")]
    pub notify: Option<CommandLine>,
}

enum Recipient {
    Webhook(Url),
    Command(CommandLine),
}

impl Recipient {
    /// A webhook's address is a secret.
    fn id(&self) -> Digest {
        match self {
            Self::Webhook(url) => Digest::of(url.as_str().as_bytes()),
            Self::Command(line) => Digest::of(&document::compact(line)),
        }
    }

    fn tell(&self, config: &Config, notice: &Notice) -> Result<()> {
        match self {
            Self::Webhook(url) => post(config, url, notice)
                .map_err(|it| it.about(format!("the webhook at {}", url.origin().ascii_serialization()))),
            Self::Command(line) => {
                let mut command = line.command();
                command.env("STOKER_EVENT", notice.event.to_string()).env("STOKER_MODEL", &*notice.model);
                command.env("STOKER_VERSION", text::or_unknown(notice.version.as_ref()));
                hook::run(command.env("STOKER_MESSAGE", &notice.text), PATIENCE, &Control::default())
                    .map(drop)
            }
        }
    }
}

fn post(config: &Config, url: &Url, notice: &Notice) -> Result<()> {
    let (route, control) = (Route::Outward(config.fetch.proxy.as_deref()), Control::default());
    let client = Client::new(&config.fetch.tls, route, PATIENCE, &control)?;
    let request = client.request(Method::POST, url).header(CONTENT_TYPE, "application/json");
    let response = client.send(request.body(document::compact(notice)))?;
    if !response.status().is_success() {
        fail!(HookFailed, "it answered {}", response.status());
    }
    Ok(())
}

/// Kept beside the fleet file: by recipient and model, what was last told.
#[derive(Default, Serialize, Deserialize)]
struct Outbox {
    told: BTreeMap<Digest, BTreeMap<Name, Told>>,
}

impl Document for Outbox {
    const KIND: &'static str = "rollout_notices";
}

fn path(config: &Config) -> Result<PathBuf> {
    Ok(FleetFile::path(config)?.with_added_extension("told"))
}

fn load(config: &Config) -> Outbox {
    path(config).and_then(|path| Outbox::load(&path)).unwrap_or_default()
}

/// One recipient, and how far it has been told.
struct Channel {
    recipient: Recipient,
    told: BTreeMap<Name, Told>,
    is_saved: bool,
    setback: Option<Setback>,
}

impl Channel {
    fn save(&mut self, config: &Config) {
        let mut outbox = load(config);
        outbox.told.insert(self.recipient.id(), self.told.clone());
        let saved = path(config).and_then(|path| outbox.save(&path, durable::PUBLIC));
        let warn =
            |error: &Error| tracing::warn!("after a restart, a notice may be repeated or lost: {error}");
        self.is_saved = saved.inspect_err(warn).is_ok();
    }

    fn catch_up(&mut self, config: &Config, model: &Name, file: &Contents) -> Result<()> {
        while let Some((told, notice)) = notices::next(model, self.told.get(model), file) {
            // Another process may have the same recipient.
            let saved = load(config).told.remove(&self.recipient.id()).filter(|_| self.is_saved);
            let is_told = || saved.is_some_and(|saved| saved.get(model) == told.as_ref());
            notice.filter(|_| !is_told()).map_or(Ok(()), |notice| self.recipient.tell(config, &notice))?;
            self.told.remove(model);
            self.told.extend(told.map(|told| (model.clone(), told)));
            self.save(config);
        }
        Ok(())
    }
}

/// Keeps the recipients up to date with a fleet file.
#[derive(Default)]
pub(crate) struct Notifier(Vec<Channel>);

impl Notifier {
    /// A new recipient is not told how the rollouts stand already.
    pub fn open(config: &Config, recipients: &Recipients, file: &Contents) -> Result<Self> {
        // CI leaves the variable of a missing secret empty.
        let webhook = recipients.webhook.as_deref().filter(|url| !url.trim().is_empty());
        let webhook = webhook.map(parse_url).transpose().map_err(|error| error.about("--webhook"))?;
        let all = webhook
            .map(Recipient::Webhook)
            .into_iter()
            .chain(recipients.notify.clone().map(Recipient::Command));
        let as_it_stands = || file.rollouts.iter().map(|(model, it)| (model.clone(), Told::of(it))).collect();
        let channel = |recipient: Recipient| {
            let told = load(config).told.remove(&recipient.id()).unwrap_or_else(as_it_stands);
            let mut channel = Channel { recipient, told, is_saved: false, setback: None };
            channel.save(config);
            channel
        };
        Ok(Self(all.map(channel).collect()))
    }

    /// Tells what is due. Returns why some recipient is still behind.
    pub fn follow(&mut self, config: &Config, file: &Contents) -> Vec<Error> {
        for channel in self.0.iter_mut().filter(|it| it.setback.as_ref().is_none_or(Setback::is_over)) {
            let models: BTreeSet<_> = channel.told.keys().chain(file.rollouts.keys()).cloned().collect();
            let told = models.iter().try_for_each(|model| channel.catch_up(config, model, file));
            let failed = told.err().map(|error| error.about("a notice was not delivered"));
            channel.setback = failed.map(|error| Setback::after(channel.setback.take(), error));
        }
        self.0.iter().filter_map(|channel| Some(channel.setback.as_ref()?.error.clone())).collect()
    }
}
