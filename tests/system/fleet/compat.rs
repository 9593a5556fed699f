//! Recorded rollouts beside the released Stoker. `make compat` runs these.

use super::*;

#[test]
#[ignore = "run by `make compat`"]
fn released_devices_take_part_in_a_controllers_rollout() {
    // The builder is new. Two old devices are there throughout, and one is late.
    let devices: Vec<_> = (0..6).map(|_| Device::real(RTX_1_7)).collect();
    controller::a_fleet_is_rolled_out_by_a_controller_alone(devices, 1, &[1, 2, 4]);
}

#[test]
#[ignore = "run by `make compat`"]
fn a_rollout_that_the_released_operator_left_halted_resumes_when_given_its_flags() {
    let mut site = Site::empty();
    for number in 0..4 {
        let device = Device::scripted(json!({}));
        device.use_released(number % 2 == 0);
        site.add(device, "");
    }
    site.operator.use_released(true);
    site.start_all();
    site.roll_out(1, "--wait");
    site.devices[1..].iter().for_each(|device| device.write("refuses", "2"));
    let flags = "--canary cam-0 --waves 50";
    assert_eq!(site.roll_out_in_vain(2, flags, "halted")["outcome"], "halted");
    site.await_settled();
    site.devices.iter().for_each(|device| device.write("refuses", ""));

    site.operator.use_released(false);
    let halted = read(site.operator.path("fleet.toml"));
    assert_has(site.operator.refuses("fleet resume det --key ops.key", "bad_arguments"), "repeat its");
    assert_has(site.operator.refuses(&site.rollout_line(2, ""), "halted"), "--waves 50");
    assert_eq!(site.fleet("advance")["rollouts"][0]["step"], "halted");
    assert_eq!((site.live(), read(site.operator.path("fleet.toml"))), ("2111".into(), halted));

    site.roll_out(2, &format!("{flags} --detach"));
    site.operator.use_released(true);
    assert!(!site.operator.attempt("fleet status").0, "0.1.0 must not move a rollout without its policy");
    site.operator.use_released(false);
    site.advance_until("complete");
    assert_eq!(site.live(), "2222");

    site.operator.use_released(true);
    site.fleet("rollback det");
    site.await_live("1111");
}
