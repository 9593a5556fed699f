//! Checks minisign signatures. The `minisign` crate panics on some malformed ones, which anyone who
//! can publish could send, and is too slow for a fleet's reports.

use crate::base::text;
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::signature::{ED25519, UnparsedPublicKey};

/// By which a signature names its key.
pub type KeyNumber = [u8; 8];

/// Base64 of two letters for the algorithm, the key's number, and `N` bytes.
fn split<const N: usize>(line: &str) -> Option<([u8; 2], KeyNumber, [u8; N])> {
    let bytes = STANDARD.decode(line.trim()).ok()?;
    let (algorithm, rest) = bytes.split_first_chunk()?;
    let (number, rest) = rest.split_first_chunk()?;
    Some((*algorithm, *number, rest.try_into().ok()?))
}

/// An Ed25519 key, with its number.
#[derive(Clone)]
pub struct PublicKey {
    pub number: KeyNumber,
    point: [u8; 32],
}

/// The part of a `.minisig` file that covers the document.
pub struct Signature {
    pub key_number: KeyNumber,
    /// Since minisign 0.10, the file's BLAKE2b hash is signed, and not the file.
    is_of_hash: bool,
    bytes: [u8; 64],
}

impl Signature {
    /// The "trusted comment" is never read, so its own signature must only be whole.
    pub fn parse(file: &str) -> Option<Self> {
        let file = text::decode(file.as_bytes());
        let [_, signature, _, of_comment] = file.trim().lines().take(5).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (algorithm, key_number, bytes) = split(signature)?;
        let is_whole = STANDARD.decode(of_comment.trim()).is_ok_and(|bytes| bytes.len() == 64);
        (is_whole && matches!(&algorithm, b"Ed" | b"ED")).then_some(Self {
            key_number,
            is_of_hash: algorithm == *b"ED",
            bytes,
        })
    }
}

impl PublicKey {
    pub fn parse(line: &str) -> Option<Self> {
        split(line)
            .filter(|(algorithm, ..)| algorithm == b"Ed")
            .map(|(_, number, point)| Self { number, point })
    }

    pub fn has_signed(&self, message: &[u8], signature: &Signature) -> bool {
        let hash = blake2b_simd::blake2b(message);
        let signed = if signature.is_of_hash { hash.as_bytes() } else { message };
        UnparsedPublicKey::new(&ED25519, &self.point).verify(signed, &signature.bytes).is_ok()
    }
}
