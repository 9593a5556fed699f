//! Keeps a command that lacks a rollout's flags from sending its release further than they would.

use super::options::Options;
use crate::base::{Result, text};
use crate::fleet::file::{Contents, Record, Step};
use crate::fleet::forecast::Release;
use crate::protocol::desired::Target;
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
    match (record.step, record.percent) {
        // Every selected device has been told already.
        (Step::Waves, Some(100)) => {}
        (_, Some(100)) => require(options.is_watched(), ANY_STEP.into()),
        (_, Some(percent)) => require(options.has_waves(), format!("--waves {percent} with any later waves")),
        _ if !record.canaries.is_empty() => {
            require(options.has_canaries(), "--canaries".into());
            require(options.has_waves() || !record.has_planned_steps(), "--waves".into());
        }
        _ if record.has_planned_steps() => {
            require(options.has_canaries() || options.has_waves(), "--canaries or --waves".into())
        }
        (Step::Withdrawn, _) => {
            require(options.is_watched() || !options.builders.is_empty(), ANY_STEP.into())
        }
        _ => {}
    }
    missing
}

/// Then the command only renews its links, or ends its stage.
fn is_placed(file: &Contents, release: &Release, select: &Selector) -> bool {
    let placement = file.all.placement(&release.manifest.name);
    let rule = placement.rules.iter().find(|rule| rule.select == *select);
    let target = rule.map(|rule| &rule.target).or(placement.everyone.as_ref());
    matches!(target, Some(Target { release: Some(placed), .. }) if *placed == release.id)
}

/// The error says how to resume, and how to overrule it.
pub fn refuse_widening(file: &Contents, release: &Release, options: &Options) -> Result<()> {
    let (model, version) = (&release.manifest.name, &release.manifest.version);
    let (state, missing) = match file.rollouts.get(model) {
        Some(record) if record.target.release == Some(release.id) => {
            let state = record.step.describe(record.percent);
            (
                if record.is_stopped() { state } else { format!("unfinished ({state})") },
                missing_flags(record, options),
            )
        }
        _ if file.all.withdrawn.contains(&release.id) && !is_placed(file, release, &options.select) => {
            let has_step = options.wait || options.has_canaries() || !options.waves.is_empty();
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
