//! A child's output, kept within bounds however much it prints.

use crate::base::{Bytes, Result, text};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

const HEAD_LIMIT: usize = 128 << 10;
const TAIL_LIMIT: usize = 384 << 10;
pub const LINE_LIMIT: usize = 8 << 10;
const SAVED_LOG_LIMIT: u64 = 512 << 20;
const BLOCK_SIZE: u64 = 256 << 10;

/// The start and the end of a child's output.
#[derive(Default)]
pub struct Log {
    head: String,
    tail: VecDeque<String>,
    tail_size: usize,
    dropped: u64,
}

impl Log {
    pub fn push(&mut self, line: &str) {
        if self.head.len() < HEAD_LIMIT {
            self.head += line;
            self.head.push('\n');
            return;
        }
        self.tail_size += line.len() + 1;
        self.tail.push_back(format!("{line}\n"));
        while self.tail_size > TAIL_LIMIT {
            self.tail_size -= self.tail.pop_front().map_or(self.tail_size, |oldest| oldest.len());
            self.dropped += 1;
        }
    }

    pub fn text(&self) -> String {
        let gap =
            if self.dropped > 0 { format!("[{} lines left out]\n", self.dropped) } else { String::new() };
        self.tail.iter().fold(self.head.clone() + &gap, |text, line| text + line)
    }
}

pub fn check_size(size: u64) -> Result<()> {
    if size > SAVED_LOG_LIMIT {
        fail!(TooLarge, "the log is larger than {}; give its last part", Bytes(SAVED_LOG_LIMIT));
    }
    Ok(())
}

/// Reads a saved log in UTF-8 or UTF-16, with any line ending. A line longer than a block comes in pieces.
pub fn read_lines(source: impl Read, mut on_line: impl FnMut(&str)) -> Result<()> {
    let mut source = source.take(SAVED_LOG_LIMIT + 1);
    let mut decoded = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(&mut source));
    let mut block = Vec::new();
    while decoded.by_ref().take(BLOCK_SIZE).read_until(b'\n', &mut block)? > 0 {
        let text = String::from_utf8_lossy(&block);
        let text = text.strip_suffix('\n').unwrap_or(&text);
        text.strip_suffix('\r').unwrap_or(text).split('\r').for_each(&mut on_line);
        block.clear();
    }
    check_size(SAVED_LOG_LIMIT + 1 - source.limit())
}

/// TensorRT's distinct warnings, without their timestamps.
pub fn warnings(log: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    for line in log.lines() {
        let warning = ["[W] [TRT]", "[TensorRT] WARNING:"].iter().find_map(|mark| line.split_once(mark));
        warnings
            .extend(warning.map(|(_, warning)| text::excerpt(warning)).filter(|new| !warnings.contains(new)));
        if warnings.len() == 20 {
            break;
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_stay_whole_across_blocks_in_every_encoding() {
        let lines: Vec<_> = (0..50_000).map(|number| format!("línea {number}")).collect();
        let text = format!("\u{feff}{}", lines.join("\r\n"));
        let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [text.as_bytes(), &wide(u16::to_le_bytes), &wide(u16::to_be_bytes)] {
            let mut read = Vec::new();
            super::read_lines(bytes, |line| read.push(line.to_owned())).unwrap();
            assert!(read == lines);
        }
    }

    #[test]
    fn a_flood_keeps_its_start_and_its_end() {
        let mut log = super::Log::default();
        (0..500_000).for_each(|number| log.push(&format!("line {number}")));
        let text = log.text();
        assert!(text.starts_with("line 0\n") && text.ends_with("line 499999\n") && text.len() < 600 << 10);
    }
}
