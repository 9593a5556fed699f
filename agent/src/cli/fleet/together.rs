//! `fleet rollout --together`: writes the set that is then rolled out as any release is.

use super::args::Rollout;
use crate::base::{AtPath, Result, durable};
use crate::config::Config;
use crate::fleet::trust;
use crate::release::keys::SigningKey;
use crate::release::{folder::Folder, set};
use tempfile::TempDir;

/// The folder to roll out. That of a dry run's set lasts only as long as the `TempDir`.
pub(super) fn folder(
    config: &Config,
    args: &Rollout,
    key: Option<&SigningKey>,
) -> Result<(Folder, Option<TempDir>)> {
    let (name, first) = match (&args.together, &args.releases[..]) {
        (Some(name), [first, ..]) => (name, Folder::open(first)?),
        (None, [only]) => return Ok((Folder::open(only)?, None)),
        _ => fail!(BadArguments, "a rollout takes one release, or several with --together NAME"),
    };
    let key =
        key.ok_or_else(|| error!(BadArguments, "--together signs a set, so even a dry run needs --key"))?;
    let keys = trust::keys(config)?.and(key.as_trusted());
    let (manifest, contents) = set::gather(&args.releases, name.clone(), args.version.clone(), &keys)?;
    let scratch = args.dry_run.then(tempfile::tempdir).transpose().at(&std::env::temp_dir())?;
    let beside =
        durable::parent(&std::path::absolute(&first.0)?).join(format!("{name}-{}", manifest.version));
    let out = scratch.as_ref().map(|scratch| scratch.path().into()).or(args.out.clone()).unwrap_or(beside);
    Folder::create(&out, &manifest, &contents, key)?;
    Ok((Folder(out), scratch))
}
