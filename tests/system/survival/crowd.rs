//! Commands at the same time, with and without a daemon.

use super::promise;
use super::{Case, seeded};
use crate::support::*;
use std::process::Stdio;

const OTHER_COMMANDS: [&str; 12] = [
    "rollback det",
    "rollback det",
    "remove det",
    "rebuild det",
    "retry det",
    "unpin det",
    "gc",
    "gc",
    "hold --for 100ms",
    "sync",
    "history",
    "status",
];

/// What a command may say when another has changed things under it.
const FAIR_REFUSALS: [&str; 4] = ["superseded", "unknown_model", "no_previous_engine", "rolled_back"];

fn install_line(device: &Device, version: u8) -> String {
    device.write(&format!("{version}/labels.txt"), promise::labels(&version.to_string()));
    device.install_line(version, &format!("--side-file {version}/labels.txt"))
}

fn crowd(rounds: u32) {
    let (device, mut random) = (Device::scripted(json!({})), seeded());
    let installs = [1, 2, 3, 4].map(|version| install_line(&device, version));
    let mut daemon = None;
    for round in 0..rounds {
        let mut pick = || match random.u8(..3) {
            0 => random.choice(&installs).unwrap().as_str(),
            _ => random.choice(OTHER_COMMANDS).unwrap(),
        };
        let lines = [pick(), pick(), pick(), pick()];
        let _case = Case(format!("round {round}, with a daemon: {}, {lines:?}", daemon.is_some()));
        let spawn = |line| device.command(line).arg("--json").stdout(Stdio::piped()).spawn().unwrap();
        let mut commands = lines.map(spawn);
        if random.u8(..3) == 0 {
            daemon = match daemon {
                Some(daemon) => {
                    Process::terminate(daemon);
                    None
                }
                None => Some(device.start()),
            };
        }
        until(|| {
            promise::live_version(&device).unwrap();
            commands.iter_mut().all(|command| command.try_wait().unwrap().is_some())
        });
        for (line, command) in lines.iter().zip(commands) {
            let output = command.wait_with_output().unwrap();
            let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
            let is_fair = FAIR_REFUSALS.iter().any(|code| answer["error"]["code"] == *code);
            assert!(output.status.success() || is_fair, "{line}: {answer:#}");
        }
    }
    daemon.into_iter().for_each(Process::terminate);
    device.run(&install_line(&device, 5));
    assert_eq!(promise::live_version(&device).unwrap(), "5");
    promise::assert_in_order(&device);
    assert_eq!(device.count("damaged"), 0);
}

#[test]
fn commands_at_once_corrupt_nothing() {
    crowd(15);
}

#[test]
#[ignore = "takes minutes"]
fn for_three_hundred_rounds() {
    crowd(300);
}
