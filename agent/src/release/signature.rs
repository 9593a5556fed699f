//! Checks minisign signatures. The `minisign` crate panics on some malformed ones, which anyone who
//! can publish could send, and is too slow for a fleet's reports.

use crate::base::text;
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::signature::{ED25519, UnparsedPublicKey};

/// Begins the comment of a signature that carries a builder's.
const BUILDER_COMMENT: &str = "stoker builder ";

/// By which a signature names its key.
pub type KeyNumber = [u8; 8];

/// As `minisign` shows it.
pub fn key_id(number: &[u8]) -> String {
    hex::encode_upper(number.iter().rev().copied().collect::<Vec<_>>())
}

/// The comment that carries the signature in `file`, which must have been parsed.
pub fn builder_comment(file: &str) -> String {
    format!("{BUILDER_COMMENT}{}", file.trim().lines().nth(1).unwrap_or_default().trim())
}

/// Base64 of two letters for the algorithm, the key's number, and `N` bytes.
fn split<const N: usize>(line: &str) -> Option<([u8; 2], KeyNumber, [u8; N])> {
    let bytes = STANDARD.decode(line.trim()).ok()?;
    let (algorithm, rest) = bytes.split_first_chunk()?;
    let (number, rest) = rest.split_first_chunk()?;
    Some((*algorithm, *number, rest.try_into().ok()?))
}

/// An Ed25519 key, with its number.
#[derive(Clone, PartialEq)]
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
    /// Nothing in the "trusted comment" is believed, so its own signature must only be whole.
    pub fn parse(file: &str) -> Option<Self> {
        let file = text::decode(file.as_bytes());
        let [_, signature, _, of_comment] = file.trim().lines().take(5).collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_whole = STANDARD.decode(of_comment.trim()).is_ok_and(|bytes| bytes.len() == 64);
        Self::of_line(signature).filter(|_| is_whole)
    }

    /// The second signature over the same document, which a plan that was passed on has in its comment.
    pub fn of_builder(file: &str) -> Option<Self> {
        let file = text::decode(file.as_bytes());
        Self::of_line(file.trim().lines().nth(2)?.split_once(BUILDER_COMMENT)?.1)
    }

    fn of_line(line: &str) -> Option<Self> {
        let (algorithm, key_number, bytes) = split(line)?;
        matches!(&algorithm, b"Ed" | b"ED").then_some(Self {
            key_number,
            is_of_hash: algorithm == *b"ED",
            bytes,
        })
    }

    pub fn signer(&self) -> String {
        key_id(&self.key_number)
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
