//! `fleet pull`: its flags, whose comments are the `--help` text, and what it shows and asks.

use crate::base::{Result, text};
use crate::cli::output::confirm;
use crate::cli::{Context, Output, operator::signing_key};
use crate::fleet::pull::{Outcome, Pull};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Trust this secret key's signature too, beside the keys under [trust]
    #[arg(long, value_name = "FILE", env = "STOKER_KEY")]
    key: Option<PathBuf>,
    /// Take it without asking
    #[arg(long)]
    yes: bool,
    /// Show the difference, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

fn describe(outcome: &Outcome) -> String {
    let mut lines = Vec::new();
    for document in &outcome.documents {
        let whose = document.device.as_ref().map_or("The fleet".into(), ToString::to_string);
        let signer = text::or_unknown(document.signer.as_ref());
        lines.push(format!(
            "{whose} goes from generation {} to {}, signed by {signer}.",
            document.from, document.to
        ));
        for difference in &document.differences {
            let is_same = difference.before == difference.after;
            lines.push(format!("  {}{}", difference.subject, if is_same { ", in its details" } else { "" }));
            lines.extend(difference.before.iter().map(|line| format!("  - {line}")));
            lines.extend(difference.after.iter().map(|line| format!("  + {line}")));
        }
    }
    lines.extend(outcome.not_recovered.iter().map(|what| format!("Not recovered: {what}.")));
    lines.iter().map(|line| line.replace('\n', " ") + "\n").collect()
}

pub fn pull(context: &Context, args: &Args) -> Result<Output> {
    let pull = Pull::look(&context.config, args.key.as_deref().map(signing_key).transpose()?.as_ref())?;
    let (mut shown, is_news) = (describe(&pull.outcome), !pull.outcome.documents.is_empty());
    let (mut is_taken, mut failure) = (false, None);
    if is_news && !args.dry_run {
        is_taken = args.yes || confirm(&mut shown, "Take this into the fleet file?")?;
        if is_taken {
            pull.take(&context.config)?;
            shown += "The fleet file is updated; commit it.";
        } else {
            failure = Some(error!(
                Cancelled,
                "the fleet file is unchanged; --yes takes the difference without asking"
            ));
        }
    } else if !is_news {
        shown +=
            &format!("The fleet file has all that can be taken, at generation {}.", pull.outcome.generation);
    }
    let mut json = json!(pull.outcome);
    json["changed"] = is_taken.into();
    Ok(Output::new(json, shown)?.failing(failure))
}
