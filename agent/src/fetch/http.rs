//! One HTTP request for the rest of a file, from a server that may answer anything.

use super::{Setback, encoding::Decoder, sink::Sink};
use crate::base::control::Control;
use crate::base::url::{Url, parse_url, shown};
use crate::base::{Result, Span, text};
use crate::config::Fetch;
use crate::model::looks_like_web_page;
use crate::net::http::{Client, Route};
use jiff::{Timestamp, fmt::rfc2822, fmt::strtime, tz::TimeZone};
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_RANGE, DATE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE,
    RETRY_AFTER,
};
use reqwest::{Method, Response, StatusCode};

/// A file that changed less than this before it was sent may change again under the same date.
const DATE_SETTLES_IN_SECONDS: i64 = 60;

/// Without a version, Azure Blob Storage answers as it did in 2009, when a range needed an end.
const AZURE_VERSION: (&str, &str) = ("x-ms-version", "2020-10-02");

/// Asks HTTP hosts for one file.
pub struct Puller<'a> {
    client: Client<'a>,
    settings: &'a Fetch,
    /// Identifies the version of a file whose hash is unknown, and holds only for that URL.
    validator: Option<(Url, Validator)>,
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok().map(str::trim)
}

/// What a 206 answer holds.
#[derive(Debug, PartialEq)]
struct Part {
    start: u64,
    /// Of the whole file.
    size: Option<u64>,
}

impl Part {
    /// From `bytes 100-199/200` or `bytes 100-199/*`.
    fn parse(content_range: &str) -> Option<Self> {
        let (unit, rest) = content_range.split_once(' ')?;
        let (range, size) = rest.split_once('/')?;
        let (first, last) = range.split_once('-')?;
        let (start, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
        let size = if size == "*" { None } else { Some(size.parse().ok()?) };
        let is_valid =
            unit.eq_ignore_ascii_case("bytes") && start <= last && size.is_none_or(|size| last < size);
        is_valid.then_some(Self { start, size })
    }
}

/// A header that changes whenever the file's bytes do, which is what `If-Range` needs.
struct Validator {
    name: HeaderName,
    value: String,
}

impl Validator {
    fn of(response: &Response) -> Option<Self> {
        let (name, is_strong) = match header(response, ETAG) {
            Some(tag) => (ETAG, !tag.starts_with("W/")),
            None => {
                let age = date(response, DATE)? - date(response, LAST_MODIFIED)?;
                (LAST_MODIFIED, age >= DATE_SETTLES_IN_SECONDS)
            }
        };
        let value = header(response, name.clone()).filter(|_| is_strong)?.into();
        Some(Self { name, value })
    }

    /// Some servers and caches heed `Range`, but not `If-Range`.
    fn is_contradicted_by(&self, response: &Response) -> bool {
        header(response, self.name.clone()).is_some_and(|value| value != self.value)
    }
}

/// Seconds since 1970, from any of the three forms that HTTP allows.
fn parse_date(text: &str) -> Option<i64> {
    let obsolete = |form| {
        let time = strtime::parse(form, text).ok()?.to_datetime().ok()?;
        TimeZone::UTC.to_timestamp(time).ok()
    };
    (rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
        .or_else(|| ["%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"].into_iter().find_map(obsolete))
        .map(Timestamp::as_second)
}

fn date(response: &Response, name: HeaderName) -> Option<i64> {
    parse_date(header(response, name)?)
}

fn retry_after(response: &Response) -> Option<Span> {
    // A date is measured against the server's own clock, since this one may be wrong.
    let until_date = || (date(response, RETRY_AFTER)? - date(response, DATE)?).try_into().ok();
    header(response, RETRY_AFTER)?.parse().ok().or_else(until_date).map(Span::seconds)
}

fn decoder(response: &Response) -> Result<Decoder> {
    Decoder::for_header(header(response, CONTENT_ENCODING).unwrap_or_default())
}

fn refusal(response: &Response) -> Setback {
    let status = response.status();
    let error = match status.as_u16() {
        404 | 410 => error!(FileMissing, "the server has no such file ({status})"),
        403 => error!(
            AccessDenied,
            "access was refused ({status}); a token or a presigned link may have expired, \
             or the file may be missing, for which S3 gives this answer too"
        ),
        401 | 407 => error!(
            AccessDenied,
            "access was refused ({status}); a token or a presigned link may have expired"
        ),
        _ => error!(DownloadFailed, "the server answered {status}"),
    };
    Setback { error, retry_after: retry_after(response).unwrap_or_default() }
}

impl<'a> Puller<'a> {
    pub fn new(settings: &'a Fetch, control: &'a Control) -> Result<Self> {
        let client = Client::new(
            &settings.tls,
            Route::Outward(settings.proxy.as_deref()),
            settings.stall_after,
            control,
        )?;
        Ok(Self { client, settings, validator: None })
    }

    pub fn pull(&mut self, url: &Url, sink: &mut dyn Sink) -> Result<(), Setback> {
        self.transfer(url, sink)
            .map_err(|setback| Setback { error: setback.error.about(shown(url)), ..setback })
    }

    /// A token goes only to the origin that it is for, whatever URL a release or a redirect names.
    fn token_for(&self, url: &Url) -> Result<Option<String>> {
        for (origin, token_file) in &self.settings.token_files {
            if parse_url(origin)?.origin() == url.origin() {
                return Ok(Some(text::read_secret(token_file)?.trim().into()));
            }
        }
        Ok(None)
    }

    fn ask(&self, url: &Url, from: u64) -> Result<Response> {
        // Without this header, a server is free to compress.
        let request = self.client.request(Method::GET, url).header(ACCEPT_ENCODING, "identity");
        let mut request = request.header(AZURE_VERSION.0, AZURE_VERSION.1);
        if from > 0 {
            request = request.header(RANGE, format!("bytes={from}-"));
            if let Some((_, validator)) = &self.validator {
                request = request.header(IF_RANGE, &validator.value);
            }
        }
        self.client.send_with_tokens(request, |url| self.token_for(url))
    }

    fn transfer(&mut self, url: &Url, sink: &mut dyn Sink) -> Result<(), Setback> {
        self.validator.take_if(|(its_url, _)| its_url != url);
        if sink.offset() > 0 && !sink.knows_hash() && self.validator.is_none() {
            sink.restart()?;
        }
        let mut response = self.ask(url, sink.offset())?;
        // A range of a compressed object, or of another version of the file, does not go on from what is held.
        let is_foreign = response.status() == StatusCode::PARTIAL_CONTENT
            && (!decoder(&response)?.is_identity()
                || self.validator.as_ref().is_some_and(|(_, held)| held.is_contradicted_by(&response)));
        // After a refused range, the whole answer shows whether the file or the server is at fault.
        if is_foreign || response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            response = self.ask(url, 0)?;
        }
        let part = header(&response, CONTENT_RANGE)
            .filter(|_| response.status() == StatusCode::PARTIAL_CONTENT)
            .and_then(Part::parse);
        let (start, size) = match (response.status(), &part) {
            (StatusCode::OK, _) => (0, response.content_length()),
            (_, Some(part)) if part.start <= sink.offset() && !is_foreign => (part.start, part.size),
            (StatusCode::PARTIAL_CONTENT, _) => {
                return Err(error!(DownloadFailed, "the server sent another range than was asked for").into());
            }
            _ => return Err(refusal(&response)),
        };
        let mut decoder = decoder(&response)?;
        let size = size.filter(|_| decoder.is_identity());
        let mut position = start;
        loop {
            let piece = self.client.chunk(&mut response)?;
            let piece = piece.as_ref().map(AsRef::as_ref);
            decoder.decode(piece, |bytes| {
                if position == start && !bytes.is_empty() {
                    self.begin(url, &response, Part { start, size }, bytes, sink)?;
                }
                // A server that ignores Range sends everything. What is held is kept, in case this breaks earlier.
                let held = sink.offset().saturating_sub(position).min(bytes.len() as u64);
                position += bytes.len() as u64;
                sink.append(&bytes[held as usize..])
            })?;
            let Some(piece) = piece else { break };
            sink.count(piece.len() as u64)?;
        }
        if position == start {
            self.begin(url, &response, Part { start, size }, &[], sink)?;
        }
        // A server may send less than was asked for, and the rest then takes another request.
        if part.is_some() && size.or(sink.size()).is_none_or(|size| sink.offset() < size) {
            return Err(error!(DownloadFailed, "the server sent only a part of the file").into());
        }
        Ok(())
    }

    /// Looks at the first bytes of an answer, before anything that is held is given up for it.
    fn begin(
        &mut self,
        url: &Url,
        response: &Response,
        part: Part,
        first: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        // A side file may really be a page, and then it has the size that the release gives.
        if part.start == 0 && looks_like_web_page(first) && (part.size.is_none() || part.size != sink.size())
        {
            fail!(WebPage, "a web page came in place of the file; the host or the network may want a login");
        }
        if !sink.knows_hash() && part.start == 0 {
            sink.restart()?;
            self.validator = Validator::of(response).map(|validator| (url.clone(), validator));
        }
        part.size.map_or(Ok(()), |size| sink.expect_size(size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_range_of_bytes_is_a_part() {
        assert_eq!(Part::parse("Bytes 5-9/10"), Some(Part { start: 5, size: Some(10) }));
        assert_eq!(Part::parse("bytes 5-5/*"), Some(Part { start: 5, size: None }));
        for invalid in ["bytes 5-4/10", "bytes 5-10/10", "bytes */10", "bytes 5-9/x", "lines 5-9/10"] {
            assert_eq!(Part::parse(invalid), None, "{invalid}");
        }
    }

    #[test]
    fn all_three_forms_of_a_date_are_read() {
        for text in
            ["Fri, 02 Jan 1970 00:00:07 GMT", "Friday, 02-Jan-70 00:00:07 GMT", "Fri Jan  2 00:00:07 1970"]
        {
            assert_eq!(parse_date(text), Some(86_407), "{text}");
        }
    }
}
