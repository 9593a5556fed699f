//! Makes a report fit into one message, however many models the device has.

use crate::base::{Error, Name, document, text};
use crate::protocol::envelope::SIZE_LIMIT;
use crate::protocol::report::Report;
use crate::protocol::status::ModelStatus;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// For the signature, the document's kind and format, and the warning.
const MARGIN: usize = 2 << 10;

fn size(value: &impl serde::Serialize) -> usize {
    document::compact(value).len() + 1
}

fn needs_attention(model: &ModelStatus) -> bool {
    model.pending || model.fault().is_some()
}

/// Keeps all that a rollout goes by.
fn shorten(model: &mut ModelStatus) {
    (model.notes, model.progress, model.sha256) = (Vec::new(), None, None);
    (model.build_seconds, model.latency_ms, model.judged) = (None, None, None);
    (model.build_memory, model.power_mode) = (None, None);
    let is_self_evident = !model.pending || model.error.is_some();
    model.reason = if is_self_evident { model.state.to_string() } else { text::excerpt(&model.reason) };
}

/// Leaves `beside` bytes for the rest of the message. Details go first, and then whole models: those
/// that `changed` longest ago, and of those the healthy ones. Returns the warning that says so.
pub(super) fn fit(
    report: &mut Report,
    beside: usize,
    changed: &BTreeMap<Name, std::time::Instant>,
) -> Option<Error> {
    let limit = SIZE_LIMIT.saturating_sub(MARGIN + beside);
    if size(report) <= limit {
        return None;
    }
    report.models.iter_mut().for_each(shorten);
    let mut excess = size(report).saturating_sub(limit);
    let mut models: Vec<_> = report.models.chunk_by(|a, b| a.name == b.name).collect();
    let total = models.len();
    models.sort_by_key(|slots| Reverse((changed.get(&slots[0].name), slots.iter().any(needs_attention))));
    while let Some(slots) = models.pop_if(|_| excess > 0) {
        excess = excess.saturating_sub(slots.iter().map(size).sum());
    }
    let kept: BTreeSet<_> = models.iter().map(|slots| slots[0].name.clone()).collect();
    report.models.retain(|model| kept.contains(&model.name));
    report.models_left_out = total - kept.len();
    let what = match report.models_left_out {
        0 => format!("the details of its {total} models"),
        count => format!("{count} of {total} models, and the details of the others"),
    };
    let warning = error!(
        TooLarge,
        "the report does not fit into a message of 128 KiB, so it leaves out {what}; \
         `stoker fleet why DEVICE MODEL` still answers for each"
    );
    report.warnings.push(warning.clone());
    Some(warning)
}
