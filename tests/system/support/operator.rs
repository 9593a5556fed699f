//! An operator's machine: a key, and releases under `www/`.

use super::*;

pub struct Operator(pub Device);

impl std::ops::Deref for Operator {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.0
    }
}

impl Operator {
    pub fn new() -> Self {
        let operator = Self(Device::bare());
        operator.run("key new ops --no-password");
        operator
    }

    pub fn on(broker: &Broker) -> Self {
        let operator = Self::new();
        operator.configure(&broker.config());
        operator
    }

    pub fn trusted_by(&self, device: Device) -> Device {
        device.configure(&format!("trust.keys = ['{}']", self.path("ops.pub").display()));
        device
    }

    pub fn enrol(&self, device: Device, broker: &Broker) -> Device {
        device.configure(&broker.config());
        self.trusted_by(device)
    }

    /// Returns the release's folder.
    pub fn release(&self, version: u8, flags: &str) -> String {
        self.write("model.onnx", Onnx::new(version).bytes());
        self.release_file("model.onnx", version, flags)
    }

    pub fn release_file(&self, file: &str, version: u8, flags: &str) -> String {
        self.run(&format!(
            "release create {file} --name det --version {version} --key ops.key --out www/{version} {flags}"
        ));
        self.path(&format!("www/{version}")).display().to_string()
    }

    /// What a command prints for people.
    pub fn text(&self, line: &str) -> String {
        String::from_utf8_lossy(&self.command(line).output().unwrap().stdout).into()
    }

    pub fn host(&self) -> Host {
        Host::serving(&self.path("www"))
    }

    /// It asks nothing of the host, whose answers are scripted for the device.
    pub fn roll_out(&self, version: u8, host: &Host, flags: &str) -> Value {
        self.run(&format!(
            "fleet rollout www/{version} --key ops.key --url {}/{version} --skip-checks {flags}",
            host.url
        ))
    }

    /// The first device's entry in `fleet status`, once `condition` holds for it.
    #[track_caller]
    pub fn await_report(&self, condition: impl Fn(&Value) -> bool) -> Value {
        let mut device = Value::Null;
        until(|| {
            device = self.run("fleet status")["devices"][0].clone();
            condition(&device)
        });
        device
    }
}
