//! A child's output, kept within bounds however much it prints.

use crate::base::{Bytes, Result, text};
use std::{collections::VecDeque, io::Read};

const HEAD_LIMIT: usize = 128 << 10;
const TAIL_LIMIT: usize = 384 << 10;
pub const LINE_LIMIT: usize = 8 << 10;
const SAVED_LOG_LIMIT: u64 = 512 << 20;
const BLOCK_SIZE: usize = 256 << 10;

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

/// Reads a saved log in any encoding, a block at a time. A line longer than a block comes in pieces.
pub fn read_lines(mut source: impl Read, mut on_line: impl FnMut(&str)) -> Result<()> {
    let mut block = Vec::new();
    let mut size = source.by_ref().take(2).read_to_end(&mut block)? as u64;
    // Each block keeps the byte order mark in front, so that it decodes alone.
    let (mark, newline): (usize, &[u8]) = match block[..] {
        [0xff, 0xfe] => (2, b"\n\0"),
        [0xfe, 0xff] => (2, b"\0\n"),
        _ => (0, b"\n"),
    };
    loop {
        size += source.by_ref().take((BLOCK_SIZE - block.len()) as u64).read_to_end(&mut block)? as u64;
        check_size(size)?;
        let is_last = block.len() < BLOCK_SIZE;
        let last_newline = block.chunks(newline.len()).rposition(|unit| unit == newline);
        let end = last_newline.filter(|_| !is_last).map_or(block.len(), |unit| (unit + 1) * newline.len());
        text::decode(&block[..end]).lines().for_each(&mut on_line);
        if is_last {
            return Ok(());
        }
        block.drain(mark..end);
    }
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
