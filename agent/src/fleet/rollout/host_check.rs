//! Whether the file host really has a release.

use super::hosting::fetcher;
use crate::base::control::Control;
use crate::base::url::{below, parse_url, shown};
use crate::base::{Code, Digest, Error, FileRef, Result, Span, document};
use crate::config::{Config, Transport};
use crate::fetch::Fetcher;
use crate::fleet::forecast::Release;
use crate::protocol::desired::Target;
use crate::records::ledger::Sources;
use crate::release::{folder, patches::Patches};
use crate::store::Store;
use std::collections::{BTreeMap, BTreeSet};
use url::Url;

/// A file up to this size is compared in full. A larger one only has to be there, and be larger.
const COMPARED_UP_TO: u64 = 64 << 10;
const PATIENCE: Span = Span::seconds(10);

/// One file of a release's folder.
struct Part {
    path: String,
    /// Unknown for a signature, which differs each time that it is made.
    sha256: Option<Digest>,
    /// Unknown for a document.
    size: Option<u64>,
}

fn parts(path: String, id: Digest, files: impl IntoIterator<Item = FileRef>) -> impl Iterator<Item = Part> {
    let signature = Part { path: folder::signature_path(&path), sha256: None, size: None };
    let file = |file: FileRef| Part {
        path: folder::file_path(&file.sha256),
        sha256: Some(file.sha256),
        size: Some(file.size),
    };
    [Part { path, sha256: Some(id), size: None }, signature].into_iter().chain(files.into_iter().map(file))
}

fn urls_of(target: &Target, part: &Part) -> Result<Vec<Url>> {
    let link = target.files.get(&part.path).map(|url| parse_url(url));
    let mirrors = target.urls.iter().map(|base| Ok(below(&parse_url(base)?, &part.path)));
    link.into_iter().chain(mirrors).collect()
}

/// `no_source` if no device would get it from there. Any other fault may lie between here and the host.
fn probe(fetcher: &Fetcher, release: Digest, part: &Part, url: &Url) -> Result<()> {
    let source = Sources { files: [(part.path.clone(), url.to_string())].into(), ..Sources::default() };
    let limit = part.size.map_or(document::SIZE_LIMIT, |_| COMPARED_UP_TO);
    let differs = || Err(error!(NoSource, "{} has other content than this release", shown(url)));
    match fetcher
        .document(&source, release, &part.path, limit, &Control::default())
        .map_err(|setback| setback.error)
    {
        Ok(bytes) if part.sha256.is_some_and(|sha256| sha256 != Digest::of(&bytes)) => differs(),
        Ok(_) => Ok(()),
        Err(error) => match error.code {
            Code::TooLarge if part.size > Some(limit) => Ok(()),
            Code::TooLarge => differs(),
            Code::FileMissing => Err(error.with_code(Code::NoSource)),
            // A side file may really be a page.
            Code::WebPage if part.size.is_none() => Err(error.with_code(Code::NoSource)),
            _ => Err(error),
        },
    }
}

/// Refuses if some file is at none of its URLs. Returns warnings for the rest, one for each host and cause.
/// `is_served` says that this command answers through the broker for files that have no link.
pub fn check_host(
    config: &Config,
    release: &Release,
    target: &Target,
    is_served: bool,
) -> Result<Vec<Error>> {
    let mut config = config.clone();
    (config.fetch.mirrors, config.fetch.stall_after) = (Vec::new(), config.fetch.stall_after.min(PATIENCE));
    let fetcher = fetcher(&config, Store::at(&release.folder.0), Transport::Http);
    let advice = format!(
        "upload {} again or add --upload, and repeat the command; --skip-checks overrules",
        release.folder.0.display()
    );
    let own = parts(folder::MANIFEST.into(), release.id, release.manifest.files()).map(|part| (part, false));
    let added = release
        .supplements
        .iter()
        .flat_map(|(id, supplement)| parts(folder::supplement_path(id), *id, supplement.files()));
    let (mut warnings, mut unreachable, mut open) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for (part, is_supplement) in own.chain(added.map(|part| (part, true))) {
        let urls = urls_of(target, &part)?;
        if urls.is_empty() && !target.files.is_empty() && !is_served {
            let unlinked = error!(NoSource, "--file-urls has no link for {}", part.path);
            // Without its plan, a whole class would build for itself after all.
            if is_supplement {
                fail!(NoSource, "{unlinked}; {advice}");
            }
            warnings.entry((String::new(), unlinked.code.to_string())).or_insert(unlinked);
        }
        let mut lacking = Vec::new();
        for url in &urls {
            let host = url.origin().ascii_serialization();
            let probed = (!unreachable.contains(&host)).then(|| probe(&fetcher, release.id, &part, url));
            if let Some(Ok(())) = probed {
                open.insert(host.clone());
            }
            let Some(Err(error)) = probed else { continue };
            match error.code {
                // A host that gave one file and refuses the next is S3 saying that this one is missing.
                Code::AccessDenied if open.contains(&host) => lacking.push(error.clone()),
                Code::NoSource => lacking.push(error.clone()),
                Code::Unreachable => drop(unreachable.insert(host.clone())),
                _ => {}
            }
            warnings
                .entry((host, error.code.to_string()))
                .or_insert(error.about("devices may not get the release"));
        }
        if let Some(error) = lacking.first().filter(|_| lacking.len() == urls.len()) {
            fail!(NoSource, "{error}; {advice}");
        }
    }
    let mut warnings = Vec::from_iter(warnings.into_values());
    if let Some((id, patches)) = Patches::listed(&release.folder).filter(|_| !open.is_empty()) {
        let is_hosted = |part: Part| {
            let urls = urls_of(target, &part).unwrap_or_default();
            urls.iter().any(|url| probe(&fetcher, release.id, &part, url).is_ok())
        };
        if !parts(folder::PATCHES.into(), id, patches).all(is_hosted) {
            let path = release.folder.0.display();
            warnings.push(error!(
                NoSource,
                "the host lacks the patches, so devices fetch whole files; upload {path} again, or add --upload"
            ));
        }
    }
    Ok(warnings)
}
