//! `app add`: writes one app's drop-in.

use crate::base::{AtPath, Name, Result, Span, durable};
use crate::config::load::ConfigFiles;
use crate::config::{App, CommandLine, Layout};
use std::path::{Path, PathBuf};
use toml::{Table, Value};

const HEADING: &str = "# `stoker app add` wrote this file. Edit it, or run that command again to replace it.";

keywords!(
    /// What sort of program an app is.
    Kind {
        Triton = "triton", Ultralytics = "ultralytics", DeepStream = "deepstream", OnnxRuntime = "onnxruntime",
        Frigate = "frigate", IsaacRos = "isaac_ros", Python = "python", Cpp = "cpp", Plain = "plain",
    }
);

/// The comments are the `--help` text.
#[derive(clap::Args)]
pub struct AppFlags {
    /// The app's name, such as camera
    pub name: Name,
    /// triton, ultralytics, deepstream, onnxruntime, frigate, isaac_ros, python, cpp or plain
    #[arg(long)]
    pub kind: Kind,
    /// A model or set that it uses; repeat it for more [default: the only one here]
    #[arg(long = "model", value_name = "NAME", value_delimiter = ',')]
    pub models: Vec<Name>,
    /// One of the config's runtimes [default: default]
    #[arg(long)]
    runtime: Option<Name>,
    /// A command that reloads it, or a URL that takes a POST
    #[arg(long, value_name = "COMMAND|URL")]
    reload: Option<String>,
    /// A command that prints the hash of the engine that it serves, or a URL that answers with it
    #[arg(long, value_name = "COMMAND|URL", conflicts_with = "confirm_file")]
    confirm: Option<String>,
    /// The file in which it confirms [default for python and cpp: /run/NAME/stoker.json]
    #[arg(long, value_name = "FILE")]
    confirm_file: Option<PathBuf>,
    /// What its answer must show: sha256, version or success [default: sha256]
    #[arg(long)]
    proof: Option<crate::config::Proof>,
    /// How long it may take to confirm [default: 2m]
    #[arg(long, value_name = "TIME")]
    within: Option<Span>,
    /// Triton's model repository
    #[arg(long, value_name = "DIR")]
    repository: Option<PathBuf>,
    /// Triton's HTTP address [default for triton: http://127.0.0.1:8000]
    #[arg(long)]
    url: Option<String>,
    /// Triton runs with --model-control-mode=poll
    #[arg(long)]
    poll: bool,
    /// DeepStream: your own nvinfer config for a model, whose other settings are kept
    #[arg(long, value_name = "MODEL=FILE")]
    nvinfer: Vec<String>,
    /// The app's own config or launch file, for `doctor` to check
    #[arg(long, value_name = "FILE")]
    own_config: Option<PathBuf>,
}

impl Kind {
    fn layout(self) -> Layout {
        match self {
            Self::Triton => Layout::Triton,
            Self::Ultralytics => Layout::Ultralytics,
            Self::DeepStream => Layout::DeepStream,
            Self::OnnxRuntime | Self::Frigate => Layout::OnnxRuntime,
            Self::IsaacRos => Layout::IsaacRos,
            Self::Python | Self::Cpp | Self::Plain => Layout::Plain,
        }
    }
}

/// A path in a config starts at the config's folder, and one in a flag where the command is run.
fn absolute(path: &Path) -> Result<Value> {
    Ok(std::path::absolute(path).at(path)?.display().to_string().into())
}

fn table<'k>(entries: impl IntoIterator<Item = (&'k str, Option<Value>)>) -> Option<Value> {
    let table: Table = entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    (!table.is_empty()).then(|| table.into())
}

fn hook(typed: Option<&String>) -> Result<(&'static str, Option<Value>)> {
    let Some(typed) = typed.map(|typed| typed.trim()) else { return Ok(("command", None)) };
    if ["http://", "https://"].iter().any(|scheme| typed.to_lowercase().starts_with(scheme)) {
        return Ok(("http", Some(typed.into())));
    }
    typed.parse::<CommandLine>().map_err(|why| error!(BadArguments, "{why}"))?;
    Ok(("command", Some(typed.into())))
}

impl AppFlags {
    fn settings(&self, models: &[Name]) -> Result<Option<Value>> {
        let is_triton = self.kind == Kind::Triton;
        if is_triton != self.repository.is_some() {
            fail!(BadArguments, "--kind triton and --repository go together");
        }
        let follows = matches!(self.kind, Kind::Python | Kind::Cpp) && self.confirm.is_none();
        let file =
            self.confirm_file.clone().or(follows.then(|| format!("/run/{}/stoker.json", self.name).into()));
        let mut nvinfer = Vec::new();
        for typed in &self.nvinfer {
            let (model, path) = match (typed.split_once('='), models) {
                (Some(pair), _) => pair,
                (None, [only]) => (&**only, &**typed),
                (None, _) => {
                    fail!(BadArguments, "say which model {typed} is for, as in --nvinfer det={typed}")
                }
            };
            crate::apps::layout::nvinfer_settings(Path::new(path))?;
            nvinfer.push((model, Some(absolute(Path::new(path))?)));
        }
        let path = |path: &Option<PathBuf>| path.as_deref().map(absolute).transpose();
        let confirm = [
            hook(self.confirm.as_ref())?,
            ("file", path(&file)?),
            ("proof", self.proof.map(|proof| proof.to_string().into())),
            ("within", self.within.map(|within| format!("{}ms", within.0).into())),
        ];
        let url = self.url.as_deref().or(is_triton.then_some("http://127.0.0.1:8000"));
        Ok(table([
            ("models", Some(models.iter().map(Name::to_string).collect::<Vec<_>>().into())),
            ("runtime", self.runtime.as_deref().map(Value::from)),
            ("layout", Some(self.kind.layout().to_string().into())),
            ("triton_repository", path(&self.repository)?),
            ("triton_url", url.map(Value::from)),
            ("triton_mode", self.poll.then(|| "poll".into())),
            ("own_config", path(&self.own_config)?),
            ("nvinfer", table(nvinfer)),
            ("reload", table([hook(self.reload.as_ref())?])),
            ("confirm", table(confirm)),
        ]))
    }
}

/// Returns the drop-in's path, and the app as the config now has it. A config that would be invalid is not written.
pub(crate) fn add(config_file: Option<&Path>, flags: &AppFlags, models: &[Name]) -> Result<(PathBuf, App)> {
    let (mut files, name) = (ConfigFiles::read(config_file)?, &flags.name);
    let path = files.main.with_extension("d").join(format!("60-app-{name}.toml"));
    files.drop_ins.remove(&path);
    if files.merge().is_ok_and(|config| config.apps.contains_key(name)) {
        fail!(
            BadConfig,
            "another config file has [apps.{name}] already; edit that one, or choose another name"
        );
    }
    let drop_in =
        Table::from_iter(table([(&**name, flags.settings(models)?)]).map(|apps| ("apps".into(), apps)));
    files.drop_ins.insert(path.clone(), drop_in.clone());
    let app = files.merge()?.apps.remove(name).unwrap_or_default();
    durable::create_folder(durable::parent(&path), durable::PUBLIC_FOLDER)?;
    durable::write(&path, format!("{HEADING}\n{drop_in}").as_bytes(), durable::PUBLIC)?;
    Ok((path, app))
}
