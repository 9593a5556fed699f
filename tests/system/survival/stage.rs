//! A device in a fleet, with an app that confirms whatever is live unless a file `refuse-VERSION` exists.

use super::disk::Disk;
use super::promise::labels;
use crate::support::*;
use std::time::{Duration, Instant};
use stoker::protocol::command::Request;
use stoker::socket::client::Client;

pub struct Stage {
    pub device: Device,
    pub disk: Disk,
    pub host: Host,
    operator: Operator,
    pub broker: Broker,
}

/// Whether `status` has every value that `pattern` has.
pub fn fits(status: &Value, pattern: &Value) -> bool {
    pattern.as_object().unwrap().iter().all(|(key, value)| status[key] == *value)
}

impl Stage {
    pub fn new(device: Device) -> Self {
        let broker = Broker::start();
        let operator = Operator::on(&broker);
        let device = operator.trusted_by(device);
        device.write(
            "confirm",
            "[ ! -e refuse-$STOKER_VERSION ] && sha256sum state/models/det/default/current/model.plan",
        );
        device
            .configure("[apps.cam]\nmodels = ['det']\nconfirm = { command = 'sh confirm', within = '10ms' }");
        std::fs::create_dir(device.path("state")).unwrap();
        let stage = Self { disk: Disk::of(&device), device, host: operator.host(), operator, broker };
        stage.connect(true);
        stage
    }

    /// Whether the next daemon knows of the broker.
    pub fn connect(&self, is_connected: bool) {
        self.device
            .write("config.d/broker.toml", if is_connected { self.broker.config() } else { String::new() });
    }

    pub fn roll_out(&self, version: u8) {
        self.operator.write("labels.txt", labels(&version.to_string()));
        self.operator.release(version, "--side-file labels.txt");
        self.operator.roll_out(version, &self.host, "");
    }

    /// `det` and `seg` in one version, as the set `pair`.
    pub fn roll_out_set(&self, version: u8) {
        self.operator.write("labels.txt", labels(&version.to_string()));
        let signed = format!("--version {version} --key ops.key");
        for (member, weight) in [("det", version), ("seg", 100 + version)] {
            self.operator.write("model.onnx", Onnx::new(weight).bytes());
            let create = format!("release create model.onnx --name {member} --side-file labels.txt");
            self.operator.run(&format!("{create} {signed} --out {member}-{version}"));
        }
        self.operator.run(&format!(
            "release together det-{version} seg-{version} --name pair {signed} --out www/{version}"
        ));
        self.operator.roll_out(version, &self.host, "");
    }

    /// Versions 1 to `last` have been live, and no daemon runs.
    pub fn serve_up_to(&self, last: u8) {
        let daemon = self.start();
        for version in 1..=last {
            self.roll_out(version);
            self.settle(&[json!({"version": version.to_string()})], || ());
        }
        daemon.terminate();
    }

    pub fn log(&self) -> String {
        read(self.device.path("daemon.log"))
    }

    /// Returns once it is ready, has said that it must wait, or is dead.
    pub fn start(&self) -> Process {
        self.device.write("daemon.log", "");
        let mut command = self.disk.under(self.device.command("run"));
        // Reading the system's certificates would be much of the work, and nothing here uses TLS.
        command.env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR");
        let mut daemon = self.device.spawn(command);
        let has_spoken = || ["is ready", "waiting until"].iter().any(|words| self.log().contains(words));
        until(|| has_spoken() || daemon.0.try_wait().unwrap().is_some());
        daemon
    }

    pub fn command(&self, line: &str) -> std::process::Output {
        self.disk.under(self.device.command(line)).arg("--json").output().unwrap()
    }

    /// The running daemon's status of `det`, with its error's `code`, and the device's `generation` and `refused`.
    pub fn status(&self) -> Option<Value> {
        let status: Value =
            Client::to_running(&self.device.path("state")).ok()??.call(&Request::Status).ok()?;
        let mut model = status["models"][0].clone();
        ["generation", "refused"].iter().for_each(|key| model[key] = status[key].clone());
        model["code"] = model["error"]["code"].clone();
        Some(model)
    }

    /// Waits until the daemon has nothing left to do, in one of `ends`.
    #[track_caller]
    pub fn settle(&self, ends: &[Value], mut meanwhile: impl FnMut()) {
        let started = Instant::now();
        loop {
            let status = self.status().unwrap_or_default();
            if status["pending"] == false && ends.iter().any(|end| fits(&status, end)) {
                return;
            }
            assert!(started.elapsed().as_secs() < 120, "it never came to {}, but to {status:#}", json!(ends));
            meanwhile();
            std::thread::sleep(Duration::from_millis(20) + started.elapsed() / 20);
        }
    }
}
