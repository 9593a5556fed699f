//! What an operator asks of a rollout.

use super::hosting::Hosting;
use super::tally::Allowance;
use crate::base::{Name, Result, Span};
use crate::protocol::selector::Selector;

fn percent(text: &str) -> Result<u8> {
    let number = text.trim().trim_end_matches('%').parse().ok().filter(|percent| (1..=100).contains(percent));
    number.ok_or_else(|| error!(BadArguments, "a wave is a whole percentage from 1 to 100"))
}

/// A rollout's devices, files and steps. The comments are the `--help` text.
#[derive(clap::Args)]
pub struct Options {
    #[arg(skip)]
    pub select: Selector,
    /// Widen a withdrawn, halted or unfinished rollout without the steps that it had
    #[arg(long)]
    pub force: bool,
    /// Publish even if the host lacks the release's files, or no device trusts its key
    #[arg(long)]
    pub skip_checks: bool,
    /// Devices stop before the switch, until a rollout without this flag
    #[arg(long)]
    pub stage: bool,
    #[command(flatten)]
    pub hosting: Hosting,
    /// Devices that build for their class [default: those enrolled with --builder]
    #[arg(long = "builder", value_name = "ID", value_delimiter = ',', help_heading = "Steps")]
    pub builders: Vec<Name>,
    /// Every device builds for itself
    #[arg(long, conflicts_with = "builders", help_heading = "Steps")]
    pub no_builders: bool,
    /// One enrolled device of each class goes first; if it fails, the release is withdrawn
    #[arg(long, help_heading = "Steps")]
    pub canaries: bool,
    /// As --canaries, with this device for its class
    #[arg(long = "canary", value_name = "ID", value_delimiter = ',', help_heading = "Steps")]
    pub named_canaries: Vec<Name>,
    /// Go on if this class has no canary online
    #[arg(long, value_name = "CLASS", help_heading = "Steps")]
    pub no_canary_for: Vec<String>,
    /// Shares of the fleet to reach in turn, such as 10,50; the rest follows
    #[arg(long, value_name = "PERCENT", value_delimiter = ',', value_parser = percent, help_heading = "Steps")]
    pub waves: Vec<u8>,
    /// How long the canaries, and each wave, must stay well before the next
    #[arg(long, value_name = "TIME", default_value = "0s", help_heading = "Steps")]
    pub soak: Span,
    /// Halt once more devices than this have failed: a number, or a share of those reached
    #[arg(long, value_name = "N|N%", default_value = "5%", help_heading = "Steps")]
    pub max_failures: Allowance,
    /// How long each step may take
    #[arg(long, value_name = "TIME", default_value = "6h", help_heading = "Steps")]
    pub timeout: Span,
    /// Wait for the devices that are online, even with no canaries or waves
    #[arg(long, help_heading = "Steps")]
    pub wait: bool,
}

impl Options {
    pub(crate) fn has_canaries(&self) -> bool {
        self.canaries || !self.named_canaries.is_empty()
    }

    pub(super) fn has_waves(&self) -> bool {
        self.waves.iter().any(|percent| *percent < 100)
    }

    pub(super) fn is_watched(&self) -> bool {
        self.has_canaries() || self.wait || self.hosting.serve || !self.waves.is_empty()
    }
}
