//! Where devices get a release's files, and whether they are really there.

use crate::base::control::Control;
use crate::base::url::parse_url;
use crate::base::{AtPath, Code, Result, text};
use crate::config::{CommandLine, Config, Transport};
use crate::fetch::{Fetcher, meter::Meter};
use crate::fleet::forecast::Release;
use crate::protocol::desired::Target;
use crate::release::folder;
use crate::store::Store;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Default)]
pub struct Hosting {
    pub urls: Vec<String>,
    pub file_urls: Option<PathBuf>,
    pub upload: Option<CommandLine>,
    /// This command answers requests through the broker while it runs.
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
    let text = text::read(path, 1 << 20)?;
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
        if let Some(upload) = &self.upload {
            let ran =
                upload.command().env("STOKER_RELEASE", &release.folder.0).stdout(std::io::stderr()).status();
            let status = ran.map_err(|cause| error!(HookFailed, "cannot run {}: {cause}", upload.program))?;
            if !status.success() {
                fail!(HookFailed, "{} ended with {status}", upload.program);
            }
        }
        Ok(Target {
            version: Some(release.manifest.version.clone()),
            release: Some(release.id),
            stage,
            urls: self.urls.iter().map(|url| url.trim().into()).collect(),
            supplements: release.supplements.keys().copied().collect(),
            files: self.file_urls.as_deref().map(read_file_urls).transpose()?.unwrap_or_default(),
            ..Target::default()
        })
    }

    /// Without its supplements on the host, a whole class would build for itself after all.
    pub fn check_supplements(&self, config: &Config, release: &Release, target: &Target) -> Result<()> {
        let advice = format!(
            "upload {} again, or add --upload; the same command then resumes",
            release.folder.0.display()
        );
        let mut fetcher = None;
        for (id, supplement) in &release.supplements {
            let document = folder::supplement_path(id);
            let files = supplement.files().map(|file| folder::file_path(&file.sha256));
            let mut paths = files.chain([folder::signature_path(&document), document.clone()]);
            let needs_links = self.urls.is_empty() && self.file_urls.is_some() && !self.serve;
            if let Some(path) = paths.find(|path| needs_links && !target.files.contains_key(path)) {
                fail!(NoSource, "--file-urls has no link for {path}; {advice}");
            }
            if self.urls.is_empty() && !target.files.contains_key(&document) {
                continue;
            }
            let fetcher = fetcher
                .get_or_insert_with(|| self::fetcher(config, Store::at(&release.folder.0), Transport::Http));
            match fetcher.document(
                &target.to_wish().sources,
                release.id,
                &document,
                crate::base::document::SIZE_LIMIT,
                &Control::default(),
            ) {
                Err(setback) if setback.error.code == Code::FileMissing => {
                    fail!(NoSource, "the host does not have {document}; {advice}")
                }
                // The host may be open to the devices alone.
                Err(setback) => {
                    tracing::warn!("cannot tell whether the host has the new supplements: {}", setback.error)
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }
}
