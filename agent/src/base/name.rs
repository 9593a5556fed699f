//! Names and paths that are safe in a file path, a topic and a URL.

use super::{Error, Result};
use std::{fmt, ops::Deref, path::Path, str::FromStr};

/// Names a model, version, runtime, app, fleet or device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl Name {
    pub fn default_name() -> Self {
        Self("default".into())
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim();
        let plain = name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !plain {
            fail!(
                UnsafePath,
                "{:?} is not a plain name; use up to 64 letters, digits, '.', '_' and '-', starting with a \
                 letter or digit",
                super::text::excerpt(text)
            );
        }
        Ok(Self(name.into()))
    }
}

/// A path that stays inside the folder that it is joined to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelativePath(String);

impl FromStr for RelativePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let escapes = text.starts_with(['/', '\\'])
            || text.get(1..3).is_some_and(|drive| drive == ":\\" || drive == ":/")
            || text.split(['/', '\\']).any(|part| part == "..");
        if escapes || parts.is_empty() || text.len() > 1024 || text.contains(char::is_control) {
            fail!(UnsafePath, "{:?} is not a path inside the model's folder", super::text::excerpt(text));
        }
        Ok(Self(parts.join("/")))
    }
}

macro_rules! reads_as_text {
    ($($type:ty),+) => {$(
        impl Deref for $type {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }
        impl AsRef<Path> for $type {
            fn as_ref(&self) -> &Path {
                self.0.as_ref()
            }
        }
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )+};
}
reads_as_text!(Name, RelativePath);
serde_as_text!(Name, "pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$");
serde_as_text!(RelativePath);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_reach_other_folders_topics_or_flags() {
        for bad in ["", "..", ".x", "a/b", "a+", "#", "-rf", "a b", "a\nb", "é", &"x".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert_eq!(&*" yolo_v8.1-n ".parse::<Name>().unwrap(), "yolo_v8.1-n");
    }

    #[test]
    fn paths_stay_inside_their_folder() {
        for bad in ["", ".", "/etc/passwd", "../w", "a/../../w", "..\\w", "C:\\w", "a\0b"] {
            assert!(bad.parse::<RelativePath>().is_err(), "{bad:?}");
        }
        assert_eq!(&*"./data//w..bin".parse::<RelativePath>().unwrap(), "data/w..bin");
    }
}
