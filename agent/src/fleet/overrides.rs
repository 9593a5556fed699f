//! Clears a change that a technician made on a device, where the device's config allows that.

use super::editor::{Editor, Extent};
use crate::base::{Name, Result};
use crate::config::Config;
use crate::protocol::orders::Order;
use crate::release::keys::SigningKey;

/// The order names the override that the device has reported, so it cannot hit another one that comes later.
/// Returns the generation of the device's document.
pub(crate) fn clear(
    config: &Config,
    key: &SigningKey,
    device: &Name,
    model: &Name,
    skip_checks: bool,
) -> Result<u32> {
    let mut editor = Editor::open(config, key)?;
    if !skip_checks {
        editor.check_trust(&[], |_, report| report.device == *device)?;
    }
    editor.change_and_publish(Extent::Changed, |contents, census| {
        let Some(report) = census.report_of(device) else {
            fail!(UnknownDevice, "the broker has no report of {device}; `stoker fleet status` lists the devices");
        };
        let Some(status) = report.models.iter().find(|status| status.name == *model && status.pinned) else {
            fail!(UnknownModel, "{device} reports no local override of {model}");
        };
        // Never skipped, since an older device would refuse its whole document, pins too.
        if !report.knows_roles() {
            fail!(NewerFormat, "{device} runs a Stoker that does not know this order; run `stoker unpin {model}` there");
        }
        if !report.trust.as_ref().is_some_and(|trust| trust.allow_clear_override) {
            fail!(
                AccessDenied,
                "{device} does not have allow_clear_override = true under [trust]; run `stoker unpin {model}` there"
            );
        }
        let section = contents.section_mut(Some(device));
        let (releases, generation) = (Vec::from_iter(status.wanted_release), u64::from(section.generation) + 1);
        section.orders.entry(model.clone()).or_default().give(Order::ClearOverride, releases, generation);
        Ok(())
    })?;
    Ok(editor.contents.section(Some(device)).map_or(0, |section| section.generation))
}
