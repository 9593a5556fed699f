//! Makes a config's paths absolute.

use super::{Config, Tls};
use crate::base::{Result, durable};
use nix::unistd::{User, geteuid};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Relative paths start at the config file, wherever the command is run from.
pub(super) fn anchor(config: &mut Config, main: &Path) -> Result<()> {
    fn tls_files(tls: &mut Tls) -> impl Iterator<Item = &mut PathBuf> {
        [&mut tls.ca_file, &mut tls.cert_file, &mut tls.key_file].into_iter().flatten()
    }
    let programs = (config.runtimes.values_mut())
        .flat_map(|runtime| [&mut runtime.python, &mut runtime.trtexec])
        .flatten()
        .filter(|program| program.components().count() > 1);
    let app_files = config.apps.values_mut().flat_map(|app| {
        let single = [
            &mut app.triton_repository,
            &mut app.reload.pid_file,
            &mut app.confirm.file,
            &mut app.own_config,
        ];
        single.into_iter().flatten().chain(app.nvinfer.values_mut())
    });
    [&mut config.state_dir, &mut config.root]
        .into_iter()
        .chain(&mut config.fleet_file)
        .chain(config.trust.paths_mut())
        .chain(&mut config.mqtt.password_file)
        .chain(config.fetch.token_files.values_mut())
        .chain(tls_files(&mut config.fetch.tls))
        .chain(tls_files(&mut config.mqtt.tls))
        .chain(programs)
        .chain(app_files)
        .try_for_each(|path| resolve(Path::new(path.to_string_lossy().trim()), main).map(|full| *path = full))
}

fn resolve(path: &Path, main: &Path) -> Result<PathBuf> {
    let beside = durable::parent(main).join(path);
    match path.strip_prefix("~") {
        // 0.1.0 made a folder of that name, and what is stored there must still open.
        Ok(below_home) if !beside.exists() => Ok(home(main)?.join(below_home)),
        _ => Ok(beside),
    }
}

/// That of the config's owner, so that the daemon and a command of another user agree.
fn home(main: &Path) -> Result<PathBuf> {
    let owner = main.metadata().map_or(geteuid(), |file| file.uid().into());
    let home = if owner == geteuid() {
        std::env::home_dir()
    } else {
        User::from_uid(owner).ok().flatten().map(|user| user.dir)
    };
    home.ok_or_else(|| {
        error!(BadConfig, "~ stands for the home of this file's owner, who has none; write the full path")
    })
}
