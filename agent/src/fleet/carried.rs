//! A census from reports that were carried back, in place of the broker's.

use super::census::Census;
use super::file::Contents;
use crate::advance::Time;
use crate::base::document::{Document, SIZE_LIMIT};
use crate::base::{AtPath, Error, Name, Result, durable, text};
use crate::protocol::{carried::Carried, envelope};
use crate::release::keys::TrustedKeys;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What the files come to.
pub(crate) struct CarriedBack {
    pub census: Census,
    /// When each device made its report, where its clock could tell.
    pub made_at: BTreeMap<Name, Time>,
    /// One for each file that was refused.
    pub warnings: Vec<Error>,
}

/// A stick also holds bundles, and the hidden files that macOS leaves.
fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.metadata().at(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_report = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.contains(".report") && name.ends_with(".json") && !name.starts_with('.')
    };
    Ok(durable::list(path)?.into_iter().filter(is_report).collect())
}

fn open(census: &Census, path: &Path) -> Result<Carried> {
    let payload = text::read(path, SIZE_LIMIT)?.into_bytes();
    let check = || {
        let signed = envelope::unseal(&payload)
            .map_err(|_| error!(BadDocument, "not a whole file from `stoker report`"))?;
        let report = Carried::parse(signed.text.as_bytes())?.report;
        // Even without enrolment, this shows a file that was edited.
        TrustedKeys::one(&report.key)?.verify(&signed, Carried::KIND)?;
        census.open(&report.device, &payload, |carried: &Carried| &carried.report)
    };
    check().at(path)
}

/// `paths` are files, or folders of them. The latest report of each device counts.
pub(crate) fn read(fleet: &Name, file: &Contents, paths: &[PathBuf]) -> Result<CarriedBack> {
    let known = file.roster().map(|(id, device)| (id.clone(), device.fingerprint.clone()));
    let mut census = Census::new(fleet.clone(), known);
    let (mut reports, mut warnings, mut made_at) = (Vec::new(), Vec::new(), BTreeMap::new());
    for path in paths.iter().map(|path| files_in(path)).collect::<Result<Vec<_>>>()?.concat() {
        reports.extend(open(&census, &path).map_err(|error| warnings.push(error)));
    }
    if reports.is_empty() {
        let none =
            error!(FileMissing, "there is no ID.report.json here; `stoker report` writes one on each device");
        return Err(warnings.pop().unwrap_or(none));
    }
    reports.sort_by_key(|carried| carried.uptime_ms);
    for carried in reports {
        let id = carried.report.device.clone();
        made_at.remove(&id);
        made_at.extend(carried.made_at.and_then(|time| Some((id.clone(), time.parse().ok()?))));
        census.devices.entry(id).or_default().report = Some(carried.report.into());
    }
    Ok(CarriedBack { census, made_at, warnings })
}
