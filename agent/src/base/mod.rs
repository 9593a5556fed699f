//! Vocabulary that every other module uses.

#[macro_use]
pub mod error;
#[macro_use]
mod keywords;

pub mod clock;
pub mod control;
pub mod digest;
pub mod document;
pub mod durable;
pub mod heap;
pub mod name;
pub(crate) mod process;
pub mod text;
pub mod units;
pub mod url;
pub mod version;

pub use digest::{Digest, FileRef};
pub use error::{AtPath, Code, Error, Result};
pub use keywords::Word;
pub use name::{Name, RelativePath};
pub use units::{Bytes, Span};
pub use version::Version;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Every mutex here guards plain values that stay valid if a holder dies.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
