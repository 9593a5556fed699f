//! How an editor saved a text, so that it is written back the same way.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

/// A file's byte order mark and line ending.
pub struct Style {
    mark: Option<&'static Encoding>,
    line_ending: &'static str,
}

impl Style {
    /// `text` is `bytes`, decoded. Of mixed line endings, the commonest counts.
    pub fn of(bytes: &[u8], text: &str) -> Self {
        let both = text.matches("\r\n").count();
        let alone = |end| text.matches(end).count() - both;
        let endings = [(alone('\r'), "\r"), (both, "\r\n"), (alone('\n'), "\n")];
        Self {
            mark: Encoding::for_bom(bytes).map(|(encoding, _)| encoding),
            line_ending: endings.into_iter().max_by_key(|(count, _)| *count).map_or("\n", |(_, end)| end),
        }
    }

    /// `encoding_rs` reads UTF-16, but does not write it.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let text = self.mark.map_or("", |_| "\u{feff}").to_owned() + &text.replace('\n', self.line_ending);
        match self.mark {
            Some(mark) if mark == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Some(mark) if mark == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into(),
        }
    }
}
