//! `detect`, on boards described by their system files.

use crate::support::*;

fn detect<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let device = Device::bare();
    files.into_iter().for_each(|(path, content)| device.write(&format!("root{path}"), content));
    device.run("detect --root root")
}

fn facts(board: &Value) -> String {
    ["module", "name", "soc", "compute_capability", "l4t", "jetpack"]
        .map(|key| board[key].as_str().unwrap_or("?"))
        .join(" | ")
}

const COMPATIBLE: &str = "/proc/device-tree/compatible";
const RELEASE: &str = "/etc/nv_tegra_release";

#[test]
fn each_fact_names_its_source() {
    let board = detect([
        (COMPATIBLE, "nvidia,p4071-0000+p3834-0008\0nvidia,tegra264\0"),
        (RELEASE, "\u{feff}# R38 (release), REVISION: 4.0, GCID: 1\r\n"),
    ]);
    assert_eq!(facts(&board), "p3834-0008 | Jetson Thor T5000 | tegra264 | 11.0 | 38.4.0 | 7.1");
    assert_eq!(
        (&board["sources"]["module"], &board["sources"]["l4t"]),
        (&json!(COMPATIBLE), &json!(RELEASE))
    );
}

#[test]
fn the_best_source_wins_and_the_unknown_stays_unknown() {
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[], "? | ? | ? | ? | ? | ?"),
        (
            &[
                ("/sys/class/dmi/id/product_name", "X570 Lightning\n"),
                (COMPATIBLE, "raspberrypi,4-model-b\0"),
            ],
            "? | ? | ? | ? | ? | ?",
        ),
        (
            &[
                (COMPATIBLE, "nvidia,p3768-0000+p3767-0042\0nvidia,tegra234\0"),
                (RELEASE, "# R41 (release), REVISION: 1.0"),
            ],
            "p3767-0042 | Jetson Orin NX or Orin Nano | tegra234 | 8.7 | 41.1.0 | ?",
        ),
        (
            &[
                (COMPATIBLE, "nvidia,tegra300\0"),
                ("/proc/device-tree/chosen/nvidia,sku", "699-14001-0002-100 A.0\0\0"),
            ],
            "p4001-0002 | ? | tegra300 | ? | ? | ?",
        ),
        (
            &[
                (COMPATIBLE, "nvidia,p3767-0003\0nvidia,p3767-0005\0"),
                ("/proc/device-tree/chosen/ids", "3768-0000-400\0 3767-0005-300\0 \n"),
            ],
            "p3767-0005 | Jetson Orin Nano 8GB | tegra234 | 8.7 | ? | ?",
        ),
        (
            &[
                (COMPATIBLE, "nvidia,p3310-1000\0nvidia,tegra186\0"),
                ("/proc/device-tree/chosen/plugin-manager/ids/3489-0888-300", ""),
            ],
            "p3489-0888 | Jetson TX2 4GB | tegra186 | 6.2 | ? | ?",
        ),
        (
            &[(COMPATIBLE, "nvidia,p2822-0000+p2888-0001\0"), ("/proc/meminfo", "MemTotal: 15300000 kB")],
            "p2888-0001 | Jetson AGX Xavier 16GB | tegra194 | 7.2 | ? | ?",
        ),
        (
            &[("/sys/firmware/devicetree/base/compatible", "nvidia,p3668-0003\0nvidia,tegra194\0")],
            "p3668-0003 | Jetson Xavier NX 16GB | tegra194 | 7.2 | ? | ?",
        ),
        (
            &[
                ("/sys/bus/soc/devices/soc1/soc_id", "jep106:036b:0234\n"),
                (
                    "/var/lib/dpkg/status",
                    "Package: nvidia-l4t-core\nStatus: install ok installed\nVersion: 36.4.3-2025\n",
                ),
            ],
            "? | ? | tegra234 | 8.7 | 36.4.3 | 6.2",
        ),
        (
            &[("/tmp/nv_jetson_model", "NVIDIA Jetson Xavier NX Developer Kit")],
            "? | Jetson Xavier NX | tegra194 | 7.2 | ? | ?",
        ),
    ];
    for (files, expected) in cases {
        assert_eq!(facts(&detect(files.iter().copied())), *expected, "{files:?}");
    }
}

/// All that each capture's files can tell. Two trees serve several SKUs, so their module is unknown.
const FIELD_BOARDS: &str = "
    aetina-n310-tx2-4gb: p3489-0888 | Jetson TX2 4GB | tegra186 | 6.2 | ? | ?
    agx-orin-64gb-r39.2.2: p3701-0005 | Jetson AGX Orin 64GB | tegra234 | 8.7 | 39.2.2 | 7.2.2
    agx-orin-industrial-r35.4.1: p3701-0008 | Jetson AGX Orin Industrial | tegra234 | 8.7 | ? | ?
    agx-orin-p3701-0001-r39.2.0: ? | Jetson AGX Orin | tegra234 | 8.7 | 39.2.0 | 7.2
    agx-xavier-r35.3.1: ? | Jetson AGX Xavier | tegra194 | 7.2 | 35.3.1 | 5.1.1
    auvidea-jn30b-nano: p3448-0002 | Jetson Nano 4GB eMMC | tegra210 | 5.3 | ? | ?
    auvidea-jn30d-tx2-nx: p3636-0001 | Jetson TX2 NX | tegra186 | 6.2 | ? | ?
    avermedia-d315-agx-orin-64gb: p3701-0005 | Jetson AGX Orin 64GB | tegra234 | 8.7 | ? | ?
    balena-seeed-j3010-orin-nano-4gb: p3767-0004 | Jetson Orin Nano 4GB | tegra234 | 8.7 | ? | ?
    connecttech-agx101-xavier: ? | Jetson AGX Xavier | tegra194 | 7.2 | ? | ?
    connecttech-asg001-tx2: p3310-1000 | Jetson TX2 | tegra186 | 6.2 | ? | ?
    connecttech-ngx003-nano: ? | Jetson Nano | tegra210 | 5.3 | ? | ?
    container-nano-l4t-base-r32.4.3: ? | ? | tegra210 | 5.3 | ? | ?
    container-orin-nano-r36.4.7: ? | ? | ? | ? | ? | ?
    emulated-agx-orin-as-nano-8gb: p3767-0003 | Jetson Orin Nano 8GB | tegra234 | 8.7 | 35.3.1 | 5.1.1
    forecr-ornx-orin-nano-8gb-super: p3767-0003 | Jetson Orin Nano 8GB | tegra234 | 8.7 | ? | ?
    nano-2gb: p3448-0003 | Jetson Nano 2GB | tegra210 | 5.3 | 32.6.1 | 4.6
    nano-4gb-r32.6.1-ubuntu20: p3448-0000 | Jetson Nano 4GB | tegra210 | 5.3 | 32.6.1 | 4.6
    orin-nano-8gb-r35.3.1: ? | Jetson Orin Nano 8GB | tegra234 | 8.7 | 35.3.1 | 5.1.1
    orin-nano-super-r36.4.3: p3767-0005 | Jetson Orin Nano 8GB | tegra234 | 8.7 | 36.4.3 | 6.2
    orin-nano-super-r39.2.1: p3767-0005 | Jetson Orin Nano 8GB | tegra234 | 8.7 | 39.2.1 | 7.2.1
    orin-nx-16gb-r36.5.0: p3767-0000 | Jetson Orin NX 16GB | tegra234 | 8.7 | 36.5.0 | 6.2.2
    seeed-j501-agx-orin-32gb-r36.4.4: ? | Jetson AGX Orin | tegra234 | 8.7 | 36.4.4 | 6.2.1
    t210-r32.2-no-release-file: ? | ? | tegra210 | 5.3 | ? | ?
    tx1-jp3.2: p2180-1000 | Jetson TX1 | tegra210 | 5.3 | ? | ?
    yocto-orin-nano-custom-dt: p3767-0005 | Jetson Orin Nano 8GB | tegra234 | 8.7 | ? | ?
";

#[test]
#[cfg_attr(not(field_data), ignore = "needs STOKER_FIELD_DATA")]
fn no_captured_board_gets_a_wrong_fact() {
    let folder = field_data("boards");
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let (name, capture) = (
            path.file_stem().unwrap().to_str().unwrap(),
            serde_json::from_str::<Value>(&read(&path)).unwrap(),
        );
        let board = detect(
            capture["files"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(path, content)| (&**path, content.as_str().unwrap())),
        );
        assert_eq!(board["jetson"], true, "{name}");
        for (ours, theirs) in [
            ("module", "part_number"),
            ("soc", "soc"),
            ("compute_capability", "compute_capability"),
            ("l4t", "l4t"),
            ("jetpack", "jetpack"),
        ] {
            let truth = capture["reported"][theirs].as_str().or(capture["model_labelled"][theirs].as_str());
            if let Some((found, truth)) = board[ours].as_str().zip(truth) {
                assert!(
                    truth.replace("tegra23x", "tegra234").ends_with(found),
                    "{name}: {ours} is {truth}, not {found}"
                );
            }
        }
        if let Some(expected) =
            FIELD_BOARDS.lines().find_map(|line| line.trim().strip_prefix(&format!("{name}: ")))
        {
            assert_eq!(facts(&board), expected, "{name}");
        }
    }
}

#[test]
fn a_runtime_is_probed_and_a_broken_one_is_explained() {
    let device = Device::real(RTX_1_7);
    device.write(
        "site/tensorrt.py",
        "raise ImportError('libnvdla_compiler.so: cannot open shared object file')",
    );
    device.configure(&format!(
        "[runtimes.broken]\npython = 'python3'\nenv.PYTHONPATH = '{}'",
        device.path("site").display()
    ));
    let runtimes = &device.run("detect")["runtimes"];
    assert_eq!(
        (&runtimes[0]["tensorrt"], &runtimes[0]["error"]["code"]),
        (&Value::Null, &json!("runtime_broken"))
    );
    assert_has(&runtimes[0]["error"]["message"], "libnvdla_compiler.so");
    assert_eq!((&runtimes[1]["tensorrt"], &runtimes[1]["sm_count"]), (&json!(RTX_1_7), &Value::Null));
}
