//! `fleet trust status`: the keys, who has taken which update, and where a controller's key can do everything.

use super::reach::{self, Reach};
use crate::base::{Error, Name, Result};
use crate::config::Config;
use crate::fleet::trust_file;
use crate::fleet::{census::Census, file::FleetFile, observer::Observer};
use crate::protocol::report::Report;
use crate::release::{Role, keys::TrustedKeys};
use serde::Serialize;
use std::collections::BTreeMap;

/// The JSON of `fleet trust status`.
#[derive(Serialize)]
pub(crate) struct Overview {
    /// Zero before the first.
    pub update: u64,
    pub keys: Vec<KeyRow>,
    pub devices: Vec<DeviceRow>,
    /// By controller's key, the devices on which it can run code.
    pub exposed: BTreeMap<String, Vec<Name>>,
    pub warnings: Vec<Error>,
}

/// A key that this machine or some device trusts.
#[derive(Serialize)]
pub(crate) struct KeyRow {
    pub id: String,
    /// Only a key of the trust updates has one.
    pub name: Option<Name>,
    /// None for a key that only devices trust.
    pub roles: Vec<Role>,
    /// How many trust it. They do not report their builders' keys.
    pub devices: Option<usize>,
}

/// A device that has reported.
#[derive(Serialize)]
pub(crate) struct DeviceRow {
    pub id: Name,
    pub online: bool,
    pub enrolled: bool,
    pub state: Reach,
    pub update: Option<u64>,
}

fn key_ids(report: &Report) -> impl Iterator<Item = &String> {
    let roots = report.trust.iter().flat_map(|trust| &trust.root);
    report.trusts.iter().chain(roots.filter(|id| !report.trusts.contains(id)))
}

pub(crate) fn overview(config: &Config) -> Result<Overview> {
    let contents = FleetFile::read(config)?.contents;
    let observer = config.mqtt.url.as_ref().map(|_| Observer::open(&config.mqtt, &contents)).transpose()?;
    let nobody = Census::new(config.mqtt.fleet.clone(), std::iter::empty());
    let census = observer.as_ref().map_or(&nobody, |observer| &observer.census);
    let on_broker = observer.as_ref().map(trust_file::on_broker).unwrap_or_default();
    let chain = trust_file::unchecked_chain_after(config, &on_broker)?;
    let checked = trust_file::keys_after(config, &on_broker)?;
    let keys = chain.keys().and(checked.clone());

    let mut counts: BTreeMap<_, _> = keys.ids().into_iter().map(|id| (id, 0)).collect();
    census.reports().flat_map(key_ids).for_each(|id| *counts.entry(id.clone()).or_default() += 1);
    let key_row = |(id, count): (String, usize)| {
        let roles = Vec::from_iter(Role::KNOWN.iter().copied().filter(|role| keys.has(&id, *role)));
        let grant = chain.latest().and_then(|update| update.keys.iter().find(|grant| grant.id() == id));
        let devices = (roles != [Role::Builder]).then_some(count);
        KeyRow { name: grant.map(|grant| grant.name.clone()), id, roles, devices }
    };
    let device_row = |report: &Report| DeviceRow {
        id: report.device.clone(),
        online: census.is_online(&report.device),
        enrolled: census.is_enrolled(&report.device),
        state: Reach::of(report, &chain),
        update: report.trust.as_ref().and_then(|trust| trust.update),
    };
    let exposure = |id: String| {
        let reports = census.reports().filter(|report| report.takes_code_from(&id));
        let devices = Vec::from_iter(reports.map(|report| report.device.clone()));
        (!devices.is_empty()).then_some((id, devices))
    };
    let controllers = reach::controllers(&keys, census);
    let exposed: BTreeMap<_, _> = controllers.iter().cloned().filter_map(exposure).collect();

    let mut warnings = Vec::new();
    if chain.keys().ids().iter().any(|id| !checked.ids().contains(id)) {
        warnings.push(error!(
            BadSignature,
            "the updates are shown unchecked, since they follow from no key under [trust] root_keys on this machine"
        ));
    }
    let unrecorded = observer.as_ref().map(|observer| trust_file::unrecorded_update(config, observer));
    if let Some(number) = unrecorded.transpose()?.flatten() {
        let path = trust_file::path(config)?;
        warnings.push(error!(
            StaleGeneration,
            "the broker has trust update {number}, which {} lacks",
            path.display()
        ));
    } else if observer.is_some() && chain.signed().last() != on_broker.last() {
        warnings
            .push(error!(FileMissing, "the broker lacks the last trust update; run `stoker fleet publish`"));
    }
    for report in
        census.reports().filter(|report| contents.devices.get(&report.device).is_some_and(|it| it.builder))
    {
        let (device, id) = (&report.device, TrustedKeys::one(&report.key).unwrap_or_default().ids().concat());
        match (keys.has(&id, Role::Builder), exposed.values().flatten().any(|exposed| exposed == device)) {
            (true, true) => warnings.push(error!(
                BadConfig,
                "a controller's key can run code on the builder {device}, and through its plans on its whole class"
            )),
            (false, _) if !controllers.is_empty() => warnings.push(error!(
                BadSignature,
                "nobody has vouched for the builder {device}, so devices refuse its plans from a controller; \
                 see `stoker fleet trust add --builder`"
            )),
            _ => {}
        }
    }
    let (keys, devices) =
        (counts.into_iter().map(key_row).collect(), census.reports().map(device_row).collect());
    Ok(Overview { update: chain.number(), keys, devices, exposed, warnings })
}
