//! Gives a stored engine the files that today's apps open. It lacks them if an app is newer than it.

use crate::apps::layout;
use crate::base::{Name, Result};
use crate::decide::World;
use crate::records::{Engine, Slot};
use crate::{config::App, store::Store};
use std::path::Path;

type Apps<'a> = [(&'a Name, &'a App)];

/// `engine` is one of `model`, or of a member of that set.
pub(super) fn arrange_in(folder: &Path, engine: &Engine, model: &Name, apps: &Apps) -> Result<()> {
    let mut users = apps.iter().filter(|(_, app)| engine.model == *model || app.uses(&engine.model, model));
    users.try_for_each(|(name, app)| {
        layout::arrange_for(name, app, engine, folder).map_err(|error| error.about(format!("for {name}")))
    })
}

/// `members` are those of a set, whose folder gets their files too.
pub(super) fn arrange(store: &Store, engine: &Engine, members: &[&Engine], apps: &Apps) -> Result<()> {
    let folder = store.engine_folder(engine);
    if !engine.is_set() {
        return arrange_in(&folder, engine, &engine.model, apps);
    }
    members.iter().try_for_each(|member| {
        arrange_in(&store.engine_folder(member), member, &engine.model, apps)?;
        store.mirror(member, &folder)
    })
}

/// An app that follows the link opens its files at once, and would refuse an engine that lacks them.
pub(super) fn arrange_before_switch(store: &Store, world: &World, engine: &Engine) {
    let slot = Slot::of(engine);
    let view = world.view(&slot);
    let members = engine.members.iter().filter_map(|(model, member)| view.member_engine(model, member));
    // A full disk must not keep a bad engine live. Telling the apps meets the fault again, and reports it.
    if let Err(error) = arrange(store, engine, &members.collect::<Vec<_>>(), &view.apps()) {
        tracing::debug!("{error}");
    }
}
