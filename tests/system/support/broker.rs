//! A real broker on a free loopback port: Mosquitto, unless another make is asked for.

use super::makes::Make;
use super::*;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

pub struct Broker {
    pub port: u16,
    make: Make,
    settings: String,
    process: Option<Process>,
    helper: Option<Process>,
    folder: tempfile::TempDir,
}

/// Below the range that the kernel hands out, so that nothing takes the port during a restart.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub fn await_port(port: u16) {
    until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
}

impl Broker {
    pub fn start() -> Self {
        Self::with("allow_anonymous true".into())
    }

    pub fn with(settings: String) -> Self {
        Self::of(Make::Mosquitto, settings)
    }

    /// `settings` are lines of that make's config.
    pub fn of(make: Make, settings: String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut broker = Self { port: free_port(), make, settings, process: None, helper: None, folder };
        broker.restart();
        broker
    }

    pub fn stop(&mut self) {
        (self.process, self.helper) = (None, None);
    }

    pub fn restart_with(&mut self, settings: String) {
        self.settings = settings;
        self.restart();
    }

    /// In good order, so that a broker with persistence saves what it retains.
    pub fn shut_down_and_restart(&mut self) {
        self.process.take().unwrap().terminate();
        self.restart();
    }

    /// Without persistence, it comes back with no retained messages.
    pub fn restart(&mut self) {
        self.stop();
        let (process, helper) = self.make.start(self.port, &self.settings, self.folder.path());
        (self.process, self.helper) = (Some(process), helper);
        await_port(self.port);
    }

    pub fn config(&self) -> String {
        format!("mqtt.url = 'mqtt://127.0.0.1:{}'", self.port)
    }

    fn client(&self, program: &str, topic: &str) -> Command {
        let mut command = Command::new(program);
        command.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-t",
            &format!("stoker/v1/default/{topic}"),
        ]);
        command
    }

    pub fn retain(&self, topic: &str, payload: &[u8]) {
        self.retain_as(None, topic, payload);
    }

    pub fn retain_as(&self, user: Option<&str>, topic: &str, payload: &[u8]) {
        let file = self.folder.path().join("payload");
        write(&file, payload);
        let source = if payload.is_empty() { vec!["-n"] } else { vec!["-f", file.to_str().unwrap()] };
        assert!(
            self.client("mosquitto_pub", topic)
                .args(["-r", "-q", "1"])
                .args(source)
                .args(user.iter().flat_map(|user| ["-u", user]))
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn retained(&self, topic: &str) -> Vec<u8> {
        self.retained_as(None, topic)
    }

    pub fn retained_as(&self, user: Option<&str>, topic: &str) -> Vec<u8> {
        self.client("mosquitto_sub", topic)
            .args(user.iter().flat_map(|user| ["-u", user]))
            .args(["-C", "1", "-N", "-W", "60"])
            .output()
            .unwrap()
            .stdout
    }
}
