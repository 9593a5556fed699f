//! When an engine is rebuilt, and devices with several runtimes.

use crate::support::*;

#[test]
fn replacing_tensorrt_rebuilds_offline_on_a_busy_board_at_start_and_while_running() {
    let (mut broker, device) = (Broker::start(), Device::real(RTX_1_6));
    let operator = Operator::on(&broker);
    let (host, device) = (operator.host(), operator.enrol(device, &broker));
    let install_tensorrt = |version: &str| {
        stoker::base::durable::switch_link(&device.path("venv"), &tool(&format!("rtx-{version}"))).unwrap()
    };
    install_tensorrt(RTX_1_6);
    device.configure("runtimes.default.python = 'venv/bin/python'");
    for version in [1, 2] {
        operator.release(version, "");
        operator.roll_out(version, &host, "");
        device.run("sync");
    }
    broker.stop();
    host.script(|_| Answer::status("503 Gone"));
    device.set_gpu_load(99);

    install_tensorrt(RTX_1_7);
    let status = device.run("why det");
    assert_eq!(status["state"], "unloadable");
    assert_has(&status["reason"], RTX_1_6);
    let _daemon = device.start();
    let plan_version =
        || device.run("inspect state/models/det/default/current/model.plan")["tensorrt"].take();
    until(|| plan_version() == RTX_1_7);
    assert_eq!(device.await_live("2")["state"], "installed");
    assert_has(device.refuses("rollback det", "no_previous_engine"), "cannot load");

    install_tensorrt(RTX_1_6);
    until(|| plan_version() == RTX_1_6);
    assert_eq!(device.count("built"), 3, "the old runtime's engine was kept");
}

#[test]
fn engines_for_the_next_image_are_ready_when_the_app_moves() {
    let device = Device::real(RTX_1_6);
    device.use_rtx("next", RTX_1_7);
    device.configure("runtimes.next.prefix = ['setsid', '--fork']");
    device.install(1, "");
    let next = device.run("path det --runtime next");
    assert_eq!(device.run(&format!("inspect {}", next["path"]))["tensorrt"], RTX_1_7);
    device.use_rtx("default", RTX_1_7);
    device.run("sync");
    assert_eq!((&device.live()["sha256"], device.count("built")), (&next["sha256"], 2));
}

#[test]
fn a_changed_image_is_noticed_by_its_fingerprint() {
    let device = Device::scripted(json!({}));
    device.write("image-id", "sha256:1");
    device.configure("[runtimes.default]\nprefix = ['env']\nfingerprint = ['cat', 'image-id']");

    let _daemon = device.start();
    device.install(1, "");
    device.script(json!({"tensorrt": "10.3.0.26"}));
    device.write("image-id", "sha256:2");
    until(|| device.live()["class"]["tensorrt"] == "10.3.0.26");
}

#[test]
fn lesser_changes_test_again_now_and_rebuild_in_idle_time_and_a_newer_driver_does_nothing() {
    let cases = [
        (json!({"sm_count": 4}), true),
        (json!({"cudnn": "9.4.0"}), true),
        (json!({"driver": "12.2"}), true),
        (json!({"driver": "13.0"}), false),
    ];
    for (change, matters) in cases {
        let device = Device::scripted(json!({}));
        device.install(1, "");
        device.set_gpu_load(99);
        device.change_runtime(change.clone());
        let status = &device.run("sync")["models"][0];
        let counts = || (device.pids("verify").len(), device.pids("build").len());
        assert_eq!((counts(), &status["version"]), ((1 + usize::from(matters), 1), &json!("1")), "{change}");
        assert_eq!(status["state"], if matters { "waiting" } else { "installed" });
        device.set_gpu_load(0);
        assert_eq!(device.run("sync")["models"][0]["notes"], json!([]));
        assert_eq!(counts().1, 1 + usize::from(matters), "{change}");
    }
}

#[test]
fn doctor_warns_of_what_an_upgrade_would_strand() {
    let device = Device::scripted(json!({}));
    device.install(1, "--precision fp16");
    let last_check = |version: &str| {
        device.attempt(&format!("doctor --tensorrt {version}")).1["checks"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    };
    assert_has(&last_check("11.4")["message"], "stranded (precision_unavailable)");
    assert_eq!(last_check("10.16")["status"], "ok");
    device.install(1, "--precision fp16 --variant 'tensorrt>=11,precision=fp32'");
    assert_eq!(last_check("11.4")["status"], "ok");
}

#[test]
fn each_class_takes_its_own_variant_and_can_fetch_the_next_ones_ahead() {
    let operator = Operator::new();
    let host = operator.host();
    [5, 6]
        .into_iter()
        .for_each(|weight| operator.write(&format!("{weight},x.onnx"), Onnx::new(weight).bytes()));
    operator.release(1, "--variant 'tensorrt<8.4,onnx=5,x.onnx' --variant 'tensorrt>=11,onnx=6,x.onnx'");
    let install = |version: &str, config: &str| {
        let device = operator.trusted_by(Device::scripted(json!({"tensorrt": version})));
        device.configure(config);
        device.run(&format!("install {}/1/", host.url));
        device
    };
    let built_from =
        |device: &Device, weight| device.live()["source"]["onnx"] == sha256(&Onnx::new(weight).bytes());
    assert!(built_from(&install("8.2.1.9", ""), 5) && host.file_requests().len() == 1);
    let device = install("10.3.0.30", "fetch.ahead_for_tensorrt = ['11.4']");
    assert!(built_from(&device, 1));
    host.script(|_| Answer::status("503 Gone"));
    device.change_runtime(json!({"tensorrt": "11.4.1.1"}));
    device.run("sync");
    assert!(built_from(&device, 6));
}

#[test]
fn a_repaired_runtime_works_at_the_next_command() {
    let device = Device::scripted(json!({"probe_fails_with": "Unable to load library: libnvinfer.so.10"}));
    device.configure("check_runtimes_every = '1h'");
    let _daemon = device.start();
    assert_has(device.refuses(&device.install_line(1, ""), "runtime_broken"), "libnvinfer.so.10");
    device.script(json!({}));
    assert_eq!(device.install(1, "")["version"], "1");
}

#[test]
fn a_change_that_no_file_shows_is_noticed_at_start() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    device.script(json!({"tensorrt": "10.7.0.23"}));
    let _daemon = device.start();
    until(|| device.live()["class"]["tensorrt"] == "10.7.0.23");
}

#[test]
fn a_trtexec_that_crashes_on_its_way_out_has_still_passed() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    std::fs::copy(device.current("model.plan"), device.path("made.plan")).unwrap();
    let script = format!(
        "#!/bin/sh\necho '&&&& RUNNING TensorRT.trtexec [TensorRT v100300] [b30] # trtexec'\n\
         printf '[I] Selected Device: Scripted\\n[I] Compute Capability: 8.7\\n[I] SMs: 8\\n'\n\
         case \"$*\" in *--saveEngine*) cp {0}/made.plan model.plan;; *--loadEngine=model.plan*) ;; *) exit 1;; esac\n\
         echo '[{{ \"computeMs\" : 2 }}]' >times.json; cat {0}/last-words; kill -SEGV $$",
        device.path("").display()
    );
    device.write("trtexec", script);
    std::fs::set_permissions(device.path("trtexec"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    device.configure("runtimes.other.trtexec = './trtexec'\n[apps.cam]\nmodels = ['det']\nruntime = 'other'");
    device.write("last-words", "[I] Engine built in 1 sec.\n");
    assert_has(device.refuses(&device.install_line(2, ""), "builder_crashed"), "signal 11");
    device.write("last-words", "[I] Engine built in 1 sec.\n&&&& PASSED TensorRT.trtexec\n");
    device.install(3, "");
    assert_has(read(device.path("state/models/det/other/current/engine.json")), "\"latency_ms\": 2.0");
}
