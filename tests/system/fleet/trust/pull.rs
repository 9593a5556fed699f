//! A runner has published, and died before it could commit the fleet file.

use super::*;

#[test]
fn pull_recovers_what_a_dead_runner_published_and_asks_first() {
    let site = Site::scripted(2);
    site.roll_out(1, "--wait");
    let committed = format!("# Ask Ana first.\n{}", read(site.operator.path("fleet.toml")));
    site.roll_out(2, "--wait");
    site.fleet("pin cam-1 det --version 1");
    site.await_live("21");
    site.await_settled();
    site.operator.write("fleet.toml", &committed);
    assert_has(site.operator.refuses(&site.rollout_line(3, ""), "stale_generation"), "stoker fleet pull");

    site.operator.refuses("fleet pull --yes", "bad_signature");
    let shown = site.operator.text("fleet pull --dry-run --key ops.key");
    for part in
        ["- version 1", "+ version 2", "cam-1 goes from generation 0 to 1", "Not recovered: enrolment"]
    {
        assert_has(&shown, part);
    }
    site.operator.refuses("fleet pull --key ops.key", "cancelled");
    assert_eq!(read(site.operator.path("fleet.toml")), committed);

    let on_broker = site.broker.retained("desired");
    assert_eq!(site.fleet("pull --yes")["changed"], true);
    assert_eq!(site.fleet("pull")["changed"], false);
    assert_eq!(site.broker.retained("desired"), on_broker);
    assert_has(read(site.operator.path("fleet.toml")), "# Ask Ana first.");
    let status = site.operator.run("fleet status");
    assert_eq!(json!([status["warnings"], status["devices"][1]["enrolled"]]), json!([[], true]));

    assert_eq!(site.fleet("publish")["generation"], document_in(&on_broker)["generation"]);
    site.roll_out(3, "--wait");
    assert_eq!(site.live(), "31");
    site.fleet("rollback det");
    site.await_live("21");
    assert_eq!(site.count("fork"), 0);
}

#[test]
fn pull_takes_nothing_that_is_old_forged_or_signed_without_the_role() {
    let site = Site::under_root(&[""]);
    site.grant("ci", "release", "root");
    site.roll_out(1, "--wait");
    let (first_file, first) = (read(site.operator.path("fleet.toml")), site.broker.retained("desired"));
    site.roll_out(2, "--wait");
    let (second_file, second) = (read(site.operator.path("fleet.toml")), site.broker.retained("desired"));
    site.roll_out(3, "--wait");
    let trust_file = read(site.operator.path("fleet.trust.json"));

    let changed = |key: &str, field: &str, value: Value| {
        let mut document = document_in(&second);
        (document["generation"], document[field]) = (json!(50), value);
        signed_by_hand(&site.operator, key, &document)
    };
    let forged = String::from_utf8_lossy(&second).replacen(r#""version":"2""#, r#""version":"9""#, 1);
    for (file, message, code, part) in [
        (&second_file, first, "stale_generation", "and the fleet file"),
        (&first_file, second.clone(), "stale_generation", "and cam-0 has"),
        (&first_file, forged.into(), "bad_signature", "changed after it was signed"),
        (&first_file, changed("ci.key", "generation", json!(50)), "bad_signature", "rollout role"),
        (&first_file, changed("ops.key", "fleet", json!("other")), "bad_signature", "another fleet"),
        (&first_file, changed("ops.key", "generation", json!(u64::MAX)), "too_large", "too far ahead"),
        (&first_file, Vec::new(), "file_missing", "no desired state"),
    ] {
        site.operator.write("fleet.toml", file);
        site.broker.retain("desired", &message);
        assert_has(site.operator.refuses("fleet pull --yes", code), part);
        assert_eq!(&read(site.operator.path("fleet.toml")), file);
    }
    assert_eq!(read(site.operator.path("fleet.trust.json")), trust_file);
}

#[test]
fn a_rollout_goes_on_from_the_wave_that_a_dead_runner_published() {
    let site = Site::scripted(3);
    let file = site.operator.path("fleet.toml");
    site.operator.write(
        "fleet.toml",
        read(&file).replace("[devices.cam-0]\n", "[devices.cam-0]\nlabels.ring = 'a'\n"),
    );
    let committed = read(&file);
    site.roll_out(1, "--label ring=a");
    site.operator.write("fleet.toml", committed);
    site.fleet("pull --yes");
    site.await_live("1--");
    assert!(!read(&file).contains("ids"), "the rule goes by the operator's label, as it did");

    site.roll_out(2, "--detach --waves 33,66 --approve=33,66");
    let advance_to = |percent: u8| {
        until(|| {
            let rollout = site.fleet("advance")["rollouts"][0].take();
            rollout["percent"] == percent && rollout["state"].as_str().unwrap().contains("fleet promote")
        })
    };
    advance_to(33);
    let committed = read(&file);
    site.fleet("promote det");
    advance_to(66);
    site.operator.write("fleet.toml", committed);
    site.operator.refuses("fleet advance --key ops.key", "stale_generation");
    assert_has(&site.fleet("pull --yes")["not_recovered"], "the soak of the rollout of det");

    let switches = site.count("activated");
    advance_to(66);
    site.await_settled();
    assert_eq!((site.live().matches('2').count(), site.count("activated")), (2, switches));
    site.fleet("promote det");
    until(|| site.fleet("advance").is_object() && site.live() == "222");
}
