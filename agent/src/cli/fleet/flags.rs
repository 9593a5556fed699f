//! The flags that several `fleet` commands share. The comments are the `--help` text.

use crate::base::{Name, Result};
use crate::config::parse_label;
use crate::protocol::selector::Selector;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Key {
    /// The operator's secret key
    #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
    pub key: PathBuf,
    /// Publish even if no device trusts the key
    #[arg(long)]
    pub skip_checks: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Which devices (default: all)")]
pub struct Select {
    /// Only devices with this label; with several, all of them
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(Name, String)>,
    /// Only this class, where * stands for any text; with several, any of them
    #[arg(long, value_name = "CLASS")]
    class: Vec<String>,
    /// Only these devices; a rule for them lasts until the next rollout to all
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    id: Vec<Name>,
}

impl Select {
    pub fn to_selector(&self) -> Result<Selector> {
        let mut selector = Selector { classes: self.class.clone(), ..Selector::of_ids(self.id.clone()) };
        for (key, value) in &self.label {
            if selector.labels.insert(key.clone(), value.clone()).is_some() {
                fail!(BadArguments, "no device has the label {key} twice; use one command for each value");
            }
        }
        Ok(selector)
    }
}
