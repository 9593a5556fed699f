//! What the trust updates come to on each device, going by its report.

use crate::fleet::census::Census;
use crate::protocol::{report::Report, trust::Chain};
use crate::release::{Role, keys::TrustedKeys};
use std::collections::BTreeSet;

keywords!(
    /// Where a device stands with the trust updates.
    Reach {
        Current = "current",
        /// It takes the rest when it next hears from the broker.
        Behind = "behind",
        /// It has an update that is not known here.
        Ahead = "ahead",
        /// None of its root keys has signed an update that it lacks.
        OtherRoot = "other_root",
        NoRoot = "no_root",
        /// Stoker 0.1.0.
        NoRoles = "no_roles",
    }
);

impl Reach {
    pub(super) fn of(report: &Report, chain: &Chain) -> Self {
        let Some((trust, held)) = report.trust.as_ref().and_then(|trust| Some((trust, trust.update?))) else {
            return if report.knows_roles() { Self::NoRoot } else { Self::NoRoles };
        };
        match held.cmp(&chain.number()) {
            std::cmp::Ordering::Equal => Self::Current,
            std::cmp::Ordering::Greater => Self::Ahead,
            _ if chain.signers_after(held).any(|signer| trust.root.contains(&signer)) => Self::Behind,
            _ => Self::OtherRoot,
        }
    }

    pub(super) fn follows(self) -> bool {
        matches!(self, Self::Current | Self::Behind)
    }
}

/// The ids of the keys that are meant to move rollouts and not to sign code: here, or on any enrolled device.
pub(super) fn controllers(keys: &TrustedKeys, census: &Census) -> BTreeSet<String> {
    let releasers = keys.only(Role::Release).ids();
    let reports = census.devices.values().filter_map(|device| device.verified_report()?.trust.as_ref());
    let on_devices = reports.flat_map(|trust| trust.rollout.iter().filter(|id| !trust.release.contains(id)));
    let all = keys.only(Role::Rollout).ids().into_iter().chain(on_devices.cloned());
    all.filter(|id| !releasers.contains(id)).collect()
}
