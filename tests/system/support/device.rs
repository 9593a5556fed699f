//! A device in a temporary folder, with system files of its own, so that this machine's load is none of its business.

use super::*;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

pub struct Device {
    folder: tempfile::TempDir,
    drop_ins: AtomicU32,
    is_released: AtomicBool,
    exempts_loopback: AtomicBool,
}

impl Device {
    pub fn bare() -> Self {
        let device = Self {
            folder: tempfile::tempdir().unwrap(),
            drop_ins: AtomicU32::new(1),
            is_released: false.into(),
            exempts_loopback: true.into(),
        };
        std::fs::create_dir(device.path("root")).unwrap();
        let config = "state_dir = 'state'\nroot = 'root'\ndevice_id = 'cam'\ncheck_runtimes_every = '200ms'\n\
            idle.quiet_for = '0s'\nlimits.disk_reserve = '1MB'\nruntimes.default.python = '/nowhere/python'\n";
        device.write("config.toml", config);
        device
    }

    /// With NVIDIA's real builder. It has no GPU to test on, even where this machine does.
    pub fn real(version: &str) -> Self {
        let device = Self::bare();
        device.use_rtx("default", version);
        device.configure("verify.allow_unverified = true");
        device
    }

    /// From now on, commands run the released binary, or today's.
    pub fn use_released(&self, is_released: bool) {
        self.is_released.store(is_released, Relaxed);
    }

    /// From now on, a configured proxy is used even for loopback addresses.
    pub fn exempt_nothing_from_proxies(&self) {
        self.exempts_loopback.store(false, Relaxed);
    }

    pub fn use_rtx(&self, runtime: &str, version: &str) {
        self.configure(&format!(
            "[runtimes.{runtime}]\npython = '{}'\nenv.CUDA_VISIBLE_DEVICES = ''",
            rtx_python(version)
        ));
    }

    /// With a builder that does as `script` says, and claims to have a GPU.
    pub fn scripted(script: Value) -> Self {
        let device = Self::bare();
        std::fs::create_dir(device.path("builder")).unwrap();
        std::os::unix::fs::symlink(in_repository("tests/scripted_builder.py"), device.path("builder/python"))
            .unwrap();
        device.script(script);
        device.set_gpu_load(0);
        device.configure("runtimes.default.python = 'builder/python'");
        device
    }

    pub fn script(&self, script: Value) {
        self.write("builder/script.json", script.to_string());
    }

    /// As an upgrade would, this also changes the runtime's files.
    pub fn change_runtime(&self, script: Value) {
        self.script(script.clone());
        self.write("builder/stamp", script.to_string());
    }

    /// The scripted builder's processes so far.
    pub fn pids(&self, verb: &str) -> Vec<u32> {
        read(self.path(&format!("builder/{verb}.pids"))).lines().map(|pid| pid.parse().unwrap()).collect()
    }

    pub fn await_process(&self, verb: &str, number: usize) -> u32 {
        until(|| self.pids(verb).len() >= number);
        self.pids(verb)[number - 1]
    }

    pub fn set_gpu_load(&self, percent: u32) {
        self.write("root/sys/devices/gpu.0/load", format!("{}\n", percent * 10));
    }

    pub fn set_free_memory(&self, mib: u64) {
        self.write("root/proc/meminfo", format!("MemTotal: 7802880 kB\nMemAvailable: {} kB\n", mib * 1024));
    }

    pub fn configure(&self, toml: &str) {
        self.write(&format!("config.d/{:03}.toml", self.drop_ins.fetch_add(1, Relaxed)), toml);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write(&self.path(name), content);
    }

    /// `line` is split as a shell would, and relative paths start in the device's folder.
    pub fn command(&self, line: &str) -> Command {
        let binary = if self.is_released.load(Relaxed) {
            released("stoker")
        } else {
            env!("CARGO_BIN_EXE_stoker").into()
        };
        let mut command = Command::new(binary);
        command
            .args(["--config", "config.toml"])
            .args(shlex::split(line).unwrap())
            .current_dir(self.folder.path());
        command
            .env("STOKER_REFERENCE_PYTHON", in_repository(".tools/dev/bin/python"))
            // The scripted builder starts often, and a version manager's python3 is slow to start.
            .env(
                "PATH",
                format!("{}:{}", in_repository(".tools/dev/bin").display(), std::env::var("PATH").unwrap()),
            )
            .env("NO_PROXY", if self.exempts_loopback.load(Relaxed) { "127.0.0.1,localhost" } else { "" })
            .stdin(Stdio::null());
        command
    }

    pub fn attempt(&self, line: &str) -> (bool, Value) {
        let output = self.command(line).arg("--json").output().unwrap();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{line}: {output:?}"));
        (output.status.success(), json)
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Value {
        let (succeeded, json) = self.attempt(line);
        assert!(succeeded, "{line}: {json:#}");
        json
    }

    /// Returns the message.
    #[track_caller]
    pub fn refuses(&self, line: &str, code: &str) -> String {
        let (succeeded, json) = self.attempt(line);
        assert!(!succeeded && json["error"]["code"] == code, "{line}: expected {code}, got {json:#}");
        json["error"]["message"].as_str().unwrap().into()
    }

    /// Installs version `version` of `det`, whose weights follow from that number.
    #[track_caller]
    pub fn install(&self, version: u8, flags: &str) -> Value {
        self.run(&self.install_line(version, flags))
    }

    pub fn install_line(&self, version: u8, flags: &str) -> String {
        self.write(&format!("{version}.onnx"), Onnx::new(version).bytes());
        format!("install {version}.onnx --name det --version {version} {flags}")
    }

    pub fn spawn(&self, mut command: Command) -> Process {
        let log = std::fs::File::options().create(true).append(true).open(self.path("daemon.log")).unwrap();
        Process(command.env("STOKER_LOG", "trace").stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    pub fn start(&self) -> Process {
        let starts = || read(self.path("daemon.log")).matches("is ready").count();
        let (before, daemon) = (starts(), self.spawn(self.command("run")));
        until(|| starts() > before);
        daemon
    }

    #[track_caller]
    pub fn await_status(&self, condition: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        until(|| {
            status = self.attempt("why det").1;
            condition(&status)
        });
        status
    }

    #[track_caller]
    pub fn await_state(&self, state: &str) -> Value {
        self.await_status(|status| status["state"] == state)
    }

    #[track_caller]
    pub fn await_reason(&self, part: &str) -> Value {
        self.await_status(|status| status["reason"].as_str().is_some_and(|reason| reason.contains(part)))
    }

    #[track_caller]
    pub fn await_live(&self, version: &str) -> Value {
        self.await_status(|status| {
            status["version"] == version && status["pending"] == false && status["error"].is_null()
        })
    }

    pub fn current(&self, name: &str) -> PathBuf {
        self.path("state/models/det/default/current").join(name)
    }

    /// The live engine's record; null if there is none.
    pub fn live(&self) -> Value {
        serde_json::from_str(&read(self.current("engine.json"))).unwrap_or_default()
    }

    pub fn count(&self, event: &str) -> usize {
        self.run("history --limit 9999")
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["event"] == event)
            .count()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = read(self.path("daemon.log"));
            let tail: Vec<_> =
                log.lines().rev().take(15).map(|line| line.chars().take(300).collect::<String>()).collect();
            eprintln!(
                "{}\n{}",
                tail.into_iter().rev().collect::<Vec<_>>().join("\n"),
                self.attempt("status").1
            );
        }
    }
}
