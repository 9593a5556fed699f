//! Seeded histories of one rollout, run through the product's own steps, fleet file and rules.

mod fleet;
mod history;
mod witness;

use super::setting;
use history::History;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

const USUAL_COUNT: u64 = 60;
const ONCE_FAILED: [u64; 5] = [4672, 5115, 7694, 8008, 8106];

#[test]
fn no_step_reaches_too_far_no_unseen_failure_is_complete_and_a_healthy_rollout_completes() {
    let (first, count) = (setting("STOKER_SEED", 0), setting("STOKER_HISTORIES", USUAL_COUNT));
    let (mut totals, mut failed) = (BTreeMap::<&str, u64>::new(), Vec::new());
    for seed in (first..first + count).chain(ONCE_FAILED.into_iter().filter(|_| count == USUAL_COUNT)) {
        let mut history = History::new(seed);
        if catch_unwind(AssertUnwindSafe(|| history.run())).is_err() {
            let trace = if count == 1 { history.witness.trace.join("\n") } else { String::new() };
            eprintln!("{trace}\nSTOKER_SEED={seed} STOKER_HISTORIES=1 shows this history");
            failed.push(seed);
        }
        history.witness.seen.into_iter().for_each(|event| *totals.entry(event).or_default() += 1);
    }
    println!("of {count} histories, so many came to each: {totals:?}");
    assert!(failed.is_empty(), "the histories with these seeds failed: {failed:?}");
    let paths = "aborted approval batch complete halted healthy late overdue paused resumed unseen_failure wiped withdrawn";
    for event in paths.split(' ').filter(|_| count >= USUAL_COUNT) {
        assert!(totals.contains_key(event), "no history came to {event}");
    }
}
