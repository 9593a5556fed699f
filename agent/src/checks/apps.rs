//! `doctor`'s check of each app: its hooks, and its files against the live engine.

use super::verdict::{self, Check, ok};
use crate::apps::layout::{self, Tensors};
use crate::apps::{contact::Contact, triton};
use crate::base::{Error, Name, control::Control, text};
use crate::config::{App, Config, Layout};
use crate::daemon::load;
use crate::decide::World;
use crate::records::{Engine, Slot};
use crate::store::Store;
use nix::unistd::{AccessFlags, access};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const TELL_AGAIN: &str = "see `stoker status`; `stoker app try NAME` tells the app again";

/// What ends an app's check.
type Finding = Box<Check>;

fn fault(title: &str, error: Error, fix: &str) -> Finding {
    verdict::fault(title, error, fix).into()
}

fn warning(title: &str, message: impl Into<String>, fix: &str) -> Finding {
    verdict::warning(title, message, fix).into()
}

fn is_runnable(program: &str) -> bool {
    let folders: Vec<PathBuf> =
        std::env::var_os("PATH").map(|path| std::env::split_paths(&path).collect()).unwrap_or_default();
    let candidates = if program.contains('/') {
        vec![program.into()]
    } else {
        folders.iter().map(|folder| folder.join(program)).collect()
    };
    candidates.iter().any(|path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

/// The values that YAML, an INI file, a launch file or XML gives to `key`, without their quotes.
fn values_of(config: &str, key: &str) -> Vec<String> {
    let is_filler = |c: char| c.is_whitespace() || "'\":=,".contains(c);
    let value = |line: &str| {
        let rest = line.split('#').next()?.split_once(key)?.1.trim_start_matches(is_filler);
        let rest = rest
            .trim_start_matches("default_value")
            .trim_start_matches("value")
            .trim_start_matches(is_filler);
        Some(rest.split(|c| is_filler(c) || ")}".contains(c)).next()?.to_lowercase())
    };
    config.lines().filter_map(value).collect()
}

struct Examiner<'a> {
    title: String,
    name: &'a Name,
    app: &'a App,
    world: &'a World,
    store: &'a Store,
}

impl Examiner<'_> {
    fn settings(&self) -> Result<(), Finding> {
        let (title, app) = (&self.title, self.app);
        let commands = [&app.reload.command, &app.confirm.command, &app.stop, &app.start];
        if let Some(command) = commands.into_iter().flatten().find(|command| !is_runnable(&command.program)) {
            let error = error!(HookFailed, "{} cannot be run", command.program);
            return Err(fault(title, error, "give the program's full path, and make it executable"));
        }
        if let Some(path) =
            app.triton_repository.as_ref().filter(|path| access(*path, AccessFlags::W_OK).is_err())
        {
            let error = error!(PermissionDenied, "{} is not a writable folder", path.display());
            return Err(fault(title, error, "create it for the daemon's user"));
        }
        let unusable = app.nvinfer.values().find_map(|path| layout::nvinfer_settings(path).err());
        unusable.map_or(Ok(()), |error| Err(fault(title, error, "correct it, or the app's nvinfer setting")))
    }

    /// Whether the app's own config leads it to the live engine, and leaves it no reason to build one.
    fn own_config(&self, path: &Path, engine: &Engine) -> Result<(), Finding> {
        let refuse =
            |what: String, fix| Err(fault(&self.title, error!(BadConfig, "{} {what}", path.display()), fix));
        let config =
            text::read(path, 4 << 20).map_err(|error| fault(&self.title, error, "correct own_config"))?;
        let file = layout::entry_point(self.name, self.app, Some(engine));
        let mut lines = config.lines().filter(|line| !line.trim_start().starts_with('#'));
        if !lines.any(|line| line.split_once("current/").is_some_and(|(_, rest)| rest.contains(&file))) {
            return refuse(format!("does not name current/{file}"), "`stoker app add` prints what it needs");
        }
        let forced = values_of(&config, "force_engine_update");
        if self.app.layout == Layout::IsaacRos
            && (forced.iter().any(|value| value == "true") || !forced.iter().any(|value| value == "false"))
        {
            let what = "leaves force_engine_update on, so the node builds its own engine at each start";
            return refuse(what.into(), "set force_engine_update to false");
        }
        // In deepstream-app's config, the group of an nvinfer element outranks that element's own config.
        let groups = layout::nvinfer_settings(path).ok().filter(|_| self.app.layout == Layout::DeepStream);
        let is_ours =
            |value: &String| value.ends_with(&file) && value.contains(&format!("/{}/", engine.model));
        let most = Tensors::of(engine).and_then(|tensors| tensors.batch()).map(|(_, most)| most);
        for group in groups.iter().flat_map(|all| all.values()).filter(|group| group.values().any(is_ours)) {
            let asked = group.get("batch-size").and_then(|size| size.parse::<u64>().ok());
            if let Some((asked, most)) = asked.zip(most).filter(|(asked, most)| asked > most) {
                let what =
                    format!("asks for a batch of {asked}, and the engine of {} takes {most}", engine.model);
                return refuse(what, "remove that batch-size, or install the model with a larger --shape");
            }
            if group.contains_key("model-engine-file") {
                return refuse("sets model-engine-file, which outranks Stoker's".into(), "remove that line");
            }
        }
        Ok(())
    }

    /// Returns the engine's number in Triton's repository.
    fn files(&self, engine: &Engine) -> Result<Option<u64>, Finding> {
        let (title, app, model) = (&self.title, self.app, &engine.model);
        let file = layout::entry_point(self.name, app, Some(engine));
        if !self.store.engine_folder(engine).join(&file).exists() {
            return Err(fault(
                title,
                error!(FileMissing, "the live engine of {model} has no {file}"),
                TELL_AGAIN,
            ));
        }
        app.own_config
            .iter()
            .filter(|_| app.layout != Layout::Triton)
            .try_for_each(|path| self.own_config(path, engine))?;
        let rank = Tensors::of(engine).and_then(|tensors| Some(tensors.first_range()?.opt.len()));
        if let Some(rank) = rank.filter(|rank| *rank != 4 && app.layout == Layout::DeepStream) {
            let finding =
                format!("nvinfer gives {model} pictures, and its first input has {rank} dimensions, not 4");
            return Err(warning(
                title,
                finding,
                "export the model with a batch dimension, or use nvdspreprocess",
            ));
        }
        let Some(repository) = &app.triton_repository else { return Ok(None) };
        let other = || {
            error!(VersionConflict, "the highest version of {model} in the repository is not the live one")
        };
        let number = triton::number_of(repository, engine).and_then(|number| number.ok_or_else(other));
        number.map(Some).map_err(|error| fault(title, error, TELL_AGAIN))
    }

    /// Returns what is known of the app and this model, in words.
    fn model(&self, model: &Name) -> Result<String, Finding> {
        let (title, app) = (&self.title, self.app);
        // An app answers for the set that its model is in.
        let mut live = self.world.stored_slots.values().filter_map(|stored| stored.live());
        let set = live.find(|set| set.runtime == app.runtime && set.members.contains_key(model));
        let slot = Slot { model: set.map_or(model, |set| &set.model).clone(), runtime: app.runtime.clone() };
        let view = self.world.view(&slot);
        let Some(engine) = view.stored.live() else {
            let finding = format!("{model} has no live engine on the runtime {}", app.runtime);
            return Err(warning(title, finding, "install it, or correct the app's models"));
        };
        let model = &engine.model;
        let members = engine.members.iter().filter(|(member, _)| app.uses(member, model));
        let members = members.filter_map(|(model, member)| view.member_engine(model, member));
        let parts = members.chain((!engine.is_set()).then_some(engine));
        let numbers: Vec<_> =
            parts.map(|part| Ok((&part.model, self.files(part)?))).collect::<Result<_, Finding>>()?;
        // A hook may disturb the app, and may need rights that this user lacks.
        if app.confirm.command.is_some() {
            return Ok(format!("uses {model} {}", engine.version));
        }
        let (folder, hook_time) = (&self.store.engine_folder(engine), self.world.config.limits.hook_time);
        let contact = Contact { app, engine, folder, hook_time, control: &Control::default() };
        if !contact.is_running() {
            return Err(warning(
                title,
                "it is not running",
                "start it; until then, no new engine is confirmed",
            ));
        }
        let mut in_triton = numbers.iter().filter_map(|(model, number)| Some((*model, (*number)?)));
        let served = in_triton.try_for_each(|(model, number)| contact.check_triton_serves(model, number));
        served.and_then(|()| contact.ask()).map_err(|error| {
            let error = error!(NotConfirmed, "it does not serve {model} {}: {error}", engine.version);
            fault(title, error, "reload or restart the app")
        })?;
        Ok(format!("{} {model} {}", if app.confirms() { "serves" } else { "uses" }, engine.version))
    }

    fn examine(&self) -> Result<Check, Finding> {
        self.settings()?;
        let mut findings: Vec<_> =
            self.app.models.iter().map(|model| self.model(model)).collect::<Result<_, _>>()?;
        findings.dedup();
        if self.app.layout == Layout::IsaacRos && self.app.own_config.is_none() {
            let finding = "it is not known whether force_engine_update is off";
            return Err(warning(&self.title, finding, "name its launch or parameter file in own_config"));
        }
        if !self.app.confirms() {
            let finding = "it cannot confirm, so a bad engine is never rolled back";
            return Err(warning(&self.title, finding, "add a confirm setting; see docs/apps.md"));
        }
        Ok(ok(&self.title, findings.join(", ")))
    }
}

/// The first finding for each app. It runs no hook.
pub(super) fn examine(config: &Arc<Config>) -> Vec<Check> {
    let store = &Store::at(&config.state_dir);
    // Another check says so if the engines cannot be read.
    let stored_slots = load::stored_slots(store).unwrap_or_default();
    let world = &World { config: config.clone(), stored_slots, ..World::default() };
    let check = |(name, app)| {
        let examiner = Examiner { title: format!("app {name}"), name, app, world, store };
        examiner.examine().unwrap_or_else(|finding| *finding)
    };
    config.apps.iter().map(check).collect()
}
