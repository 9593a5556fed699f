//! Puts a reflashed or a new board in the place of an old one.

use super::{Entrant, clear_reports, enter, strike_off, wrong_fingerprint};
use crate::base::{Name, Result};
use crate::config::Config;
use crate::fleet::file::{Contents, FleetFile};
use crate::fleet::history::{self, Event};
use crate::fleet::{observer::Observer, roster};
use crate::release::keys::Fingerprint;
use serde::Serialize;

/// A replacement that has been checked, and can be shown before it is made.
#[derive(Serialize)]
pub(crate) struct Replacement {
    pub replaces: Name,
    pub device: Name,
    pub fingerprint: Fingerprint,
    pub builder: bool,
    /// The old one was a builder, and a fingerprint from the broker does not make the new one that.
    pub lost_builder: bool,
    #[serde(skip)]
    classes: Option<Vec<String>>,
}

/// Wherever a rule, a rollout or a rollback names the old id, the new one takes its place.
fn hand_over_rules(file: &mut Contents, old: &Name, new: &Name) {
    let earlier = file.previous.values_mut().flatten().flat_map(|placement| &mut placement.rules);
    let selectors = file.all.rules.values_mut().flatten().chain(earlier).map(|rule| &mut rule.select);
    let selectors = selectors.chain(file.rollouts.values_mut().map(|record| &mut record.select));
    let rename =
        |ids: &mut Vec<Name>| ids.iter_mut().filter(|id| *id == old).for_each(|id| *id = new.clone());
    selectors.for_each(|select| rename(&mut select.ids));
    file.rollouts
        .values_mut()
        .flat_map(|record| [&mut record.canaries, &mut record.reached])
        .for_each(rename);
}

impl Replacement {
    /// `device` is the new board's id, which is `old` after a reflash. Without `typed`, the broker's word is taken.
    pub fn plan(config: &Config, old: &Name, device: &Name, typed: Option<Fingerprint>) -> Result<Self> {
        let file = FleetFile::read(config)?.contents;
        let Some((_, section)) = file.roster().find(|(id, _)| *id == old) else {
            fail!(
                UnknownDevice,
                "the fleet file does not have {old}; a new device needs `stoker fleet enroll`"
            );
        };
        let census = Observer::of_device(&config.mqtt, device, None)?.census;
        // Until the board reports again, the broker has the report from before the reflash.
        let report =
            census.report_of(device).filter(|it| Some(Fingerprint::of(&it.key)) != section.fingerprint);
        let is_vouched_for = typed.is_some();
        let fingerprint = match (typed, report.map(|report| Fingerprint::of(&report.key))) {
            (Some(typed), Some(reported)) if typed != reported => return Err(wrong_fingerprint(device)),
            (Some(fingerprint), _) | (None, Some(fingerprint)) => fingerprint,
            (None, None) => fail!(
                UnknownDevice,
                "{device} has not reported with a new key; start it, or give --fingerprint, or --with if its id has changed"
            ),
        };
        let enrolled = file.devices.get(device).and_then(|new| new.fingerprint.as_ref());
        if device != old && enrolled.is_some_and(|enrolled| *enrolled != fingerprint) {
            fail!(BadKey, "{device} is enrolled with another fingerprint");
        }
        Ok(Self {
            replaces: old.clone(),
            device: device.clone(),
            fingerprint,
            builder: section.builder && is_vouched_for,
            lost_builder: section.builder && !is_vouched_for,
            classes: report.and_then(roster::classes_of),
        })
    }

    pub fn make(&self, config: &Config) -> Result<()> {
        let (old, device) = (&self.replaces, &self.device);
        let observer = (device != old).then(|| Observer::of_device(&config.mqtt, old, None)).transpose()?;
        let mut file = FleetFile::read_to_change(config)?;
        let contents = &mut file.contents;
        if let Some(former) = observer.as_ref().and_then(|_| strike_off(contents, old)) {
            let section = contents.section_mut(Some(device));
            section.models.extend(former.models);
            section.labels.extend(former.labels);
            hand_over_rules(contents, old, device);
        }
        let (fingerprint, builder) = (self.fingerprint.clone(), Some(self.builder));
        enter(
            contents,
            &[Entrant { device: device.clone(), fingerprint, builder, labels: Default::default() }],
        )?;
        if let Some(classes) = &self.classes {
            contents.section_mut(Some(device)).classes = classes.clone();
        }
        file.save()?;
        let key = format!("with the key {}", self.fingerprint);
        let detail = if device == old {
            format!("accepted again, {key}")
        } else {
            format!("took the place of {old}, {key}")
        };
        history::note(
            &file,
            Event::Forgotten,
            (device != old).then(|| (old.clone(), format!("for {device}"))),
        );
        history::note(&file, Event::Replaced, [(device.clone(), detail)]);
        observer.iter().for_each(|observer| clear_reports(observer, old));
        Ok(())
    }
}
