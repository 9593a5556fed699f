//! The files that Stoker writes for each kind of app, `app add`, and what `doctor` says of them.

use crate::support::*;

const CLASSES: &str = r#"{0: 'cat', 1: 'dog; large'}"#;

fn install_for(task: &'static str, device: &Device, flags: &str) {
    let metadata = vec![("names", CLASSES), ("task", task)];
    let model = Onnx::new(1).with(|model| (model.metadata, model.open_batch) = (metadata, true));
    device.write("m.onnx", model.bytes());
    device.run(&format!("install m.onnx --name det --shape images=1..4x4 {flags}"));
}

pub fn check_of(device: &Device, app: &str) -> Value {
    let checks = device.attempt("doctor").1["checks"].clone();
    checks.as_array().unwrap().iter().find(|check| check["check"] == format!("app {app}")).unwrap().clone()
}

#[test]
fn triton_gets_a_config_unless_the_release_or_its_user_has_one() {
    let (device, config) = (Device::scripted(json!({})), "repository/det/config.pbtxt");
    device.configure("[apps.triton]\nmodels = ['det']\nlayout = 'triton'\ntriton_repository = 'repository'");
    let settings = || read(device.path(config)).lines().skip(1).collect::<Vec<_>>().join("\n");
    device.install(1, "");
    let fixed = "backend: \"tensorrt\"\nmax_batch_size: 0\n\
        input { name: \"images\" data_type: TYPE_FP32 dims: [1, 4] }\n\
        output { name: \"scores\" data_type: TYPE_FP32 dims: [1, 2] }";
    assert_eq!(settings(), fixed);

    device.write("labels.txt", "cat\ndog\n");
    install_for("classify", &device, "--interface-change --side-file labels.txt");
    let batched = "backend: \"tensorrt\"\nmax_batch_size: 4\n\
        input { name: \"images\" data_type: TYPE_FP32 dims: [4] }\n\
        output { name: \"scores\" data_type: TYPE_FP32 dims: [2] label_filename: \"labels.txt\" }";
    assert_eq!(settings(), batched);
    device.run("rollback det");
    assert_eq!(settings(), fixed);

    device.write(config, "# mine");
    device.install(2, "");
    assert_eq!(read(device.path(config)), "# mine");
    std::fs::create_dir(device.path("repository/det/99")).unwrap();
    assert_has(&check_of(&device, "triton")["message"], "not the live one");
}

#[test]
fn an_ultralytics_engine_has_its_task_in_its_name_and_is_mended_under_both() {
    let device = Device::scripted(json!({}));
    install_for("pose", &device, "");
    assert_has(&device.run("app add yolo --kind Ultralytics")["advice"], "current/model-pose.engine");
    let sound = std::fs::read(device.current("model.engine")).unwrap();
    assert!(sound.ends_with(&std::fs::read(device.current("model.plan")).unwrap()));
    write(&device.current("model-pose.engine"), "damaged");
    device.run("sync");
    assert_eq!(std::fs::read(device.current("model-pose.engine")).unwrap(), sound);
}

#[test]
fn deepstream_keeps_its_own_settings_and_gets_nothing_to_build_from() {
    let device = Device::scripted(json!({}));
    let own = "\u{feff}[property]\r\nonnx-file=yolo.onnx\r\nbatch-size = 16\r\nnetwork-mode=1\r\ngie-unique-id=7\r\n\
        custom-lib-path=parser.so\r\nengine-create-func-name=Build\r\n\r\n[class-attrs-all]\r\ntopk=20\r\n";
    device.write("app/pgie.txt", own);
    install_for("detect", &device, "--precision fp16");
    device.run("app add ds --kind deepstream --nvinfer app/pgie.txt --own-config app/main.txt");
    let expected = format!(
        "[property]\nbatch-size=4\ncustom-lib-path={}\ngie-unique-id=7\nlabelfile-path=ds.labels.txt\n\
         maintain-aspect-ratio=1\nmodel-color-format=0\nmodel-engine-file=model.plan\n\
         net-scale-factor=0.00392156862745098\nnetwork-mode=2\nnetwork-type=0\nnum-detected-classes=2\n\
         symmetric-padding=1\n\n[class-attrs-all]\ntopk=20\n",
        device.path("app/parser.so").display()
    );
    assert_eq!(read(device.current("ds.nvinfer.txt")).split_once("\n\n").unwrap().1, expected);
    assert_eq!(read(device.current("ds.labels.txt")), "cat\ndog, large\n");

    let main =
        format!("[primary-gie]\nconfig-file={}\nbatch-size=8\n", device.current("ds.nvinfer.txt").display());
    device.write("app/main.txt", main);
    assert_has(&check_of(&device, "ds")["message"], "asks for a batch of 8, and the engine of det takes 4");

    device.write("labels.txt", "\u{feff}red\r\nblue\r\n");
    install_for("classify", &device, "--side-file labels.txt");
    assert_has(read(device.current("ds.nvinfer.txt")), "network-type=1\n");
    assert_eq!(read(device.current("ds.labels.txt")), "red;blue\n");

    device.write("app/pgie.yml", "property:\n  batch-size: 1\n");
    assert_has(
        device.refuses("app add ds --kind deepstream --nvinfer app/pgie.yml", "bad_config"),
        "not YAML",
    );
}

#[test]
fn onnx_runtime_gets_the_plan_inside_a_valid_model() {
    let device = Device::real(RTX_1_7);
    device.run("app add nvr --kind frigate --model det");
    install_for("detect", &device, "");
    let found =
        python("tests/apps/read_ep_context.py", &[device.current("model.ctx.onnx").to_str().unwrap()], "");
    let expected = json!({
        "embed_mode": 1, "sha256": device.live()["sha256"], "left_to_a_provider": true,
        "tensors": ["%images[FLOAT, batchx4]", "%scores[FLOAT, batchx2]"],
    });
    assert_eq!(found, expected);
}

#[test]
fn doctor_finds_an_isaac_ros_node_that_would_build_its_own_engine() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    let added =
        device.run("app add robot --kind isaac-ros --own-config launch.py --confirm true --proof success");
    assert_has(added["advice"].as_str().unwrap(), "input_binding_names: [\"images\"]");
    let path = format!("'engine_file_path': '{}',\n", device.current("model.plan").display());
    for (launch, status) in [
        (path.clone(), "fault"),
        (path.clone() + "# 'force_engine_update': False", "fault"),
        (path.clone() + "'force_engine_update': True}", "fault"),
        ("force_engine_update: false".into(), "fault"),
        (path.clone() + "'force_engine_update': False}", "ok"),
        (path + "<param name=\"force_engine_update\" value=\"false\"/>", "ok"),
    ] {
        device.write("launch.py", &launch);
        assert_eq!(check_of(&device, "robot")["status"], status, "{launch}");
    }
}

#[test]
fn adding_an_app_tries_its_hooks_and_a_bad_one_changes_nothing() {
    let device = Device::scripted(json!({}));
    device.install(1, "");
    let _daemon = device.start();
    let add = "app add cam --kind plain --reload 'sh reload' --confirm-file serving --within 1s";
    device.write("serving", "another engine");
    device.write("reload", "echo no such service; exit 1");
    assert_has(device.refuses(add, "hook_failed"), "no such service");
    assert_has(&check_of(&device, "cam")["message"], "does not serve det 1");
    device.write("reload", "sha256sum $STOKER_PATH >serving");
    assert_eq!(device.run("app try cam")["models"][0]["state"], "serving");
    assert_eq!(check_of(&device, "cam")["message"], "serves det 1");

    let written = read(device.path("config.d/60-app-cam.toml"));
    device.refuses("app add cam --kind plain --runtime other", "bad_config");
    device.refuses("app add cam --kind triton", "bad_arguments");
    assert_eq!(read(device.path("config.d/60-app-cam.toml")), written);
}

#[test]
fn an_engine_from_before_an_app_has_that_app_s_files_before_it_is_live_again() {
    let operator = Operator::new();
    let releases = [1, 2].map(|version| super::sets::releases(&operator, version));
    for (name, file) in [("det", "model.ctx.onnx"), ("pair", "det/model.ctx.onnx")] {
        let device = operator.trusted_by(Device::scripted(json!({})));
        let install = |version: usize| match &releases[version - 1] {
            both if name == "pair" => format!("install {both} --together pair --version {version}"),
            both => format!("install {}", both.split_once(' ').unwrap().0),
        };
        device.run(&install(1));
        device.run(&install(2));
        // The app's numbers are asked for just after the switch, before all else.
        let current = format!("state/models/{name}/default/current");
        device.write("ask", format!("ls {current}/{file} >>seen 2>&1; cat {current}/engine.json"));
        device.configure("[apps.cam]\nmodels = ['det']\nlayout = 'onnxruntime'\nconfirm.command = 'sh ask'");
        device.run("sync");
        device.write("seen", "");
        assert_eq!(device.run(&install(1))["state"], "serving");
        let seen = read(device.path("seen"));
        assert!(seen.contains(file) && !seen.contains("ls:"), "{seen}");
    }
}
