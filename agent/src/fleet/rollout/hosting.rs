//! Where devices get a release's files.

use crate::base::url::parse_url;
use crate::base::{AtPath, Result, text};
use crate::config::{CommandLine, Config, Transport};
use crate::fetch::{Fetcher, meter::Meter};
use crate::fleet::forecast::Release;
use crate::protocol::desired::Target;
use crate::store::Store;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The host of a release's files. The comments are the `--help` text.
#[derive(Clone, Default, clap::Args)]
pub struct Hosting {
    /// Where the release's folder is served; repeat for mirrors [default: through the broker]
    #[arg(long = "url", value_name = "BASE", help_heading = "Files")]
    pub urls: Vec<String>,
    /// Lines of "PATH URL", for hosts that give each file its own presigned link
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub file_urls: Option<PathBuf>,
    /// Copies $STOKER_RELEASE to the host; run at the start, and once the builders' plans are in it
    #[arg(long, value_name = "COMMAND", help_heading = "Files")]
    pub upload: Option<CommandLine>,
    /// Serve the release through the broker until the rollout is complete
    #[arg(long, help_heading = "Files")]
    pub serve: bool,
}

/// Lines of a path in the release's folder, a space, and its URL.
fn read_file_urls(path: &Path) -> Result<BTreeMap<String, String>> {
    let entry = |(index, line): (usize, &str)| {
        let pair = line.trim().split_once(char::is_whitespace).filter(|(_, url)| parse_url(url).is_ok());
        let (file, url) =
            pair.ok_or_else(|| error!(BadArguments, "line {} is not a path and a URL", index + 1))?;
        Ok((file.replace('\\', "/").trim_start_matches("./").into(), url.trim().into()))
    };
    let text = text::decode(text::read_exactly(path, 1 << 20)?.as_bytes());
    text.lines()
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
        .map(entry)
        .collect::<Result<_>>()
        .at(path)
}

/// For the operator's own downloads, which no device's budget or mirror applies to.
pub(super) fn fetcher(config: &Config, store: Store, over: Transport) -> Fetcher {
    let mut config = config.clone();
    (config.fetch.over, config.limits.disk_reserve.0) = (over, 0);
    Fetcher {
        meter: Arc::new(Meter::open(store.path("traffic.json"), None)),
        config: config.into(),
        store,
        broker: None,
    }
}

impl Hosting {
    pub fn is_broker_alone(&self) -> bool {
        self.urls.is_empty() && self.file_urls.is_none()
    }

    /// Uploads first, since that may be what writes the list of links.
    pub fn target(&self, release: &Release, stage: bool) -> Result<Target> {
        self.urls.iter().try_for_each(|url| parse_url(url).map(drop))?;
        let target = Target {
            version: Some(release.manifest.version.clone()),
            release: Some(release.id),
            stage,
            urls: self.urls.iter().map(|url| url.trim().into()).collect(),
            ..Target::default()
        };
        self.renew(release, target)
    }

    /// Uploads the release as it is now, and gives `target` its supplements and any new links.
    pub(super) fn renew(&self, release: &Release, target: Target) -> Result<Target> {
        if let Some(upload) = &self.upload {
            let mut command = upload.command();
            command.env("STOKER_RELEASE", &release.folder.0).env("STOKER_MODEL", &*release.manifest.name);
            let ran =
                command.env("STOKER_VERSION", &*release.manifest.version).stdout(std::io::stderr()).status();
            let status = ran.map_err(|cause| error!(HookFailed, "cannot run {}: {cause}", upload.program))?;
            if !status.success() {
                fail!(HookFailed, "{} ended with {status}", upload.program);
            }
        }
        Ok(Target {
            supplements: release.supplements.keys().copied().collect(),
            files: self.file_urls.as_deref().map(read_file_urls).transpose()?.unwrap_or(target.files),
            ..target
        })
    }
}
