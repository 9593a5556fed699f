//! What a key may sign.

keywords!(
    /// One thing that a key is trusted with.
    Role {
        /// Signs releases and supplements, and so new code.
        Release = "release",
        /// Signs desired state and questions, and passes a builder's plan on.
        Rollout = "rollout",
        /// A device's own key, whose plans the other devices of its class take.
        Builder = "builder",
        /// Signs trust updates.
        Root = "root",
    }
);

impl Role {
    /// What the keys under `[trust] keys` have.
    pub(crate) const OPERATOR: &[Self] = &[Self::Release, Self::Rollout];

    /// Any one of them will do. A kind of document that is not named here could carry code.
    pub(super) fn needed_for(kind: &str) -> &'static [Self] {
        match kind {
            "desired_state" | "question" => &[Self::Rollout],
            "trust_update" => &[Self::Root],
            // Only hints, since what a patch makes is checked against the release's hashes.
            "patches" => Self::OPERATOR,
            _ => &[Self::Release],
        }
    }
}
