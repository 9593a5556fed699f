//! Runs a command from the device's own config, and ends it with its children if it hangs.

use crate::base::control::Control;
use crate::base::{Result, Span, process, text};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::{fd::AsFd, unix::process::CommandExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const OUTPUT_LIMIT: usize = 64 << 10;
const MINDER: &str = include_str!("mind_hook.sh");

/// Reads what is there without waiting for more. Returns whether there was anything.
fn drain(pipe: &mut PipeReader, into: &mut Vec<u8>) -> bool {
    let mut buffer = [0; OUTPUT_LIMIT];
    let ready = poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1);
    let count = if ready { pipe.read(&mut buffer).unwrap_or(0) } else { 0 };
    into.extend(buffer.iter().take(count.min(OUTPUT_LIMIT - into.len())));
    count > 0
}

/// Hands `output` to `mind_hook.sh`, which takes it over once the pipe that is returned closes.
fn start_minder(hook: &Child, limit: Span, output: &PipeReader) -> io::Result<PipeWriter> {
    let (ended, tell_ended) = io::pipe()?;
    let mut minder = process::command("sh")
        .args(["-c", MINDER, "mind_hook.sh", &hook.id().to_string(), &limit.0.div_ceil(1000).to_string()])
        .stdin(ended)
        .stdout(Stdio::null())
        .stderr(output.try_clone()?)
        .process_group(0)
        .spawn()?;
    std::thread::spawn(move || minder.wait().is_ok());
    Ok(tell_ended)
}

/// Returns what the command printed. What it leaves running, such as the app itself, is left alone.
pub fn run(command: &mut Command, limit: Span, control: &Control) -> Result<String> {
    let name = command.get_program().display().to_string();
    let (mut pipe, writer) = io::pipe()?;
    let spawned =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn();
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = spawned.map_err(|cause| error!(HookFailed, "cannot run {name}: {cause}"))?;
    let _minder =
        start_minder(&child, limit, &pipe).inspect_err(|cause| tracing::warn!("cannot run sh: {cause}"));
    let (started, mut output) = (Instant::now(), Vec::new());
    let status = loop {
        let status = child.try_wait()?;
        let pause = Duration::from_millis(if drain(&mut pipe, &mut output) { 0 } else { 5 });
        if let Some(status) = status {
            break status;
        }
        let overdue = (started.elapsed() > limit.duration())
            .then(|| error!(HookFailed, "{name} was still running after {limit}"));
        if let Some(error) = control.sleep(pause).err().or(overdue) {
            let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
            let _ = child.wait();
            return Err(error);
        }
    };
    let output = text::decode(&output);
    if !status.success() {
        fail!(
            HookFailed,
            "{name} ended with {status}: {}",
            text::excerpt(
                output.trim().lines().rfind(|line| !text::only_points_to_help(line)).unwrap_or_default()
            )
        );
    }
    Ok(output)
}
