//! What a webhook and a command are told.

use super::*;

#[test]
fn people_are_told_of_an_approval_a_halt_and_the_end_though_the_webhook_was_down() {
    let (site, webhook) = (Site::scripted(1), Host::serving(std::path::Path::new("/nowhere")));
    site.operator.write("tell", r#"echo "$STOKER_EVENT $STOKER_MODEL $STOKER_VERSION" >>told"#);
    let flags = format!("--key ops.key --notify 'sh tell' --webhook {}/secret", webhook.url);
    let start = || {
        site.operator.spawn(site.operator.command(&format!("fleet controller --listen 127.0.0.1:0 {flags}")))
    };
    let await_told = |count| until(|| read(site.operator.path("told")).lines().count() == count);
    let log = || read(site.operator.path("daemon.log"));

    let controller = start();
    until(|| log().contains("moving the rollouts"));
    site.roll_out(1, "--detach --canaries --approve");
    await_told(1);
    until(|| log().contains("a notice was not delivered"));
    // A kill before it is recorded would rightly repeat the command's notice.
    until(|| read(site.operator.path("fleet.toml.told")).contains("approval"));
    drop(controller);
    assert_has(site.operator.refuses(&format!("fleet advance {flags}"), "hook_failed"), "404");

    let refused = webhook.requests().len();
    webhook.script(|_| Answer::status("200 OK"));
    let _controller = start();
    until(|| webhook.requests().len() > refused);
    site.fleet("promote det");
    await_told(2);
    site.devices[0].write("refuses", "2");
    site.roll_out(2, "--detach");
    await_told(3);

    assert_eq!(read(site.operator.path("told")), "approval det 1\ncomplete det 1\nhalted det 2\n");
    let bodies: Vec<Value> =
        webhook.requests()[refused..].iter().map(|it| serde_json::from_slice(&it.body).unwrap()).collect();
    assert_eq!(Vec::from_iter(bodies.iter().map(|it| &it["event"])), ["approval", "complete", "halted"]);
    assert_has(&bodies[0]["text"], "stoker fleet promote det");
    assert_eq!(bodies[2]["failures"][0]["devices"], json!(["cam-0"]));
    let kept = ["fleet.toml", "fleet.toml.told"].map(|name| read(site.operator.path(name))).concat();
    assert!(!(kept + &log()).contains("secret"));
}
