//! One error type: a stable code for scripts, and a sentence for people.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, io, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of a fault. `docs/commands.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    FileMissing,
    LfsPointer,
    WebPage,
    InvalidModel,
    ExternalDataMissing,
    UnsafePath,
    TooLarge,
    ShapesMissing,
    ShapesInvalid,
    CalibrationMissing,
    PrecisionUnavailable,
    OptionUnavailable,
    UnsupportedOperator,
    PluginMissing,
    OutOfMemory,
    WorkspaceTooSmall,
    SaveFailed,
    BadArguments,
    BuilderCrashed,
    TimedOut,
    RuntimeBroken,
    PlanUnreadable,
    VersionMismatch,
    GpuMismatch,
    HashMismatch,
    BadSignature,
    Unverified,
    WrongOutputs,
    TooSlow,
    Contended,
    InvalidSample,
    InterfaceChanged,
    VersionConflict,
    NoVariant,
    NotConfirmed,
    HookFailed,
    RolledBack,
    NoPreviousEngine,
    UnknownModel,
    BadConfig,
    BadKey,
    BadDocument,
    NewerFormat,
    StaleGeneration,
    Fork,
    LockedOut,
    DuplicateId,
    UnknownDevice,
    NoCanary,
    Halted,
    Stalled,
    RequirementUnmet,
    NumberMissing,
    Unhealthy,
    Unreachable,
    DownloadFailed,
    NoSource,
    AccessDenied,
    TlsFailed,
    ClockWrong,
    BudgetExceeded,
    DiskFull,
    DiskReadOnly,
    PermissionDenied,
    IoFailed,
    Busy,
    Cancelled,
    Superseded,
    PackageMissing,
    Unknown,
    /// A code from a newer Stoker, which is passed on as it came.
    #[serde(untagged)]
    Other(super::Word),
}

impl Code {
    /// The disk takes no writes just now, which says nothing about the work that met it.
    pub fn is_disk_fault(self) -> bool {
        matches!(self, Self::DiskFull | Self::DiskReadOnly)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Error {
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Says which file, model or step the message is about.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.code, format!("{subject}: {}", self.message))
    }

    pub fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{NotFound, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let code = match error.kind() {
            NotFound => Code::FileMissing,
            PermissionDenied => Code::PermissionDenied,
            StorageFull | QuotaExceeded => Code::DiskFull,
            ReadOnlyFilesystem => Code::DiskReadOnly,
            _ => Code::IoFailed,
        };
        Self::new(code, error.to_string())
    }
}

pub trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> AtPath<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().about(path.display()))
    }
}

macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::base::Error::new($crate::base::Code::$code, format!($($message)+))
    };
}

macro_rules! fail {
    ($($error:tt)+) => { return Err(error!($($error)+)) };
}
