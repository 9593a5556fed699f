//! The one place where a child process gets its environment.

use std::{ffi::OsStr, process::Command};

pub const KEY_PASSWORD_VARIABLE: &str = "STOKER_KEY_PASSWORD";

/// What systemd tells this service alone. An app that saw them would take Stoker's watchdog and folders for its own.
const SYSTEMDS_VARIABLES: [&str; 21] = [
    "CACHE_DIRECTORY",
    "CONFIGURATION_DIRECTORY",
    "CREDENTIALS_DIRECTORY",
    "FDSTORE",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LISTEN_FDNAMES",
    "LISTEN_FDS",
    "LISTEN_PID",
    "LOGS_DIRECTORY",
    "MAINPID",
    "MANAGERPID",
    "MEMORY_PRESSURE_WATCH",
    "MEMORY_PRESSURE_WRITE",
    "NOTIFY_SOCKET",
    "PIDFILE",
    "RUNTIME_DIRECTORY",
    "STATE_DIRECTORY",
    "SYSTEMD_EXEC_PID",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];

/// The child inherits all else, since hooks and builders need the owner's paths and proxies.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    #[allow(clippy::disallowed_methods)]
    let mut command = Command::new(program);
    for name in SYSTEMDS_VARIABLES.into_iter().chain([KEY_PASSWORD_VARIABLE]) {
        command.env_remove(name);
    }
    command
}
