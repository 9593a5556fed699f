//! Keeps a command that lacks a rollout's flags from sending its release further than they would.

use super::options::Options;
use crate::base::{Result, text};
use crate::fleet::file::{Contents, Record, Step};
use crate::fleet::forecast::Release;
use crate::protocol::selector::Selector;

const ANY_STEP: &str = "--canaries, --waves or --wait";

fn as_flags(select: &Selector) -> String {
    let flag = |name, value: String| format!("--{name} {}", shlex::try_quote(&value).unwrap_or_default());
    let ids = (!select.ids.is_empty()).then(|| format!("--id {}", text::join(&select.ids, ",")));
    let classes = select.classes.iter().map(|class| flag("class", class.clone()));
    let labels = select.labels.iter().map(|(key, value)| flag("label", format!("{key}={value}")));
    text::join(ids.into_iter().chain(classes).chain(labels), " ")
}

/// The flags that the recorded rollout is known to have had, and that `options` lack.
fn missing_flags(record: &Record, options: &Options) -> Vec<String> {
    let mut missing = Vec::new();
    let mut require = |is_given: bool, flag: String| missing.extend((!is_given).then_some(flag));
    require(options.select.is_within(&record.select), as_flags(&record.select));
    let Some(policy) = &record.policy else {
        // 0.1.0 recorded only how far it had come.
        match (record.step, record.percent) {
            (Step::Waves, Some(100)) => {}
            (_, Some(100)) => require(options.is_watched(), ANY_STEP.into()),
            (_, Some(percent)) => {
                require(options.has_waves(), format!("--waves {percent} with any later waves"))
            }
            _ if !record.canaries.is_empty() => require(options.has_canaries(), "--canaries".into()),
            (Step::Withdrawn, _) => {
                require(options.is_watched() || !options.builders.is_empty(), ANY_STEP.into())
            }
            _ => {}
        }
        return missing;
    };
    let needs_canaries = record.percent.is_none() && !record.canaries.is_empty();
    let needs_waves = !policy.waves.is_empty() && record.percent != Some(100);
    require(!needs_canaries || options.has_canaries(), "--canaries".into());
    require(!needs_waves || options.has_waves(), format!("--waves {}", text::join(&policy.waves, ",")));
    // In the last wave, every selected device has been told already.
    let holds_back = record.is_stopped() || (record.percent.is_some() && policy.hold_late);
    if holds_back && !needs_canaries && !needs_waves {
        let has_builders = record.percent.is_none() && !options.builders.is_empty();
        require(options.is_watched() || has_builders, ANY_STEP.into());
    }
    missing
}

/// The error says how to resume, and how to overrule it.
pub fn refuse_widening(file: &Contents, release: &Release, options: &Options) -> Result<()> {
    let (model, version) = (&release.manifest.name, &release.manifest.version);
    let (state, missing) = match file.rollouts.get(model) {
        Some(record) if record.target.release == Some(release.id) && record.step == Step::Late => {
            return Ok(());
        }
        Some(record) if record.target.release == Some(release.id) => {
            let state = record.step.describe(record.percent);
            (
                if record.is_stopped() { state } else { format!("unfinished ({state})") },
                missing_flags(record, options),
            )
        }
        // Where it is placed, the command only renews its links or ends its stage.
        _ if file.all.withdrawn.contains(&release.id)
            && !file.is_placed(model, release.id, &options.select) =>
        {
            let has_step =
                options.wait || options.detach || options.has_canaries() || !options.waves.is_empty();
            ("withdrawn".into(), Vec::from_iter((!has_step).then(|| ANY_STEP.into())))
        }
        _ => return Ok(()),
    };
    if missing.is_empty() || options.force {
        return Ok(());
    }
    fail!(
        Halted,
        "the rollout of {model} {version} is {state}, and this command would widen it; resume it with the flags \
         that it had ({}), or overrule with --force",
        text::join(missing, "; ")
    )
}
