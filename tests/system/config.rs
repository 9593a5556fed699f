//! The config file and its drop-ins.

use crate::support::*;

#[test]
fn later_drop_ins_win_key_by_key_however_they_were_saved() {
    let device = Device::bare();
    device.write("config.d/10-a.toml", "device_id = 'first'");
    device.write("config.d/20-b.TOML", "\u{feff}device_id = ' second '\r\n[idle]\r\nbuild = 'Never'\r\n");
    device.write("config.d/30-c.toml.dpkg-old", "nonsense");
    assert_eq!(device.run("status")["device_id"], "second");
}

#[test]
fn a_mistake_names_its_file_its_line_and_the_fix() {
    let cases = [
        (
            "\n[idle]\nquite_for = '1s'",
            "001.toml: line 3: unknown key `quite_for`; did you mean `quiet_for`?",
        ),
        ("idle.quiet_for = 60", "line 1: \"60\" is not a duration"),
        ("idle.windows = ['nights']", "not a window"),
        ("idle.gpu_below_percent = nan", "above zero"),
        ("mqtt.url = 'localhost:1883'", "mqtt://host"),
        ("mqtt.fleet = 'a/#'", "not a plain name"),
        ("[apps.cam]\nmodels = ['det']\nruntime = 'other'", "no [runtimes.other]"),
        ("[apps.cam]\nmodels = ['det']\nreload.signal = 'HUP'", "pid_file"),
    ];
    for (toml, hint) in cases {
        let device = Device::bare();
        device.configure(toml);
        assert_has(device.refuses("status", "bad_config"), hint);
    }
}

#[test]
fn the_id_follows_the_module_and_not_the_cloned_image() {
    let device = Device::bare();
    device.write("config.toml", "state_dir = 'state'\nroot = 'root'");
    device.write("root/etc/machine-id", "5f3a\n");
    assert!(device.run("status")["device_id"].as_str().unwrap().starts_with("host-"));
    device.write("root/proc/device-tree/serial-number", "1421022000123\0");
    assert_eq!(device.run("status")["device_id"], "jetson-1421022000123");
}

#[test]
fn every_toml_example_in_the_docs_is_valid() {
    let pages = std::fs::read_dir(in_repository("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([in_repository("README.md")]);
    let pages: String = pages.map(read).collect();
    let examples = pages.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let configs: Vec<_> = examples.filter(|example| !example.contains("format = ")).collect();
    assert!(configs.len() >= 5);
    for example in configs {
        let device = Device::bare();
        device.write("config.toml", example);
        stoker::config::load::load(Some(&device.path("config.toml")))
            .unwrap_or_else(|error| panic!("{error}\n{example}"));
    }
}

#[test]
fn doctor_finds_each_fault_and_says_how_to_fix_it() {
    let mut broker = Broker::start();
    broker.stop();
    let device = Device::bare();
    device.configure(&format!("{}\nlimits.disk_reserve = '900TB'\n[apps.cam]\nmodels = ['det']\nreload.command = ['/nowhere/reload']", broker.config()));
    let (succeeded, report) = device.attempt("doctor");
    let faults = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == "fault" && check["fix"].is_string());
    assert_eq!(
        faults.map(|check| &check["check"]).collect::<Vec<_>>(),
        ["runtime default", "disk", "keys", "broker", "app cam"]
    );
    assert!(!succeeded);
    let without_gpu = Device::real(RTX_1_7);
    assert_has(without_gpu.run("doctor"), "allow_unverified lets them go live untested");
    let strict = Device::bare();
    strict.use_rtx("default", RTX_1_7);
    assert_has(strict.run("doctor"), "or set allow_unverified");
}

#[test]
fn no_break_spaces_from_a_web_page_count_as_spaces() {
    let device = Device::bare();
    device.configure("device_id\u{a0}=\u{a0}'pasted'\n\u{a0}\u{a0}labels.site = 'a'");
    device.configure("labels.city = 'New\u{a0}York'");
    let identity = device.run("identity");
    assert_eq!(
        json!([identity["device_id"], identity["labels"]]),
        json!(["pasted", {"site": "a", "city": "New\u{a0}York"}])
    );
}

#[test]
fn drop_ins_that_cannot_be_read_are_not_taken_for_none() {
    let device = Device::bare();
    for target in ["config.d", "unmounted/config.d"] {
        std::os::unix::fs::symlink(target, device.path("config.d")).unwrap();
        let (succeeded, answer) = device.attempt("identity");
        assert!(!succeeded && !device.path("state").exists());
        assert_has(answer, "config.d");
        std::fs::remove_file(device.path("config.d")).unwrap();
    }
}

#[test]
fn windows_1252_is_refused_in_a_value_and_ignored_in_a_comment() {
    let device = Device::bare();
    device.write("config.d/site.toml", b"# f\xfcr K\xf6ln\nlabels.site = 'cologne' # \x96\n");
    assert_eq!(device.run("identity")["labels"]["site"], "cologne");
    for garbled in [&b"# f\xfcr\nlabels.site = 'K\xf6ln'"[..], b"\nlabels.site\xa0= 'a'"] {
        device.write("config.d/site.toml", garbled);
        assert_has(device.refuses("identity", "bad_config"), "site.toml: line 2: this is not UTF-8");
    }
    let wide = "\u{feff}labels.site = 'Köln'\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    device.write("config.d/site.toml", wide.collect::<Vec<_>>());
    assert_eq!(device.run("identity")["labels"]["site"], "Köln");
}

#[test]
fn a_tilde_is_the_home_folder_unless_an_earlier_version_made_a_folder_of_that_name() {
    let device = Device::bare();
    let identity = || device.command("identity").env("HOME", device.path("home")).output().unwrap();
    device.configure("state_dir = '~/x'");
    assert!(identity().status.success());
    assert!(device.path("home/x/device.key").exists() && !device.path("~").exists());

    device.configure("state_dir = '~/y'");
    std::fs::create_dir_all(device.path("~/y")).unwrap();
    assert_has(String::from_utf8_lossy(&identity().stderr), "a folder named ~");
    assert!(device.path("~/y/device.key").exists() && !device.path("home/y").exists());
}

#[test]
fn a_setting_that_slipped_under_a_table_of_free_names_draws_a_warning() {
    for table in ["labels", "runtimes.default.env"] {
        let device = Device::bare();
        device.configure(&format!("[{table}]\nsite = 'a'\nstate_dir = '/data'"));
        let output = device.command("status").output().unwrap();
        assert!(output.status.success());
        assert_has(String::from_utf8_lossy(&output.stderr), &format!("state_dir stands under [{table}]"));
        assert_has(device.attempt("doctor").1, "state_dir stands under");
    }
}

#[test]
fn release_commands_take_their_key_from_the_environment() {
    let operator = Operator::new();
    operator.write("det.onnx", Onnx::new(1).bytes());
    for line in ["release create det.onnx --name det --version 1 --out r", "release sign r"] {
        assert!(operator.command(line).env("STOKER_KEY", "ops.key").output().unwrap().status.success());
    }
}

#[test]
fn every_command_and_flag_has_help() {
    fn unexplained(command: &clap::Command) -> Vec<String> {
        let flags = command.get_arguments().filter(|flag| flag.get_help().is_none());
        let own = flags.map(|flag| format!("{} {}", command.get_name(), flag.get_id()));
        own.chain(command.get_subcommands().flat_map(unexplained)).collect()
    }
    assert_eq!(unexplained(&stoker::cli::command()), [""; 0]);
}
