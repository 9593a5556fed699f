//! `install`: gives the order, and follows it.

use super::follow::Display;
use super::{Context, Output, air_gap, args::Install, orders::await_outcome, output::printable};
use crate::base::{Result, control::Progress};
use crate::daemon::outcome::{Goal, Ordered};
use crate::install::Installer;
use crate::release::bundle::Bundle;
use std::{cell::RefCell, io::Write};

pub fn install(context: &Context, args: &Install) -> Result<Output> {
    let Install { sources, together, name, version, sha256, stage, pace, flags } = args;
    let (agent, notes, mut display) = (&context.connector(), &RefCell::default(), Display::new(context));
    let (name, version) = (name.clone(), version.clone());
    let installer =
        Installer { agent, name, version, sha256: *sha256, flags, now: pace.now, stage: *stage, notes };
    let show = move |progress: &Progress| display.show(&progress.stage, &progress.stage, Some(progress));
    let (client, (model, status)) = match (together, &sources[..]) {
        (Some(set), _) => installer.install_together(set, sources)?,
        (None, [source]) => match Bundle::at(source)? {
            Some(bundle) => return air_gap::install(context, &installer, source, &bundle, pace.no_wait),
            None => installer.install(source, show)?,
        },
        (None, _) => fail!(BadArguments, "install takes one source, or several with --together NAME"),
    };
    for sentence in notes.borrow().sentences.iter().filter(|_| !context.json) {
        let _ = writeln!(std::io::stderr(), "{}", printable(sentence));
    }
    let goal = if *stage { Goal::Ready } else { Goal::Live };
    await_outcome(context, client, &Ordered::new(&model, &status, goal), status, pace.no_wait, &notes.take())
}
