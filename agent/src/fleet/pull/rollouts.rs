//! Keeps a rollout's record where the broker's copy shows that the same rollout has only gone further.

use crate::advance::{Phase, Record, Step};
use crate::fleet::file::Placement;
use crate::protocol::desired::{Desired, Rule};

/// `None` if it has ended, stopped or been replaced there. `before` and `after` hold the rollout's own rules too.
pub(super) fn caught_up(
    record: &Record,
    before: &Placement,
    after: &Placement,
    new: &Desired,
) -> Option<Record> {
    let (release, policy) = (record.target.release?, record.policy.as_ref()?);
    let others = before.rules.split(|rule| rule.target.release == Some(release)).next()?;
    let its_rules = after.rules.strip_prefix(others)?;
    let is_its = |rule: &Rule| {
        rule.target.release == Some(release)
            && (rule.select.up_to_rank.is_some() || !rule.select.ids.is_empty())
    };
    let wave = its_rules.iter().rfind(|rule| rule.select.up_to_rank.is_some());
    let rank = wave.and_then(|rule| rule.select.up_to_rank);
    let goes_on = record.is_moving()
        && before.everyone == after.everyone
        && !its_rules.is_empty()
        && its_rules.iter().all(is_its)
        && !new.withdrawn.contains(&release)
        && rank >= record.up_to_rank;
    let mut record = goes_on.then(|| record.clone())?;
    if let Some(wave) = wave.filter(|_| rank > record.up_to_rank) {
        // As after a halt, the wave is opened again, and its soak starts afresh.
        let percent =
            if rank == Some(u32::MAX) { 100 } else { policy.wave_after(record.percent.unwrap_or(0)) };
        (record.step, record.percent, record.up_to_rank) = (Step::Waves, Some(percent), rank);
        (record.target, record.progress.phase) = (wave.target.clone(), Phase::Opening);
        let named =
            its_rules.iter().filter(|rule| rule.select.up_to_rank.is_none() && rule.target == wave.target);
        let reached =
            named.take(1).flat_map(|rule| &rule.select.ids).filter(|id| !record.canaries.contains(id));
        record.reached = reached.cloned().collect();
    }
    Some(record)
}
