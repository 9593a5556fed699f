//! How one line of a log is read, whichever program wrapped TensorRT's message.

/// How grave a line says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    Info,
    Warning,
    Error,
    /// The shell's and the loader's lines, and the later lines of a long message.
    Unmarked,
}

impl Severity {
    /// The first tag counts, since a warning may quote an error.
    pub fn of(line: &str) -> Self {
        let tagged = word_starts(line).find_map(|rest| match rest {
            // trtexec's `[E]`, ONNX Runtime's `[E:`, and Triton's `E0412 `.
            [b'[', letter, b']' | b':', ..] => Self::of_letter(*letter),
            [letter, b'0' | b'1', b'0'..=b'9', b'0'..=b'3', b'0'..=b'9', b' ', ..] => {
                Self::of_letter(*letter)
            }
            [b'A'..=b'Z' | b'[', ..] => {
                WORDS.iter().find(|(word, _)| rest.starts_with(word.as_bytes())).map(|tag| tag.1)
            }
            _ => None,
        });
        match tagged {
            // Where two streams are merged, an error can land in the middle of a line.
            Some(Self::Info) if line.contains("] [E] ") => Self::Error,
            Some(severity) => severity,
            None if line.contains("Warning: ") => Self::Warning,
            None if line.contains("Error: ") || line.contains("Exception: ") => Self::Error,
            None => Self::Unmarked,
        }
    }

    fn of_letter(letter: u8) -> Option<Self> {
        match letter {
            b'V' | b'I' => Some(Self::Info),
            b'W' => Some(Self::Warning),
            b'E' | b'F' | b'!' => Some(Self::Error),
            _ => None,
        }
    }
}

#[rustfmt::skip]
const WORDS: &[(&str, Severity)] = &[
    ("ERROR", Severity::Error), ("FATAL", Severity::Error), ("CRITICAL", Severity::Error), ("BUG]", Severity::Error),
    ("[error]", Severity::Error), ("Error Code", Severity::Error), ("Error[", Severity::Error),
    ("WARN", Severity::Warning), ("[warn", Severity::Warning),
    ("INFO", Severity::Info), ("VERBOSE", Severity::Info), ("DEBUG", Severity::Info), ("[info]", Severity::Info),
];

/// The rest of the line from each place that is not inside a word.
pub(super) fn word_starts(line: &str) -> impl Iterator<Item = &[u8]> {
    let bytes = line.as_bytes();
    let is_inside =
        |at: usize| at > 0 && bytes[at - 1].is_ascii_alphabetic() && bytes[at].is_ascii_alphabetic();
    (0..bytes.len()).filter(move |at| !is_inside(*at)).map(|at| &bytes[at..])
}

/// A log that was saved from a terminal keeps its colours.
pub(super) fn without_colours(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        text + piece
            .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
            .strip_prefix('m')
            .unwrap_or(piece)
    })
}

/// Whether a shell says here that its child ended so, as in `run.sh: line 3: 812 Killed  trtexec`.
pub(super) fn shell_says(line: &str, word: &str) -> bool {
    line.contains(word) && line.split_whitespace().any(|found| found == word)
}

/// The operator or plugin that the parser says it is working on.
pub(super) fn operator_named_in(line: &str) -> Option<&str> {
    const BEFORE_A_NAME: [&str; 6] = [
        "could not find plugin",
        "Cannot find plugin",
        "registered for op",
        "operator: ",
        "op_type:",
        "While parsing node number ",
    ];
    let (_, rest) =
        BEFORE_A_NAME.iter().find_map(|mark| line.contains(mark).then(|| line.split_once(mark))?)?;
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || " :[\"'".contains(c));
    rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().filter(|name| !name.is_empty())
}
