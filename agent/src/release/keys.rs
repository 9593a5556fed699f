//! Minisign keys and signatures. The `minisign` tool reads and writes the same files.

use super::signature::{self, Signature};
use crate::base::{AtPath, Digest, Error, Result, document::Document, durable, text};
use base64::{Engine, engine::general_purpose::STANDARD};
use minisign::{KeyPair, PublicKey, SecretKey, SecretKeyBox};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const SIGNATURE_LIMIT: u64 = 4096;

/// A document's exact bytes, and the signature over them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signed {
    pub text: String,
    pub signature: String,
}

impl Signed {
    pub fn id(&self) -> Digest {
        Digest::of(self.text.as_bytes())
    }

    /// The id of the key that claims to have signed it.
    pub fn signer(&self) -> Option<String> {
        Signature::parse(&self.signature).map(|signature| key_id(&signature.key_number))
    }
}

/// The key itself, without the comment line or whatever an editor added.
pub fn key_line(path: &Path) -> Result<String> {
    let text = text::read(path, SIGNATURE_LIMIT)?;
    let line =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("untrusted comment"));
    Ok(line.unwrap_or_default().into())
}

/// The public keys whose signatures count.
#[derive(Clone, Default)]
pub struct TrustedKeys(Vec<signature::PublicKey>);

impl TrustedKeys {
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        paths
            .iter()
            .try_fold(Self::default(), |keys, path| Ok(keys.and(Self::one(&key_line(path)?).at(path)?)))
    }

    pub fn one(base64: &str) -> Result<Self> {
        signature::PublicKey::parse(base64)
            .map(|key| Self(vec![key]))
            .ok_or_else(|| error!(BadKey, "not a public key; name the .pub file that `stoker key new` wrote"))
    }

    /// As `minisign` shows them.
    pub fn ids(&self) -> Vec<String> {
        self.0.iter().map(|key| key_id(&key.number)).collect()
    }

    pub fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    /// Whether the signature claims to be by one of these keys.
    pub fn knows_signer(&self, signed: &Signed) -> bool {
        signed.signer().is_some_and(|signer| self.ids().contains(&signer))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Nothing is parsed until the signature holds.
    pub fn open<T: Document>(&self, signed: &Signed) -> Result<T> {
        self.verify(signed, T::KIND)?;
        T::parse(signed.text.as_bytes())
    }

    pub fn verify(&self, signed: &Signed, kind: &str) -> Result<()> {
        if self.0.is_empty() {
            fail!(
                BadSignature,
                "no key is trusted, so no {kind} is accepted; add the operator's to [trust] keys"
            );
        }
        let signature = Signature::parse(&signed.signature)
            .ok_or_else(|| error!(BadSignature, "the signature of the {kind} is not a minisign signature"))?;
        let Some(key) = self.0.iter().find(|key| key.number == signature.key_number) else {
            fail!(
                BadSignature,
                "the {kind} is signed by key {}, which is not trusted here",
                key_id(&signature.key_number)
            );
        };
        if !key.has_signed(signed.text.as_bytes(), &signature) {
            fail!(BadSignature, "the {kind} was changed after it was signed");
        }
        Ok(())
    }
}

/// 128 bits of a public key's hash: short enough to read off a screen, and too long to match on purpose.
#[derive(Clone, Debug, PartialEq)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(public_base64: &str) -> Self {
        Self(Digest::of(public_base64.as_bytes()).to_string()[..32].into())
    }
}

impl std::str::FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.to_lowercase().replace(|c: char| c.is_whitespace() || "-:".contains(c), "");
        if digits.len() != 32 || !digits.chars().all(|c| c.is_ascii_hexdigit()) {
            fail!(
                BadArguments,
                "a fingerprint is 32 hexadecimal digits; `stoker identity` on the device shows it"
            );
        }
        Ok(Self(digits))
    }
}

impl std::fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&text::join((0..32).step_by(8).map(|start| &self.0[start..start + 8]), "-"))
    }
}
serde_as_text!(Fingerprint);

fn key_id(number: &[u8]) -> String {
    hex::encode_upper(number.iter().rev().copied().collect::<Vec<_>>())
}

/// An operator's or a device's secret key, unlocked.
#[derive(Clone)]
pub struct SigningKey {
    secret: SecretKey,
    public: PublicKey,
}

fn bad_key(cause: minisign::PError) -> crate::base::Error {
    error!(BadKey, "{cause}")
}

impl SigningKey {
    /// Writes `STEM.key` and `STEM.pub`, and returns their paths.
    pub fn create(stem: &Path, password: Option<String>) -> Result<(PathBuf, PathBuf)> {
        let (secret_path, public_path) = (stem.with_added_extension("key"), stem.with_added_extension("pub"));
        if secret_path.try_exists().at(&secret_path)? {
            fail!(BadArguments, "{} exists, and a key is never overwritten", secret_path.display());
        }
        let pair = match password {
            None => KeyPair::generate_unencrypted_keypair(),
            password => KeyPair::generate_encrypted_keypair(password),
        };
        let KeyPair { pk, sk } = pair.map_err(bad_key)?;
        let public = pk.to_box().map_err(bad_key)?.into_string();
        let secret = sk.to_box(Some("stoker secret key")).map_err(bad_key)?.into_string();
        durable::create_folder(durable::parent(stem), durable::PUBLIC_FOLDER)?;
        durable::write(&public_path, public.as_bytes(), durable::PUBLIC)?;
        durable::write(&secret_path, secret.as_bytes(), durable::SECRET)?;
        Ok((secret_path, public_path))
    }

    /// `password` is asked only if the key has one.
    pub fn load(path: &Path, password: impl FnOnce() -> Result<String>) -> Result<Self> {
        let line = key_line(path)?;
        // The first bytes name the algorithms: "EdSc" has a password, and "Ed" with two zeros has none.
        let secret = match line.get(..5).filter(|_| line.len() > 200) {
            Some("RWRTY") => {
                let password = password()?;
                let boxed = SecretKeyBox::from_string(&format!("untrusted comment: key\n{line}\n"));
                let opened = boxed.and_then(|key| key.into_secret_key(Some(password)));
                opened.map_err(|_| error!(BadKey, "the password is wrong"))
            }
            // Not through the crate's reader, which refuses the blank checksum that `minisign -W` writes.
            Some("RWQAA") => {
                SecretKey::from_bytes(&STANDARD.decode(&line).unwrap_or_default()).map_err(bad_key)
            }
            _ => Err(error!(BadKey, "not a secret key; name the .key file that `stoker key new` wrote")),
        };
        let secret = secret.at(path)?;
        Ok(Self { public: PublicKey::from_secret_key(&secret).map_err(bad_key)?, secret })
    }

    pub fn public_base64(&self) -> String {
        self.public.to_base64()
    }

    pub fn id(&self) -> String {
        key_id(self.public.keynum())
    }

    pub fn as_trusted(&self) -> TrustedKeys {
        TrustedKeys(Vec::from_iter(signature::PublicKey::parse(&self.public_base64())))
    }

    pub fn sign(&self, text: String) -> Result<Signed> {
        let signature = minisign::sign(
            Some(&self.public),
            &self.secret,
            text.as_bytes(),
            Some("stoker"),
            Some("signed by stoker"),
        );
        Ok(Signed { signature: signature.map_err(bad_key)?.into_string(), text })
    }
}
