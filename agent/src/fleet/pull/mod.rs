//! `fleet pull`: brings a fleet file that is behind up to the signed copy on the broker.

mod merge;
mod rollouts;

use super::file::{Contents, FleetFile};
use super::history::{self, Event};
use super::{observer::Observer, trust_file};
use crate::base::{Code, Error, Name, Result};
use crate::config::Config;
use crate::protocol::desired::Accepted;
use crate::protocol::{envelope, topics};
use crate::release::keys::{SigningKey, TrustedKeys};
pub(crate) use merge::Outcome;
use merge::SignedCopy;

/// No honest runner gets this far ahead, and taking it could use the generations up.
const LARGEST_LEAD: u64 = 1_000_000;
const NEVER_ON_THE_BROKER: &str = "enrolment, the operator's labels, history, comments, and the versions between the \
    two generations, since the broker has none of these";

/// What the broker holds, checked, and what taking it would change.
pub(crate) struct Pull {
    copies: Vec<SignedCopy>,
    /// What the broker holds besides, and why that is not taken.
    left: Vec<String>,
    pub outcome: Outcome,
}

/// `None` if the broker has no such document.
fn checked_copy(
    observer: &Observer,
    keys: &TrustedKeys,
    file: &Contents,
    device: Option<&Name>,
) -> Result<Option<SignedCopy>> {
    let payload = observer.desired.get(&topics::desired(&observer.fleet, device));
    let Some(payload) = payload.filter(|payload| !envelope::holds_trust_alone(payload)) else {
        return Ok(None);
    };
    let signed = envelope::unseal(payload)?;
    let accepted = Accepted { desired: keys.open(&signed)?, id: signed.id() };
    accepted.check_address(&observer.fleet, device)?;
    let (generation, known) =
        (accepted.desired.generation, file.section(device).map_or(0, |it| it.generation.into()));
    if generation < known {
        fail!(
            StaleGeneration,
            "the broker has generation {generation}, and the fleet file {known}; `stoker fleet publish` sends that"
        );
    }
    let too_far =
        || error!(TooLarge, "generation {generation} is too far ahead of {known}; its key may be stolen");
    let number =
        u32::try_from(generation).ok().filter(|_| generation - known <= LARGEST_LEAD).ok_or_else(too_far)?;
    // A broker can replay an old document, but an enrolled device's signed report shows that up.
    let devices = &observer.census.devices;
    let asked = device.map_or(devices.range::<Name, _>(..), |id| devices.range::<Name, _>(id..=id));
    for report in asked.filter_map(|(_, seen)| seen.verified_report()) {
        let held = if device.is_some() { report.device_generation } else { report.generation };
        if let Some(held) = held.filter(|held| *held > generation && held - generation <= LARGEST_LEAD) {
            fail!(
                StaleGeneration,
                "the broker has generation {generation}, and {} has {held}",
                report.device
            );
        }
        if device.is_none() && held == Some(generation) && report.desired != Some(accepted.id) {
            fail!(Fork, "{} has generation {generation} with other content than the broker", report.device);
        }
    }
    Ok(Some(SignedCopy { accepted, generation: number, signer: signed.signer() }))
}

impl Pull {
    /// Changes nothing. `key` is trusted beside those of the config.
    pub fn look(config: &Config, key: Option<&SigningKey>) -> Result<Self> {
        let mut contents = FleetFile::read(config)?.contents;
        let mut observer = Observer::open(&config.mqtt, &contents)?;
        let mut devices =
            Vec::from_iter(observer.census.devices.keys().chain(contents.devices.keys()).cloned());
        devices.sort();
        devices.dedup();
        observer
            .sweep(&Vec::from_iter(devices.iter().map(|id| topics::desired(&config.mqtt.fleet, Some(id)))))?;
        let keys = trust_file::current_keys(config, &observer)?
            .and(key.map(SigningKey::as_trusted).unwrap_or_default());

        let advice = |error: Error| match error.code {
            Code::BadSignature => {
                error.about("nothing was taken; this machine trusts --key and those under [trust]")
            }
            _ => error.about("nothing was taken"),
        };
        let mut copies = Vec::from_iter(checked_copy(&observer, &keys, &contents, None).map_err(advice)?);
        let mut left =
            Vec::from_iter(copies.is_empty().then(|| "the fleet's document, which the broker lacks".into()));
        for device in &devices {
            match checked_copy(&observer, &keys, &contents, Some(device)) {
                Ok(copy) => copies.extend(copy),
                Err(error) => left.push(format!("the document of {device}: {error}")),
            }
        }
        if copies.is_empty() {
            fail!(
                FileMissing,
                "the broker holds no desired state to take; `stoker fleet publish` sends the fleet file's"
            );
        }
        left.extend(trust_file::unrecorded_update(config, &observer)?.map(|number| {
            format!("trust update {number}; get the current trust file, or repeat the `fleet trust` command")
        }));
        let outcome = Self::merge(&copies, &left, &mut contents);
        Ok(Self { copies, left, outcome })
    }

    fn merge(copies: &[SignedCopy], left: &[String], contents: &mut Contents) -> Outcome {
        let mut outcome = merge::merge(contents, copies);
        outcome.not_recovered.extend_from_slice(left);
        outcome.not_recovered.extend((!outcome.documents.is_empty()).then(|| NEVER_ON_THE_BROKER.into()));
        outcome
    }

    /// Writes what was shown, and publishes nothing.
    pub fn take(&self, config: &Config) -> Result<()> {
        let mut file = FleetFile::read_to_change(config)?;
        if Self::merge(&self.copies, &self.left, &mut file.contents) != self.outcome {
            fail!(Busy, "{} was changed meanwhile, so nothing was done; run this again", file.path.display());
        }
        file.save()?;
        let detail = format!("took generation {} from the broker", self.outcome.generation);
        history::note_for_all(&file, Event::Pulled, None, detail);
        Ok(())
    }
}
