//! Which apps hear of an engine, and which of them may be down without that being the engine's fault.

use super::View;
use crate::base::Name;
use crate::config::App;
use crate::records::{Engine, ledger::Announcement};

/// The apps that a job is for.
#[derive(Clone, Default)]
pub struct Audience {
    pub apps: Vec<Name>,
    /// Those whose silence would say nothing about the engine.
    pub may_be_down: Vec<Name>,
    /// Those that have started since the switch, and so may have loaded the engine by themselves.
    pub started: Vec<Name>,
    /// Those that need not hear of it again.
    pub told: Vec<Name>,
}

impl<'a> View<'a> {
    fn apps_of_any(&self, models: &[&Name]) -> Vec<(&'a Name, &'a App)> {
        let uses =
            |app: &App| app.runtime == self.slot.runtime && app.models.iter().any(|it| models.contains(&it));
        self.world.config.apps.iter().filter(|(_, app)| uses(app)).collect()
    }

    /// Those that use the model, by its own name or by that of its set; for a set, those of any member too.
    pub fn apps(&self) -> Vec<(&'a Name, &'a App)> {
        let model = &self.slot.model;
        let members = self.is_set().then(|| self.world.members_of(model)).into_iter().flatten();
        self.apps_of_any(&members.chain(self.world.set_of(model)).chain([model]).collect::<Vec<_>>())
    }

    /// Those that are told of the live engine. A set speaks for its members, so that each app is reloaded once.
    pub fn listeners(&self) -> Vec<(&'a Name, &'a App)> {
        if self.set_slot().is_some_and(|set| self.world.view(&set).stored.live().is_some()) {
            return Vec::new();
        }
        let members = self.stored.live().into_iter().flat_map(|live| live.members.keys());
        self.apps_of_any(&members.chain([&self.slot.model]).collect::<Vec<_>>())
    }

    /// An app that is new, or has a new layout, has not been told about the live engine.
    pub fn app_labels(&self) -> Vec<String> {
        self.listeners().iter().map(|(name, app)| format!("{name}:{}", app.layout)).collect()
    }

    /// What today's apps were told of the live engine.
    pub(super) fn announcement(&self) -> Option<&'a Announcement> {
        let is_current = |told: &&Announcement| {
            self.stored.current.as_ref() == Some(&told.engine) && told.apps == self.app_labels()
        };
        self.entry.announced.as_ref().filter(is_current)
    }

    /// The apps that were down when the live engine came, and have not been seen since.
    pub fn awaited_apps(&self) -> &'a [Name] {
        self.announcement().map_or(&[], |told| &told.awaited)
    }

    /// Where the live engine would go back to, if an app did not take it.
    pub fn replaced(&self) -> Option<&'a Engine> {
        let live = self.stored.current.as_ref()?;
        let is_on_trial = self.entry.on_trial.as_ref() == Some(live) || self.entry.untried.contains(live);
        is_on_trial.then(|| self.fallback())?
    }

    pub(crate) fn audience(&self) -> Audience {
        let apps: Vec<_> = self.listeners().into_iter().map(|(name, _)| name.clone()).collect();
        let (awaited, started) = match self.announcement() {
            Some(told) => (Some(&told.awaited), told.started.clone()),
            None => (None, Vec::new()),
        };
        let is_told =
            |app: &&Name| awaited.is_some_and(|awaited| !awaited.contains(app)) && !started.contains(app);
        let has_just_switched = self.entry.on_trial == self.stored.current;
        let may_be_down = match awaited {
            // With nothing to go back to, waiting is all that can be done for an app that has died.
            _ if self.replaced().is_none() => &apps,
            Some(awaited) => awaited,
            None if has_just_switched => &self.entry.down_before,
            None => &apps,
        };
        Audience {
            may_be_down: may_be_down.clone(),
            told: apps.iter().filter(is_told).cloned().collect(),
            started,
            apps,
        }
    }
}
