//! Builds on boards with little memory.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const NO_MEMORY: &str = "[E] [TRT] Error Code 2: OutOfMemory (Requested size was 90266239 bytes.)";
const STOPPABLE: &str = "[apps.cam]\nmodels = ['det']\nstop_for = ['memory']\n\
    stop = 'sh -c \"echo stop >>hooks\"'\nstart = 'sh -c \"echo start >>hooks\"'";

/// The workspace, the excluded tactics and the optimisation level of each build so far.
fn builds(device: &Device) -> Vec<String> {
    read(device.path("builder/settings")).lines().map(Into::into).collect()
}

fn savings(device: &Device) -> Value {
    device.live()["build"]["memory"]["savings"].take()
}

/// The kernel holds the builder to what the apps leave of 900 MiB.
#[test]
fn under_a_memory_cap_the_real_builder_fails_until_a_later_step_and_the_camera_runs_throughout() {
    let device = Device::real(RTX_1_7);
    let (python, folder) = (rtx_python(RTX_1_7), device.path("").display().to_string());
    let capped = format!(
        "#!/bin/sh\nused=$(for pid in $(cat {folder}/*.pid); do cat /proc/$pid/status; done |\n\
        awk '/^RssAnon/ {{ sum += $2 }} END {{ print sum }}')\nulimit -d $((900 * 1024 - used))\nexec {python} \"$@\"\n"
    );
    device.write("capped", capped);
    std::fs::set_permissions(device.path("capped"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let start_app = |name: &str, mib: u32| {
        let hold = format!(
            "import os, signal; held = b'x' * ({mib} << 20); open('{name}.pid', 'w').write(f'{{os.getpid()}} '); signal.pause()"
        );
        let app = Command::new(tool("dev/bin/python")).args(["-c", &hold]).current_dir(&folder).spawn();
        until(|| !read(device.path(&format!("{name}.pid"))).is_empty());
        Process(app.unwrap())
    };
    let (mut camera, _viewer) = (start_app("camera", 150), start_app("viewer", 400));
    device.configure(
        "runtimes.default.python = './capped'\n[apps.viewer]\nmodels = ['det']\nstop_for = ['memory']\n\
        stop = 'sh -c \"kill $(cat viewer.pid); rm viewer.pid\"'\nstart = 'touch started'",
    );
    let shapes = ["input_ids", "attention_mask", "token_type_ids"].map(|name| format!("--shape {name}=1x16"));
    let model = tool("all-MiniLM-L6-v2.onnx");
    device.run(&format!("install {} --name det --workspace 64MiB {}", model.display(), shapes.join(" ")));

    assert_eq!(savings(&device), json!(["optimization_level", "apps"]));
    assert_eq!((device.count("build_failed"), device.count("stepped_down")), (2, 2));
    assert_eq!(device.live()["build"]["workspace_mib"], 64);
    assert!(camera.0.try_wait().unwrap().is_none() && device.path("started").exists());
}

#[test]
fn each_step_is_taken_in_order_and_what_worked_is_remembered_until_a_rebuild() {
    let device = Device::scripted(json!({"tensorrt": "8.5.2.2", "builds_fail_with": [NO_MEMORY, NO_MEMORY]}));
    assert_has(
        &device.install(1, "")["notes"],
        "built with a smaller workspace and no cuDNN or cuBLAS tactics",
    );
    device.install(2, "");
    device.run("rebuild det");
    let lean = "256 cublas,cublas_lt,cudnn None";
    assert_eq!(builds(&device), ["1024  None", "256  None", lean, lean, "1024  None"]);
    assert_eq!((device.count("stepped_down"), savings(&device)), (2, json!([])));
}

#[test]
fn after_the_last_step_it_waits_for_a_plan_and_takes_one() {
    let (operator, builder) = (Operator::new(), Device::scripted(json!({})));
    let install = format!("install {}", operator.release(1, "--optimization-level 4"));
    let device = operator.trusted_by(Device::scripted(json!({"builds_fail_with": vec![NO_MEMORY; 3]})));
    device.configure(STOPPABLE);
    assert_has(device.refuses(&install, "out_of_memory"), "waits for a prebuilt plan");
    assert_eq!(builds(&device), ["1024  4", "256  4", "256  4"]);
    assert_eq!(read(device.path("hooks")), "stop\nstart\n");

    let builder = operator.trusted_by(builder);
    builder.run(&install);
    builder.run(&format!("export det --out {}", operator.path("export").display()));
    operator.run("release supplement www/1 export --key ops.key");
    assert_eq!(device.run(&install)["origin"], "prebuilt");
}

#[test]
fn a_saving_that_breaks_the_build_is_taken_back() {
    let too_small = "[W] [TRT] Skipping tactic 0 due to insufficient workspace\n\
        [E] [TRT] Could not find any implementation for node conv. Try increasing the workspace size";
    let device = Device::scripted(json!({"builds_fail_with": [NO_MEMORY, too_small]}));
    device.install(1, "");
    assert_eq!(builds(&device), ["1024  None", "256  None", "1024  1"]);
}

#[test]
fn a_build_that_would_not_fit_steps_down_before_it_starts() {
    let device = Device::scripted(json!({"tensorrt": "8.5.2.2"}));
    device.set_free_memory(1000);
    device.install(1, "");
    assert_eq!((savings(&device), device.count("build_failed")), (json!(["tactics"]), 0));

    device.set_free_memory(500);
    device.install(2, "--no-wait");
    assert_has(&device.run("sync")["models"][0]["reason"], "needs 1.0 GB, 0.5 GB free");
    let finding = "det on default: a build needs about 1.0 GB, and 0.5 GB is free, so it will wait";
    assert_has(device.attempt("doctor").1, finding);
    device.configure(STOPPABLE);
    device.run("sync");
    assert_eq!(
        (savings(&device), read(device.path("hooks"))),
        (json!(["tactics", "apps"]), "stop\nstart\n".into())
    );
}

#[test]
fn an_app_is_stopped_for_memory_only_inside_the_window() {
    let device = Device::scripted(json!({}));
    let later = jiff::ZonedDateTime::now().checked_add(std::time::Duration::from_secs(48 * 3600)).unwrap();
    let window =
        format!("idle = {{ trust_clock = true, windows = ['{} 02:00-03:00'] }}", later.strftime("%a"));
    device.configure(&format!("{window}\n{STOPPABLE}"));
    device.set_free_memory(900);
    device.install(1, "--no-wait");
    assert_has(
        &device.run("sync")["models"][0]["reason"],
        "only while the app is stopped, the next window opens",
    );
    assert!(!device.path("hooks").exists());
    device.configure("idle.windows = ['00:00-24:00']");
    assert_eq!(device.run("sync")["models"][0]["version"], "1");
}

#[test]
fn a_swap_file_keeps_the_builder_alive_and_zram_does_not() {
    let device = Device::scripted(json!({"build": "count"}));
    let swaps = "Filename Type Size Used Priority\n/dev/zram0 partition 2000000 0 5\n";
    device.write("root/proc/swaps", format!("{swaps}/swapfile file 4000000 0 -2\n"));
    let _daemon = device.start();
    device.install(1, "--no-wait --now");
    let builder = device.await_process("build", 1);
    device.write(
        "root/proc/meminfo",
        "MemAvailable: 20000 kB\nActive(anon): 1500000 kB\nSwapFree: 6000000 kB\n",
    );
    let timings = || device.run("why det")["progress"]["done"].as_u64().unwrap();
    let before = timings();
    until(|| timings() > before + 20);
    device.write("root/proc/swaps", swaps);
    until(|| process_state(builder).is_none());
    assert_eq!(device.await_state("retrying")["error"]["code"], "out_of_memory");
}

#[test]
fn a_measured_peak_sets_the_next_estimate_here_and_the_forecast_for_the_class() {
    let broker = Broker::start();
    let operator = Operator::on(&broker);
    let [builder, small] = [("builder", "count"), ("small", "")].map(|(id, build)| {
        let device = operator.enrol(Device::scripted(json!({"build": build})), &broker);
        device.configure(&format!("device_id = '{id}'"));
        device
    });
    builder.set_free_memory(6000);
    small.write("root/proc/meminfo", "MemTotal: 2000000 kB\nMemAvailable: 1100000 kB\n");
    let _daemons = [builder.start(), small.start()];
    operator.release(2, "--workspace 64MiB");
    let line = "fleet rollout www/2 --dry-run --no-builders --skip-checks --url http://127.0.0.1/2";
    let dry_run = || operator.attempt(line).1;
    until(|| dry_run()["classes"][0]["devices"] == json!(["builder", "small"]));
    assert_has(&operator.run(line)["warnings"], "small: a build needs about 1.4 GB, and 1.1 GB is free");

    builder.install(1, "--no-wait --now --workspace 64MiB");
    builder.await_process("build", 1);
    // 500 MiB of this is the app's, and does not come back.
    builder.set_free_memory(2500);
    let timings = || builder.run("why det")["progress"]["done"].as_u64().unwrap();
    let before = timings();
    until(|| timings() > before + 20);
    builder.set_free_memory(5500);
    builder.script(json!({}));
    assert_eq!(builder.await_live("1")["build_memory"]["peak"], 3000u64 << 20);
    until(|| dry_run()["classes"][0]["verdict"] == "cannot");
    assert_eq!(dry_run()["classes"][0]["devices"], json!(["small"]));
    assert_has(
        operator.refuses(line, "out_of_memory"),
        "needs about 3.4 GB, and the board has 2.0 GB in all",
    );

    builder.set_free_memory(2500);
    builder.install(2, "--no-wait --now --workspace 64MiB");
    builder.await_reason("needs 3.4 GB, 2.6 GB free");
}
