//! Gives a release patches against the releases that its devices run now.

use crate::base::{Digest, Error, FileRef, Result, durable};
use crate::fleet::editor::Editor;
use crate::fleet::forecast::{self, Release};
use crate::fleet::serve::find_releases;
use crate::protocol::report::{Report, Runtime};
use crate::release::folder::Folder;
use crate::release::keys::TrustedKeys;
use crate::release::patches::Patches;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// Each costs the time to make its patches, and a fleet seldom runs more versions.
const MOST_BASES: usize = 3;

/// The release of the same model that is live on this runtime.
fn live_release(release: &Release, report: &Report, runtime: &Runtime) -> Option<Digest> {
    let mut statuses = report.models.iter();
    statuses.find(|it| it.name == release.manifest.name && it.runtime == runtime.name)?.release
}

/// The releases that most of these devices run, among those beside the release's folder or below `roots`.
fn bases(release: &Release, reports: &[&Report], roots: &[PathBuf]) -> BTreeMap<Digest, Folder> {
    let mut counts = BTreeMap::<_, usize>::new();
    for report in reports {
        let runtimes = report.runtimes_for(&release.manifest.name);
        for live in runtimes.filter_map(|runtime| live_release(release, report, runtime)) {
            *counts.entry(live).or_default() += 1;
        }
    }
    counts.remove(&release.id);
    if counts.is_empty() {
        return BTreeMap::new();
    }
    let beside = release.folder.0.canonicalize().ok().map(|folder| durable::parent(&folder).to_owned());
    let mut found = Vec::from_iter(find_releases(&Vec::from_iter(roots.iter().cloned().chain(beside))));
    found.retain(|(id, _)| counts.contains_key(id));
    found.sort_by_key(|(id, _)| Reverse(counts.get(id).copied()));
    found.into_iter().take(MOST_BASES).map(|(id, path)| (id, Folder(path))).collect()
}

/// Stoker 0.1.0 does not say what it reads, and fetches whole files.
fn takes_patches(report: &Report) -> bool {
    report.reads.is_some()
}

/// Returns the slow part, which any thread can run. A rollout works without patches, so its fault is only a warning.
pub(super) fn prepare(
    editor: &Editor,
    release: &Release,
    roots: &[PathBuf],
) -> impl FnOnce() -> Option<Error> + use<> {
    let reports = Vec::from_iter(editor.observer.census.reports().filter(|report| takes_patches(report)));
    let bases = Vec::from_iter(bases(release, &reports, roots).into_values());
    let (folder, keys, key) = (Folder(release.folder.0.clone()), editor.keys.clone(), editor.key.clone());
    move || {
        let added = Patches::add(&folder, &bases, &keys, &key);
        added.err().map(|error| error.about("no patches were made, so devices fetch whole files"))
    }
}

/// The bytes of the forecast that these devices will not fetch, since they hold a file or can patch it.
pub(super) fn saving(release: &Release, reports: &[&Report], keys: &TrustedKeys) -> Result<u64> {
    let bases = bases(release, reports, &[]);
    let patches = Patches::foresee(&release.folder, &Vec::from_iter(bases.values().cloned()), keys)?;
    let read = |(id, folder)| Ok((id, Release::read(folder, keys)?));
    let bases: BTreeMap<_, _> = bases.into_iter().map(read).collect::<Result<_>>()?;
    let of_runtime = |report: &Report, runtime: &Runtime| -> Option<u64> {
        let files =
            |it| forecast::needs(it, report, runtime, true).map(|(_, files)| files).unwrap_or_default();
        let base = bases.get(&live_release(release, report, runtime)?)?;
        let held: BTreeSet<_> = base.members.iter().chain([base]).flat_map(files).collect();
        let wanted = release.members.iter().chain([release]);
        let wanted = wanted.filter(|it| live_release(it, report, runtime) != Some(it.id)).flat_map(files);
        let saved = |file: FileRef| {
            let patch = patches.best_for(&file, |base| takes_patches(report) && held.contains(base));
            let fetched = if held.contains(&file) { 0 } else { patch.map_or(file.size, |(_, it)| it.size) };
            file.size - fetched
        };
        Some(wanted.map(saved).sum())
    };
    let of_device = |report: &&Report| -> u64 {
        report.runtimes_for(&release.manifest.name).filter_map(|runtime| of_runtime(report, runtime)).sum()
    };
    Ok(reports.iter().map(of_device).fold(0, u64::saturating_add))
}
