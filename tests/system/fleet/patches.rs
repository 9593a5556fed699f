//! Rollouts make patches by themselves.

use super::*;
use crate::patches::{release, traffic};
use std::process::Command;

/// Two devices on release 1, and release 2 with a twentieth of its weights changed.
fn site() -> (Site, u64) {
    let site = Site::scripted(2);
    let (size, _) = (release(&site.operator, 1, 50_000), release(&site.operator, 2, 50_000));
    site.roll_out(1, "--wait");
    (site, size)
}

fn cost(site: &Site, flags: &str) -> (u64, Value) {
    let before = traffic(&site.devices[1]);
    let outcome = site.fleet(&format!("rollout www/2 --wait {flags}"));
    assert_eq!(site.live(), "22");
    (traffic(&site.devices[1]) - before, outcome)
}

#[test]
fn a_dry_run_foresees_what_the_patches_then_save_through_the_broker() {
    let (site, size) = site();
    let forecast = site.operator.run("fleet rollout www/2 --dry-run");
    assert!(!site.operator.path("www/2/patches.json").exists());
    let [bytes, saved] = ["bytes", "saved_bytes"].map(|key| forecast[key].as_u64().unwrap());
    assert!(bytes > 2 * size && bytes - saved < 100_000, "{forecast:#}");
    let (fetched, _) = cost(&site, "--serve");
    assert!(fetched.abs_diff((bytes - saved) / 2) < 5000, "{fetched} against {forecast:#}");
}

#[test]
fn patches_go_up_with_the_release_and_a_host_without_them_is_named() {
    let (site, size) = site();
    let upload = "--upload 'cp -rT www/2 www/copy'";
    let (fetched, outcome) = cost(&site, &format!("--url {}/copy {upload}", site.host.url));
    assert!(fetched < 50_000 && outcome["warnings"] == json!([]), "{fetched}: {outcome:#}");

    release(&site.operator, 3, 50_000);
    let copied =
        Command::new("cp").args(["-r", "3", "early"]).current_dir(site.operator.path("www")).status();
    assert!(copied.unwrap().success());
    let before = traffic(&site.devices[1]);
    let outcome = site.fleet(&format!("rollout www/3 --wait --url {}/early", site.host.url));
    assert_has(&outcome["warnings"], "lacks the patches");
    assert!(traffic(&site.devices[1]) - before >= size && site.live() == "33");
}
