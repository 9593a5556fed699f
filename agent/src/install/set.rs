//! `install --together`: turns several sources into one set, and hands that to the agent.

use super::Installer;
use crate::base::document::Document;
use crate::base::{Name, Result};
use crate::daemon::trust::Trust;
use crate::protocol::status::Status;
use crate::release::contents::Contents;
use crate::release::{Manifest, Member, folder::Folder, set};
use crate::{pack, socket::client::Client};
use std::path::{Path, PathBuf};

/// `NAME=PATH`, unless a file has that very name.
fn named(source: &Path) -> (Option<Name>, &Path) {
    let pair = source.to_str().and_then(|typed| typed.split_once('=')).filter(|_| !source.exists());
    pair.and_then(|(name, path)| Some((Some(name.parse().ok()?), Path::new(path)))).unwrap_or((None, source))
}

impl Installer<'_> {
    fn member(&self, source: &Path, contents: &mut Contents) -> Result<(Name, Member, Option<Contents>)> {
        let (name, path) = named(source);
        let typed = path.to_string_lossy();
        if typed.contains("://") {
            fail!(
                BadArguments,
                "--together takes files and folders; to serve a set, see `stoker release together`"
            );
        }
        if let Some(folder) = Folder::at(path) {
            if !self.flags.is_blank() {
                fail!(
                    BadArguments,
                    "a release is signed with its recipe, so recipe flags cannot apply to it"
                );
            }
            let (own_name, member) =
                set::member_from(&folder, &Trust::load(&self.agent.config).keys, contents)?;
            return Ok((name.unwrap_or(own_name), member, None));
        }
        // A version that comes from the content lets a member that has not changed keep its engine.
        let installer = Installer { name, version: None, ..*self };
        let (manifest, packed) = installer.pack(path, &typed, &mut pack::beside(path))?;
        let release = contents.add_bytes(manifest.to_pretty().into_bytes());
        let member = Member {
            version: manifest.version.clone(),
            release,
            supplements: Vec::new(),
            files: manifest.files(),
        };
        Ok((manifest.name, member, Some(packed)))
    }

    /// As `install`, for the set `name`. All that can be refused is refused before the state folder is touched.
    pub fn install_together(&self, name: &Name, sources: &[PathBuf]) -> Result<(Client, (Name, Status))> {
        let (mut members, mut contents, mut packed) = (Vec::new(), Contents::default(), Vec::new());
        for source in sources {
            let (model, member, files) = self.member(source, &mut contents)?;
            members.push((model, member));
            packed.extend(files);
        }
        let set = Manifest::of_set(name.clone(), self.version.clone(), members)?;
        self.agent.with_agent(|client| {
            for file in set.files() {
                let own = packed.iter().find_map(|files| files.get(&file).ok());
                client.hand_over(file, own.map_or_else(|| contents.get(&file), Ok)?)?;
            }
            self.order_own(client, &set)
        })
    }
}
