//! A builder's plan that a controller passes on. A plan is code, so the controller's signature alone is not enough.
//!
//! The builder signs the very bytes of the supplement. Its signature rides in the comment of the controller's, so
//! a release's folder has no new file, and a device that knows no roles reads it as any other supplement.

use super::keys::{Signed, TrustedKeys};
use super::{Manifest, Role, Supplement, signature::Signature};
use crate::base::{Result, document::Document};

impl TrustedKeys {
    /// Opens a supplement that a release key signed, or that a rollout key passed on from a builder.
    pub fn open_supplement(&self, signed: &Signed, manifest: &Manifest) -> Result<Supplement> {
        if self.verify_as(&[Role::Rollout], signed, Supplement::KIND).is_err() {
            return self.open(signed);
        }
        self.open(signed).or_else(|_| self.open_builders_plan(signed, manifest))
    }

    /// Goes by the builder's signature alone, whoever passed the plan on.
    pub(super) fn open_builders_plan(&self, signed: &Signed, manifest: &Manifest) -> Result<Supplement> {
        let Some(signature) = Signature::of_builder(&signed.signature) else {
            fail!(BadSignature, "the supplement has the signature of neither a release key nor a builder");
        };
        if Some(signature.signer()) == signed.signer() {
            fail!(BadSignature, "the supplement was built and passed on by the same key");
        }
        self.check(&[Role::Builder], &signed.text, &signature, "builder's plan")?;
        let supplement = Supplement::parse(signed.text.as_bytes())?;
        let Some(variant) = manifest.variant_for(&supplement.class) else {
            fail!(
                BadSignature,
                "the release has no ONNX for {}, so no builder made this",
                supplement.class.name()
            );
        };
        if supplement.plan.as_ref().is_some_and(|plan| plan.plugins != variant.recipe.plugins) {
            fail!(BadSignature, "a builder's plan may have no plugins but those of its release");
        }
        Ok(supplement)
    }
}
