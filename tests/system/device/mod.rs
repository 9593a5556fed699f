//! One device when people and circumstances get in its way.

mod keys;
mod links;
mod metrics;
mod outcomes;
mod reloads;
mod reports;
mod stalls;
mod strangers;

use crate::support::*;

/// Versions 1 to `last` have been live, and an app notes each one in `reloads`, unless `refuse-VERSION` exists.
fn serving_up_to(last: u8) -> Device {
    let device = Device::scripted(json!({}));
    device.write("reload", "[ ! -e refuse-$STOKER_VERSION ] && echo $STOKER_VERSION >>reloads");
    device
        .configure("check_runtimes_every = '1h'\n[apps.cam]\nmodels = ['det']\nreload.command = 'sh reload'");
    (1..=last).for_each(|version| drop(device.install(version, "")));
    device
}

/// A scripted device that trusts an operator, and shares a broker with it.
fn in_a_fleet() -> (Broker, Operator, Device) {
    let broker = Broker::start();
    let operator = Operator::on(&broker);
    let device = operator.enrol(Device::scripted(json!({})), &broker);
    device.configure("check_runtimes_every = '1h'");
    (broker, operator, device)
}

/// Puts a folder in the file's place, which even root cannot read as a file. Returns what undoes that.
fn make_unreadable(path: std::path::PathBuf) -> impl FnOnce() {
    let content = std::fs::read(&path).unwrap_or_default();
    std::fs::remove_file(&path).ok();
    std::fs::create_dir(&path).unwrap();
    move || {
        std::fs::remove_dir(&path).unwrap();
        write(&path, content);
    }
}
