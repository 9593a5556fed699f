//! Who is in a wave, who is late for it, and who keeps the release after a halt.

use super::policy::Policy;
use super::record::{Record, Step, fitting};
use super::sight::{Device, Link, Sight, Tally};
use super::standing::Standing;
use super::turn::Reason;
use crate::base::Name;
use std::collections::BTreeSet;

/// For each wave. A fleet that would need more is large enough for its ranks to be evenly spread.
const MOST_NAMED: usize = 40;

/// How many of `devices` a wave reaches, with the canaries. It adds at least one to those, and only the last has all.
pub fn wave_size(percent: u8, devices: usize, canaries: usize) -> usize {
    let share = (devices * usize::from(percent)).div_ceil(100).max(canaries + 1);
    if percent < 100 { share.min(devices.saturating_sub(1)).max(1) } else { devices }
}

/// After a broker's wipe, the first few devices to return must not stand for the fleet.
pub(super) fn blindness(policy: &Policy, sight: &Sight) -> Option<Reason> {
    let (online, unseen) = (sight.count(Link::Online), sight.count(Link::Unseen));
    let seen = online + sight.count(Link::Offline);
    let needed = policy.min_done.map_or(0, |least| least.at_least(seen + unseen));
    (online == 0 || (seen < needed && seen <= unseen)).then_some(Reason::Blind { online, unseen })
}

/// An unseen device may take the release and fail unheard. So it is waited for, unless it is held back, or the
/// operator has said how many devices are enough.
fn is_late(policy: &Policy, device: &Device) -> bool {
    match device.link {
        Link::Online => false,
        Link::Offline | Link::NotExpected => !device.runs_it,
        Link::Unseen => policy.hold_late || policy.min_done.is_some(),
    }
}

/// A cut also takes in devices that nobody here knows of, and the ranks of a few known ones can lie anywhere. So it
/// stays within the wave's share of all ranks, and the known devices beyond that are named. `ranks` ascend.
fn cut_for(percent: u8, ranks: impl DoubleEndedIterator<Item = u32> + Clone) -> Option<u32> {
    let share = u32::MAX / 100 * u32::from(percent);
    ranks.clone().next_back().map(|last| last.min(share)).max(ranks.rev().nth(MOST_NAMED))
}

/// Those of the wave before stay as they are, unless `excuses_all`.
pub(super) fn open(record: &mut Record, policy: &Policy, sight: &Sight, percent: u8, excuses_all: bool) {
    let before: BTreeSet<_> = sight.members(record).map(|(id, _)| id.clone()).collect();
    let others = sight.devices.iter().filter(|(id, _)| !before.contains(*id));
    let mut queue: Vec<_> =
        others.map(|(id, it)| (record.rank_of(id), id, it.link == Link::Online)).collect();
    queue.sort();
    let size = wave_size(percent, sight.devices.len(), record.canaries.len());
    let mut count = size.saturating_sub(before.len()).min(queue.len());
    // A wave of absent devices would prove nothing, so the first that is online takes the last place.
    let first_online = queue.iter().position(|(.., is_online)| *is_online);
    if let Some((_, id, _)) = first_online.filter(|at| (1..=*at).contains(&count)).map(|at| queue[at]) {
        record.reached.push(id.clone());
        count -= 1;
    }
    let wave = &queue[..count];
    let cut =
        if percent < 100 { cut_for(percent, wave.iter().map(|(rank, ..)| *rank)) } else { Some(u32::MAX) };
    let cut = cut.max(record.up_to_rank);
    record.reached.extend(wave.iter().filter(|(rank, ..)| Some(*rank) > cut).map(|(_, id, _)| (*id).clone()));
    (record.percent, record.up_to_rank) = (Some(percent), cut);
    if record.step != Step::Late {
        record.step = Step::Waves;
    }
    let new = sight.members(record).filter(|(id, _)| excuses_all || !before.contains(*id));
    let late: Vec<_> = new.filter(|(_, device)| is_late(policy, device)).map(|(id, _)| id.clone()).collect();
    record.progress.late.extend(late);
}

/// Lets in at most `limit` of the late devices that are online, or have tried it between two steps. Returns them.
pub(super) fn admit(record: &mut Record, sight: &Sight, limit: usize) -> Vec<Name> {
    let has_shown = |it: &Device| it.link == Link::Online || !matches!(it.standing, Standing::Working);
    let is_back = |id: &&Name| sight.devices.get(id).is_some_and(has_shown);
    let back: Vec<_> = record.progress.late.iter().filter(is_back).take(limit).cloned().collect();
    for id in &back {
        record.progress.late.remove(id);
    }
    back
}

/// Those that run the release keep it, and no other gets it.
pub(super) fn halt(record: &mut Record, sight: &Sight, tally: &Tally) {
    let keeps = |id: &Name, device: &Device| device.runs_it && !tally.failed.contains_key(id);
    let keepers = sight.devices.iter().filter(|(id, it)| keeps(id, it) && !record.canaries.contains(id));
    let keepers: Vec<_> = keepers.map(|(id, _)| id.clone()).collect();
    if fitting(&keepers).len() == keepers.len() {
        (record.reached, record.up_to_rank) = (keepers, None);
        record.progress.late.clear();
    } else {
        // They are too many to name, so the wave stays out and its other devices are held back.
        let others = sight.members(record).filter(|(id, device)| !keeps(id, device));
        record.progress.late = others.map(|(id, _)| id.clone()).collect();
    }
    record.progress.returned.clear();
    record.step = Step::Halted;
}
