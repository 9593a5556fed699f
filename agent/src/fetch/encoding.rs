//! Undoes `Content-Encoding`. Object stores send an object as it was uploaded, whatever the client accepts.

use crate::base::{Result, text};
use flate2::write::MultiGzDecoder;
use std::io::Write;

/// Deflate grows by at most about a thousand times, so this much at a time bounds the memory.
const STEP: usize = 4 << 10;

/// Turns the pieces of a body into those of the file.
pub(super) enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
}

fn damaged(cause: std::io::Error) -> crate::base::Error {
    error!(DownloadFailed, "the server says that it sent gzip, but that cannot be unpacked: {cause}")
}

impl Decoder {
    /// Stores also echo words that mean nothing, such as `aws-chunked` or `UTF-8`, and the hash decides then.
    pub fn for_header(content_encoding: &str) -> Result<Self> {
        let has = |names: &[&str]| {
            content_encoding.split(',').any(|word| names.contains(&&*word.trim().to_ascii_lowercase()))
        };
        if has(&["br", "zstd", "deflate", "compress"]) {
            let header = text::excerpt(content_encoding);
            fail!(
                DownloadFailed,
                "the server sends Content-Encoding: {header}; store the files uncompressed"
            );
        }
        let is_gzip = has(&["gzip", "x-gzip"]);
        Ok(if is_gzip { Self::Gzip(MultiGzDecoder::new(Vec::new()).into()) } else { Self::Identity })
    }

    pub fn is_identity(&self) -> bool {
        matches!(self, Self::Identity)
    }

    /// `piece` is `None` at the body's end.
    pub fn decode(&mut self, piece: Option<&[u8]>, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Self::Gzip(gzip) = self else { return piece.map_or(Ok(()), take) };
        let Some(piece) = piece else {
            return gzip.try_finish().map_err(damaged).and_then(|()| take(gzip.get_ref()));
        };
        piece.chunks(STEP).try_for_each(|step| {
            gzip.write_all(step).and_then(|()| gzip.flush()).map_err(damaged)?;
            take(&std::mem::take(gzip.get_mut()))
        })
    }
}
