//! Each command's result, for people and for scripts.

use crate::base::{Error, Name, Result, text};
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

pub struct Output {
    json: Value,
    is_printed: bool,
    text: String,
    /// A command can have something to show and still have failed.
    failure: Option<Error>,
}

impl Output {
    pub fn new(json: impl Serialize, text: impl Into<String>) -> Result<Self> {
        Ok(Self { json: json!(json), is_printed: false, text: text.into(), failure: None })
    }

    /// Prints a success for `--json` at once, where a tree of values would take too much memory.
    pub fn streamed(json: &impl Serialize) -> Result<Self> {
        let mut out = std::io::BufWriter::new(std::io::stdout().lock());
        let written = serde_json::to_writer_pretty(&mut out, json)
            .map_err(Into::into)
            .and_then(|()| writeln!(out))
            .and_then(|()| out.flush());
        Ok(Self { is_printed: true, ..Self::new((), "")? }.failing(write_failure(written)))
    }

    /// One command's results for several models, as `models`. It fails as the first of them does.
    pub fn of_models(results: impl Iterator<Item = (Name, Result<Self>)>) -> Result<Self> {
        let (mut models, mut lines, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (name, result) in results {
            let Self { mut json, text, failure, .. } = result
                .or_else(|error| Self::new(json!({"name": name}), "").map(|it| it.failing(Some(error))))?;
            json["error"] = json!(failure);
            models.push(json);
            lines.extend(text.lines().map(String::from));
            failures.extend(failure.map(|error| error.about(name)));
        }
        let failure = failures.first().map(|first| Error::new(first.code, text::join(&failures, "; ")));
        Ok(Self::new(json!({"models": models}), lines.join("\n"))?.failing(failure))
    }

    pub fn failing(self, failure: Option<Error>) -> Self {
        Self { failure, ..self }
    }
}

/// Text from a file or a device must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !"\n\t".contains(c), " ")
}

/// Prints what is `shown` so far, and asks. Without a terminal the answer is no, and `shown` is left to print.
pub fn confirm(shown: &mut String, question: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Ok(false);
    }
    write!(std::io::stderr(), "{}{question} [y/N] ", printable(&std::mem::take(shown)))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A closed pipe is the reader's choice, and no reason to panic as `println!` would.
fn write_failure(written: std::io::Result<()>) -> Option<Error> {
    let cause = written.err().filter(|cause| cause.kind() != std::io::ErrorKind::BrokenPipe)?;
    Some(Error::from(cause).about("standard output"))
}

pub fn finish(result: Result<Output>, as_json: bool) -> ExitCode {
    let Output { mut json, is_printed, text, failure } = result.unwrap_or_else(|error| Output {
        json: json!({}),
        is_printed: false,
        text: String::new(),
        failure: Some(error),
    });
    if let Some((error, fields)) = failure.as_ref().zip(json.as_object_mut()) {
        fields.insert("error".into(), json!(error));
    }
    let shown = if as_json { format!("{json:#}") } else { printable(&text) };
    let written = if shown.is_empty() || is_printed {
        Ok(())
    } else {
        writeln!(std::io::stdout(), "{}", shown.trim_end())
    };
    let unwritten = write_failure(written);
    if let Some(error) = unwritten.as_ref().or(failure.as_ref().filter(|_| !as_json || is_printed)) {
        let _ = writeln!(std::io::stderr(), "error ({}): {error}", error.code);
    }
    if failure.or(unwritten).is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Aligned columns. An empty `heading` is left out.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let heading = heading.iter().any(|title| !title.is_empty()).then(|| heading.map(String::from));
    let rows: Vec<_> = heading
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| cell.replace(char::is_control, " ")))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())));
        text::join(padded, "  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
