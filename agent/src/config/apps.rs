//! `[apps.NAME]`: a consumer of engines, and how to reload it and hear back.

use super::{CommandLine, section};
use crate::base::{Name, Result, Span};
use nix::sys::signal::Signal;
use serde::Deserialize;
use std::{collections::BTreeMap, path::PathBuf};

keywords!(Layout {
    Plain = "plain", Triton = "triton", DeepStream = "deepstream", Ultralytics = "ultralytics",
    OnnxRuntime = "onnxruntime", IsaacRos = "isaac_ros",
});
keywords!(TritonMode { Explicit = "explicit", Poll = "poll" });
keywords!(Proof { Sha256 = "sha256", Version = "version", Success = "success" });
keywords!(StopFor { Build = "build", Switch = "switch", Memory = "memory" });

section!(App {
    models: Vec<Name> = Vec::new(),
    runtime: Name = Name::default_name(),
    layout: Layout = Layout::Plain,
    triton_repository: Option<PathBuf> = None,
    triton_url: Option<String> = None,
    triton_mode: TritonMode = TritonMode::Explicit,
    /// For each model, the user's own `nvinfer` config, whose other settings are kept.
    nvinfer: BTreeMap<Name, PathBuf> = BTreeMap::new(),
    /// The app's own config or launch file, which only `doctor` reads.
    own_config: Option<PathBuf> = None,
    reload: Reload = Reload::default(),
    confirm: Confirm = Confirm::default(),
    stop: Option<CommandLine> = None,
    start: Option<CommandLine> = None,
    stop_for: Vec<StopFor> = Vec::new(),
});

section!(Reload {
    command: Option<CommandLine> = None,
    http: Option<String> = None,
    signal: Option<String> = None,
    pid_file: Option<PathBuf> = None,
});

section!(Confirm {
    command: Option<CommandLine> = None,
    http: Option<String> = None,
    file: Option<PathBuf> = None,
    proof: Proof = Proof::Sha256,
    within: Span = Span::minutes(2),
    soak: Span = Span::seconds(0),
});

impl Reload {
    pub fn parsed_signal(&self) -> Result<Option<Signal>> {
        let parse = |typed: &String| {
            let name = format!("SIG{}", typed.trim().to_uppercase().trim_start_matches("SIG"));
            name.parse().map_err(|_| error!(BadConfig, "{typed:?} is not a signal such as \"HUP\""))
        };
        self.signal.as_ref().map(parse).transpose()
    }
}

impl App {
    pub fn confirms(&self) -> bool {
        let Confirm { command, http, file, .. } = &self.confirm;
        command.is_some() || http.is_some() || file.is_some() || self.triton_url.is_some()
    }

    /// Whether it uses `model`, by that name or by the name of its `set`.
    pub(crate) fn uses(&self, model: &Name, set: &Name) -> bool {
        self.models.contains(model) || self.models.contains(set)
    }

    /// Whether it can be seen to be down. One that Stoker itself stops and starts has no such excuse.
    pub fn may_be_down(&self) -> bool {
        self.stop_for.is_empty()
            && (self.confirms() || self.reload.http.is_some() || self.reload.pid_file.is_some())
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { reload, confirm, .. } = self;
        let several = |given: [bool; 3]| given.into_iter().filter(|given| *given).count() > 1;
        let triton = self.layout == Layout::Triton;
        let rules = [
            (self.models.is_empty(), "list the models that it uses, as in models = [\"det\"]"),
            (
                several([reload.command.is_some(), reload.http.is_some(), reload.signal.is_some()]),
                "reload takes one of command, http and signal",
            ),
            (
                several([confirm.command.is_some(), confirm.http.is_some(), confirm.file.is_some()]),
                "confirm takes one of command, http and file",
            ),
            (
                reload.parsed_signal()?.is_some() != reload.pid_file.is_some(),
                "signal and pid_file go together",
            ),
            (
                triton != self.triton_repository.is_some(),
                "layout = \"triton\" and triton_repository go together",
            ),
            (!triton && self.triton_url.is_some(), "triton_url needs layout = \"triton\""),
            (!triton && self.triton_mode == TritonMode::Poll, "triton_mode needs layout = \"triton\""),
            (
                self.layout != Layout::DeepStream && !self.nvinfer.is_empty(),
                "nvinfer needs layout = \"deepstream\"",
            ),
            (confirm.soak.0 > 0 && !self.confirms(), "a soak needs a way to confirm"),
            (
                !self.stop_for.is_empty() && (self.stop.is_none() || self.start.is_none()),
                "stop_for needs both a stop and a start command",
            ),
            (
                self.stop_for.is_empty() && self.stop.is_some(),
                "say when to stop it, as in stop_for = [\"build\"]",
            ),
        ];
        if let Some((_, rule)) = rules.iter().find(|(broken, _)| *broken) {
            fail!(BadConfig, "{rule}");
        }
        [&reload.http, &confirm.http, &self.triton_url]
            .into_iter()
            .flatten()
            .try_for_each(|url| crate::base::url::parse_url(url).map(drop))
    }
}
