//! After a switch: reload each app, wait until it confirms, and watch it through the soak.

use super::{contact::Contact, numbers, triton};
use crate::base::control::Control;
use crate::base::{Name, Result, Span};
use crate::config::{App, Proof, StopFor, TritonMode};
use crate::decide::Audience;
use crate::records::{Engine, numbers::Numbers};
use crate::release::NamedFile;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const SOAK_CHECKS_EVERY: Duration = Duration::from_secs(1);
/// One missed check may be a busy app; this many in a row is a broken one.
const SOAK_MISSES: u32 = 3;

/// One model's engine, as it lies on the disk.
pub(crate) struct Placed<'a> {
    pub engine: &'a Engine,
    pub folder: PathBuf,
    pub side_files: &'a [NamedFile],
}

/// Tells the apps of one engine that has gone live.
pub struct Announcer<'a> {
    pub engine: &'a Engine,
    pub folder: PathBuf,
    pub side_files: &'a [NamedFile],
    pub hook_time: Span,
    /// Only an engine that can still be rolled back is soaked.
    pub on_trial: bool,
    pub control: &'a Control,
}

struct Listener<'a> {
    name: &'a Name,
    contact: Contact<'a>,
    /// Each model, and its number in the app's Triton repository.
    in_triton: Vec<(&'a Name, u64)>,
}

impl Listener<'_> {
    fn check_triton(&self) -> Result<()> {
        self.in_triton.iter().try_for_each(|(model, number)| self.contact.check_triton_serves(model, *number))
    }

    fn ask(&self) -> Result<String> {
        self.check_triton().and_then(|()| self.contact.ask())
    }

    fn reload(&self) -> Result<()> {
        let app = self.contact.app;
        if app.triton_mode == TritonMode::Explicit {
            self.in_triton.iter().try_for_each(|(model, _)| self.contact.have_triton_load(model))?;
        }
        // Such an app has just been started on the new engine.
        if app.stop_for.contains(&StopFor::Switch) { Ok(()) } else { self.contact.reload() }
    }

    /// Unless it has confirmed, Triton may still be loading the new version, or not have seen it.
    fn tidy_triton(&self, has_confirmed: bool) -> Result<()> {
        let Some(repository) = &self.contact.app.triton_repository else { return Ok(()) };
        let tidy = |(model, number): &(&Name, u64)| {
            triton::remove_before(repository, model, number - u64::from(!has_confirmed))
        };
        self.in_triton.iter().try_for_each(tidy)
    }
}

impl<'a> Announcer<'a> {
    /// For an engine that the apps have been told of already.
    pub(crate) fn of(engine: &'a Engine, folder: PathBuf, hook_time: Span, control: &'a Control) -> Self {
        Self { engine, folder, side_files: &[], hook_time, on_trial: false, control }
    }

    fn contact<'c>(&'c self, app: &'c App) -> Contact<'c> {
        let Self { engine, folder, hook_time, control, .. } = self;
        Contact { app, engine, folder, hook_time: *hook_time, control }
    }

    /// Those of `apps` that are not running.
    pub(crate) fn call_roll(&self, apps: &[(&Name, &App)]) -> Vec<Name> {
        apps.iter()
            .filter(|(_, app)| !self.contact(app).is_running())
            .map(|(name, _)| (*name).clone())
            .collect()
    }

    /// Asks each app once, and takes the numbers of those that prove to serve this engine. `None` means that
    /// there is no use in asking again, since none of them answers in JSON.
    pub(crate) fn measure(&self, apps: &[(&Name, &App)]) -> Option<Numbers> {
        let has_several = apps.iter().filter(|(_, app)| app.confirms()).count() > 1;
        let of_app = |&(name, app): &(&Name, &App)| match self.contact(app).ask() {
            Ok(answer) => numbers::in_answer(&answer, has_several.then_some(name)),
            Err(_) => Some(Numbers::new()),
        };
        apps.iter().filter_map(of_app).reduce(|all, more| all.into_iter().chain(more).collect())
    }

    /// Forgives a busy app as many missed answers as a soak does.
    pub(crate) fn measure_patiently(&self, apps: &[(&Name, &App)]) -> Option<Numbers> {
        for _ in 1..SOAK_MISSES {
            match self.measure(apps) {
                Some(none) if none.is_empty() && self.control.sleep(SOAK_CHECKS_EVERY).is_ok() => {}
                numbers => return numbers,
            }
        }
        self.measure(apps)
    }

    /// Returns the apps that are down. Each of the others has confirmed, if it can. `members` are those of a set.
    pub(crate) fn tell(
        &self,
        apps: &[(&Name, &App)],
        members: &[Placed],
        audience: &Audience,
    ) -> Result<Vec<Name>> {
        let own = [Placed { engine: self.engine, folder: self.folder.clone(), side_files: self.side_files }];
        let parts = if self.engine.is_set() { members } else { &own };
        let (mut listeners, mut down) = (Vec::new(), Vec::new());
        for (name, app) in apps {
            self.control.report(&format!("reloading {name}"), 0, None);
            let not_reloaded = |error: crate::base::Error| error.about(format!("{name} was not reloaded"));
            let listener = self.publish(name, app, parts).map_err(not_reloaded)?;
            if self.reach(&listener, audience).map_err(not_reloaded)? {
                listeners.push(listener);
            } else {
                listener.tidy_triton(false)?;
                down.push((*name).clone());
            }
        }
        let confirming = || listeners.iter().filter(|listener| listener.contact.app.confirms());
        confirming().try_for_each(|listener| self.await_confirmation(listener))?;
        self.soak(&confirming().filter(|_| self.on_trial).collect::<Vec<_>>())?;
        listeners.iter().try_for_each(|listener| listener.tidy_triton(listener.contact.app.confirms()))?;
        Ok(down)
    }

    fn publish<'l>(&'l self, name: &'l Name, app: &'l App, parts: &'l [Placed]) -> Result<Listener<'l>> {
        let mut in_triton = Vec::new();
        if let Some(repository) = &app.triton_repository {
            for part in parts.iter().filter(|part| app.uses(&part.engine.model, &self.engine.model)) {
                let number = triton::publish(repository, part.engine, &part.folder, part.side_files)?;
                in_triton.push((&part.engine.model, number));
            }
        }
        Ok(Listener { name, contact: self.contact(app), in_triton })
    }

    /// Reloads the app, and returns whether it is running.
    fn reach(&self, listener: &Listener, audience: &Audience) -> Result<bool> {
        let (app, contact) = (listener.contact.app, listener.contact);
        let can_prove = app.confirms() && app.confirm.proof != Proof::Success;
        if audience.started.contains(listener.name) && can_prove && listener.ask().is_ok() {
            return Ok(true);
        }
        if !audience.may_be_down.contains(listener.name) || contact.is_running() {
            return listener.reload().map(|()| true);
        }
        // A command such as `systemctl restart` starts an app that is down, and any other may well fail.
        let reloaded = app.reload.command.as_ref().map(|_| contact.reload());
        match reloaded {
            Some(reloaded) if contact.is_running() => reloaded.map(|()| true),
            Some(Err(error)) => {
                tracing::info!("{} is down, and its reload failed: {error}", listener.name);
                Ok(false)
            }
            _ => Ok(false),
        }
    }

    fn await_confirmation(&self, listener: &Listener) -> Result<()> {
        let (name, contact, started) = (listener.name, listener.contact, Instant::now());
        let (within, version) = (contact.app.confirm.within, &self.engine.version);
        self.control.report(&format!("waiting for {name} to confirm"), 0, None);
        loop {
            let answer = listener.check_triton().and_then(|()| contact.answer());
            if let Some(why) = answer.iter().flatten().find_map(|answer| contact.refusal_in(answer)) {
                fail!(NotConfirmed, "{name} refused version {version}: {why}");
            }
            let proven =
                answer.and_then(|answer| answer.map_or(Ok(()), |answer| contact.check_proof(&answer)));
            let Err(error) = proven else { return Ok(()) };
            self.control
                .sleep((started.elapsed() / 4).clamp(Duration::from_millis(20), SOAK_CHECKS_EVERY))?;
            if started.elapsed() > within.duration() {
                fail!(NotConfirmed, "{name} did not confirm version {version} within {within}: {error}");
            }
        }
    }

    fn soak(&self, listeners: &[&Listener]) -> Result<()> {
        let (started, soak_of) = (Instant::now(), |listener: &Listener| listener.contact.app.confirm.soak);
        let mut soaking: Vec<_> = listeners
            .iter()
            .filter(|listener| soak_of(listener).0 > 0)
            .map(|listener| (listener, 0))
            .collect();
        while let Some(longest) = soaking.iter().map(|(listener, _)| soak_of(listener)).max() {
            self.control.report(&format!("confirmed; soaking for {longest}"), 0, None);
            self.control.sleep(SOAK_CHECKS_EVERY.min(longest.duration()))?;
            for (listener, misses) in &mut soaking {
                match listener.ask() {
                    Ok(_) => *misses = 0,
                    Err(_) if *misses + 1 < SOAK_MISSES => *misses += 1,
                    Err(error) => fail!(
                        NotConfirmed,
                        "{} failed during the soak of version {}: {error}",
                        listener.name,
                        self.engine.version
                    ),
                }
            }
            soaking
                .retain(|(listener, misses)| *misses > 0 || started.elapsed() < soak_of(listener).duration());
        }
        Ok(())
    }
}
