//! What would go wrong on the devices after a trust update, going by their reports.

use super::reach::{self, Reach};
use crate::base::{Error, Name, Result, text};
use crate::fleet::editor::{self, Editor};
use crate::fleet::{census::Census, file::Contents, trust_file};
use crate::protocol::report::Report;
use crate::protocol::trust::{Chain, Grant, Update};
use crate::release::Role;
use crate::release::keys::{Fingerprint, SigningKey};

/// Who signs a change, and what it may overrule.
pub(crate) struct Options<'a> {
    pub root: &'a SigningKey,
    /// Signs the desired state again, since a removed key's is void.
    pub successor: Option<&'a SigningKey>,
    pub force: bool,
    pub skip_checks: bool,
}

pub(super) fn builder_grant(
    editor: &Editor,
    update: &Update,
    device: &Name,
    expected: Option<&Fingerprint>,
) -> Result<Grant> {
    let census = &editor.observer.census;
    if !editor.contents.devices.get(device).is_some_and(|section| section.builder) {
        fail!(UnknownDevice, "{device} is not enrolled as a builder; see `stoker fleet enroll --builder`");
    }
    let report = census.devices.get(device).and_then(|seen| seen.verified_report());
    let report =
        report.ok_or_else(|| error!(UnknownDevice, "the broker has no report of {device} with its key"))?;
    if !report.knows_roles() {
        fail!(NewerFormat, "{device} runs a Stoker that knows no roles and signs no plans; upgrade it");
    }
    let found = Fingerprint::of(&report.key);
    if let Some(expected) = expected.filter(|expected| **expected != found) {
        fail!(BadKey, "{device} is enrolled with the fingerprint {found}, and not {expected}");
    }
    let keys = trust_file::keys(editor.config)?.and(update.trusted());
    if let Some(id) = reach::controllers(&keys, census).iter().find(|id| report.takes_code_from(id)) {
        fail!(
            BadConfig,
            "the controller's key {id} can run code on {device}, and so could make it sign any plan; \
             move that key from `keys` to `rollout_keys` there"
        );
    }
    Ok(Grant { name: device.clone(), key: report.key.clone(), roles: [Role::Builder].into() })
}

pub(super) fn check_reach(chain: &Chain, census: &Census) -> Result<()> {
    let skip = "or overrule with --skip-checks";
    if census.reports().next().is_some() && !census.reports().any(|report| Reach::of(report, chain).follows())
    {
        fail!(
            BadSignature,
            "no device would take this update; list its signer under [trust] root_keys on the devices, {skip}"
        );
    }
    let roots = chain.keys().only(Role::Root).ids();
    for report in census.reports().filter(|report| chain.number() == 1 && Reach::of(report, chain).follows())
    {
        if let Some(lost) = report.trust.iter().flat_map(|trust| &trust.root).find(|id| !roots.contains(id)) {
            fail!(
                LockedOut,
                "{} also has the root key {lost}, which the first update would take from it; \
                 list that key under [trust] root_keys on this machine, {skip}",
                report.device
            );
        }
    }
    Ok(())
}

pub(super) fn unreached(chain: &Chain, census: &Census) -> Option<Error> {
    let devices = census.reports().filter(|report| !Reach::of(report, chain).follows());
    let devices = text::excerpt(&text::join(devices.map(|report| &report.device), ", "));
    (!devices.is_empty()).then(|| error!(BadConfig, "only their own config changes the keys of {devices}"))
}

/// What a key signed is void once it has lost the role. Returns what the operator has left to do.
pub(super) fn check_losses(
    editor: &Editor,
    contents: &Contents,
    (before, after): (&Update, &Update),
    chain: &Chain,
    options: &Options,
) -> Result<Vec<Error>> {
    let lost = |role| {
        let kept = after.trusted().only(role).ids();
        before.trusted().only(role).ids().into_iter().find(|id| !kept.contains(id))
    };
    let mut warnings = Vec::from_iter(lost(Role::Release).map(|id| {
        error!(BadSignature, "a device that does not yet have a release that {id} signed will refuse it; see `stoker release sign`")
    }));
    let (census, lost) = (&editor.observer.census, lost(Role::Rollout));
    if let Some(id) = options.successor.map(SigningKey::id) {
        let is_listed = after.trusted().only(Role::Rollout).ids().contains(&id);
        let refuses =
            |report: &&Report| !(report.obeys(&id) || (is_listed && Reach::of(report, chain).follows()));
        let refusers = Vec::from_iter(census.reports().filter(refuses).map(|report| &report.device));
        if lost.as_ref() == Some(&id) || (!is_listed && refusers.len() == census.reports().count()) {
            fail!(
                LockedOut,
                "the key {id} could not move rollouts after this; add it with --role rollout first"
            );
        }
        warnings.extend((!refusers.is_empty()).then(|| {
            let devices = text::excerpt(&text::join(refusers, ", "));
            error!(BadSignature, "the key {id} now signs desired state, and is not trusted on {devices}")
        }));
    }
    let Some(id) = lost else { return Ok(warnings) };
    let mut sections = contents.devices.values().chain([&contents.all]);
    if options.successor.is_none() && sections.any(|section| section.signer.as_ref() == Some(&id)) {
        let advice = "name the key that signs it from now on with --successor";
        if !options.force {
            fail!(
                LockedOut,
                "the key {id} signed the desired state, which would be void, pins too; {advice}"
            );
        }
        warnings.push(error!(BadSignature, "the desired state is void until `stoker fleet publish --force`"));
    }
    match editor::divergence(
        &editor.observer,
        &editor.keys.clone().and(before.trusted()),
        None,
        &contents.all,
    ) {
        Some((generation, error)) if !options.force => {
            let advice = "get it with `stoker fleet pull`, or add --force if a thief has published it";
            Err(Error::new(
                error.code,
                format!("this fleet file lacks generation {generation}, which is in force; {advice}"),
            ))
        }
        _ => Ok(warnings),
    }
}
