//! A technician's change on a device, and the order that ends it.

use super::*;

#[test]
fn an_override_is_cleared_from_afar_once_and_only_where_the_config_allows_it() {
    let mut site = Site::empty();
    site.add(Device::scripted(json!({})), "trust.allow_clear_override = true");
    site.add(Device::scripted(json!({})), "");
    site.start_all();
    site.roll_out(1, "--wait");
    site.operator.refuses("fleet clear-override cam-0 det --key ops.key", "unknown_model");
    site.operator.refuses("fleet clear-override cam-9 det --key ops.key --skip-checks", "unknown_device");
    let await_override = |site: &Site, number: usize, wanted: Value| {
        site.await_status(|status| {
            let model = &status["devices"][number]["models"][0];
            model["pinned"] == true && model["wanted"] == wanted
        })
    };
    for number in 0..2 {
        site.devices[number].install(7, "");
        await_override(&site, number, json!("7"));
    }

    // The order waits for a device that is away.
    site.stop(0);
    site.fleet("clear-override cam-0 det");
    site.start(0);
    site.await_live("17");
    assert_eq!(site.devices[0].run("why det")["pinned"], false);

    // The same override again is a new decision, though the order is still on the broker.
    site.devices[0].install(7, "");
    site.stop(0);
    site.start(0);
    site.fleet("pin cam-0 det --version 1");
    site.await_status(|status| status["devices"][0]["online"] == true);
    until(|| document_in(&site.broker.retained("devices/cam-0/state"))["device_generation"] == 2);
    assert_eq!((site.live(), site.devices[0].run("why det")["pinned"].take()), ("77".into(), json!(true)));

    site.devices[0].run("remove det");
    await_override(&site, 0, Value::Null);
    site.fleet("clear-override cam-0 det");
    site.await_live("17");

    // The device decides, whatever the operator's command would have refused.
    assert_has(
        site.operator.refuses("fleet clear-override cam-1 det --key ops.key", "access_denied"),
        "unpin",
    );
    let orders = json!({"releases": [site.devices[1].live()["release"]], "given": {"clear_override": 1}});
    let document = json!({
        "kind": "desired_state", "format": 1, "fleet": "default", "device": "cam-1", "generation": 1,
        "models": {}, "orders": {"det": orders},
    });
    site.broker.retain("devices/cam-1/desired", &signed_by_hand(&site.operator, "ops.key", &document));
    until(|| site.devices[1].run("history").to_string().contains("allow_clear_override"));
    assert_eq!((site.live(), site.devices[1].run("why det")["pinned"].take()), ("17".into(), json!(true)));
}
