//! The Unix socket through which commands reach the agent.

pub mod client;
pub mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

const FILE: &str = "control.sock";

/// A socket's address holds 107 bytes, so it goes through a descriptor, however deep the folder is.
fn with_address<T>(state_dir: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(state_dir)?;
    work(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(FILE))
}

old_paths!(socket);
