//! HTTP addresses, which may hold secrets.

use super::Result;
pub use url::Url;

pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        error!(BadArguments, "a URL is not valid; it must start with http:// or https:// and name a host")
    })
}

/// Without the password and the query, where presigned URLs keep their secret.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Appends a relative path as text, and keeps the query.
pub fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/'));
    }
    url
}

pub fn folder_of(file: &Url) -> Url {
    let mut url = file.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop();
    }
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_stays_text_and_secrets_stay_out_of_sight() {
        let base = parse_url("https://me:secret@host/models/?sig=secret").unwrap();
        let url = below(&base, "data/a b?#.bin");
        assert_eq!(url.query(), Some("sig=secret"));
        assert_eq!(shown(&url), "https://host/models/data/a%20b%3F%23.bin");
    }
}
