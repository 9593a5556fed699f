//! An operator, a broker and daemons.

mod attendance;
mod census;
mod compat;
mod conformance;
mod connections;
mod controller;
mod dashboard;
mod desired;
mod diagnosis;
mod enrolment;
mod file;
mod history;
mod hostile;
mod identity;
mod link;
mod notices;
mod numbers;
mod orders;
mod patches;
mod protocol;
mod refusals;
mod rollouts;
mod schema;
mod sets;
mod steering;
mod trust;
mod versions;
mod views;

use crate::support::*;

/// Confirms every engine but those whose version is a line of the file `refuses`.
const APP: &str = "[apps.cam]\nmodels = ['det']\nconfirm = { command = 'sh confirm', within = '100ms' }";

/// The devices are called `cam-0`, `cam-1` and so on.
struct Site {
    daemons: Vec<Option<Process>>,
    devices: Vec<Device>,
    broker: Broker,
    operator: Operator,
    host: Host,
}

impl Site {
    fn empty() -> Self {
        let broker = Broker::start();
        let operator = Operator::on(&broker);
        Self::around(broker, operator)
    }

    fn around(broker: Broker, operator: Operator) -> Self {
        Self { daemons: Vec::new(), devices: Vec::new(), host: operator.host(), operator, broker }
    }

    /// Devices of one class, which test what they take, running and enrolled.
    fn scripted(count: usize) -> Self {
        let mut site = Self::empty();
        (0..count).for_each(|_| site.add(Device::scripted(json!({})), ""));
        site.start_all();
        site
    }

    fn add(&mut self, device: Device, settings: &str) {
        device.write("confirm", "grep -qsx $STOKER_VERSION refuses || echo $STOKER_SHA256");
        device.configure(&format!(
            "device_id = 'cam-{}'\ncheck_runtimes_every = '1h'\n{APP}",
            self.devices.len()
        ));
        let device = self.operator.enrol(device, &self.broker);
        device.configure(settings);
        self.devices.push(device);
        self.daemons.push(None);
    }

    fn start(&mut self, number: usize) {
        self.daemons[number] = Some(self.devices[number].start());
    }

    fn stop(&mut self, number: usize) {
        self.daemons[number].take().unwrap().terminate();
    }

    fn start_all(&mut self) {
        (0..self.devices.len()).for_each(|number| self.start(number));
        self.await_ready();
        (0..self.devices.len()).for_each(|number| self.enroll(number, ""));
    }

    /// Until the broker shows every running device online, with its class.
    fn await_ready(&self) {
        let running = self.daemons.iter().flatten().count() as u64;
        let online = |classes: &Value| {
            classes.as_array().unwrap().iter().map(|class| class["online"].as_u64().unwrap()).sum::<u64>()
        };
        self.await_status(|status| online(&status["classes"]) == running);
    }

    fn enroll(&self, number: usize, flags: &str) {
        let fingerprint = &self.devices[number].run("identity")["fingerprint"];
        self.operator.run(&format!("fleet enroll cam-{number} --fingerprint {fingerprint} {flags}"));
    }

    #[track_caller]
    fn await_status(&self, condition: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        until(|| {
            status = self.operator.run("fleet status");
            condition(&status)
        });
        status
    }

    /// Makes the release if need be.
    fn rollout_line(&self, version: u8, flags: &str) -> String {
        if !self.operator.path(&format!("www/{version}")).exists() {
            self.operator.release(version, "");
        }
        format!("fleet rollout www/{version} --key ops.key --url {}/{version} {flags}", self.host.url)
    }

    #[track_caller]
    fn roll_out(&self, version: u8, flags: &str) -> Value {
        self.operator.run(&self.rollout_line(version, flags))
    }

    #[track_caller]
    fn roll_out_in_vain(&self, version: u8, flags: &str, code: &str) -> Value {
        let (succeeded, outcome) = self.operator.attempt(&self.rollout_line(version, flags));
        assert!(!succeeded && outcome["error"]["code"] == code, "expected {code}, got {outcome:#}");
        outcome
    }

    fn fleet(&self, line: &str) -> Value {
        self.operator.run(&format!("fleet {line} --key ops.key"))
    }

    /// One digit for each device, and `-` for none.
    fn live(&self) -> String {
        self.devices
            .iter()
            .map(|device| device.live()["version"].as_str().unwrap_or("-").to_owned())
            .collect()
    }

    #[track_caller]
    fn await_live(&self, versions: &str) {
        until(|| self.live() == versions);
    }

    /// Until every running device has the fleet file's generation, and nothing left to do.
    fn await_settled(&self) {
        let generation = self.operator.run("fleet status")["generation"].take();
        for (device, _) in self.devices.iter().zip(&self.daemons).filter(|(_, daemon)| daemon.is_some()) {
            until(|| {
                let status = device.run("status");
                status["generation"] == generation && status["busy"] == false
            });
        }
    }

    fn count(&self, event: &str) -> usize {
        self.devices.iter().map(|device| device.count(event)).sum()
    }
}

/// The numbers in a list of ids.
fn numbers(ids: &Value) -> Vec<usize> {
    ids.as_array().unwrap().iter().map(|id| id.as_str().unwrap()[4..].parse().unwrap()).collect()
}

/// Signs with the `minisign` tool, which shows that the protocol needs no Stoker.
fn signed_by_hand(signer: &Device, key: &str, document: &Value) -> Vec<u8> {
    signer.write("document.json", document.to_string());
    let mut minisign = std::process::Command::new("minisign");
    minisign.args(["-S", "-s", key, "-m", "document.json"]).current_dir(signer.path(""));
    assert!(minisign.output().unwrap().status.success());
    format!(
        r#"{{"document": {document}, "signature": {}}}"#,
        json!(read(signer.path("document.json.minisig")))
    )
    .into()
}

fn document_in(message: &[u8]) -> Value {
    serde_json::from_slice::<Value>(message).unwrap()["document"].take()
}
