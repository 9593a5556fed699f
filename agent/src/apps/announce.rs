//! After a switch: reload each app, wait until it confirms, and watch it through the soak.

use super::{hook, layout, numbers, triton};
use crate::base::control::Control;
use crate::base::url::{Url, below, parse_url, shown};
use crate::base::{AtPath, Code, Name, Result, Span, text};
use crate::config::{App, CommandLine, Proof, StopFor, Tls};
use crate::net::http::{Client, Route};
use crate::records::{Engine, numbers::Numbers};
use crate::release::NamedFile;
use nix::{sys::signal::kill, unistd::Pid};
use reqwest::Method;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const ANSWER_LIMIT: usize = 64 << 10;
const SOAK_CHECKS_EVERY: Duration = Duration::from_secs(1);
/// One missed check may be a busy app; this many in a row is a broken one.
const SOAK_MISSES: u32 = 3;

/// Tells the apps of one engine that has gone live.
pub struct Announcer<'a> {
    pub engine: &'a Engine,
    pub folder: PathBuf,
    pub side_files: &'a [NamedFile],
    pub hook_time: Span,
    /// Only an engine that can still be rolled back is soaked.
    pub on_trial: bool,
    pub control: &'a Control,
}

struct Listener<'a> {
    name: &'a Name,
    app: &'a App,
    triton_version: Option<u64>,
}

impl<'a> Announcer<'a> {
    /// For an engine that the apps have been told of already.
    pub(crate) fn of(engine: &'a Engine, folder: PathBuf, hook_time: Span, control: &'a Control) -> Self {
        Self { engine, folder, side_files: &[], hook_time, on_trial: false, control }
    }

    /// Asks each app once, and takes the numbers of those that prove to serve this engine. `None` means that
    /// there is no use in asking again, since none of them answers in JSON.
    pub(crate) fn measure(&self, apps: &[(&Name, &App)]) -> Option<Numbers> {
        let has_several = apps.iter().filter(|(_, app)| app.confirms()).count() > 1;
        let of_app =
            |&(name, app): &(&Name, &App)| match self.ask(&Listener { name, app, triton_version: None }) {
                Ok(answer) => numbers::in_answer(&answer, has_several.then_some(name)),
                Err(_) => Some(Numbers::new()),
            };
        apps.iter().filter_map(of_app).reduce(|all, more| all.into_iter().chain(more).collect())
    }

    /// Forgives a busy app as many missed answers as a soak does.
    pub(crate) fn measure_patiently(&self, apps: &[(&Name, &App)]) -> Option<Numbers> {
        for _ in 1..SOAK_MISSES {
            match self.measure(apps) {
                Some(none) if none.is_empty() && self.control.sleep(SOAK_CHECKS_EVERY).is_ok() => {}
                numbers => return numbers,
            }
        }
        self.measure(apps)
    }

    /// Returns whether every app confirmed; one with no way to confirm makes that false.
    pub fn announce(&self, apps: &[(&Name, &App)]) -> Result<bool> {
        let mut listeners = Vec::new();
        for (name, app) in apps {
            self.control.report(&format!("reloading {name}"), 0, None);
            listeners.push(
                self.reload(name, app).map_err(|error| error.about(format!("{name} was not reloaded")))?,
            );
        }
        let confirming = || listeners.iter().filter(|listener| listener.app.confirms());
        confirming().try_for_each(|listener| self.await_confirmation(listener))?;
        self.soak(&confirming().filter(|_| self.on_trial).collect::<Vec<_>>())?;
        for Listener { app, triton_version, .. } in &listeners {
            if let Some((repository, number)) = app.triton_repository.as_ref().zip(*triton_version) {
                // Where nothing confirms, Triton may still be loading the new version.
                triton::remove_before(repository, self.engine, number - u64::from(!app.confirms()))?;
            }
        }
        Ok(listeners.iter().all(|listener| listener.app.confirms()))
    }

    fn reload<'l>(&self, name: &'l Name, app: &'l App) -> Result<Listener<'l>> {
        layout::arrange(app.layout, self.engine, &self.folder)?;
        let publish =
            |repository: &PathBuf| triton::publish(repository, self.engine, &self.folder, self.side_files);
        let listener =
            Listener { name, app, triton_version: app.triton_repository.as_ref().map(publish).transpose()? };
        if let Some(url) = &app.triton_url {
            let load = below(&parse_url(url)?, &format!("v2/repository/models/{}/load", self.engine.model));
            self.post(app, &load, "{}".into())?;
        }
        if app.stop_for.contains(&StopFor::Switch) {
            // It has just been started on the new engine.
            return Ok(listener);
        }
        if let Some(command) = &app.reload.command {
            self.run(app, command)?;
        }
        if let Some(url) = &app.reload.http {
            let body = self.particulars(app).into_iter().map(|(key, value)| (key.to_owned(), value.into()));
            self.post(app, &parse_url(url)?, serde_json::Value::Object(body.collect()).to_string())?;
        }
        if let Some((signal, path)) = app.reload.parsed_signal()?.zip(app.reload.pid_file.as_ref()) {
            // Zero and negative numbers would signal whole groups, and 1 is init.
            let pid = text::read(path, 64)?.trim().parse().ok().filter(|pid| *pid > 1);
            let pid = pid.ok_or_else(|| error!(HookFailed, "holds no process id")).at(path)?;
            kill(Pid::from_raw(pid), signal)
                .map_err(|cause| error!(HookFailed, "cannot signal process {pid}: {cause}"))?;
        }
        Ok(listener)
    }

    fn particulars(&self, app: &App) -> [(&'static str, String); 5] {
        let Engine { model, version, runtime, sha256, .. } = self.engine;
        let path = self.folder.join(layout::file_name(app.layout)).display().to_string();
        [
            ("model", model.to_string()),
            ("version", version.to_string()),
            ("runtime", runtime.to_string()),
            ("sha256", sha256.to_string()),
            ("path", path),
        ]
    }

    fn run(&self, app: &App, command: &CommandLine) -> Result<String> {
        let variables =
            self.particulars(app).map(|(key, value)| (format!("STOKER_{}", key.to_uppercase()), value));
        hook::run(command.command().envs(variables), self.hook_time, self.control)
    }

    /// An app that is still starting is waited for. One that answers with an error is not asked
    /// again, because each failed load can leak GPU memory.
    fn post(&self, app: &App, url: &Url, body: String) -> Result<String> {
        let started = Instant::now();
        loop {
            match self.http(url, Some(body.clone()), app.confirm.within.max(self.hook_time)) {
                Err(error)
                    if error.code == Code::Unreachable
                        && started.elapsed() < app.confirm.within.duration() =>
                {
                    self.control.sleep(Duration::from_millis(500))?;
                }
                answer => return answer,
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

    /// Asks once whether the app serves this very engine, and returns its answer.
    fn ask(&self, listener: &Listener) -> Result<String> {
        let (app, confirm) = (listener.app, &listener.app.confirm);
        let patience = confirm.within.min(self.hook_time);
        if let Some((url, number)) = app.triton_url.as_ref().zip(listener.triton_version) {
            self.http(
                &below(&parse_url(url)?, &format!("v2/models/{}/versions/{number}/ready", self.engine.model)),
                None,
                patience,
            )?;
        }
        let answer = match (&confirm.command, &confirm.http, &confirm.file) {
            (Some(command), ..) => self.run(app, command)?,
            (_, Some(url), _) => self.http(&parse_url(url)?, None, patience)?,
            (.., Some(path)) => text::read(path, ANSWER_LIMIT as u64)?,
            _ => return Ok(String::new()),
        };
        let version = &*self.engine.version;
        let proven = match confirm.proof {
            Proof::Sha256 => answer.to_lowercase().contains(&self.engine.sha256.to_string()),
            Proof::Version => {
                answer.trim() == version
                    || serde_json::from_str(&answer)
                        .is_ok_and(|json: serde_json::Value| json["version"] == version)
            }
            Proof::Success => true,
        };
        if !proven {
            fail!(
                NotConfirmed,
                "its answer does not give this engine's {}: {:?}",
                confirm.proof,
                text::excerpt(&answer)
            );
        }
        Ok(answer)
    }

    fn await_confirmation(&self, listener: &Listener) -> Result<()> {
        let (name, within, started) = (listener.name, listener.app.confirm.within, Instant::now());
        self.control.report(&format!("waiting for {name} to confirm"), 0, None);
        while let Err(error) = self.ask(listener) {
            self.control
                .sleep((started.elapsed() / 4).clamp(Duration::from_millis(20), SOAK_CHECKS_EVERY))?;
            if started.elapsed() > within.duration() {
                fail!(
                    NotConfirmed,
                    "{name} did not confirm version {} within {within}: {error}",
                    self.engine.version
                );
            }
        }
        Ok(())
    }

    fn soak(&self, listeners: &[&Listener]) -> Result<()> {
        let started = Instant::now();
        let mut soaking: Vec<_> = listeners
            .iter()
            .filter(|listener| listener.app.confirm.soak.0 > 0)
            .map(|listener| (listener, 0))
            .collect();
        while let Some(longest) = soaking.iter().map(|(listener, _)| listener.app.confirm.soak).max() {
            self.control.report(&format!("confirmed; soaking for {longest}"), 0, None);
            self.control.sleep(SOAK_CHECKS_EVERY.min(longest.duration()))?;
            for (listener, misses) in &mut soaking {
                match self.ask(listener) {
                    Ok(_) => *misses = 0,
                    Err(_) if *misses + 1 < SOAK_MISSES => *misses += 1,
                    Err(error) => fail!(
                        NotConfirmed,
                        "{} failed during the soak of version {}: {error}",
                        listener.name,
                        self.engine.version
                    ),
                }
            }
            soaking.retain(|(listener, misses)| {
                *misses > 0 || started.elapsed() < listener.app.confirm.soak.duration()
            });
        }
        Ok(())
    }
}
