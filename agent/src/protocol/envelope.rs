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

/// The fleet's message may carry the trust updates beside its document, or before there is one. So they need no
/// topic of their own, arrive together with what their keys have signed, and are ignored by 0.1.0.
#[derive(Default, Serialize, Deserialize)]
struct WithTrust<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    document: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    trust: Vec<Envelope<'a>>,
}

impl<'a> Envelope<'a> {
    fn of(signed: &'a Signed) -> Result<Self> {
        let document = serde_json::from_str(&signed.text).map_err(|cause| error!(BadDocument, "{cause}"))?;
        Ok(Self { document, signature: signed.signature.clone() })
    }

    fn into_signed(self) -> Signed {
        Signed { text: self.document.get().into(), signature: self.signature }
    }
}

impl<'a> WithTrust<'a> {
    fn read(payload: &'a [u8]) -> Self {
        check_size(payload.len()).ok().and_then(|()| serde_json::from_slice(payload).ok()).unwrap_or_default()
    }
}

fn check_size(size: usize) -> Result<()> {
    if size > SIZE_LIMIT {
        fail!(TooLarge, "the message has {}, and the limit is 128 KiB", Bytes(size as u64));
    }
    Ok(())
}

pub fn seal(signed: &Signed) -> Result<Vec<u8>> {
    let payload = document::compact(&Envelope::of(signed)?);
    check_size(payload.len()).map(|()| payload)
}

pub fn sign(key: &SigningKey, document: &impl Document) -> Result<Vec<u8>> {
    seal(&key.sign(String::from_utf8_lossy(&document.to_compact()).into())?)
}

pub fn unseal(payload: &[u8]) -> Result<Signed> {
    check_size(payload.len())?;
    let envelope: Envelope = serde_json::from_slice(payload)
        .map_err(|_| error!(BadSignature, "the message is not a signed document"))?;
    Ok(envelope.into_signed())
}

/// The same message, with these trust updates in place of any that it had.
pub(crate) fn with_trust(payload: &[u8], updates: &[Signed]) -> Result<Vec<u8>> {
    let trust = updates.iter().map(Envelope::of).collect::<Result<_>>()?;
    let payload = document::compact(&WithTrust { trust, ..WithTrust::read(payload) });
    check_size(payload.len()).map(|()| payload)
}

pub fn trust_in(payload: &[u8]) -> Vec<Signed> {
    WithTrust::read(payload).trust.into_iter().map(Envelope::into_signed).collect()
}

pub(crate) fn holds_trust_alone(payload: &[u8]) -> bool {
    let message = WithTrust::read(payload);
    message.document.is_none() && !message.trust.is_empty()
}
