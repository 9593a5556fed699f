//! The only module that writes files. Once a call returns, a power cut keeps its result; a cut
//! before that leaves the old state, and at most a stray file that `is_temporary` recognises.
#![allow(clippy::disallowed_methods)]

use super::{AtPath, Result};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

pub const PUBLIC: u32 = 0o644;
pub const READ_ONLY: u32 = 0o444;
pub const GROUP: u32 = 0o640;
pub const SECRET: u32 = 0o600;
pub const PUBLIC_FOLDER: u32 = 0o755;
pub const GROUP_FOLDER: u32 = 0o750;

const TEMPORARY: &str = ".stoker-tmp-";

pub fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(TEMPORARY))
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

/// A file, link or folder under a temporary name. It is removed unless it is committed.
pub struct Pending(PathBuf);

impl Pending {
    fn in_folder(folder: &Path) -> Self {
        Self(folder.join(format!("{TEMPORARY}{:016x}", fastrand::u64(..))))
    }

    pub fn file(folder: &Path) -> Result<(Self, File)> {
        use std::os::unix::fs::OpenOptionsExt;
        let pending = Self::in_folder(folder);
        let file = File::options().write(true).create_new(true).mode(SECRET).open(&pending.0).at(folder)?;
        Ok((pending, file))
    }

    pub fn folder(inside: &Path) -> Result<Self> {
        let pending = Self::in_folder(inside);
        create_folder(&pending.0, PUBLIC_FOLDER)?;
        Ok(pending)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn commit(self, to: &Path, mode: u32) -> Result<()> {
        move_into_place(&self.0, to, mode)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0).or_else(|_| fs::remove_dir_all(&self.0));
    }
}

pub fn move_into_place(from: &Path, to: &Path, mode: u32) -> Result<()> {
    // FAT, as on a USB stick, has no modes to set.
    let _ = fs::set_permissions(from, Permissions::from_mode(mode));
    sync(from)?;
    rename(from, to)
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at(to)?;
    sync(parent(to))
}

pub fn write_with(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let (pending, mut file) = Pending::file(parent(path))?;
    fill(&mut file).at(path)?;
    pending.commit(path, mode)
}

pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    write_with(path, mode, |file| file.write_all(bytes))
}

/// Replaces a file that people share, and keeps its owner, group, mode and other names. `mode` is for a new one.
pub fn replace_keeping_access(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let old = match path.metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return write(path, bytes, mode),
        old => old.at(path)?,
    };
    let (copy, mut file) = Pending::file(parent(path))?;
    file.write_all(bytes).at(path)?;
    let _ = fchown(&file, None, Some(old.gid()));
    let is_alike = fchown(&file, Some(old.uid()), Some(old.gid())).is_ok() && old.nlink() == 1;
    // Only root may give a file away. Anyone else writes in place, once a whole copy is safe beside it.
    match File::options().write(true).open(path) {
        Ok(mut shared) if !is_alike => {
            file.sync_all().at(path).and_then(|()| sync(parent(path)))?;
            let written = shared.write_all(bytes).and_then(|()| shared.set_len(bytes.len() as u64));
            written.and_then(|()| shared.sync_all()).or_else(|_| copy.commit(path, old.mode() & 0o7777))
        }
        _ => copy.commit(path, old.mode() & 0o7777),
    }
}

/// Makes an empty file unless there is one, for the same people as the file `like`.
pub(crate) fn create_like(path: &Path, like: &Path) -> Result<()> {
    let like = like.metadata().at(like)?;
    let file = match File::create_new(path) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        created => created.at(path)?,
    };
    let _ =
        fchown(&file, Some(like.uid()), Some(like.gid())).or_else(|_| fchown(&file, None, Some(like.gid())));
    let _ = file.set_permissions(Permissions::from_mode(like.mode() & 0o666 | 0o200));
    sync(parent(path))
}

/// A cut may leave a part of the last line, so the next call starts on a new one.
pub(crate) fn append_lines(path: &Path, lines: &[u8]) -> Result<()> {
    let mut file = File::options().read(true).append(true).open(path).at(path)?;
    let mut last = [b'\n'];
    if let Some(offset) = file.metadata().at(path)?.len().checked_sub(1) {
        file.read_exact_at(&mut last, offset).at(path)?;
    }
    let start: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
    file.write_all(&[start, lines].concat()).and_then(|()| file.sync_data()).at(path)
}

/// Replaces `path` without taking any new space: `bytes` go over the content of `spare`, padded to its
/// length, and then the two files trade names. Deleting a reserve would not do, since another program
/// may take that space first, or only root may be allowed to use it.
pub fn write_into_spare(spare: &Path, path: &Path, bytes: &[u8], padding: u8) -> Result<()> {
    let mut file = File::options().write(true).open(spare).at(spare)?;
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().max(file.metadata().at(spare)?.len() as usize), padding);
    file.write_all(&padded).and_then(|()| file.sync_all()).at(spare)?;
    let replaced = Pending::in_folder(parent(path));
    let is_kept = fs::hard_link(path, &replaced.0).is_ok();
    rename(spare, path)?;
    if is_kept { rename(&replaced.0, spare) } else { Ok(()) }
}

/// Gives a file that is never modified a second name, or a copy where links are impossible.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    create_folder(parent(to), PUBLIC_FOLDER)?;
    let pending = Pending::in_folder(parent(to));
    if fs::hard_link(from, &pending.0).is_ok() {
        return rename(&pending.0, to);
    }
    let mut source = File::open(from).at(from)?;
    write_with(to, READ_ONLY, |file| io::copy(&mut source, file).map(drop))
}

/// Points `link` at `target` with one rename, so that a reader always finds one of the two.
pub fn switch_link(link: &Path, target: &Path) -> Result<()> {
    let pending = Pending::in_folder(parent(link));
    symlink(target, &pending.0).at(link)?;
    rename(&pending.0, link)
}

pub fn create_folder(path: &Path, mode: u32) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_folder(parent(path), PUBLIC_FOLDER)?;
    match fs::create_dir(path) {
        Err(_) if path.is_dir() => return Ok(()),
        created => created.at(path)?,
    }
    // The umask must not hide engines from apps that run as other users.
    let _ = fs::set_permissions(path, Permissions::from_mode(mode));
    sync(parent(path))
}

/// A folder leaves its name in one step, so nobody finds half of it.
pub fn remove(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(());
        }
        Err(cause) => return Err(cause).at(path),
        Ok(found) if found.is_dir() => {
            let doomed = Pending::in_folder(parent(path));
            rename(path, doomed.path())?;
        }
        Ok(_) => fs::remove_file(path).at(path)?,
    }
    sync(parent(path))
}

pub fn remove_if_empty(folder: &Path) -> Result<()> {
    if folder.is_symlink() || !list(folder)?.iter().all(|path| is_temporary(path)) {
        Ok(())
    } else {
        remove(folder)
    }
}

/// Keeps a damaged file for inspection, out of the way.
pub fn set_aside(path: &Path) -> Result<()> {
    rename(path, &path.with_added_extension("damaged"))
}

/// The entries of a folder in name order. One that is not there has none; one that cannot be read is an error.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !folder.is_symlink() => {
            return Ok(Vec::new());
        }
        entries => entries.at(folder)?,
    };
    let mut paths: Vec<_> =
        entries.map(|entry| entry.map(|entry| entry.path())).collect::<io::Result<_>>().at(folder)?;
    paths.sort();
    Ok(paths)
}

/// As `list`, for searches to which a folder that cannot be read means nothing.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    list(folder).unwrap_or_default()
}

/// Writes that need not survive a power cut: a job's inputs, and logs.
pub mod scratch {
    use super::{AtPath, Path, Result, fs, parent};

    pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
        fs::create_dir_all(parent(path)).and_then(|()| fs::write(path, bytes)).at(path)
    }

    pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
        fs::create_dir_all(parent(to)).at(to)?;
        // Copying over an earlier link would write through to its source.
        let _ = fs::remove_file(to);
        fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop)).at(from)
    }
}
