//! `key` and `release`: the commands for the operator's machine.

use super::args::{Key, Release};
use super::output::Output;
use crate::base::process::KEY_PASSWORD_VARIABLE;
use crate::base::{Bytes, Result, text};
use crate::config::Config;
use crate::pack;
use crate::pack::Packer;
use crate::release::folder::Folder;
use crate::release::keys::SigningKey;
use crate::release::patches::Patches;
use serde_json::json;
use std::path::Path;

fn password(prompt: &str) -> Result<String> {
    let unavailable = |_| {
        error!(
            BadKey,
            "there is no terminal to ask for the key's password; set {KEY_PASSWORD_VARIABLE}, \
             or make a key with --no-password"
        )
    };
    std::env::var(KEY_PASSWORD_VARIABLE).or_else(|_| rpassword::prompt_password(prompt)).map_err(unavailable)
}

/// Takes the path that `key new` was given, too.
pub fn signing_key(path: &Path) -> Result<SigningKey> {
    let with_extension = path.with_added_extension("key");
    SigningKey::load(if !path.is_file() && with_extension.is_file() { &with_extension } else { path }, || {
        password("Password of the key: ")
    })
}

pub fn key(Key::New { path, no_password }: Key) -> Result<Output> {
    // Before the password is asked for. A link counts even if it leads nowhere just now.
    let files = ["key", "pub"].map(|extension| path.with_added_extension(extension));
    if let Some(taken) = files.iter().find(|file| file.symlink_metadata().is_ok()) {
        fail!(
            BadArguments,
            "{} exists, and a key is never overwritten; choose another name",
            taken.display()
        );
    }
    let chosen = (!no_password).then(|| password("Password for the new key: ")).transpose()?;
    if let Some(chosen) = &chosen
        && (chosen.is_empty() || *chosen != password("Once more: ")?)
    {
        fail!(BadKey, "the password is empty, or the two differ; for a key without one, add --no-password");
    }
    let (secret, public) = SigningKey::create(&path, chosen)?;
    let (secret, public) = (secret.display().to_string(), public.display().to_string());
    let text = format!(
        "wrote {secret}, which signs: keep it secret\nwrote {public}: list it under [trust] keys on each device, or give it to `fleet trust add`"
    );
    Output::new(json!({"secret_key": secret, "public_key": public}), text)
}

pub fn release(config: &Config, command: Release) -> Result<Output> {
    match command {
        Release::Create { file, name, version, key, out, flags } => {
            // First, since packing can take minutes.
            let key = signing_key(&key)?;
            let mut packer = Packer { flags: &flags, contents: Default::default() };
            let (shown, siblings) = (file.to_string_lossy(), &mut pack::beside(&file));
            let (manifest, mut notes) =
                packer.pack_for(None, &file, &shown, siblings, name, Some(version))?;
            let release = Folder::create(&out, &manifest, &packer.contents, &key)?;
            let size = manifest.files().iter().map(|file| file.size).sum();
            notes.sentences.extend(crate::diagnose::coverage::notes(&manifest));
            if manifest.samples.is_empty() {
                notes.say("It has no --sample, so devices can only run a smoke test.");
            }
            if !manifest.needs.is_empty() {
                let needs = text::join(&manifest.needs, ", ");
                notes.say(format!("It needs {needs}, so a device with Stoker 0.1.0 will refuse it."));
            }
            let mut json = json!({
                "name": manifest.name,
                "version": manifest.version,
                "release": release,
                "size": size,
                "samples": manifest.samples.len(),
                "needs": manifest.needs,
            });
            notes.add_to(&mut json);
            let wrote = format!(
                "wrote {} {} ({}) to {}",
                manifest.name,
                manifest.version,
                Bytes(size),
                out.display()
            );
            Output::new(json, text::join([wrote].iter().chain(&notes.sentences), "\n"))
        }
        Release::Together { releases, name, version, key, out } => {
            let key = signing_key(&key)?;
            let keys = crate::fleet::trust::keys(config)?.and(key.as_trusted());
            let (set, contents) = crate::release::set::gather(&releases, name, version, &keys)?;
            let release = Folder::create(&out, &set, &contents, &key)?;
            let members = set.members.iter().map(|(model, member)| format!("{model} {}", member.version));
            let text = format!(
                "wrote {} {} ({}) to {}",
                set.name,
                set.version,
                text::join(members, ", "),
                out.display()
            );
            Output::new(json!({"name": set.name, "version": set.version, "release": release}), text)
        }
        Release::Bundle { releases, out } => super::air_gap::bundle(config, &releases, &out),
        Release::Sign { release, key } => {
            let key = signing_key(&key)?;
            let count = Folder::open(&release)?
                .sign_again(&crate::fleet::trust::keys(config)?.and(key.as_trusted()), &key)?;
            Output::new(
                json!({"documents": count}),
                format!("signed {count} document(s); upload the folder again"),
            )
        }
        Release::Patch { release, from, key } => {
            let (folder, key) = (Folder::open(&release)?, signing_key(&key)?);
            let earlier: Vec<_> = from.iter().map(|path| Folder::open(path)).collect::<Result<_>>()?;
            let keys = crate::fleet::trust::keys(config)?.and(key.as_trusted());
            let mut patches = Patches::add(&folder, &earlier, &keys, &key)?.patches;
            patches.retain(|each| each.patch.is_some());
            let sizes =
                patches.iter().filter_map(|each| Some((Bytes(each.patch?.size), Bytes(each.file.size))));
            let lines: String =
                sizes.map(|(patch, file)| format!("a patch of {patch} stands for {file}\n")).collect();
            let advice =
                if patches.is_empty() { "no patch would save a third" } else { "upload the folder again" };
            Output::new(json!({"patches": patches}), lines + advice)
        }
        Release::Supplement { release, export, key, timings_only } => {
            let supplement =
                Folder::open(&release)?.add_supplement(&export, !timings_only, &signing_key(&key)?)?;
            let class = supplement.class.name();
            let json = json!({
                "release": supplement.release,
                "class": class,
                "plan": supplement.plan.is_some(),
                "timing_cache": supplement.timing_cache.is_some(),
            });
            Output::new(
                json,
                format!("added a supplement for {class}; upload the folder and roll it out again"),
            )
        }
    }
}
