//! `fleet controller`, which moves rollouts on with no operator's command running.

use super::*;
use std::time::{Duration, Instant};

impl Site {
    fn start_controller(&self, key: &str) -> Process {
        self.operator
            .spawn(self.operator.command(&format!("fleet controller --listen 127.0.0.1:0 --key {key}")))
    }

    /// Kills the controller at random moments, and lets it live longer each time, so that a slow machine gets there.
    fn run_controllers_until(&self, random: &mut fastrand::Rng, condition: impl Fn(&Value) -> bool) -> usize {
        for kills in 1..60 {
            let (_controller, started) = (self.start_controller("controller.key"), Instant::now());
            let life = Duration::from_millis(random.u64(..1500 * kills as u64));
            until(|| condition(&self.record()) || started.elapsed() > life);
            if condition(&self.record()) {
                return kills;
            }
        }
        panic!("it stands still: {:#}", self.record());
    }
}

/// The first device of each class builds, and the last third is away. There is no file host.
pub(super) fn a_fleet_is_rolled_out_by_a_controller_alone(
    devices: Vec<Device>,
    classes: usize,
    released: &[usize],
) {
    let (mut site, count, seed) = (Site::empty(), devices.len(), fastrand::u64(..));
    let (random, present) = (&mut fastrand::Rng::with_seed(seed), count - count / 3);
    println!("the kills have the seed {seed}");
    site.operator.run("key new controller --no-password");
    let builder_key = |device: &Device| {
        device.run("identity");
        device.path("state/device.pub")
    };
    let builder_keys: Vec<_> = devices[..classes].iter().map(builder_key).collect();
    let [operator, controller] = ["ops.pub", "controller.pub"].map(|name| json!(site.operator.path(name)));
    let with_roles =
        format!("trust.rollout_keys = [{controller}]\ntrust.builder_keys = {}", json!(builder_keys));
    let without_roles = format!("trust.keys = [{operator}, {controller}]");
    for (number, device) in devices.into_iter().enumerate() {
        device.use_released(released.contains(&number));
        site.add(device, if released.contains(&number) { &without_roles } else { &with_roles });
    }
    site.start_all();
    (0..classes).for_each(|number| site.enroll(number, "--builder"));
    (present..count).for_each(|number| site.stop(number));
    site.operator.release(1, "");
    site.fleet("rollout www/1 --detach --canaries --approve --waves 50 --soak 1s");

    let mut kills = site.run_controllers_until(random, |record| record["progress"]["phase"] == "approval");
    assert_eq!(site.live().matches('1').count(), classes);
    site.fleet("promote det");
    kills += site.run_controllers_until(random, |record| record["percent"].is_number());
    site.broker.restart();
    kills += site.run_controllers_until(random, |record| {
        record["step"] == "late" && record["progress"]["late"].as_array().unwrap().len() == count - present
    });
    assert_eq!(site.operator.run("fleet wait det")["outcome"], "complete");

    (present..count).for_each(|number| site.start(number));
    kills += site.run_controllers_until(random, Value::is_null);
    assert_eq!(site.live(), "1".repeat(count));
    assert_eq!((site.count("built"), site.count("prebuilt")), (classes, count - classes));
    let _controller = site.start_controller("controller.key");
    site.await_settled();
    let status = site.operator.run("fleet status");
    assert_eq!(json!([status["failures"], status["warnings"]]), json!([[], []]));
    println!("{count} daemons, {classes} builds, {kills} kills of the controller");
}

#[test]
fn a_controller_that_is_killed_takes_a_fleet_through_a_wipe_and_lets_late_devices_in() {
    a_fleet_is_rolled_out_by_a_controller_alone(
        (0..4).map(|_| Device::scripted(json!({}))).collect(),
        1,
        &[],
    );
}

#[test]
#[ignore = "run by `make test-controller`"]
fn thirty_daemons_in_three_classes_are_rolled_out_by_a_controller_alone() {
    let devices = (0..30).map(|number| Device::real([RTX_1_5, RTX_1_6, RTX_1_7][number % 3]));
    a_fleet_is_rolled_out_by_a_controller_alone(devices.collect(), 3, &[]);
}

#[test]
#[ignore = "run by `make test-controller`"]
fn an_operators_commands_work_beside_two_controllers_with_no_fork_and_no_lost_edit() {
    let mut site = Site::scripted(3);
    let _controllers = [(); 2].map(|()| site.start_controller("ops.key"));
    site.roll_out(1, "--wait");
    site.fleet("pin cam-2 det");
    let outcome = std::thread::scope(|scope| {
        for number in 1..=8 {
            let site = &site;
            scope.spawn(move || {
                std::thread::sleep(Duration::from_millis(400 * number));
                site.operator.run(&format!("fleet enroll spare-{number} --fingerprint {number:032}"));
                site.fleet("build-now det");
            });
        }
        site.roll_out(2, "--builder cam-0 --canaries --waves 1")
    });
    assert_eq!(json!([outcome["outcome"], outcome["done"]]), json!(["complete", ["cam-0", "cam-1"]]));
    assert_eq!(read(site.operator.path("fleet.toml")).matches("[devices.spare-").count(), 8);
    assert_eq!(
        (site.live(), site.operator.run("inspect www/2")["supplements"].as_array().unwrap().len()),
        ("221".into(), 1)
    );

    // Neither a fleet file in the middle of a merge nor a wipe ends them.
    let (path, published) = (site.operator.path("fleet.toml"), site.broker.retained("desired"));
    let contents = read(&path);
    write(&path, "<<<<<<< HEAD");
    until(|| read(site.operator.path("daemon.log")).contains("no rollout moves"));
    write(&path, contents);
    site.broker.restart();
    assert_eq!(document_in(&site.broker.retained("desired")), document_in(&published));
    assert_eq!(document_in(&site.broker.retained("devices/cam-2/desired"))["models"]["det"]["version"], "1");
    site.await_ready();
    site.await_settled();
    let status = site.operator.run("fleet status");
    assert_eq!(json!([status["failures"], status["warnings"]]), json!([[], []]));
}

#[test]
fn a_key_that_no_device_trusts_moves_nothing_and_withdraws_nothing() {
    let site = Site::scripted(1);
    site.operator.run("key new other --no-password");
    site.roll_out(1, "--detach --canaries");
    let before = read(site.operator.path("fleet.toml"));
    site.operator.refuses("fleet advance --key other.key", "bad_signature");
    assert_eq!(read(site.operator.path("fleet.toml")), before);

    // Nor does a broker that lost the desired state get it back under that key.
    site.advance_until("complete");
    let before = read(site.operator.path("fleet.toml"));
    site.broker.retain("desired", b"");
    site.operator.refuses("fleet advance --key other.key", "bad_signature");
    assert_eq!(read(site.operator.path("fleet.toml")), before);
}

#[test]
fn a_slow_upload_does_not_hold_the_controller_up() {
    let mut site = Site::scripted(1);
    site.operator.write("upload", "touch uploading; while [ -e uploading ]; do sleep 0.2; done");
    let line = "fleet controller --listen 127.0.0.1:0 --key ops.key --upload 'sh upload'";
    let _controller = site.operator.spawn(site.operator.command(line));
    site.roll_out(1, "--detach --builder cam-0");
    until(|| site.operator.path("uploading").exists());
    site.broker.restart();
    assert_eq!(document_in(&site.broker.retained("desired"))["rules"]["det"][0]["target"]["stage"], true);

    std::fs::remove_file(site.operator.path("uploading")).unwrap();
    assert_eq!(site.operator.run("fleet wait det --timeout 3m")["outcome"], "complete");
}
