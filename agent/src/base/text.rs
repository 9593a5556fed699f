//! Text as people save and type it.

use super::{AtPath, Error, Result};
use encoding_rs::UTF_8;
use std::char::REPLACEMENT_CHARACTER;
use std::{fmt::Display, fs::File, io::Read, path::Path};

pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(path).at(path)?;
    // Pipes and the kernel's files state no size, so the read is bounded too.
    if file.metadata().at(path)?.len() > limit
        || file.take(limit + 1).read_to_end(&mut bytes).at(path)? as u64 > limit
    {
        fail!(TooLarge, "{} is larger than the limit of {}", path.display(), super::Bytes(limit));
    }
    Ok(bytes)
}

pub fn read(path: &Path, limit: u64) -> Result<String> {
    Ok(decode(&read_bytes(path, limit)?))
}

/// UTF-8, or UTF-16 after a byte order mark, with `\n` for any line ending. What is neither becomes U+FFFD,
/// which suits logs. A value that is used or written back needs `read_exactly`.
pub fn decode(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// With its own line endings, and refused unless every character is as it was saved.
pub fn read_exactly(path: &Path, limit: u64) -> Result<String> {
    let bytes = read_bytes(path, limit)?;
    let (text, _, is_garbled) = UTF_8.decode(&bytes);
    if is_garbled {
        let line = text.lines().take_while(|line| !line.contains(REPLACEMENT_CHARACTER)).count() + 1;
        return Err(not_utf8().about(format!("line {line}"))).at(path);
    }
    Ok(text.into())
}

/// A password or a token, without the line ending that an editor adds.
pub fn read_secret(path: &Path) -> Result<String> {
    Ok(read_exactly(path, 64 << 10)?.trim_end_matches(['\r', '\n']).into())
}

pub(crate) fn not_utf8() -> Error {
    error!(BadConfig, "this is not UTF-8, but perhaps Windows-1252 (ANSI); save the file as UTF-8")
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// As in "a, b, c, d and 7 more".
pub(crate) fn some_of(items: &[impl Display]) -> String {
    const SHOWN: usize = 4;
    let named = join(items.iter().take(SHOWN), ", ");
    match items.len().saturating_sub(SHOWN) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

pub fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or_else(|| "unknown".into(), |value| value.to_string())
}

/// Docker and systemctl end a complaint with a line such as "See 'docker run --help'."
pub fn only_points_to_help(line: &str) -> bool {
    line.starts_with("See ") || line.starts_with("Run '")
}

/// Someone else's text, made short and safe for one line of a terminal or a status message.
pub fn excerpt(text: &str) -> String {
    const LIMIT: usize = 400;
    let mut characters = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let head: String = characters.by_ref().take(LIMIT).collect();
    if characters.next().is_some() { head + "…" } else { head }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_encodings_read_like_plain_text() {
        let text = "\u{feff}a = 1\r\né\r\n";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes), "a = 1\né\n");
        }
    }

    #[test]
    fn an_excerpt_cannot_steer_a_terminal() {
        assert_eq!(excerpt("a\x1b[2J\nb"), "a [2J b");
        assert_eq!(excerpt(&"é".repeat(999)).chars().count(), 401);
    }
}
