//! The first page: how the fleet is, its rollouts, what runs where, and what was ordered last.

use super::layout::{self, Tab};
use super::{snapshot::Snapshot, steps};
use crate::fleet::listing::Condition;
use crate::fleet::page::{self, link};
use maud::{Markup, html};

fn tiles(snapshot: &Snapshot) -> Markup {
    let online = format!("of {} devices online", snapshot.rows.len());
    let tiles = [
        (Condition::Online, "", &*online),
        (Condition::Offline, "warn", "offline"),
        (Condition::Behind, "busy", "behind the fleet file"),
        (Condition::Failing, "bad", "with a failure"),
        (Condition::Overridden, "warn", "with a local override"),
    ];
    html! { .tiles { @for (condition, tone, title) in tiles {
        @let count = snapshot.count(condition);
        a.tile href=(link("devices", [("only", &*condition.to_string())])) {
            b.(if count > 0 { tone } else { "soft" }) { (count) } small { (title) }
        }
    } } }
}

pub(super) fn render(snapshot: &Snapshot) -> String {
    let mut rollouts = Vec::from_iter(&snapshot.rollouts);
    rollouts.sort_by_key(|rollout| rollout.record.is_none());
    let content = html! {
        (tiles(snapshot))
        #rollouts {
            @for rollout in rollouts { (steps::card(rollout, snapshot.at)) }
            @if snapshot.rollouts.is_empty() {
                section { "Nothing is rolled out yet. " code { "stoker fleet rollout" } " takes a release to the fleet." }
            }
        }
        @if !snapshot.failures.is_empty() { (page::failures(&snapshot.failures, true)) }
        (snapshot.matrices)
        @if !snapshot.recent.is_empty() {
            section #orders { h2 { "Latest orders" } (layout::history(snapshot.recent.iter(), true)) }
        }
    };
    layout::frame(snapshot, "Overview", Tab::Overview, html! {}, content)
}
