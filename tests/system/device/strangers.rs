//! Files that Stoker did not make, in places where it writes.

use super::*;

#[test]
fn someone_elses_key_or_record_in_the_state_folder_is_left_alone() {
    for (name, content) in
        [("device.key", "my TLS key"), ("device.pub", "mine"), ("owner.json", "{\"name\": \"Ana\"}")]
    {
        let device = Device::bare();
        device.run("gc");
        device.write(&format!("state/{name}"), content);
        assert_has(device.refuses("identity", "bad_config"), name);
        assert_eq!(read(device.path("state").join(name)), content);
    }
}

#[test]
fn a_triton_config_written_by_hand_is_kept_when_a_release_brings_its_own() {
    let device = Device::scripted(json!({}));
    device.configure("[apps.triton]\nmodels = ['det']\nlayout = 'triton'\ntriton_repository = 'repository'");
    device.write("repository/det/config.pbtxt", "by hand");
    for version in [1, 2] {
        device.write("config.pbtxt", format!("release {version}"));
        device.install(version, "--side-file config.pbtxt");
    }
    let files =
        std::fs::read_dir(device.path("repository/det")).unwrap().map(|entry| read(entry.unwrap().path()));
    let mut contents: Vec<_> = files.filter(|content| !content.is_empty()).collect();
    contents.sort();
    assert_eq!(contents, ["by hand", "release 2"]);
}
