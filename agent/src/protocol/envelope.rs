//! A signed document as one JSON message. The signature covers the exact bytes of `document`.

use crate::base::document::Document;
use crate::base::{Bytes, Result, document};
use crate::release::keys::{Signed, SigningKey};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// AWS IoT's limit.
pub const SIZE_LIMIT: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    document: &'a RawValue,
    signature: String,
}

fn check_size(size: usize) -> Result<()> {
    if size > SIZE_LIMIT {
        fail!(TooLarge, "the message has {}, and the limit is 128 KiB", Bytes(size as u64));
    }
    Ok(())
}

pub fn seal(signed: &Signed) -> Result<Vec<u8>> {
    let document = serde_json::from_str(&signed.text).map_err(|cause| error!(BadDocument, "{cause}"))?;
    let payload = document::compact(&Envelope { document, signature: signed.signature.clone() });
    check_size(payload.len()).map(|()| payload)
}

pub fn sign(key: &SigningKey, document: &impl Document) -> Result<Vec<u8>> {
    seal(&key.sign(String::from_utf8_lossy(&document.to_compact()).into())?)
}

pub fn unseal(payload: &[u8]) -> Result<Signed> {
    check_size(payload.len())?;
    let envelope: Envelope = serde_json::from_slice(payload)
        .map_err(|_| error!(BadSignature, "the message is not a signed document"))?;
    Ok(Signed { text: envelope.document.get().into(), signature: envelope.signature })
}
