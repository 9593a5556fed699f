//! The jobs that talk to the apps.

use super::Job;
use crate::apps::announce::{Announcer, Placed};
use crate::base::{Name, Result, Span};
use crate::config::{App, Proof};
use crate::daemon::app_files;
use crate::reconcile::outcomes::Done;
use crate::records::{Engine, numbers::Numbers};
use crate::release::NamedFile;

/// An app that is slow to give its numbers must not hold up its own reload.
const NUMBERS_WITHIN: Span = Span::seconds(5);

impl Job {
    pub(super) fn apps(&self) -> Vec<(&Name, &App)> {
        self.config.apps.iter().filter(|(name, _)| self.assignment.audience.apps.contains(name)).collect()
    }

    fn announcer<'j>(&'j self, engine: &'j Engine, patience: Span) -> Announcer<'j> {
        Announcer::of(engine, self.store.engine_folder(engine), patience, &self.control)
    }

    /// Only an answer that names the old engine is known to be about it.
    fn numbers_before(&self) -> Option<Numbers> {
        let (engine, apps) = (self.replaced.as_ref()?, self.apps());
        let can_tell = apps.iter().all(|(_, app)| app.confirm.proof != Proof::Success);
        let patience = self.config.limits.hook_time.min(NUMBERS_WITHIN);
        can_tell.then(|| self.announcer(engine, patience).measure(&apps))?
    }

    fn placed<'j>(&self, (engine, side_files): &'j (Engine, Vec<NamedFile>)) -> Placed<'j> {
        Placed { engine, folder: self.store.engine_folder(engine), side_files }
    }

    pub(super) fn announce(&self) -> Result<Done> {
        let before = self.numbers_before().unwrap_or_default();
        let (engine, audience, apps) = (self.assignment.engine()?, &self.assignment.audience, self.apps());
        let members: Vec<_> = self.assignment.members()?.iter().map(|member| self.placed(member)).collect();
        let engines: Vec<_> = members.iter().map(|member| member.engine).collect();
        app_files::arrange(&self.store, engine, &engines, &apps)?;
        let announcer = Announcer {
            side_files: self.assignment.manifest().map_or(&[], |manifest| &manifest.side_files),
            on_trial: self.replaced.is_some(),
            ..self.announcer(engine, self.config.limits.hook_time)
        };
        let untold: Vec<_> = apps.iter().copied().filter(|(name, _)| !audience.told.contains(name)).collect();
        let (engine, confirmed) = (engine.id(), apps.iter().all(|(_, app)| app.confirms()));
        let done = announcer.tell(&untold, &members, audience).map(|down| {
            match down.is_empty().then(|| announcer.measure(&apps)) {
                None => Done::Awaiting { engine, down },
                Some(Some(latest)) => Done::Measured { engine, confirmed, latest, before },
                Some(None) => Done::Announced { engine, confirmed },
            }
        });
        // A hook that was cut short says nothing about the engine.
        self.control.check().and(done)
    }
}
