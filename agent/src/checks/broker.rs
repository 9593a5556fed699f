//! Tries on the user's own broker what Stoker asks of one, on topics that nothing else uses.

use super::verdict::{Check, fault, ok, warning};
use crate::base::{Bytes, Name, Result};
use crate::config::{Config, Mqtt};
use crate::device::identity;
use crate::mqtt::link::{LinkEvent, Session};
use crate::mqtt::operator_link::{OperatorLink, session, spare_client_id};
use crate::protocol::{chunks::CHUNK_SIZE, envelope::SIZE_LIMIT, status::Broker, topics};
use std::time::Duration;

const CONFIRMED_WITHIN: Duration = Duration::from_secs(60);
/// Once the broker has worked off all that was sent before.
const DELIVERED_WITHIN: Duration = Duration::from_secs(2);
const CHUNK_MESSAGE: usize = CHUNK_SIZE as usize + 256;

const RETAINED: &str = "broker's retained messages";
const WILDCARDS: &str = "broker's wildcards";
const WILLS: &str = "broker's last wills";
const PACKET_SIZE: &str = "broker's packet size";

/// `daemon` is what a running daemon says of its own connection.
pub(super) fn examine(config: &Config, daemon: Option<Broker>) -> Vec<Check> {
    let mqtt = &config.mqtt;
    if mqtt.url.is_none() && daemon.is_none() {
        return vec![ok("broker", "none is configured")];
    }
    // A daemon has this among its own warnings.
    let in_the_clear = mqtt.unused_tls_files().filter(|_| daemon.is_none());
    let mut checks = Vec::from_iter(in_the_clear.map(|error| warning("config", error.message, "edit it")));
    let device = identity::device_id(config).unwrap_or_else(|_| Name::default_name());
    let mut trials =
        Trials { mqtt, device, own_client_id: None, mark: format!("{:016x}", fastrand::u64(..)) };
    if let Some(error) = daemon.map_or_else(|| trials.find_client_id().err(), |broker| broker.error) {
        checks.push(fault("broker", error, "check [mqtt] url, the credentials and the network"));
        return checks;
    }
    checks.push(ok("broker", "connected"));
    let refusal = match trials.carries(trials.mark.len()) {
        Ok(true) => None,
        Ok(false) => Some("a message did not come back".into()),
        Err(error) => Some(error.message),
    };
    match refusal {
        None => checks.extend(trials.run()),
        Some(cause) => checks.push(warning(
            "broker features",
            format!("not tried, because {cause}"),
            &format!(
                "run `stoker doctor` as the operator, or let a second connection use {}",
                trials.topic("+")
            ),
        )),
    }
    checks
}

struct Trials<'a> {
    mqtt: &'a Mqtt,
    device: Name,
    /// Where the broker takes no other.
    own_client_id: Option<String>,
    /// Tells this run's messages from any that were left behind.
    mark: String,
}

/// Waits for `payload`, with patience for a slow link. A lost connection is the broker's way to say no.
fn receives(link: &OperatorLink, filter: String, payload: &[u8]) -> bool {
    link.publisher.subscribe(&[filter]);
    let mut patience = CONFIRMED_WITHIN;
    while let Ok(event) = link.inbox.recv_timeout(patience) {
        match event {
            LinkEvent::Message { payload: received, .. } if received == payload => return true,
            LinkEvent::Subscribed => patience = DELIVERED_WITHIN,
            LinkEvent::Down(_) => break,
            _ => {}
        }
    }
    false
}

impl Trials<'_> {
    fn topic(&self, trial: &str) -> String {
        topics::probe(&self.mqtt.fleet, &self.device, trial)
    }

    fn session(&self, filter: String) -> Session {
        session(self.own_client_id.clone().unwrap_or_else(|| spare_client_id(self.mqtt)), vec![filter])
    }

    fn listen(&self, trial: &str) -> Result<OperatorLink> {
        OperatorLink::open_as(self.mqtt, self.session(self.topic(trial)))
    }

    /// The device's own comes second, because a daemon that is hidden from this user may be using it.
    fn find_client_id(&mut self) -> Result<()> {
        let connect = |trials: &Self| {
            OperatorLink::open_as(trials.mqtt, trials.session(topics::desired(&trials.mqtt.fleet, None)))
                .map(drop)
        };
        connect(self).or_else(|error| {
            self.own_client_id = Some(self.mqtt.client_id_of(&self.device));
            connect(self).map_err(|_| error)
        })
    }

    /// Sends on `trial`, while subscribed to `filter`.
    fn echoes(&self, filter: &str, trial: &str, payload: &[u8]) -> Result<bool> {
        let link = self.listen(filter)?;
        link.publisher.send_once(&self.topic(trial), payload.into());
        Ok(receives(&link, self.topic(filter), payload))
    }

    fn carries(&self, size: usize) -> Result<bool> {
        self.echoes("echo", "echo", &Vec::from_iter(self.mark.bytes().cycle().take(size)))
    }

    fn retain(&self, trial: &str, payload: &[u8]) -> Result<()> {
        self.listen("echo")?.publisher.retain(&self.topic(trial), payload.into());
        Ok(())
    }

    fn finds_retained(&self, filter: &str) -> Result<bool> {
        Ok(receives(&self.listen("echo")?, self.topic(filter), self.mark.as_bytes()))
    }

    fn run(&self) -> Vec<Check> {
        let unless_failed = |title, check: Result<Check>| {
            check.unwrap_or_else(|error| {
                warning(title, format!("not tried: {error}"), "check its access rules")
            })
        };
        let retained = unless_failed(RETAINED, self.try_retained());
        let wildcards = unless_failed(WILDCARDS, self.try_wildcards());
        let _ = self.retain("retained", b"");
        let wills = unless_failed(WILLS, self.try_will());
        let _ = self.retain("will", b"");
        vec![retained, wildcards, wills, unless_failed(PACKET_SIZE, self.try_sizes())]
    }

    fn try_retained(&self) -> Result<Check> {
        self.retain("retained", self.mark.as_bytes())?;
        Ok(if self.finds_retained("retained")? {
            ok(RETAINED, "it keeps them")
        } else {
            fault(
                RETAINED,
                error!(
                    BadConfig,
                    "it does not keep them, so a device that was offline misses its desired state"
                ),
                "turn retained messages on, and allow them in its access rules",
            )
        })
    }

    fn try_wildcards(&self) -> Result<Check> {
        Ok(if !self.echoes("+", "echo", format!("live {}", self.mark).as_bytes())? {
            warning(
                WILDCARDS,
                "they deliver nothing, so `stoker fleet` cannot work here",
                "allow them for the operator",
            )
        } else if self.finds_retained("+")? {
            ok(WILDCARDS, "they deliver new and retained messages")
        } else {
            warning(
                WILDCARDS,
                "they get no retained messages, so devices that the fleet file lacks are found by a roll call",
                &format!(
                    "let devices read {}, and enroll those that run 0.1.0",
                    topics::optional(&self.mqtt.fleet, topics::Optional::RollCall)
                ),
            )
        })
    }

    fn try_will(&self) -> Result<Check> {
        let last_will = Some((self.topic("will"), self.mark.clone().into()));
        OperatorLink::open_as(self.mqtt, Session { last_will, ..self.session(self.topic("echo")) })?
            .publisher
            .abort();
        Ok(if self.finds_retained("will")? {
            ok(WILLS, "it sends and keeps them")
        } else {
            warning(
                WILLS,
                "it does not keep them, so a device that loses power looks online until its lease ends",
                "allow retained wills, or lower keep_alive under [mqtt]",
            )
        })
    }

    fn try_sizes(&self) -> Result<Check> {
        let (limit, fix) = (Bytes(SIZE_LIMIT as u64), "raise its limit to 140,000 bytes or more");
        Ok(if self.carries(SIZE_LIMIT)? {
            ok(PACKET_SIZE, format!("it carries {limit}, which is Stoker's largest message"))
        } else if self.carries(CHUNK_MESSAGE)? {
            warning(PACKET_SIZE, format!("it does not carry {limit}, so the largest reports are lost"), fix)
        } else {
            let cause =
                error!(TooLarge, "it does not carry a chunk of 64 KiB, so no file can be sent through it");
            fault(PACKET_SIZE, cause, fix)
        })
    }
}
