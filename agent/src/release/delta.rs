//! The bytes of a patch: how one file is made from another.
//!
//! zstd needs all that it refers to in memory, so a file is patched in pieces, each against one window of the base.
//! A piece is the window's offset (8 bytes), the length of a zstd frame (4 bytes), both little-endian, and the frame.

use crate::base::control::Control;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::FileExt;
use zstd_safe::{CCtx, CParameter, DCtx};

/// The format fixes both sizes. With a frame, they are all the memory that applying a patch takes.
const PIECE: u64 = 16 << 20;
const WINDOW: u64 = 64 << 20;
/// Reaches from the end of a piece to the start of its window.
const WINDOW_LOG: u32 = 27;

fn zstd_error(code: usize) -> io::Error {
    io::Error::other(zstd_safe::get_error_name(code))
}

fn read_part(file: &File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut part = vec![0; file.metadata()?.len().saturating_sub(offset).min(most) as usize];
    file.read_exact_at(&mut part, offset).map(|()| part)
}

/// Writes the patch, and returns false as soon as it would pass `limit` bytes.
pub fn write(base: &File, file: &File, limit: u64, patch: &mut impl Write) -> io::Result<bool> {
    let (base_size, size, mut written) = (base.metadata()?.len(), file.metadata()?.len(), 0);
    for start in (0..size).step_by(PIECE as usize) {
        // Weights keep their order, so what a piece has in common with the base lies about as far into it.
        let middle = ((start + PIECE / 2) as f64 / size as f64 * base_size as f64) as u64;
        let offset = middle.saturating_sub(WINDOW / 2).min(base_size.saturating_sub(WINDOW));
        let (window, piece) = (read_part(base, offset, WINDOW)?, read_part(file, start, PIECE)?);
        let (mut zstd, mut frame) =
            (CCtx::create(), Vec::with_capacity(zstd_safe::compress_bound(piece.len())));
        zstd.set_parameter(CParameter::WindowLog(WINDOW_LOG))
            .and_then(|_| zstd.set_parameter(CParameter::EnableLongDistanceMatching(true)))
            .and_then(|_| zstd.ref_prefix(&window))
            .and_then(|_| zstd.compress2(&mut frame, &piece))
            .map_err(zstd_error)?;
        let header = [&offset.to_le_bytes()[..], &(frame.len() as u32).to_le_bytes()].concat();
        written += (header.len() + frame.len()) as u64;
        if written > limit {
            return Ok(false);
        }
        patch.write_all(&header).and_then(|()| patch.write_all(&frame))?;
    }
    Ok(true)
}

/// Reads as the file of `size` bytes that a patch makes of its base. Only its hash can show that it is right.
pub struct Patched<'a, R> {
    base: &'a File,
    patch: R,
    size: u64,
    made: u64,
    piece: Cursor<Vec<u8>>,
    control: &'a Control,
}

impl<'a, R: Read> Patched<'a, R> {
    pub fn new(base: &'a File, patch: R, size: u64, control: &'a Control) -> Self {
        Self { base, patch, size, made: 0, piece: Cursor::default(), control }
    }

    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let (mut offset, mut length, mut frame) = ([0; 8], [0; 4], Vec::new());
        self.patch.read_exact(&mut offset).and_then(|()| self.patch.read_exact(&mut length))?;
        let length = (u32::from_le_bytes(length) as usize).min(zstd_safe::compress_bound(PIECE as usize));
        self.patch.by_ref().take(length as u64).read_to_end(&mut frame)?;
        let window = read_part(self.base, u64::from_le_bytes(offset), WINDOW)?;
        let (mut zstd, mut piece) = (DCtx::create(), vec![0; (self.size - self.made).min(PIECE) as usize]);
        let made = zstd.ref_prefix(&window).and_then(|_| zstd.decompress(&mut piece[..], &frame));
        if made.map_err(zstd_error)? < piece.len() {
            return Err(io::Error::other("a piece of the patch is too short"));
        }
        Ok(piece)
    }
}

impl<R: Read> Read for Patched<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 && self.made < self.size {
            self.control.check().map_err(|stop| io::Error::other(stop.message))?;
            self.control.report("applying a patch", self.made, Some(self.size));
            // The last piece is freed before the next is made.
            self.piece = Cursor::default();
            self.piece = Cursor::new(self.next_piece()?);
            self.made += self.piece.get_ref().len() as u64;
        }
        self.piece.read(into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    fn noise(seed: u64, size: u64) -> Vec<u8> {
        let mut bytes = vec![0; size as usize];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    fn apply(base: &File, patch: &[u8], size: usize) -> io::Result<Vec<u8>> {
        let mut made = Vec::new();
        Patched::new(base, patch, size as u64, &Control::default()).read_to_end(&mut made).map(|_| made)
    }

    #[test]
    fn a_file_of_several_pieces_is_made_again_from_what_has_moved() {
        let old = noise(1, PIECE + 300_000);
        let new = [&noise(2, 1001), &old[..5_000_000], &old[5_000_007..], &noise(3, 20_000)].concat();
        let (base, mut patch) = (file(&old), Vec::new());
        assert!(write(&base, &file(&new), PIECE / 100, &mut patch).unwrap());
        assert!(apply(&base, &patch, new.len()).unwrap() == new);
    }

    #[test]
    fn unrelated_files_give_no_patch_and_a_damaged_one_never_gives_too_much() {
        let (old, mut random) = (noise(1, 50_000), fastrand::Rng::with_seed(1));
        let (base, mut patch) = (file(&old), Vec::new());
        assert!(!write(&base, &file(&noise(2, 50_000)), 40_000, &mut patch).unwrap());
        assert!(write(&base, &file(&old[100..]), 1000, &mut patch).unwrap());
        for _ in 0..500 {
            let mut damaged = patch.clone();
            damaged[random.usize(..patch.len())] = random.u8(..);
            assert!(apply(&base, &damaged, 49_900).map_or(true, |made| made.len() == 49_900));
            assert!(apply(&base, &patch[..random.usize(..patch.len())], 49_900).is_err());
        }
    }
}
