//! A set is rolled out, withdrawn and pinned as one release.

use super::*;

fn together(site: &Site, version: u8, flags: &str) -> String {
    let releases = crate::apps::sets::releases(&site.operator, version);
    format!("fleet rollout {releases} --together pair --version {version} --key ops.key {flags}")
}

#[test]
fn a_set_passes_its_canary_or_is_withdrawn_whole() {
    let site = Site::scripted(2);
    let hosted = |version: u8| format!("--url {}/pair-{version} --canary cam-0 --wait", site.host.url);
    let forecast = site.operator.run(&together(&site, 1, "--dry-run"));
    assert_eq!(forecast["classes"][0]["verdict"], "build");
    assert_eq!(forecast["bytes"], 2 * 2 * Onnx::new(1).bytes().len());
    assert!(!site.operator.path("www/pair-1").exists());
    site.operator.refuses(&together(&site, 1, "--builder cam-0"), "bad_arguments");
    assert_eq!(site.operator.run(&together(&site, 1, &hosted(1)))["outcome"], "complete");

    site.devices[0].write("refuses", "2\n");
    assert_eq!(site.operator.attempt(&together(&site, 2, &hosted(2))).1["outcome"], "withdrawn");
    site.await_settled();
    site.devices.iter().for_each(|device| crate::apps::sets::assert_live(device, "1"));
    assert_eq!(site.devices[1].count("built"), 2);

    // A member is not rolled out by itself.
    assert_eq!(numbers(&site.roll_out(9, "--dry-run")["pinned"]), [0, 1]);
    site.operator.run(&together(&site, 3, &format!("--url {}/pair-3 --device cam-1", site.host.url)));
    site.await_live("13");
}

#[test]
fn a_set_comes_through_the_broker() {
    let site = Site::scripted(1);
    assert_eq!(site.operator.run(&together(&site, 1, "--serve"))["outcome"], "complete");
    crate::apps::sets::assert_live(&site.devices[0], "1");
}
