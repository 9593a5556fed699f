//! The main job on this board's real TensorRT, with a built-in model, in a scratch folder.

mod model;

use super::scrub::{private_names, scrub};
use crate::base::{AtPath, Error, FileRef, Result, durable::scratch, process, text};
use crate::config::{CommandLine, Config};
use crate::daemon::{logs, owner};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

const MODEL: &str = "selftest";
const BOARD_FACTS: [&str; 7] = ["name", "module", "soc", "compute_capability", "ram_gib", "l4t", "jetpack"];
const RUNTIME_FACTS: [&str; 7] = ["builder", "class", "tensorrt", "cuda", "cudnn", "driver", "dla_cores"];
const LOG_TAIL: usize = 3000;

keywords!(Step { Install = "build, test and activate", Upgrade = "upgrade", RollBack = "roll back" });

/// How one step went.
#[derive(Serialize)]
pub struct StepResult {
    pub step: Step,
    pub passed: bool,
    pub seconds: f64,
}

/// It names no person, site or device, so that it can go into a public report.
#[derive(Default, Serialize)]
pub struct Report {
    pub stoker: &'static str,
    pub arch: &'static str,
    pub board: Value,
    pub runtimes: Vec<Value>,
    pub steps: Vec<StepResult>,
    pub verified: bool,
    pub log: Option<String>,
    #[serde(skip)]
    pub failure: Option<Error>,
}

/// A device of its own, on which the commands run as a user would type them.
struct ScratchDevice {
    folder: tempfile::TempDir,
}

/// The device's runtimes and memory reserve, and none of its apps, keys or broker.
fn scratch_config(config: &Config) -> Result<String> {
    let words = |command: &Option<CommandLine>| {
        command.as_ref().map(|line| [std::slice::from_ref(&line.program), &line.arguments].concat())
    };
    let mut runtimes = json!(config.runtimes);
    for (name, runtime) in &config.runtimes {
        let written = &mut runtimes[&**name];
        (written["prefix"], written["fingerprint"]) =
            (json!(words(&runtime.prefix)), json!(words(&runtime.fingerprint)));
        written
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|key, value| key != "models" && !value.is_null()));
    }
    let limits = json!({"memory_reserve": format!("{}b", config.limits.memory_reserve.0), "disk_reserve": "0", "build_time": "20m"});
    let settings = json!({"state_dir": "state", "root": config.root, "runtimes": runtimes, "limits": limits, "verify": {"allow_unverified": true}});
    toml::to_string(&settings).map_err(|cause| error!(BadConfig, "{cause}"))
}

impl ScratchDevice {
    /// Under `work/` where that is allowed, since containers mount it, and as the service's user.
    fn new(config: &Config) -> Result<Self> {
        owner::give_up_root(&config.state_dir)?;
        let folder = tempfile::tempdir_in(config.state_dir.join("work")).or_else(|_| tempfile::tempdir())?;
        let path = folder.path();
        std::fs::set_permissions(path, Permissions::from_mode(0o755)).at(path)?;
        scratch::write(&path.join("config.toml"), scratch_config(config)?.as_bytes())?;

        Ok(Self { folder })
    }

    fn file(&self, name: &str, bytes: &[u8]) -> Result<String> {
        let path = self.folder.path().join(name);
        scratch::write(&path, bytes).map(|()| path.display().to_string())
    }

    fn run(&self, words: &[&str]) -> Result<Value> {
        let mut command = process::command(std::env::current_exe()?);
        command.args(words).arg("--json").arg("--config").arg(self.folder.path().join("config.toml"));
        let output = command.stderr(Stdio::inherit()).output()?;
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let crashed = |_| error!(IoFailed, "`stoker {}` ended with {}", words[0], output.status);
        if output.status.success() {
            Ok(answer)
        } else {
            Err(Error::deserialize(&answer["error"]).unwrap_or_else(crashed))
        }
    }

    fn install(&self, version: usize) -> Result<bool> {
        let (onnx, sample) =
            (self.file("model.onnx", &model::onnx(version))?, self.file("x.npy", &model::sample())?);
        let (expected, name) = (self.file("y.npy", &model::expected(version))?, version.to_string());
        let installed = self.run(&[
            "install",
            &onnx,
            "--name",
            MODEL,
            "--version",
            &name,
            "--sample",
            &sample,
            "--expect",
            &expected,
            "--now",
            "--no-wait",
        ]);
        installed.and_then(|_| self.finish(version))
    }

    /// Returns whether a GPU has run the engines. `sync` does not sit out a wait for memory or heat, so the
    /// reason for one is reported.
    fn finish(&self, version: usize) -> Result<bool> {
        self.run(&["sync"])?;
        let status = self.run(&["why", MODEL])?;
        let runtimes = status["runtimes"].as_array().map_or(&[][..], Vec::as_slice);
        if let Some(behind) =
            runtimes.iter().find(|runtime| runtime["version"].as_str() != Some(&version.to_string()))
        {
            fail!(Busy, "version {version} is not live: {}", behind["reason"].as_str().unwrap_or_default());
        }
        if json!(FileRef::of_file(Path::new(status["path"].as_str().unwrap_or_default()))?.sha256)
            != status["sha256"]
        {
            fail!(HashMismatch, "the path that apps open does not hold the engine that was switched to");
        }
        Ok(runtimes.iter().all(|runtime| runtime["verified"] == true))
    }

    fn log_tail(&self) -> Option<String> {
        let config = crate::config::load::load(Some(&self.folder.path().join("config.toml"))).ok()?;
        let mut logs = logs::last(&config, &MODEL.parse().ok()?).ok()?;
        logs.iter_mut().for_each(|log| log.keep_tail(LOG_TAIL));
        Some(text::join(logs.iter().map(|log| format!("== {} ==\n{}", log.kind, log.text)), "\n"))
    }
}

fn pick(from: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| (key.to_string(), from[key].clone())).collect()
}

pub fn run(config: &Config, mut on_step: impl FnMut(Step)) -> Result<Report> {
    let (device, names) = (ScratchDevice::new(config)?, private_names(config));
    let mut report = Report {
        stoker: env!("CARGO_PKG_VERSION"),
        arch: std::env::consts::ARCH,
        verified: true,
        ..Report::default()
    };
    for &step in Step::KNOWN {
        on_step(step);
        let started = Instant::now();
        let outcome = match step {
            Step::Install => device.install(1),
            Step::Upgrade => device.install(2),
            Step::RollBack => device.run(&["rollback", MODEL]).and_then(|_| device.finish(1)),
        };
        let seconds = started.elapsed().as_millis() as f64 / 1000.0;
        report.steps.push(StepResult { step, passed: outcome.is_ok(), seconds });
        report.verified &= outcome == Ok(true);
        if let Err(error) = outcome {
            report.failure = Some(Error::new(error.code, scrub(&error.message, &names)));
            report.log = device.log_tail().map(|log| scrub(&log, &names));
            break;
        }
    }
    if !report.verified && !config.verify.allow_unverified {
        report.failure.get_or_insert(error!(
            Unverified,
            "engines are built and switched, but no GPU is there to run them"
        ));
    }
    let detected = device.run(&["detect"])?;
    let runtimes = detected["runtimes"].as_array().into_iter().flatten();
    report.runtimes = runtimes.map(|runtime| pick(runtime, &RUNTIME_FACTS)).collect();
    Ok(Report { board: pick(&detected, &BOARD_FACTS), ..report })
}
