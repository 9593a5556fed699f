//! Gives a converted model up where TensorRT cannot build it, but may build the FP32 model in the same precision.

use super::Host;
use crate::base::{Code, Error};
use crate::decide::Task;
use crate::records::{HistoryEvent, Slot};

/// The ways in which a TensorRT can fail over FP16 types or quantise nodes.
fn may_come_from_conversion(error: &Error) -> bool {
    use Code::*;
    matches!(error.code, BuilderCrashed | InvalidModel | PrecisionUnavailable | UnsupportedOperator)
}

/// Follows a task's last attempt. Returns whether there is another model to build.
pub(super) fn fall_back(host: &mut impl Host, slot: &Slot, task: &Task, error: &Error) -> bool {
    let (view, Task::Build { release, .. }) = (host.world().view(slot), task) else { return false };
    let Some((manifest, facts)) = view.world.releases.get(release).zip(view.facts()) else { return false };
    let is_left =
        view.entry.unconverted != Some(*release) && manifest.unconverted_for(&facts.class).is_some();
    if !(is_left && may_come_from_conversion(error)) {
        return false;
    }
    let version = manifest.version.clone();
    host.world_mut().entry_mut(slot).unconverted = Some(*release);
    let detail = "the converted model did not build, so the FP32 model is built in the same precision";
    host.record(Some(slot), Some(&version), HistoryEvent::SteppedDown, detail.into());
    true
}
