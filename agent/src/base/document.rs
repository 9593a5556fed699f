//! JSON documents that state their kind and format version.

use super::{AtPath, Code, Result, durable, text};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use std::path::Path;

pub const SIZE_LIMIT: u64 = 4 << 20;

#[derive(Serialize)]
struct Tagged<'a, T> {
    kind: &'static str,
    format: u64,
    #[serde(flatten)]
    body: &'a T,
}

/// Serialising fails only for maps with keys that are not text, and no type here has one.
pub fn compact(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

/// A document's JSON, without its kind and format.
pub type Fields = Map<String, Value>;

/// Anything that is stored or sent. Every format up to `FORMAT` is read, and a newer one is refused.
pub trait Document: Serialize + DeserializeOwned {
    const KIND: &'static str;
    /// The newest format, which is the one that the type describes.
    const FORMAT: u64 = 1;

    /// The format that this value is written in: the oldest that says what it means.
    fn oldest_format(&self) -> u64 {
        Self::FORMAT
    }

    /// The one upgrade path: brings the fields of any format up to those of the newest.
    fn upgrade(_format: u64, _fields: &mut Fields) -> Result<()> {
        Ok(())
    }

    /// Rules that the types alone do not enforce.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn to_compact(&self) -> Vec<u8> {
        compact(&Tagged { kind: Self::KIND, format: self.oldest_format(), body: self })
    }

    fn to_pretty(&self) -> String {
        let tagged = Tagged { kind: Self::KIND, format: self.oldest_format(), body: self };
        serde_json::to_string_pretty(&tagged).unwrap_or_default() + "\n"
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let kind = Self::KIND;
        let invalid = |cause: serde_json::Error| {
            error!(BadDocument, "not a valid {kind} document: {}", text::excerpt(&cause.to_string()))
        };
        let mut fields: Fields = serde_json::from_slice(bytes).map_err(invalid)?;
        if fields.remove("kind").is_none_or(|stated| stated != kind) {
            fail!(BadDocument, "not a {kind} document");
        }
        match fields.remove("format").and_then(|format| format.as_u64()) {
            Some(format) if (1..=Self::FORMAT).contains(&format) => Self::upgrade(format, &mut fields)?,
            Some(format) if format > Self::FORMAT => {
                fail!(NewerFormat, "this {kind} document has format {format}; upgrade Stoker to read it")
            }
            _ => fail!(BadDocument, "this {kind} document states no known format"),
        }
        let document: Self = serde_json::from_value(fields.into()).map_err(invalid)?;
        document.check()?;
        Ok(document)
    }

    fn load(path: &Path) -> Result<Self> {
        Self::parse(&text::read_bytes(path, SIZE_LIMIT)?).at(path)
    }

    /// Never over a document of a newer format.
    fn save(&self, path: &Path, mode: u32) -> Result<()> {
        if let Some(newer) = Self::load(path).err().filter(|error| error.code == Code::NewerFormat) {
            return Err(newer);
        }
        durable::write(path, self.to_pretty().as_bytes(), mode)
    }
}
