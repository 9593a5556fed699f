pub mod broker;
pub mod certificates;
pub mod device;
pub mod host;
pub mod makes;
pub mod network;
pub mod onnx;
pub mod operator;
pub mod relay;

pub use broker::Broker;
pub use device::Device;
pub use host::{Answer, Host};
pub use onnx::Onnx;
pub use operator::Operator;
pub use relay::{Packet, relay};
pub use serde_json::{Value, json};

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

pub const RTX_1_5: &str = "1.5.0.114";
pub const RTX_1_6: &str = "1.6.1.120";
pub const RTX_1_7: &str = "1.7.1.116";

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn tool(path: &str) -> PathBuf {
    let path = in_repository(".tools").join(path);
    assert!(path.exists(), "{} is missing; run `make tools`", path.display());
    path
}

/// A file of the released version, which `make compat` builds.
pub fn released(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("STOKER_RELEASED").expect("run `make compat`")).join(path)
}

pub fn rtx_python(version: &str) -> String {
    tool(&format!("rtx-{version}/bin/python")).display().to_string()
}

/// Runs a script of this repository, and returns the JSON that it prints.
pub fn python(script: &str, arguments: &[&str], input: &str) -> Value {
    let stdin = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&stdin, input).unwrap();
    let mut command = Command::new(tool("dev/bin/python"));
    let output =
        command.arg(in_repository(script)).args(arguments).stdin(stdin.reopen().unwrap()).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// The body, unless the request fails.
pub fn curl(url: &str) -> Option<String> {
    let output = Command::new("curl").args(["--fail", "--silent", "--noproxy", "*", url]).output().unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

/// Captures from real boards and builders, which are not part of the repository.
pub fn field_data(folder: &str) -> PathBuf {
    Path::new(&std::env::var_os("STOKER_FIELD_DATA").expect("STOKER_FIELD_DATA is not set")).join(folder)
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(180), "the condition never held");
        // Most conditions start a process, which takes the CPU from what is being waited for.
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(200)),
        );
    }
}

/// In one step, since a daemon may be reading the file.
pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let new = path.with_added_extension("new");
    std::fs::write(&new, content).unwrap();
    std::fs::rename(new, path).unwrap();
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

pub fn sha256(bytes: &[u8]) -> String {
    stoker::base::Digest::of(bytes).to_string()
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

pub fn npy(shape: &str, values: &[f32]) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}\n");
    let values: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &values].concat()
}

/// `R`, `S`, `T` and so on; `None` once it has ended.
pub fn process_state(pid: u32) -> Option<char> {
    read(format!("/proc/{pid}/stat")).rsplit(") ").next()?.chars().next().filter(|state| *state != 'Z')
}

/// Killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn terminate(mut self) {
        self.signal(nix::sys::signal::SIGTERM);
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
