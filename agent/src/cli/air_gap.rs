//! For a site with no network: `release bundle`, `install` of a bundle, and `report`.

use super::output::{or_dash, table};
use super::{Context, Output, orders::await_outcome};
use crate::base::{Bytes, FileRef, Result, document::Document, durable};
use crate::config::Config;
use crate::daemon::outcome::{Goal, Ordered};
use crate::fleet::trust;
use crate::install::Installer;
use crate::pack::draft::Notes;
use crate::protocol::command::Request;
use crate::protocol::status::Status;
use crate::release::{Manifest, bundle::Bundle, folder::Folder};
use serde_json::json;
use std::path::{Path, PathBuf};

pub fn bundle(config: &Config, releases: &[PathBuf], out: &Path) -> Result<Output> {
    let folders = releases.iter().map(|path| Folder::open(path)).collect::<Result<Vec<_>>>()?;
    let (keys, updates) = (trust::keys(config)?, trust::recorded_updates(config)?);
    let has_updates = !updates.is_empty();
    let (mut lines, mut listed, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for (manifest, documents) in Bundle::create(out, &folders, updates)? {
        let Manifest { name, version, .. } = &manifest;
        lines.push(format!("  {name} {version}"));
        listed.push(json!({"name": name, "version": version, "release": documents.manifest.id()}));
        // It is a long way to the site, to learn only there that a key is no longer trusted.
        let refusal = keys.open::<Manifest>(&documents.manifest).err().or_else(|| {
            documents.supplements.iter().find_map(|signed| keys.open_supplement(signed, &manifest).err())
        });
        warnings.extend(refusal.filter(|_| keys.count() > 0).map(|error| error.about(name)));
    }
    let FileRef { sha256, size } = FileRef::of_file(out)?;
    lines.insert(0, format!("wrote {} ({}, SHA-256 {sha256}), which holds:", out.display(), Bytes(size)));
    lines.extend(has_updates.then(|| "  the trust updates".into()));
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    let json = json!({"releases": listed, "trust": has_updates, "size": size, "sha256": sha256, "warnings": warnings});
    Output::new(json, lines.join("\n"))
}

/// What it says that it holds. `install` checks that.
pub fn inspect(bundle: &Bundle) -> Result<Output> {
    let (list, mut releases, mut rows) = (bundle.list()?, Vec::new(), Vec::new());
    for model in &list.models {
        let signed = bundle.documents(model)?.manifest;
        let Manifest { name, version, .. } = Manifest::parse(signed.text.as_bytes())?;
        rows.push([name.to_string(), version.to_string(), or_dash(signed.signer())]);
        releases.push(
            json!({"name": name, "version": version, "release": signed.id(), "signer": signed.signer()}),
        );
    }
    let json = json!({"kind": "bundle", "releases": releases, "trust": !list.trust.is_empty()});
    Output::new(json, table(["MODEL", "VERSION", "KEY"], rows))
}

/// A release that fails holds up no other.
pub fn install(
    context: &Context,
    installer: &Installer,
    path: &Path,
    bundle: &Bundle,
    no_wait: bool,
) -> Result<Output> {
    // Without a daemon, the helper lives as long as its first client does.
    let (first, orders) = installer.install_bundle(path, bundle)?;
    if no_wait && first.has_helper() && !context.json {
        tracing::warn!("no daemon is running, so the work waits for one, or for `stoker sync`");
    }
    let outcomes = orders.into_iter().map(|(model, ordered)| {
        let goal = if installer.stage { Goal::Ready } else { Goal::Live };
        let outcome = ordered.and_then(|asked| {
            let (client, status) =
                context.connector().call::<Status>(&Request::Attend { model: model.clone() })?;
            await_outcome(
                context,
                client,
                &Ordered::new(&model, &asked, goal),
                status,
                no_wait,
                &Notes::default(),
            )
        });
        (model, outcome)
    });
    Output::of_models(outcomes)
}

pub fn report(context: &Context, folder: &Path) -> Result<Output> {
    let (_, (device, message)): (_, (String, String)) = context.connector().call(&Request::Report)?;
    let path = folder.join(format!("{device}.report.json"));
    durable::create_folder(folder, durable::PUBLIC_FOLDER)?;
    durable::write(&path, format!("{message}\n").as_bytes(), durable::PUBLIC)?;
    let text = format!("wrote {}; `stoker fleet status --reports` reads it", path.display());
    Output::new(json!({"device_id": device, "path": path.display().to_string()}), text)
}
