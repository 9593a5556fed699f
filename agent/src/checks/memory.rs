//! Says in advance whether builds will fit this board's memory.

use super::verdict::{Check, ok, warning};
use crate::base::Bytes;
use crate::decide::World;
use crate::decide::estimate::{ADVICE, Outlook};
use crate::device::memory::capacity;
use crate::runtime::memory;

/// One check for each runtime, and a warning for each model whose next build would not fit.
pub(super) fn examine(world: &World) -> Vec<Check> {
    let Some(device) = capacity(&world.config) else { return Vec::new() };
    let runtimes = world.probes.iter().filter_map(|(name, probe)| {
        let class = &probe.facts.as_ref().ok()?.class;
        let least = memory::for_build(class, 0, !memory::can_drop_libraries(class));
        let needed = device.build_memory.unwrap_or(least) + device.reserve;
        let free = device.available.saturating_add(device.swap.frees(needed));
        let finding = format!("a small build on {name} needs {}, and {} is free", Bytes(needed), Bytes(free));
        let fits = needed <= free || device.stops_apps;
        Some(if fits { ok("memory", finding) } else { warning("memory", finding, ADVICE) })
    });
    let models = world.slots().into_iter().filter_map(|slot| {
        let view = world.view(&slot);
        let (Outlook::Tight(error) | Outlook::Hopeless(error)) =
            view.estimate(&view.wanted()?)?.outlook(&device)
        else {
            return None;
        };
        let finding = format!("{} on {}: {error}", slot.model, slot.runtime);
        Some(warning("memory", finding, "see \"Memory\" in docs/building.md"))
    });
    runtimes.chain(models).collect()
}
