//! Changes the fleet file, signs what follows from it, and sees that the broker takes that.

use super::census::Census;
use super::changes::Change;
use super::file::{Contents, FleetFile, Section};
use super::history::Recorder;
use super::observer::{Observer, TOPICS_AT_ONCE};
use super::trust_file;
use crate::base::document::Document;
use crate::base::{AtPath, Digest, Error, Name, Result};
use crate::config::{Config, Mqtt};
use crate::protocol::desired::{Accepted, Desired};
use crate::protocol::report::{Report, Signer};
use crate::protocol::{envelope, topics};
use crate::release::Role;
use crate::release::keys::{SigningKey, TrustedKeys};
use std::time::Duration;

const ECHO_WITHIN: Duration = Duration::from_secs(20);
/// A device that was just given a key reports that within a second.
const REPORT_WITHIN: Duration = Duration::from_millis(1200);
/// A device that claims to be further ahead than this is not believed, so it cannot use the numbers up.
const LARGEST_LEAD: u64 = 10_000;

/// Which documents are published.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Changed,
    /// And those that the broker no longer has.
    Lost,
    /// The unchanged documents too, and anew those that another key signed.
    Everything,
    /// And above whatever another fleet file has published.
    Overruling,
}

/// The JSON of a short command.
#[derive(serde::Serialize)]
pub(crate) struct Applied {
    device: Option<Name>,
    generation: Option<u32>,
    pub message: String,
}

/// The one way to change the fleet file and publish it.
pub struct Editor<'a> {
    pub config: &'a Config,
    pub key: &'a SigningKey,
    pub keys: TrustedKeys,
    pub observer: Observer,
    /// As last read or saved.
    pub contents: Contents,
    pub(super) history: Recorder,
}

/// A generation that is in force somewhere, on evidence that the broker cannot forge.
struct Sighting {
    generation: u64,
    id: Option<Digest>,
}

fn sightings(
    observer: &Observer,
    keys: &TrustedKeys,
    device: Option<&Name>,
    section: &Section,
) -> Vec<Sighting> {
    let on_broker = observer.desired.get(&topics::desired(&observer.fleet, device)).and_then(|payload| {
        let signed = envelope::unseal(payload).ok()?;
        let accepted = Accepted { desired: keys.open(&signed).ok()?, id: signed.id() };
        accepted.check_address(&observer.fleet, device).ok()?;
        Some(Sighting { generation: accepted.desired.generation, id: Some(accepted.id) })
    });
    let devices = &observer.census.devices;
    let on_device = |report: &Report| match device {
        Some(_) => Some(Sighting { generation: report.device_generation?, id: None }),
        None => Some(Sighting { generation: report.generation?, id: report.desired }),
    };
    let asked = device.map_or(devices.range::<Name, _>(..), |id| devices.range::<Name, _>(id..=id));
    let on_devices = asked.filter_map(|(_, device)| on_device(device.verified_report()?));
    let believable =
        on_devices.filter(|seen| seen.generation <= u64::from(section.generation) + LARGEST_LEAD);
    let unknown = |seen: &Sighting| {
        seen.generation > section.generation.into()
            || (seen.generation == u64::from(section.generation)
                && seen.id.is_some_and(|id| Some(id) != section.published))
    };
    on_broker.into_iter().chain(believable).filter(unknown).collect()
}

/// The highest generation that this fleet file does not know, and the error that says so.
pub fn divergence(
    observer: &Observer,
    keys: &TrustedKeys,
    device: Option<&Name>,
    section: &Section,
) -> Option<(u64, Error)> {
    let generation = sightings(observer, keys, device, section).iter().map(|seen| seen.generation).max()?;
    let whose = device.map(|device| format!(" of {device}")).unwrap_or_default();
    let advice = "get the current fleet file, recover it with `stoker fleet pull`, or overrule the other with `stoker fleet publish --force`";
    let error = if generation > section.generation.into() {
        error!(
            StaleGeneration,
            "generation {generation}{whose} is in force, and this fleet file does not know it; {advice}"
        )
    } else {
        error!(
            Fork,
            "generation {generation}{whose} is in force with other content, so two fleet files have diverged; {advice}"
        )
    };
    Some((generation, error))
}

/// What is wrong between the fleet file and the broker, for `fleet status`.
pub(crate) fn warnings(config: &Config, observer: &Observer, file: &Contents) -> Result<Vec<Error>> {
    let (keys, has_published) = (trust_file::keys(config)?, file.all.generation > 0);
    let diverged = divergence(observer, &keys, None, &file.all).filter(|_| has_published);
    let lost = (has_published && observer.outage.is_none() && !observer.holds_desired_state())
        .then(|| error!(FileMissing, "the broker has lost the desired state; run `stoker fleet publish`"));
    Ok(observer.outage.clone().into_iter().chain(diverged.map(|(_, error)| error)).chain(lost).collect())
}

/// Makes one change and publishes it. The generation is that of its first device's document, or the fleet's.
pub(crate) fn apply(
    config: &Config,
    key: &SigningKey,
    model: &Name,
    change: &Change,
    skip_checks: bool,
) -> Result<Applied> {
    let observe = if change.is_urgent() { Observer::open_at_once } else { Observer::open };
    let (mut editor, devices) = (Editor::open_with(config, key, observe)?, change.devices());
    if !skip_checks {
        editor.check_trust(&[], |_, report| devices.is_empty() || devices.contains(&report.device))?;
    }
    let (message, _) =
        editor.change_and_publish(Extent::Changed, |file, census| change.apply(model, file, census))?;
    let generation = editor.contents.section(devices.first()).map(|section| section.generation);
    Ok(Applied { device: devices.first().cloned(), generation, message })
}

/// Sends the fleet file again. Returns the fleet's generation, and how many documents were sent.
pub(crate) fn publish(
    config: &Config,
    key: &SigningKey,
    extent: Extent,
    skip_checks: bool,
) -> Result<(u32, usize)> {
    let mut editor = Editor::open(config, key)?;
    if !skip_checks {
        editor.check_trust(&[], |_, _| true)?;
    }
    let ((), documents) = editor.change_and_publish(extent, |_, _| Ok(()))?;
    if documents == 0 {
        fail!(
            FileMissing,
            "the fleet file is missing or has no model; set fleet_file, or start with `stoker fleet rollout`"
        );
    }
    Ok((editor.contents.all.generation, documents))
}

fn id_of(desired: &Desired) -> Digest {
    Digest::of(&desired.to_compact())
}

impl<'a> Editor<'a> {
    pub fn open(config: &'a Config, key: &'a SigningKey) -> Result<Self> {
        Self::open_with(config, key, Observer::open)
    }

    fn open_with(
        config: &'a Config,
        key: &'a SigningKey,
        observe: fn(&Mqtt, &Contents) -> Result<Observer>,
    ) -> Result<Self> {
        let contents = FleetFile::read(config)?.contents;
        let keys = trust_file::keys(config)?.and(key.as_trusted());
        let history = Recorder::for_writing(config)?;
        Ok(Self { config, key, keys, observer: observe(&config.mqtt, &contents)?, contents, history })
    }

    /// Refuses if each device that `is_addressed` would refuse this key, or one of `other_signers`.
    pub(super) fn check_trust(
        &mut self,
        other_signers: &[Signer],
        is_addressed: impl Fn(&Contents, &Report) -> bool,
    ) -> Result<()> {
        let signers: Vec<_> =
            other_signers.iter().cloned().chain([(self.key.id(), Some(Role::Rollout))]).collect();
        let chain = trust_file::unchecked_chain(self.config, &self.observer)?;
        let (last_update, granted) = (chain.number(), chain.keys());
        let is_granted = signers.iter().all(|(id, role)| role.is_none_or(|role| granted.has(id, role)));
        // What a device reports before it has taken the last trust update is about to change.
        let is_behind = |report: &Report| {
            report.trust.as_ref().and_then(|trust| trust.update).is_some_and(|held| held < last_update)
        };
        let refusal = |observer: &Observer| {
            let census = &observer.census;
            // One that is offline and has no key at all is still being set up.
            let is_set_up = |report: &&Report| !report.trusts.is_empty() || census.is_online(&report.device);
            let addressed =
                census.reports().filter(is_set_up).filter(|report| is_addressed(&self.contents, report));
            let (behind, current): (Vec<_>, Vec<_>) = addressed.partition(|report| is_behind(report));
            if is_granted && !behind.is_empty() {
                return None;
            }
            let unknown: Option<Vec<_>> = current
                .iter()
                .map(|report| signers.iter().find_map(|signer| report.refuses(signer)))
                .collect();
            unknown?.pop()
        };
        self.observer.listen_until(REPORT_WITHIN, |observer| refusal(observer).is_none());
        match refusal(&self.observer) {
            None => Ok(()),
            Some(key) => fail!(
                BadSignature,
                "no device that this is meant for trusts {key}; sign with one that they trust, or overrule with --skip-checks"
            ),
        }
    }

    /// Whether the broker was last heard to have the document that `file` last published.
    pub(super) fn is_on_broker(&self, device: Option<&Name>, file: &Contents) -> bool {
        let payload = self.observer.desired.get(&topics::desired(&file.fleet, device));
        let held = payload.and_then(|payload| envelope::unseal(payload).ok()).map(|signed| signed.id());
        held == file.section(device).and_then(|section| section.published)
            && (device.is_some() || !trust_file::broker_is_behind(self.config, &self.observer))
    }

    pub fn change<T>(&mut self, change: impl FnOnce(&mut Contents) -> Result<T>) -> Result<T> {
        self.change_and_publish(Extent::Changed, |contents, _| change(contents)).map(|(outcome, _)| outcome)
    }

    /// Also returns how many documents were sent. What was edited by hand goes out with the change.
    pub fn change_and_publish<T>(
        &mut self,
        extent: Extent,
        change: impl FnOnce(&mut Contents, &Census) -> Result<T>,
    ) -> Result<(T, usize)> {
        let mut file = FleetFile::read_to_change(self.config)?;
        self.history.find_orders(&file.contents);
        if self.observer.outage.is_none() {
            self.history.look(&self.observer.census, &file.contents);
        }
        let outcome = change(&mut file.contents, &self.observer.census)?;
        file.contents.remember(&self.observer.census);
        let fleet = &self.config.mqtt.fleet;
        if extent == Extent::Lost {
            let published = file.contents.devices.iter().filter(|(_, section)| section.published.is_some());
            let topics: Vec<_> = published.map(|(id, _)| topics::desired(fleet, Some(id))).collect();
            topics.iter().for_each(|topic| drop(self.observer.desired.remove(topic)));
            self.observer.sweep(&topics)?;
        }
        let is_due = |device: &Option<Name>| {
            let is_changed = |desired| {
                Some(id_of(&desired))
                    != file.contents.section(device.as_ref()).and_then(|section| section.published)
            };
            let is_sent_again = || match extent {
                // The fleet's own topic is always watched, so its loss is always mended.
                Extent::Changed => device.is_none() && !self.observer.holds_desired_state(),
                Extent::Lost => !self.is_on_broker(device.as_ref(), &file.contents),
                Extent::Everything | Extent::Overruling => true,
            };
            file.contents.desired(device.as_ref()).is_some_and(|it| is_sent_again() || is_changed(it))
        };
        // Pins go first, so that no device starts on what its pin rules out.
        let due: Vec<_> =
            file.contents.devices.keys().cloned().map(Some).chain([None]).filter(is_due).collect();
        let own_topics = |sections: &[Option<Name>]| -> Vec<_> {
            sections.iter().flatten().map(|device| topics::desired(fleet, Some(device))).collect()
        };
        self.observer.sweep(&own_topics(&due))?;
        let mut messages = Vec::new();
        for device in &due {
            messages.extend(self.seal(&mut file, device.as_ref(), extent)?);
        }
        // The file first: a generation that was published but not recorded would be used twice.
        file.save()?;
        self.history.note_orders(&file.contents, self.key.id());
        std::mem::swap(&mut self.contents, &mut file.contents);
        for (sections, messages) in due.chunks(TOPICS_AT_ONCE).zip(messages.chunks(TOPICS_AT_ONCE)) {
            self.observer.subscribe(&own_topics(sections));
            let sent = self.observer.await_confirmations(0).and_then(|()| self.send(messages));
            self.observer.unsubscribe(&own_topics(sections));
            sent?;
        }
        Ok((outcome, due.len()))
    }

    /// Gives the section a new generation if it needs one. Returns the topic and the message.
    fn seal(
        &self,
        file: &mut FleetFile,
        device: Option<&Name>,
        extent: Extent,
    ) -> Result<Option<(String, Vec<u8>)>> {
        let current = file.contents.desired(device).map(|desired| id_of(&desired));
        let section = file.contents.section_mut(device);
        let ahead = match divergence(&self.observer, &self.keys, device, section) {
            Some((_, error)) if extent != Extent::Overruling => return Err(error).at(&file.path),
            diverged => diverged.map(|(generation, _)| generation),
        };
        if ahead.is_some() || current != section.published || section.signer != Some(self.key.id()) {
            let next = ahead
                .unwrap_or(section.generation.into())
                .checked_add(1)
                .and_then(|next| next.try_into().ok());
            section.generation = next
                .ok_or_else(|| error!(TooLarge, "the generations are used up; start again with a new key"))?;
            (section.parent, section.signer) =
                (section.published.filter(|_| ahead.is_none()), Some(self.key.id()));
        }
        let Some(desired) = file.contents.desired(device) else { return Ok(None) };
        desired.check().at(&file.path)?;
        file.contents.section_mut(device).published = Some(id_of(&desired));
        let payload = envelope::sign(self.key, &desired).map_err(|error| error.about("the desired state"))?;
        let payload = if device.is_none() {
            trust_file::attach(self.config, &self.observer, &payload)?
        } else {
            payload
        };
        Ok(Some((topics::desired(&desired.fleet, device), payload)))
    }

    pub(super) fn send(&mut self, messages: &[(String, Vec<u8>)]) -> Result<()> {
        for (topic, payload) in messages {
            self.observer.desired.remove(topic);
            self.observer.link.publisher.retain(topic, payload.clone());
        }
        // MQTT 3.1.1 acknowledges even what its access rules drop, so only the echo shows that it went out.
        let is_echoed = |observer: &Observer| {
            messages.iter().all(|(topic, payload)| observer.desired.get(topic) == Some(payload))
        };
        self.observer.listen_until(ECHO_WITHIN, |observer| observer.outage.is_some() || is_echoed(observer));
        if !is_echoed(&self.observer) {
            fail!(
                Unreachable,
                "the fleet file is updated, but the broker did not pass it on; check its access rules, and run `stoker fleet publish`"
            );
        }
        Ok(())
    }
}
