//! One exchange with one app about one engine: a reload, a question, or a look at whether it runs.

use super::{hook, layout};
use crate::base::control::Control;
use crate::base::url::{Url, below, parse_url, shown};
use crate::base::{AtPath, Code, Name, Result, Span, text};
use crate::config::{App, CommandLine, Proof, Tls};
use crate::net::http::{Client, Route};
use crate::records::Engine;
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use reqwest::Method;
use serde_json::Value;
use std::fs::File;
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

const ANSWER_LIMIT: usize = 64 << 10;
const CONNECT_WITHIN: Duration = Duration::from_secs(2);

/// The way to one app, for questions about `engine`.
#[derive(Clone, Copy)]
pub(crate) struct Contact<'a> {
    pub app: &'a App,
    pub engine: &'a Engine,
    pub folder: &'a Path,
    pub hook_time: Span,
    pub control: &'a Control,
}

fn pid_in(path: &Path) -> Result<Pid> {
    // Zero and negative numbers would signal whole groups, and 1 is init.
    let pid = text::read(path, 64)?.trim().parse().ok().filter(|pid| *pid > 1);
    pid.map(Pid::from_raw).ok_or_else(|| error!(HookFailed, "holds no process id")).at(path)
}

/// An app may hold a lock on `FILE.lock` while it runs, since its file outlives it.
fn is_abandoned(file: &Path) -> bool {
    File::open(file.with_added_extension("lock")).is_ok_and(|lock| lock.try_lock().is_ok())
}

fn listens(url: &str) -> bool {
    let addresses = parse_url(url).ok().and_then(|url| url.socket_addrs(|| None).ok()).unwrap_or_default();
    addresses.iter().any(|address| TcpStream::connect_timeout(address, CONNECT_WITHIN).is_ok())
}

fn field(answer: &str, key: &str) -> Option<String> {
    Some(serde_json::from_str::<Value>(answer).ok()?.get(key)?.as_str()?.into())
}

impl Contact<'_> {
    /// An app that gives no sign either way counts as running. So does one that has died of loading this engine.
    pub fn is_running(&self) -> bool {
        let App { reload, confirm, triton_url, .. } = self.app;
        if !self.app.may_be_down() {
            true
        } else if let Some(url) = triton_url.iter().chain(&confirm.http).chain(&reload.http).next() {
            listens(url)
        } else if let Some(path) = &reload.pid_file {
            pid_in(path).is_ok_and(|pid| kill(pid, None) != Err(Errno::ESRCH))
        } else if let Some(path) = &confirm.file {
            match text::read(path, ANSWER_LIMIT as u64) {
                Ok(answer) => {
                    let names_engine = |key| field(&answer, key) == Some(self.engine.id());
                    !is_abandoned(path) || names_engine("loading") || names_engine("refused")
                }
                Err(error) => error.code != Code::FileMissing,
            }
        } else {
            self.answer().is_ok()
        }
    }

    pub fn reload(&self) -> Result<()> {
        let reload = &self.app.reload;
        if let Some(command) = &reload.command {
            self.run(command)?;
        }
        if let Some(url) = &reload.http {
            let body = self.particulars().into_iter().map(|(key, value)| (key.to_owned(), value.into()));
            self.post(&parse_url(url)?, Value::Object(body.collect()).to_string())?;
        }
        if let Some((signal, path)) = reload.parsed_signal()?.zip(reload.pid_file.as_ref()) {
            let pid = pid_in(path)?;
            kill(pid, signal).map_err(|cause| error!(HookFailed, "cannot signal process {pid}: {cause}"))?;
        }
        Ok(())
    }

    fn triton_endpoint(&self, path: &str) -> Result<Option<Url>> {
        self.app.triton_url.as_ref().map(|url| Ok(below(&parse_url(url)?, path))).transpose()
    }

    pub fn have_triton_load(&self, model: &Name) -> Result<()> {
        let load = self.triton_endpoint(&format!("v2/repository/models/{model}/load"))?;
        load.iter().try_for_each(|url| self.post(url, "{}".into()))
    }

    pub fn check_triton_serves(&self, model: &Name, number: u64) -> Result<()> {
        let ready = self.triton_endpoint(&format!("v2/models/{model}/versions/{number}/ready"))?;
        ready.iter().try_for_each(|url| self.http(url, None, self.patience()).map(drop))
    }

    fn patience(&self) -> Span {
        self.app.confirm.within.min(self.hook_time)
    }

    /// `None` from an app that has no way of its own to confirm.
    pub fn answer(&self) -> Result<Option<String>> {
        let confirm = &self.app.confirm;
        Ok(Some(match (&confirm.command, &confirm.http, &confirm.file) {
            (Some(command), ..) => self.run(command)?,
            (_, Some(url), _) => self.http(&parse_url(url)?, None, self.patience())?,
            (.., Some(path)) => text::read(path, ANSWER_LIMIT as u64)?,
            _ => return Ok(None),
        }))
    }

    /// Why the app will never take this engine, if its answer says so.
    pub fn refusal_in(&self, answer: &str) -> Option<String> {
        (field(answer, "refused")? == self.engine.id())
            .then(|| text::excerpt(&text::or_unknown(field(answer, "error"))))
    }

    /// Fails unless the answer shows that the app serves this very engine.
    pub fn check_proof(&self, answer: &str) -> Result<()> {
        let (engine, confirm, lower) = (self.engine, &self.app.confirm, answer.to_lowercase());
        if confirm.file.as_deref().is_some_and(is_abandoned) {
            fail!(NotConfirmed, "it is not running");
        }
        let mut used =
            engine.members.iter().filter(|(model, _)| self.app.uses(model, &engine.model)).peekable();
        let is_proven = match confirm.proof {
            Proof::Sha256 => {
                lower.contains(&engine.sha256.to_string())
                    || (used.peek().is_some()
                        && used.all(|(_, member)| lower.contains(&member.sha256.to_string())))
            }
            Proof::Version => {
                let said = field(answer, "version").unwrap_or(answer.trim().into());
                said == *engine.version
                    || (used.peek().is_some() && used.all(|(_, member)| said == *member.version))
            }
            Proof::Success => true,
        };
        // An app that still refuses another engine has not yet seen the link come back.
        if !is_proven || field(answer, "refused").is_some() {
            fail!(
                NotConfirmed,
                "its answer does not give this engine's {}: {:?}",
                confirm.proof,
                text::excerpt(answer)
            );
        }
        Ok(())
    }

    /// Asks once, and returns the answer if it is proof.
    pub fn ask(&self) -> Result<String> {
        let Some(answer) = self.answer()? else { return Ok(String::new()) };
        self.check_proof(&answer).map(|()| answer)
    }

    fn particulars(&self) -> [(&'static str, String); 5] {
        let Engine { model, version, runtime, sha256, .. } = self.engine;
        let path = match self.engine.is_set() {
            true => self.folder.into(),
            false => self.folder.join(layout::file_for(self.app.layout, Some(self.engine))),
        };
        [
            ("model", model.to_string()),
            ("version", version.to_string()),
            ("runtime", runtime.to_string()),
            ("sha256", sha256.to_string()),
            ("path", path.display().to_string()),
        ]
    }

    fn run(&self, command: &CommandLine) -> Result<String> {
        let variables =
            self.particulars().map(|(key, value)| (format!("STOKER_{}", key.to_uppercase()), value));
        hook::run(command.command().envs(variables), self.hook_time, self.control)
    }

    /// An app that is starting again is waited for. One that answers with an error is not asked
    /// again, because each failed load can leak GPU memory.
    fn post(&self, url: &Url, body: String) -> Result<()> {
        let (started, within) = (Instant::now(), self.app.confirm.within);
        loop {
            let left = Span(within.0.saturating_sub(started.elapsed().as_millis() as u64));
            match self.http(url, Some(body.clone()), left) {
                Err(error) if error.code == Code::Unreachable => {
                    self.control.sleep(left.duration().min(Duration::from_millis(500)))?;
                    if started.elapsed() >= within.duration() {
                        fail!(NotConfirmed, "it gave no answer within {within}: {error}");
                    }
                }
                answer => return answer.map(drop),
            }
        }
    }

    fn http(&self, url: &Url, body: Option<String>, patience: Span) -> Result<String> {
        let client = Client::new(&Tls::default(), Route::Direct, patience, self.control)?;
        let request = match body {
            Some(body) => {
                client.request(Method::POST, url).header("Content-Type", "application/json").body(body)
            }
            None => client.request(Method::GET, url),
        };
        let mut response =
            client.send(request.timeout(patience.duration())).map_err(|error| error.about(shown(url)))?;
        let mut answer = Vec::new();
        while let Some(piece) = client.chunk(&mut response)?.filter(|_| answer.len() < ANSWER_LIMIT) {
            answer.extend(piece.as_ref());
        }
        let answer = text::decode(&answer);
        if !response.status().is_success() {
            fail!(HookFailed, "{} answered {}: {}", shown(url), response.status(), text::excerpt(&answer));
        }
        Ok(answer)
    }
}
