//! Running `setup` again.

use crate::support::*;

const FIRST: &str = "setup --offline --broker mqtt://127.0.0.1:1 --trust old.pub --fleet east --device-id gate \
    --label site=berlin --label row=7 --username cam --password-file secret";

fn joined() -> Device {
    let device = Device::bare();
    ["old", "new"].iter().for_each(|key| drop(device.run(&format!("key new {key} --no-password"))));
    device.write("secret", "open sesame");
    device.run(FIRST);
    device
}

fn config(device: &Device) -> stoker::config::Config {
    stoker::config::load::load(Some(&device.path("config.toml"))).unwrap()
}

#[test]
fn a_change_of_key_keeps_all_that_was_not_named() {
    let device = joined();
    let before = config(&device);
    device.run("setup --offline --broker mqtt://127.0.0.1:1 --trust old.pub --trust new.pub");
    assert_eq!(config(&device).trust.keys.len(), 2);
    device.run("setup --offline --trust new.pub");
    let after = config(&device);
    assert_eq!(read(&after.trust.keys[0]).lines().last(), read(device.path("new.pub")).lines().last());
    assert_eq!((after.trust.keys.len(), after.labels, after.device_id), (1, before.labels, before.device_id));
    assert_eq!(format!("{:?}", after.mqtt), format!("{:?}", before.mqtt));
}

#[test]
fn a_value_is_changed_or_cleared_by_its_name() {
    let device = joined();
    device.run("setup --offline --label Site=paris --label floor=2 --clear labels.row --clear username");
    assert_eq!(device.run("identity")["labels"], json!({"Site": "paris", "floor": "2"}));
    let mqtt = config(&device).mqtt;
    assert_eq!((mqtt.username, mqtt.password_file), (None, None));
    device.write("config.d/10-image.toml", "labels.row = '1'");
    assert_has(device.refuses("setup --offline --clear labels.row", "bad_config"), "the label row");
    device.write("config.d/10-image.toml", "");
    assert_has(device.refuses("setup --offline --clear colour", "bad_arguments"), "device_id");
    device.run("setup --offline --clear labels --clear device-id");
    let identity = device.run("identity");
    assert_eq!((&identity["labels"], &identity["device_id"]), (&json!({}), &json!("cam")));
}

#[test]
fn a_new_broker_gets_none_of_the_old_credentials() {
    let device = joined();
    let answer = device.run("setup --offline --broker mqtt://127.0.0.1:2");
    assert_eq!(answer["dropped"], json!(["username", "password_file"]));
    let after = config(&device);
    assert_eq!((after.mqtt.username, after.mqtt.password_file, after.labels.len()), (None, None, 2));

    device.configure("mqtt.username = 'by-hand'");
    assert_has(device.refuses("setup --offline --broker mqtt://127.0.0.1:3", "bad_config"), "username");
    device.run("setup --offline --broker mqtt://127.0.0.1:3 --username by-hand");
}

#[test]
fn what_would_not_take_effect_is_refused_before_anything_is_written() {
    let device = Device::bare();
    assert_has(device.refuses("setup --offline --label a=b", "bad_arguments"), "--broker");
    assert_has(device.refuses("setup --offline --broker mqtt://127.0.0.1:1", "bad_arguments"), "--trust");

    let device = joined();
    let written = read(device.path("config.d/50-fleet.toml"));
    device.write("config.d/90-late.toml", "labels.site = 'rome'");
    assert_has(device.refuses("setup --offline --label site=oslo", "bad_config"), "90-late.toml");
    assert_eq!(read(device.path("config.d/50-fleet.toml")), written);
}
