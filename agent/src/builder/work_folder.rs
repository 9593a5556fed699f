//! A job's folder, and the supervised child that works in it.
//!
//! A container needs to see only this folder, at the same path.

use super::diagnose;
use super::event::{self, Event};
use super::log::{LINE_LIMIT, Log};
use crate::base::control::Control;
use crate::base::{AtPath, Result, Span, durable, durable::scratch, process};
use crate::config;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::{sys::stat::Mode, unistd::Pid};
use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{PipeReader, Read};
use std::os::{fd::AsFd, unix::process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const SUPERVISOR: &str = include_str!("../../worker/supervise.sh");
/// How long the far side gets to end its child and itself, before the container's client is killed.
const GRACE: Duration = Duration::from_secs(5);

/// One job's files and its child's log. The folder is removed when this is dropped.
pub struct WorkFolder<'a> {
    folder: PathBuf,
    runtime: &'a config::Runtime,
    pub control: &'a Control,
    time_limit: Span,
    log: RefCell<Log>,
}

impl<'a> WorkFolder<'a> {
    pub fn new(
        folder: PathBuf,
        runtime: &'a config::Runtime,
        control: &'a Control,
        time_limit: Span,
    ) -> Result<Self> {
        let work_folder = Self { folder, runtime, control, time_limit, log: RefCell::default() };
        work_folder.write("supervise.sh", SUPERVISOR.as_bytes())?;
        let orders = work_folder.path("orders");
        nix::unistd::mkfifo(&orders, Mode::S_IRUSR | Mode::S_IWUSR)
            .map_err(std::io::Error::from)
            .at(&orders)?;
        Ok(work_folder)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        scratch::write(&self.path(name), bytes)
    }

    pub fn log(&self) -> String {
        self.log.borrow().text()
    }

    /// Forgets a run that is to be made again, so that its errors do not count against the next.
    pub(super) fn restore_log(&self, earlier: &str) {
        self.log.take();
        earlier.lines().for_each(|line| self.log.borrow_mut().push(line));
    }

    fn command(&self, program: &Path, arguments: &[String]) -> Command {
        let mut command =
            self.runtime.prefix.as_ref().map_or_else(|| process::command("env"), |prefix| prefix.command());
        command.arg("sh").arg(self.path("supervise.sh")).arg(&self.folder).arg("env");
        command.args(self.runtime.env.iter().map(|(name, value)| format!("{name}={value}")));
        if let Some(gpu) = self.runtime.gpu {
            // In bus order, the number means the same to CUDA, NVML and nvidia-smi.
            command.args(["CUDA_DEVICE_ORDER=PCI_BUS_ID", &format!("CUDA_VISIBLE_DEVICES={gpu}")]);
        }
        // `env` would take a program with `=` in its path for one more variable.
        command
            .args([OsStr::new("sh"), "-c".as_ref(), "exec \"$0\" \"$@\"".as_ref(), program.as_ref()])
            .args(arguments);
        command
    }

    /// Runs `program` to its end, and explains a failure. `on_event` hears the worker's own messages.
    pub fn run(&self, program: &Path, arguments: &[String], on_event: &mut dyn FnMut(&str)) -> Result<()> {
        self.control.check()?;
        let orders = self.path("orders");
        self.control.attach(Some(std::fs::File::options().read(true).write(true).open(&orders).at(&orders)?));
        let (output, writer) = std::io::pipe()?;
        let mut command = self.command(program, arguments);
        let spawned =
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn();
        let launcher = command.get_program().display().to_string();
        drop(command);
        let child = spawned.map_err(|cause| error!(RuntimeBroken, "cannot run {launcher}: {cause}"))?;

        let (mut status, mut refusal) = (None, None);
        self.follow(output, &mut |line| match line.strip_prefix(event::PREFIX) {
            Some(event) if let Some(Event::Exit(code)) = Event::parse(event) => status = Some(code),
            Some(event) if let Some(Event::Refusal(error)) = Event::parse(event) => refusal = Some(error),
            Some(event) => on_event(event),
            None => self.log.borrow_mut().push(line),
        });
        self.control.attach(None);
        reap(child);
        self.control.check()?;
        if status == Some(0) {
            return Ok(());
        }
        Err(refusal.unwrap_or_else(|| diagnose::explain_exit(&self.log(), status)))
    }

    fn follow(&self, mut output: PipeReader, on_line: &mut dyn FnMut(&str)) {
        let (mut line, mut buffer) = (Vec::new(), [0; 16 << 10]);
        let (mut worked, mut stopping, mut last_look) = (Duration::ZERO, Duration::ZERO, Instant::now());
        while stopping < GRACE {
            let passed = std::mem::replace(&mut last_look, Instant::now()).elapsed();
            if self.control.check().is_err() {
                stopping += passed;
            } else if !self.control.is_paused() {
                worked += passed;
            }
            if worked > self.time_limit.duration() {
                self.control
                    .stop(error!(TimedOut, "it was still running after {}; see [limits]", self.time_limit));
            }
            if poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], 250u8) != Ok(1) {
                continue;
            }
            let Ok(count @ 1..) = output.read(&mut buffer) else { break };
            for piece in buffer[..count].split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece.iter().take(LINE_LIMIT.saturating_sub(line.len())));
                if piece.ends_with(b"\n") {
                    let text = String::from_utf8_lossy(&line).trim_end().to_owned();
                    line.clear();
                    on_line(&text);
                }
            }
        }
    }
}

/// A container's client needs a moment to remove its container; after that it is killed.
fn reap(mut child: Child) {
    let since = Instant::now();
    while matches!(child.try_wait(), Ok(None)) {
        if since.elapsed() > GRACE {
            let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
            let _ = child.wait();
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl Drop for WorkFolder<'_> {
    fn drop(&mut self) {
        if let Err(error) = durable::remove(&self.folder) {
            tracing::warn!("{error}");
        }
    }
}
