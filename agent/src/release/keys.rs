//! Minisign keys and signatures. The `minisign` tool reads and writes the same files.

use super::Role;
use super::signature::{self, Signature, key_id};
use crate::base::{AtPath, Digest, Error, Result, document::Document, durable, text};
use base64::{Engine, engine::general_purpose::STANDARD};
use minisign::{KeyPair, PublicKey, SecretKey, SecretKeyBox};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub const SIGNATURE_LIMIT: u64 = 4096;

/// A document's exact bytes, and the signature over them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
        Signature::parse(&self.signature).map(|signature| signature.signer())
    }
}

/// The key itself, without the comment line or whatever an editor added.
pub fn key_line(path: &Path) -> Result<String> {
    let text = text::read(path, SIGNATURE_LIMIT)?;
    let line =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("untrusted comment"));
    Ok(line.unwrap_or_default().into())
}

/// The public keys whose signatures count, once for each of their roles.
#[derive(Clone, Default)]
pub struct TrustedKeys(Vec<(signature::PublicKey, Role)>);

impl TrustedKeys {
    /// Each may sign releases and move rollouts.
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        paths
            .iter()
            .try_fold(Self::default(), |keys, path| Ok(keys.and(Self::one(&key_line(path)?).at(path)?)))
    }

    pub fn one(base64: &str) -> Result<Self> {
        signature::PublicKey::parse(base64)
            .map(|key| Self(Role::OPERATOR.iter().map(|role| (key.clone(), *role)).collect()))
            .ok_or_else(|| error!(BadKey, "not a public key; name the .pub file that `stoker key new` wrote"))
    }

    /// The same keys, with these roles in place of theirs.
    pub fn with_roles(mut self, roles: &[Role]) -> Self {
        self.0.dedup_by(|a, b| a.0 == b.0);
        Self(self.0.iter().flat_map(|(key, _)| roles.iter().map(|role| (key.clone(), *role))).collect())
    }

    /// The keys that have this role, without their others.
    pub(crate) fn only(&self, role: Role) -> Self {
        Self(self.0.iter().filter(|(_, its)| *its == role).cloned().collect())
    }

    pub(crate) fn has(&self, id: &str, role: Role) -> bool {
        self.0.iter().any(|(key, its)| *its == role && key_id(&key.number) == id)
    }

    /// As `minisign` shows them.
    pub fn ids(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.0.iter().filter(|(key, _)| seen.insert(key.number)).map(|(key, _)| key_id(&key.number)).collect()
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
        self.ids().len()
    }

    /// Nothing is parsed until the signature holds.
    pub fn open<T: Document>(&self, signed: &Signed) -> Result<T> {
        self.verify(signed, T::KIND)?;
        T::parse(signed.text.as_bytes())
    }

    /// The signer must have the role that this kind of document needs.
    pub fn verify(&self, signed: &Signed, kind: &str) -> Result<()> {
        self.verify_as(Role::needed_for(kind), signed, kind)
    }

    pub(super) fn verify_as(&self, roles: &[Role], signed: &Signed, kind: &str) -> Result<()> {
        if self.0.is_empty() {
            fail!(
                BadSignature,
                "no key is trusted, so no {kind} is accepted; add the operator's to [trust] keys"
            );
        }
        let signature = Signature::parse(&signed.signature)
            .ok_or_else(|| error!(BadSignature, "the signature of the {kind} is not a minisign signature"))?;
        self.check(roles, &signed.text, &signature, kind)
    }

    /// Whoever makes a key chooses its number, so a role goes with the key itself.
    pub(super) fn check(&self, roles: &[Role], text: &str, signature: &Signature, kind: &str) -> Result<()> {
        let named = || self.0.iter().filter(|(key, _)| key.number == signature.key_number);
        let entitled = || named().filter(|(_, its)| roles.contains(its));
        if entitled().any(|(key, _)| key.has_signed(text.as_bytes(), signature)) {
            return Ok(());
        }
        if entitled().next().is_some() {
            fail!(BadSignature, "the {kind} was changed after it was signed");
        }
        let role = text::join(roles, " or ");
        let lack =
            named().next().map_or("is not trusted".into(), |_| format!("does not have the {role} role"));
        fail!(BadSignature, "the {kind} is signed by key {}, which {lack} here", signature.signer())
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
        TrustedKeys::one(&self.public_base64()).unwrap_or_default()
    }

    pub fn sign(&self, text: String) -> Result<Signed> {
        self.sign_with_comment(text, "stoker")
    }

    /// Signs what a builder has signed, and keeps that signature within its own.
    pub fn countersign(&self, by_builder: &Signed) -> Result<Signed> {
        if by_builder.signer().is_none() {
            fail!(BadSignature, "the builder's signature is not a minisign signature");
        }
        self.sign_with_comment(by_builder.text.clone(), &signature::builder_comment(&by_builder.signature))
    }

    fn sign_with_comment(&self, text: String, comment: &str) -> Result<Signed> {
        let signature = minisign::sign(
            Some(&self.public),
            &self.secret,
            text.as_bytes(),
            Some(comment),
            Some("signed by stoker"),
        );
        Ok(Signed { signature: signature.map_err(bad_key)?.into_string(), text })
    }
}
