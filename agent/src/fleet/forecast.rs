//! What a release will come to on each class, worked out from the devices' reports before anything is sent.

mod memory;

use super::census::Census;
use super::file::{Contents, Section};
use crate::base::document::Document;
use crate::base::{Digest, Error, FileRef, Name, Result, text};
use crate::decide::estimate::Outlook;
use crate::protocol::report::{Report, Runtime, Signer};
use crate::protocol::selector::{Candidate, Selector};
use crate::release::features::Feature;
use crate::release::folder::Folder;
use crate::release::keys::{Signed, TrustedKeys};
use crate::release::{Manifest, Member, Prebuilt, Role, Supplement, support};
use crate::runtime::{Class, fit};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// A release's folder, as it is now.
pub struct Release {
    pub folder: Folder,
    pub id: Digest,
    pub manifest: Manifest,
    pub supplements: BTreeMap<Digest, Supplement>,
    /// The ids of the keys that signed its manifest and supplements.
    pub(super) signers: Vec<Signer>,
    /// Of a set. Their files are in its folder.
    pub(super) members: Vec<Release>,
}

impl Release {
    /// A signature by a key that is no release key here is left to the devices.
    pub fn read(folder: Folder, keys: &TrustedKeys) -> Result<Self> {
        fn open<T: Document>(keys: &TrustedKeys, signed: &Signed) -> Result<T> {
            if keys.only(Role::Release).knows_signer(signed) {
                keys.open(signed)
            } else {
                T::parse(signed.text.as_bytes())
            }
        }
        let documents = folder.documents()?;
        let supplements = documents.supplements.iter().map(|signed| Ok((signed.id(), open(keys, signed)?)));
        let manifest: Manifest = open(keys, &documents.manifest)?;
        let members = manifest.members.values().map(|member| Self::member(&folder, member));
        Ok(Self {
            id: documents.manifest.id(),
            members: members.collect::<Result<_>>()?,
            manifest,
            supplements: supplements.collect::<Result<_>>()?,
            signers: (documents.supplements.iter().map(|signed| (signed, None)))
                .chain([(&documents.manifest, Some(Role::Release))])
                .filter_map(|(signed, role)| Some((signed.signer()?, role)))
                .collect(),
            folder,
        })
    }

    fn member(folder: &Folder, member: &Member) -> Result<Self> {
        let (manifest, supplements) = folder.member(member)?;
        Ok(Self {
            folder: Folder(folder.0.clone()),
            id: member.release.sha256,
            manifest,
            supplements: member.supplements.iter().map(|file| file.sha256).zip(supplements).collect(),
            signers: Vec::new(),
            members: Vec::new(),
        })
    }

    pub fn plan_for(&self, class: &Class) -> Option<&Prebuilt> {
        let fits = |plan: &&Prebuilt| class.is_complete() && plan.fit(class).verdict == fit::Verdict::Fits;
        self.manifest
            .plans
            .iter()
            .chain(self.supplements.values().filter_map(|supplement| supplement.plan.as_ref()))
            .find(fits)
    }

    /// The files that a build takes, or why this runtime could not do it.
    pub fn sources_for(&self, class: &Class, runtime: &Runtime) -> Result<Vec<FileRef>> {
        let variant = self
            .manifest
            .variant_for(class)
            .ok_or_else(|| error!(NoVariant, "the release has nothing for this class"))?;
        support::check(variant, class, runtime.dla_cores).map(|()| variant.files().collect())
    }

    /// Why the device's Stoker is too old for the release. That is no fault of the release.
    pub(super) fn too_new_for(&self, report: &Report) -> Option<Error> {
        let reads =
            |feature: &&Feature| report.reads.as_ref().is_some_and(|reads| reads.features.contains(feature));
        let lacking = text::join(self.manifest.needs.iter().filter(|feature| !reads(feature)), ", ");
        (!lacking.is_empty()).then(|| {
            error!(NewerFormat, "Stoker {} lacks {lacking}; upgrade it", text::excerpt(&report.stoker))
        })
    }

    /// Why the device would refuse the release, or desired state from `signer`.
    pub fn distrust(&self, report: &Report, signer: Option<&str>) -> Option<Error> {
        let mover = signer.map(|id| (id.into(), Some(Role::Rollout)));
        let refused = self.signers.iter().chain(&mover).find_map(|signer| report.refuses(signer))?;
        Some(error!(BadSignature, "it does not trust {refused}"))
    }
}

/// The devices that a rollout to `select` would change. A pin, here or on the device, keeps one out.
pub fn audience<'a>(
    census: &'a Census,
    file: &'a Contents,
    model: &'a Name,
    select: &'a Selector,
) -> impl Iterator<Item = &'a Report> {
    census.reports().filter(move |report| is_addressed(report, file, model, select))
}

/// The audience, without the devices that are too old for the release.
pub(super) fn takers<'a>(
    census: &'a Census,
    file: &'a Contents,
    release: &'a Release,
    select: &'a Selector,
) -> impl Iterator<Item = &'a Report> {
    audience(census, file, &release.manifest.name, select)
        .filter(|report| release.too_new_for(report).is_none())
}

pub(super) fn too_old(census: &Census, file: &Contents, release: &Release, select: &Selector) -> Vec<Name> {
    let audience = audience(census, file, &release.manifest.name, select);
    audience
        .filter(|report| release.too_new_for(report).is_some())
        .map(|report| report.device.clone())
        .collect()
}

pub(super) fn is_addressed(report: &Report, file: &Contents, model: &Name, select: &Selector) -> bool {
    report.runtimes_for(model).next().is_some()
        && file.selects(select, &report.as_candidate(model), None)
        && !is_pinned(report, file, model)
}

pub fn is_pinned(report: &Report, file: &Contents, model: &Name) -> bool {
    file.is_pinned(&report.device, model) || report.overrides(model) || report.has_in_a_set(model)
}

/// The selected devices that a pin, a local override or a set keeps out of a rollout.
pub(crate) fn left_alone(census: &Census, file: &Contents, model: &Name, select: &Selector) -> Vec<Name> {
    let is_left = |report: &&Report| {
        is_pinned(report, file, model) && file.selects(select, &report.as_candidate(model), None)
    };
    census.reports().filter(is_left).map(|report| report.device.clone()).collect()
}

/// The devices in the fleet file that have no report now, and that `select` may take: their labels are not known.
pub(super) fn unseen<'a>(
    census: &Census,
    file: &'a Contents,
    model: &Name,
    select: &Selector,
) -> Vec<(&'a Name, &'a Section)> {
    let select = Selector { labels: BTreeMap::new(), ..select.clone() };
    let is_unseen = |(id, device): &(&Name, &Section)| {
        (census.is_enrolled(id) || !device.classes.is_empty())
            && census.report_of(id).is_none()
            && !file.is_pinned(id, model)
            && select
                .selects(&Candidate { id, labels: &select.labels, classes: device.classes.clone() }, None)
    };
    file.devices.iter().filter(is_unseen).collect()
}

keywords!(
    /// How a class would come by its engine.
    Verdict { Current = "current", Prebuilt = "prebuilt", Build = "build", Cannot = "cannot" }
);

/// The devices of one class that fare alike.
#[derive(Serialize)]
pub struct Forecast {
    pub class: Option<String>,
    pub verdict: Verdict,
    pub devices: Vec<Name>,
    /// The device that builds for all of them; otherwise each builds for itself.
    pub builder: Option<Name>,
    pub error: Option<Error>,
    /// About the first of them that is short of memory for its build.
    #[serde(skip)]
    pub(super) shortage: Option<Error>,
    /// To all these devices together, if none holds any of the files yet.
    pub bytes: u64,
}

fn foresee(
    release: &Release,
    report: &Report,
    runtime: &Runtime,
    has_builder: bool,
) -> Result<(Verdict, u64)> {
    let model = &release.manifest.name;
    if report.models.iter().any(|status| {
        status.name == *model && status.runtime == runtime.name && status.release == Some(release.id)
    }) {
        return Ok((Verdict::Current, 0));
    }
    if !release.members.is_empty() {
        // A set's members get no builders.
        return release.members.iter().try_fold((Verdict::Current, 0), |(worst, sum), member| {
            let foreseen =
                foresee(member, report, runtime, false).map_err(|error| error.about(&member.manifest.name));
            foreseen.map(|(verdict, bytes)| (verdict.max(worst), sum + bytes))
        });
    }
    let (verdict, files) = needs(release, report, runtime, has_builder)?;
    Ok((verdict, files.iter().map(|file| file.size).sum()))
}

/// How a runtime comes by the release's engine, and the files that it takes for that.
pub(super) fn needs(
    release: &Release,
    report: &Report,
    runtime: &Runtime,
    has_builder: bool,
) -> Result<(Verdict, BTreeSet<FileRef>)> {
    let unreadable = || error!(NewerFormat, "only a newer Stoker can read its class; upgrade the one here");
    let class = runtime.class.as_ref().ok_or_else(|| runtime.error.clone().unwrap_or_else(unreadable))?;
    if class.gpu.is_none() && !report.policy.allows_unverified {
        fail!(Unverified, "it has no GPU to test on, and does not allow unverified engines");
    }
    let sources = release.sources_for(class, runtime);
    let (verdict, mut files): (_, BTreeSet<_>) = match release.plan_for(class) {
        Some(plan) => (
            Verdict::Prebuilt,
            plan.files()
                .chain(sources.into_iter().flatten().filter(|_| report.policy.keeps_source))
                .collect(),
        ),
        None if sources.is_ok() && !report.policy.builds && !has_builder => {
            fail!(
                OptionUnavailable,
                "it never builds, and there is neither a plan nor a builder for its class"
            )
        }
        None => (Verdict::Build, sources?.into_iter().collect()),
    };
    files.extend(release.manifest.common_files());
    Ok((verdict, files))
}

/// `builders` is by class name.
pub fn forecast<'a>(
    release: &Release,
    audience: impl Iterator<Item = &'a Report>,
    builders: &BTreeMap<String, Vec<Name>>,
) -> Vec<Forecast> {
    forecast_after(release, audience, builders, &[])
}

/// Goes by the memory that builds of the model took on the devices in `fleet`.
pub(super) fn forecast_after<'a>(
    release: &Release,
    audience: impl Iterator<Item = &'a Report>,
    builders: &BTreeMap<String, Vec<Name>>,
    fleet: &[&Report],
) -> Vec<Forecast> {
    let (mut groups, peaks) = (BTreeMap::new(), memory::Peaks::of(&release.manifest.name, fleet));
    for report in audience {
        for runtime in report.runtimes_for(&release.manifest.name) {
            let class = report.class_name(runtime);
            let builder = class.as_ref().and_then(|class| builders.get(class)?.first());
            let outcome = release
                .distrust(report, None)
                .or_else(|| release.too_new_for(report))
                .map_or_else(|| foresee(release, report, runtime, builder.is_some()), Err);
            let builds =
                matches!(outcome, Ok((Verdict::Build, _))) && builder.is_none_or(|id| *id == report.device);
            let (outcome, shortage) =
                match peaks.outlook(&release.manifest, report, runtime).filter(|_| builds) {
                    Some(Outlook::Hopeless(error)) => (Err(error), None),
                    Some(Outlook::Tight(error)) => (outcome, Some(error.about(&report.device))),
                    _ => (outcome, None),
                };
            let (verdict, bytes) = outcome.clone().unwrap_or((Verdict::Cannot, 0));
            let error = outcome.err();
            let group = groups
                .entry((class.clone(), verdict, error.as_ref().map(|error| error.code.to_string())))
                .or_insert_with(|| {
                    let builder = builder.filter(|_| verdict == Verdict::Build).cloned();
                    Forecast { class, verdict, devices: Vec::new(), builder, error, shortage: None, bytes: 0 }
                });
            group.shortage = group.shortage.take().or(shortage);
            if group.devices.last() != Some(&report.device) {
                group.devices.push(report.device.clone());
                group.bytes = group.bytes.saturating_add(bytes);
            }
        }
    }
    groups.into_values().collect()
}

old_paths!(fleet::forecast);
