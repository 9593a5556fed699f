//! Takes desired state back into the fleet file, and says what that changes. Nothing here touches the disk.

use super::rollouts;
use crate::base::url::{parse_url, shown};
use crate::base::{Digest, Name, text};
use crate::fleet::file::{Contents, Placement};
use crate::protocol::desired::{Accepted, Desired, Target};
use crate::protocol::orders::Orders;
use serde::Serialize;
use std::collections::BTreeSet;

/// A document from the broker that has passed every check.
pub(super) struct SignedCopy {
    pub accepted: Accepted,
    pub generation: u32,
    pub signer: Option<String>,
}

/// The JSON of `fleet pull`.
#[derive(Default, PartialEq, Serialize)]
pub(crate) struct Outcome {
    /// The fleet's, afterwards.
    pub generation: u32,
    /// Those that the fleet file did not have.
    pub documents: Vec<Taken>,
    pub not_recovered: Vec<String>,
}

/// The fleet's document or one device's.
#[derive(PartialEq, Serialize)]
pub(crate) struct Taken {
    pub device: Option<Name>,
    pub from: u32,
    pub to: u32,
    pub signer: Option<String>,
    pub differences: Vec<Difference>,
}

/// One thing that changes, in words.
#[derive(PartialEq, Serialize)]
pub(crate) struct Difference {
    pub subject: String,
    pub before: Vec<String>,
    pub after: Vec<String>,
}

fn placement(desired: Option<&Desired>, model: &Name) -> Placement {
    Placement {
        everyone: desired.and_then(|desired| desired.models.get(model).cloned()),
        rules: desired.and_then(|desired| desired.rules.get(model).cloned()).unwrap_or_default(),
    }
}

fn describe_target(target: &Target) -> String {
    let Some(release) = target.release else { return "removed".into() };
    let urls = target.urls.iter().chain(target.files.values());
    let urls: BTreeSet<_> =
        urls.map(|url| parse_url(url).map_or("a bad URL".into(), |url| shown(&url))).collect();
    let source = if urls.is_empty() { "the broker".into() } else { text::join(urls, ", ") };
    let plans = target.supplements.iter().map(|id| format!(", with supplement {}", id.short()));
    let flags =
        [(target.stage, ", staged"), (target.share, ", shared")].into_iter().filter(|(is_set, _)| *is_set);
    let extras: String = plans.chain(flags.map(|(_, word)| word.into())).collect();
    format!(
        "version {} ({}) from {source}{extras}",
        text::or_unknown(target.version.as_ref()),
        release.short()
    )
}

fn describe_placement(placement: &Placement) -> Vec<String> {
    let ruled = placement.rules.iter().map(|rule| {
        let share = rule.select.up_to_rank.map(|rank| f64::from(rank) / f64::from(u32::MAX) * 100.0);
        let share = share.map(|share| format!(" of about {share:.0}%")).unwrap_or_default();
        format!("for {}{share}: {}", rule.select, describe_target(&rule.target))
    });
    placement.everyone.iter().map(describe_target).chain(ruled).collect()
}

fn describe_orders(orders: Option<&Orders>) -> Vec<String> {
    let given = orders.into_iter().flat_map(|orders| &orders.given);
    given.map(|(order, generation)| format!("{order}, at generation {generation}")).collect()
}

/// So that `fleet rollback` goes back to what this file had, unless the copy is itself such a rollback.
fn remember(contents: &mut Contents, model: &Name, new: &Placement) {
    let old = contents.all.placement(model);
    let previous = contents.previous.entry(model.clone()).or_default();
    let was_withdrawn = old.releases().iter().any(|release| contents.all.withdrawn.contains(release));
    match previous.iter().rposition(|earlier| earlier.releases() == new.releases()) {
        Some(position) if was_withdrawn => previous.truncate(position),
        _ if was_withdrawn || old.releases() == new.releases() => {}
        _ => previous.push(old),
    }
    contents.previous.retain(|_, placements| !placements.is_empty());
}

/// A rule that selects by the operator's labels is published with the devices' ids beside it. Those must not stay
/// behind when a label changes.
fn with_own_labels(contents: &Contents, mut placement: Placement) -> Placement {
    let mut end = placement.rules.len();
    while let Some(last) = end.checked_sub(1) {
        let spelled_out = contents.spell_out(placement.rules[last].clone());
        end = if placement.rules[..end].ends_with(&spelled_out) { end - spelled_out.len() } else { last };
        placement.rules.drain(end..last);
    }
    placement
}

pub(super) fn merge(contents: &mut Contents, copies: &[SignedCopy]) -> Outcome {
    let mut outcome = Outcome::default();
    for copy in copies {
        let (new, device) = (&copy.accepted.desired, copy.accepted.desired.device.as_ref());
        let (old, section) = (contents.desired(device), contents.section_mut(device));
        // What was edited by hand since then stays.
        if section.published == Some(copy.accepted.id) || section.generation > copy.generation {
            continue;
        }
        let (from, mut differences) = (section.generation, Vec::new());
        let mut note = |subject, before, after| differences.push(Difference { subject, before, after });
        for model in section.orders.keys().chain(new.orders.keys()).collect::<BTreeSet<_>>() {
            let (before, after) = (section.orders.get(model), new.orders.get(model));
            if before != after {
                note(format!("orders for {model}"), describe_orders(before), describe_orders(after));
            }
        }
        if section.withdrawn != new.withdrawn {
            let short = |releases: &[Digest]| releases.iter().map(Digest::short).collect();
            note("withdrawn releases".into(), short(&section.withdrawn), short(&new.withdrawn));
        }
        (section.generation, section.published) = (copy.generation, Some(copy.accepted.id));
        (section.parent, section.signer) = (new.parent, copy.signer.clone());
        (section.orders, section.withdrawn) = (new.orders.clone(), new.withdrawn.clone());

        let named =
            old.iter().chain([new]).flat_map(|desired| desired.models.keys().chain(desired.rules.keys()));
        for model in named.collect::<BTreeSet<_>>() {
            let (before, after) = (placement(old.as_ref(), model), placement(Some(new), model));
            if before == after {
                continue;
            }
            note(model.to_string(), describe_placement(&before), describe_placement(&after));
            let record = contents.rollouts.get(model).filter(|_| device.is_none());
            if let Some(record) = record.and_then(|record| rollouts::caught_up(record, &before, &after, new))
            {
                contents.rollouts.insert(model.clone(), record);
                outcome
                    .not_recovered
                    .push(format!("the soak of the rollout of {model}, which goes on from here"));
                continue;
            }
            let after = with_own_labels(contents, after);
            if device.is_none() {
                let had_rollout = contents.rollouts.remove(model).is_some();
                let is_under_way = after.rules.iter().any(|rule| !before.rules.contains(rule));
                outcome.not_recovered.extend((had_rollout || is_under_way).then(|| {
                    format!("the policy and progress of any rollout of {model}; it stays where it is until you roll it out again")
                }));
                remember(contents, model, &after);
            }
            contents.section_mut(device).set_placement(model, after);
        }
        let (device, signer) = (device.cloned(), copy.signer.clone());
        outcome.documents.push(Taken { device, from, to: copy.generation, signer, differences });
    }
    Outcome { generation: contents.all.generation, ..outcome }
}
