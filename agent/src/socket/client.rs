//! A command's side of the socket.
//!
//! Without a daemon, the command starts a helper: the same agent, in a child process that runs as the
//! state folder's owner and ends with the command. So there is one way to do everything.

use crate::base::control::Progress;
use crate::base::{AtPath, Code, Error, FileRef, Result, process};
use crate::config::Config;
use crate::protocol::command::{self, Reply, Request};
use crate::release::contents::Content;
use serde::de::DeserializeOwned;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const HELPER_COMMAND: &str = "helper";
/// Longer than an agent takes to stop.
const LOCK_PATIENCE: Duration = Duration::from_secs(90);

/// A connection to the agent.
pub struct Client {
    stream: BufReader<UnixStream>,
    helper: Option<Child>,
}

fn gone() -> Error {
    error!(Cancelled, "the agent stopped before it answered")
}

impl Client {
    pub fn to_running(state_dir: &Path) -> Result<Option<Self>> {
        match super::with_address(state_dir, |address| UnixStream::connect(address)) {
            Ok(stream) => Ok(Some(Self { stream: BufReader::new(stream), helper: None })),
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                fail!(
                    PermissionDenied,
                    "only root and the group that owns {} may do this",
                    state_dir.display()
                )
            }
            Err(cause) => Err(cause).at(state_dir),
        }
    }

    pub fn connect(state_dir: &Path, config_file: Option<&Path>) -> Result<Self> {
        let started = Instant::now();
        loop {
            if let Some(client) = Self::to_running(state_dir)? {
                return Ok(client);
            }
            match start_helper(config_file) {
                Ok(helper) => {
                    let mut client = Self::to_running(state_dir)?.ok_or_else(gone)?;
                    client.helper = Some(helper);
                    return Ok(client);
                }
                // Another agent is just starting or stopping.
                Err(error) if error.code == Code::Busy && started.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub fn has_helper(&self) -> bool {
        self.helper.is_some()
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.call_showing(request, |_| {})
    }

    pub fn call_showing<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        show: impl FnMut(&Progress),
    ) -> Result<T> {
        command::send(self.stream.get_ref(), request).map_err(|_| gone())?;
        self.reply(show)
    }

    fn reply<T: DeserializeOwned>(&mut self, mut show: impl FnMut(&Progress)) -> Result<T> {
        loop {
            match command::receive(&mut self.stream).ok_or_else(gone)?? {
                Reply::Progress(progress) => show(&progress),
                Reply::Error(error) => return Err(error),
                Reply::Ok(value) => {
                    let unexpected = |cause| {
                        error!(NewerFormat, "the daemon is another version of Stoker; restart it ({cause})")
                    };
                    return serde_json::from_value(value).map_err(unexpected);
                }
            }
        }
    }

    /// The agent may be confined, or another user, and so unable to open the file itself.
    pub fn hand_over(&mut self, file: FileRef, content: &Content) -> Result<()> {
        if self.call(&Request::Put { file })? {
            // A file that is too short is padded, so that the agent finds the wrong hash and says so.
            let mut bytes = content.open()?.chain(io::repeat(0)).take(file.size);
            io::copy(&mut bytes, self.stream.get_mut())
                .map_err(|cause| if cause.kind() == ErrorKind::BrokenPipe { gone() } else { cause.into() })?;
            self.reply::<bool>(|_| {})?;
        }
        Ok(())
    }
}

/// How a command reaches the agent of its config.
#[derive(Clone)]
pub(crate) struct Connector {
    pub config: Arc<Config>,
    pub config_file: Option<PathBuf>,
}

impl Connector {
    /// Asks the agent, if one is running.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>> {
        match Client::to_running(&self.config.state_dir)?.map(|mut client| client.call(request)) {
            Some(Err(error)) if error.code == Code::Cancelled => Ok(None),
            answer => answer.transpose(),
        }
    }

    /// Runs `work` again if it went to another command's helper, and that one stopped before answering.
    pub fn with_agent<T>(&self, mut work: impl FnMut(&mut Client) -> Result<T>) -> Result<(Client, T)> {
        loop {
            let mut client = Client::connect(&self.config.state_dir, self.config_file.as_deref())?;
            match work(&mut client) {
                Err(error) if error.code == Code::Cancelled && !client.has_helper() => {}
                done => return done.map(|done| (client, done)),
            }
        }
    }

    /// Starts a helper if need be.
    pub fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<(Client, T)> {
        self.with_agent(|client| client.call(request))
    }
}

fn start_helper(config_file: Option<&Path>) -> Result<Child> {
    let mut command = process::command(std::env::current_exe()?);
    command.arg(HELPER_COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped());
    if let Some(path) = config_file {
        command.arg("--config").arg(path);
    }
    let mut helper = command.spawn()?;
    let greeting = helper.stdout.take().and_then(|stdout| command::receive(&mut BufReader::new(stdout)));
    let error = match greeting {
        Some(Ok(Reply::Ok(_))) => return Ok(helper),
        Some(Ok(Reply::Error(error))) => error,
        _ => error!(IoFailed, "the helper process did not start"),
    };
    let _ = helper.wait();
    Err(error)
}

impl Drop for Client {
    /// Waiting closes the helper's standard input, which is its sign to stop.
    fn drop(&mut self) {
        if let Some(helper) = &mut self.helper {
            // It hangs up once it has cleared away what this command left.
            let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Write);
            let _ = io::copy(&mut self.stream, &mut io::sink());
            let _ = helper.wait();
        }
    }
}
