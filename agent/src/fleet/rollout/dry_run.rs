//! What a rollout would do, found out without a key and without changing anything.

use super::{
    builders, cautions::cautions, host_check::check_host, options::Options, patching,
    widening::refuse_widening,
};
use crate::base::{Code, Digest, Error, Name, Result};
use crate::config::Config;
use crate::fleet::forecast::{self, Forecast, Release};
use crate::fleet::{file::FleetFile, observer::Observer, trust};
use crate::protocol::desired::Rule;
use crate::release::folder::Folder;
use std::collections::BTreeSet;

/// The JSON of `fleet rollout --dry-run`.
#[derive(serde::Serialize)]
pub struct DryRun {
    pub name: Name,
    pub version: Name,
    pub release: Digest,
    pub classes: Vec<Forecast>,
    pub pinned: Vec<Name>,
    pub too_old: Vec<Name>,
    pub bytes: u64,
    /// Of `bytes`, what devices hold already or make from patches.
    pub saved_bytes: u64,
    pub cleared_rules: Vec<Rule>,
    pub warnings: Vec<Error>,
    /// The rollout would be refused, or some class could not take the release.
    #[serde(skip)]
    pub error: Option<Error>,
}

impl DryRun {
    /// `device` is the one that the rollout would pin.
    pub fn of(config: &Config, folder: Folder, options: &Options, device: Option<&Name>) -> Result<Self> {
        let keys = trust::keys(config)?;
        let release = Release::read(folder, &keys)?;
        let (model, mut file) = (&release.manifest.name, FleetFile::read(config)?.contents);
        file.refuse_reused_version(model, &release.manifest.version, release.id)?;
        let (census, Options { select, hosting, .. }) =
            (&Observer::open(&config.mqtt, &file)?.census, options);
        let mut refusal = None;
        if let Some(device) = device {
            drop(file.unpin(device, model));
        } else {
            refusal = refuse_widening(&file, &release, options).err();
        }
        let mut warnings = cautions(census, &file, &release, select, None);
        // A pin ends no rollout.
        warnings.retain(|warning| device.is_none() || warning.code != Code::Cancelled);
        if hosting.upload.is_none() && !options.skip_checks {
            let target = hosting.target(&release, options.stage);
            let checked = target.and_then(|target| check_host(config, &release, &target, hosting.serve));
            // It may be uploaded after this dry run.
            warnings.extend(checked.unwrap_or_else(|error| vec![error]));
        }
        let builders = builders::candidates(census, &file, &release, options)?;
        let audience = forecast::audience(census, &file, model, select);
        let classes =
            forecast::forecast_after(&release, audience, &builders, &Vec::from_iter(census.reports()));
        warnings.extend(classes.iter().filter_map(|group| group.shortage.clone()));
        let able = classes.iter().filter(|group| group.error.is_none()).flat_map(|group| &group.devices);
        let able = BTreeSet::from_iter(able).into_iter().filter_map(|id| census.report_of(id));
        let saved_bytes = patching::saving(&release, &Vec::from_iter(able), &keys).unwrap_or_else(|error| {
            warnings.push(error.about("no patches can be made"));
            0
        });
        let unable = |group: &Forecast| {
            // That a device is too old is no fault of the release.
            let error = group.error.clone().filter(|error| error.code != Code::NewerFormat)?;
            Some(error.about(format!("{} cannot take it", group.class.as_deref().unwrap_or("-"))))
        };
        Ok(Self {
            name: model.clone(),
            version: release.manifest.version.clone(),
            release: release.id,
            pinned: forecast::left_alone(census, &file, model, select),
            too_old: forecast::too_old(census, &file, &release, select),
            bytes: classes.iter().fold(0, |sum, group| group.bytes.saturating_add(sum)),
            saved_bytes,
            cleared_rules: file.rules_cleared_by(model, select),
            error: refusal.or(classes.iter().find_map(unable)),
            classes,
            warnings,
        })
    }
}
