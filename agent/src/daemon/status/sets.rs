//! A set's status says how far its members are, and theirs say what the set is waiting for.

use crate::decide::{Step, World};
use crate::protocol::status::{ModelStatus, State};
use crate::records::Slot;

/// Whether it is a set that waits for its members, or a member that waits for its set.
fn awaits_the_other(world: &World, entry: &ModelStatus) -> bool {
    world.view(&Slot { model: entry.name.clone(), runtime: entry.runtime.clone() }).decide() == Step::AwaitSet
}

fn take_progress(world: &World, set: &mut ModelStatus, members: &[&mut ModelStatus]) {
    let slowest = members.iter().filter(|member| !awaits_the_other(world, member)).max_by_key(|member| {
        (member.busy, member.pending, !matches!(member.state, State::Serving | State::Installed))
    });
    if let Some(member) = slowest.filter(|_| awaits_the_other(world, set)) {
        let is_at_rest = matches!(member.state, State::Serving | State::Installed);
        if set.state != State::Unloadable && !is_at_rest {
            set.state = member.state;
        }
        set.reason = format!("{}: {}", member.name, member.reason);
        (set.progress, set.error) = (member.progress.clone(), member.error.clone());
    }
    if set.state != State::Failed {
        set.pending |= members.iter().any(|member| member.pending);
        set.busy |= members.iter().any(|member| member.busy);
    }
}

fn take_standing(world: &World, member: &mut ModelStatus, set: &ModelStatus) {
    let is_at_rest = matches!(member.state, State::Installed | State::Serving);
    if awaits_the_other(world, member)
        || (is_at_rest && matches!(set.state, State::Switching | State::Confirming))
    {
        let has_set_moved_on =
            matches!(set.state, State::Switching | State::Confirming | State::Failed | State::Staged);
        if has_set_moved_on {
            member.state = set.state;
        }
        member.reason = format!("with the set {}: {}", set.name, set.reason);
        (member.error, member.pending, member.busy) = (set.error.clone(), set.pending, set.busy);
    }
}

/// Completes the entries that `describe` has made one by one.
pub(in crate::daemon) fn relate(world: &World, mut models: Vec<ModelStatus>) -> Vec<ModelStatus> {
    for slot in world.slots().iter().filter(|slot| world.view(slot).is_set()) {
        let (mut sets, mut members): (Vec<_>, Vec<_>) = (models.iter_mut())
            .filter(|entry| entry.runtime == slot.runtime)
            .filter(|entry| entry.name == slot.model || entry.set.as_ref() == Some(&slot.model))
            .partition(|entry| entry.name == slot.model);
        if let Some(set) = sets.first_mut() {
            take_progress(world, set, &members);
            members.iter_mut().for_each(|member| take_standing(world, member, set));
        }
    }
    models
}
