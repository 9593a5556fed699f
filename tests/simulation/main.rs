//! Seeded histories of one device, run through the product's own decisions and changes of state.
//!
//! `STOKER_HISTORIES` is how many, and `STOKER_SEED` the seed of the first.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod board;
mod cases;
mod device;
mod history;
mod jobs;
mod operator;
mod rollouts;
mod rules;
mod sets;

use device::Device;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

const USUAL_COUNT: u64 = 100;

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |number| number.parse().expect(variable))
}

#[test]
fn nothing_unsigned_or_untested_goes_live_retries_end_and_the_device_converges() {
    let (first, count) = (setting("STOKER_SEED", 0), setting("STOKER_HISTORIES", USUAL_COUNT));
    let (mut totals, mut failed) = (BTreeMap::<String, u64>::new(), Vec::new());
    for seed in first..first + count {
        let mut device = Device::new(seed);
        if catch_unwind(AssertUnwindSafe(|| device.live_through_it_all())).is_err() {
            let trace = if count == 1 { device.witness.trace.join("\n") } else { String::new() };
            eprintln!("{trace}\nSTOKER_SEED={seed} STOKER_HISTORIES=1 shows this history");
            failed.push(seed);
        }
        device
            .witness
            .counts
            .into_iter()
            .for_each(|(event, count)| *totals.entry(event).or_default() += count);
    }
    println!("{count} histories: {totals:?}");
    assert!(failed.is_empty(), "the histories with these seeds failed: {failed:?}");
    let paths =
        "activated built confirm_failed damaged prebuilt refused removed reused rolled_back test_failed";
    for event in
        paths.split(' ').chain(["gathered", "set_served", "app_awaited"]).filter(|_| count >= USUAL_COUNT)
    {
        assert!(totals.contains_key(event), "no history came to {event}");
    }
}
