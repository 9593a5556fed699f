//! Walks protobuf fields in a file, seeking past whatever is not asked for.

use crate::base::{Bytes, Result};
use std::io::{BufRead, BufReader, Read, Seek};

const TEXT_LIMIT: u64 = 1 << 20;
/// Bounds what a hostile file can make the reader hold.
const MEMORY_LIMIT: u64 = 64 << 20;

/// A field's value, as far as its wire type tells.
#[derive(Clone, Copy)]
pub enum Value {
    Number(u64),
    /// A string or a nested message, which ends at this offset.
    Until(u64),
    Fixed,
}

/// A position in a protobuf file, and a count of the memory that was taken from it.
pub struct Reader<R> {
    source: BufReader<R>,
    position: u64,
    claimed: u64,
}

fn cut() -> crate::base::Error {
    error!(InvalidModel, "the file is cut short, or is not an ONNX model; copy or export it again")
}

impl<R: Read + Seek> Reader<R> {
    pub fn new(source: R) -> Self {
        Self { source: BufReader::new(source), position: 0, claimed: 0 }
    }

    fn varint(&mut self, end: u64) -> Result<u64> {
        // Most keys and lengths are one byte, and a large graph has half a million of them.
        if let Some(&byte @ ..0x80) = self.source.buffer().first().filter(|_| self.position < end) {
            self.source.consume(1);
            self.position += 1;
            return Ok(byte.into());
        }
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            if self.position >= end {
                break;
            }
            self.source.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(cut())
    }

    /// Calls `visit` with the number and value of each field up to `end`.
    pub fn fields(
        &mut self,
        end: u64,
        mut visit: impl FnMut(&mut Self, u64, Value) -> Result<()>,
    ) -> Result<()> {
        while self.position < end {
            let key = self.varint(end)?;
            let (value, next) = match key & 7 {
                _ if key >> 3 == 0 => return Err(cut()),
                0 => (Value::Number(self.varint(end)?), self.position),
                1 => (Value::Fixed, self.position + 8),
                5 => (Value::Fixed, self.position + 4),
                2 => {
                    let next = self.varint(end)?.saturating_add(self.position);
                    (Value::Until(next), next)
                }
                _ => return Err(cut()),
            };
            if next > end {
                return Err(cut());
            }
            visit(self, key >> 3, value)?;
            self.source.seek_relative((next - self.position) as i64)?;
            self.position = next;
        }
        Ok(())
    }

    pub fn remaining(&self, end: u64) -> u64 {
        end - self.position
    }

    /// Counts memory that the caller may keep.
    pub fn claim(&mut self, bytes: u64) -> Result<()> {
        self.claimed += bytes;
        if self.claimed > MEMORY_LIMIT {
            fail!(TooLarge, "the model's names and shapes take more than {}", Bytes(MEMORY_LIMIT));
        }
        Ok(())
    }

    pub fn text(&mut self, end: u64) -> Result<String> {
        let length = self.remaining(end);
        if length > TEXT_LIMIT {
            fail!(TooLarge, "a name in the model is longer than {}", Bytes(TEXT_LIMIT));
        }
        // Even an empty string takes room.
        self.claim(length + 32)?;
        let mut bytes = vec![0; length as usize];
        self.source.read_exact(&mut bytes)?;
        self.position = end;
        String::from_utf8(bytes).or_else(|invalid| {
            // Each replaced byte becomes three.
            self.claim(2 * length).map(|()| String::from_utf8_lossy(invalid.as_bytes()).into_owned())
        })
    }
}
