//! What a rollout makes of a build that fails, or that is likely to.

use super::*;

#[test]
fn a_builders_own_faults_pass_the_build_on_and_do_not_withdraw_the_release() {
    const NO_TACTIC: &str = "[E] Could not find any implementation for node n.";
    let too_small =
        format!("[W] Skipping tactic 0 due to insufficient memory on requested size of 9\n{NO_TACTIC}");
    let mut site = Site::empty();
    site.add(Device::scripted(json!({"build_fails_with": too_small})), "");
    site.add(Device::scripted(json!({})), "");
    site.start_all();
    let outcome = site.roll_out(1, "--builder cam-0,cam-1");
    assert_eq!(outcome["builds"][0]["builder"], "cam-1");

    // Every builder would be given this workspace.
    site.operator.release(2, "--workspace 1MiB");
    let outcome = site.roll_out_in_vain(2, "--builder cam-0,cam-1", "halted");
    assert_eq!(outcome["failures"][0]["code"], "workspace_too_small");
}

#[test]
fn a_new_release_and_a_dry_run_warn_of_an_operator_that_a_tensorrt_lacks() {
    let mut site = Site::empty();
    for version in ["8.2.1.9", "10.3.0.30"] {
        site.add(Device::scripted(json!({"tensorrt": version})), "");
    }
    site.start_all();
    site.operator.write("m.onnx", Onnx::new(1).with(|model| model.operator = "Trilu").bytes());
    let created = site.operator.run("release create m.onnx --name det --version 1 --key ops.key --out out");
    assert_has(&created["notes"], "TensorRT before 8.5 lacks Trilu");
    let warnings = site.operator.run("fleet rollout out --dry-run")["warnings"].take();
    assert_eq!(warnings.as_array().unwrap().len(), 1, "{warnings}");
    assert_has(&warnings, "trt8.2.1.9 may not build it: TensorRT before 8.5 lacks Trilu");
}
