//! What an order changes, from the device or from the fleet. Deciding does the rest.

use super::{Host, outcomes::amend, switching::sound_fallback};
use crate::base::document::Document;
use crate::base::{Digest, Name, Result, Span};
use crate::config::BuildPolicy;
use crate::protocol::command::{Installation, Request};
use crate::protocol::desired::Accepted;
use crate::protocol::orders::Order;
use crate::protocol::status::unknown_model;
use crate::records::{Engine, HistoryEvent, Slot, Sources, ledger::Wish};
use crate::release::keys::{Signed, TrustedKeys};
use crate::release::{Manifest, Supplement};

/// An app that dies must not block updates for long; one that lives can renew its hold.
const LONGEST_HOLD: Span = Span::minutes(24 * 60);
const MOST_HOLDS: usize = 100;

pub fn obey(host: &mut impl Host, keys: &TrustedKeys, order: Request) -> Result<()> {
    // What is asked of a member is asked of its set.
    let head = |model: &Name| host.world().head_of(model).clone();
    let order = match order {
        Request::Rollback { model, runtime } => Request::Rollback { model: head(&model), runtime },
        Request::Activate { model } => Request::Activate { model: head(&model) },
        Request::Announce { model } => Request::Announce { model: head(&model) },
        Request::Unpin { model } => Request::Unpin { model: head(&model) },
        other => other,
    };
    match order {
        Request::Install(installation) => install(host, keys, *installation)?,
        Request::Rollback { model, runtime } => roll_back(host, &model, runtime)?,
        Request::Rebuild { model, now } => rebuild(host, &model, now)?,
        Request::Retry { model, now } => forgive(host, &model, now)?,
        Request::Activate { model } => {
            for slot in slots_of(host, &model)? {
                let wanted = host.world().view(&slot).wanted();
                let entry = host.world_mut().entry_mut(&slot);
                (entry.released, entry.hurry) = (wanted, true);
            }
        }
        Request::Announce { model } => {
            for slot in slots_of(host, &model)? {
                host.world_mut().entry_mut(&slot).announced = None;
            }
        }
        Request::Remove { model } => {
            slots_of(host, &model)?;
            refuse_member(host, &model)?;
            set_override(host, &model, Some(Wish::default()));
        }
        Request::Unpin { model } => {
            forgive(host, &model, false)?;
            set_override(host, &model, None);
        }
        Request::Hold { name, milliseconds } => hold(host, name, Span(milliseconds))?,
        Request::Release { name } => {
            host.world_mut().ledger.holds.retain(|held, _| name.as_ref().is_some_and(|name| name != held))
        }
        _ => fail!(BadArguments, "not an order"),
    }
    Ok(())
}

/// Takes up the wishes in desired state, and obeys the orders in it that are due.
pub fn follow_fleet(host: &mut impl Host, documents: &[Option<Accepted>; 2], device: &Name) {
    for (model, order) in host.world_mut().adopt(documents, device) {
        let refusal = obey_fleet(host, &model, order).err().map(|error| format!(" was refused: {error}"));
        let detail = format!("{order} of {model}{}", refusal.unwrap_or_default());
        host.record(None, None, HistoryEvent::Order, detail);
    }
}

fn obey_fleet(host: &mut impl Host, model: &Name, order: Order) -> Result<()> {
    if order == Order::ClearOverride {
        return clear_override(host, model);
    }
    for slot in &slots_of(host, model).unwrap_or_default() {
        let view = host.world().view(slot);
        let (wanted, is_live) = (view.wanted(), view.wanted() == view.stored.live().map(|live| live.release));
        let entry = host.world_mut().entry_mut(slot);
        match order {
            Order::Rebuild if is_live => return rebuild(host, model, false),
            Order::BuildNow => (entry.hurry, entry.cancelled) = (true, None),
            Order::Cancel => {
                (entry.cancelled, entry.rebuild_from, entry.hurry) =
                    (wanted.filter(|_| !is_live), None, false)
            }
            Order::Retry | Order::Rebuild | Order::ClearOverride => {}
        }
    }
    // A device that has no engine yet takes the prebuilt plan, however long ago a rebuild was ordered.
    if matches!(order, Order::Retry | Order::Rebuild) { forgive(host, model, false) } else { Ok(()) }
}

/// As `unpin` on the device.
fn clear_override(host: &mut impl Host, model: &Name) -> Result<()> {
    if !host.world().config.trust.allow_clear_override {
        fail!(AccessDenied, "this device does not have allow_clear_override = true under [trust]");
    }
    if host.world().ledger.models.get(model).is_some_and(|entry| entry.local.is_some()) {
        forgive(host, model, false)?;
        set_override(host, model, None);
    }
    Ok(())
}

fn hold(host: &mut impl Host, name: Name, span: Span) -> Result<()> {
    if span > LONGEST_HOLD {
        fail!(BadArguments, "a hold lasts at most {LONGEST_HOLD}; take it again to extend it");
    }
    let (now, holds) = (host.now().moment, &mut host.world_mut().ledger.holds);
    if holds.len() >= MOST_HOLDS && !holds.contains_key(&name) {
        fail!(TooLarge, "there are {MOST_HOLDS} holds already; renew a hold under its old name");
    }
    holds.insert(name, now + span.0);
    Ok(())
}

fn slots_of(host: &impl Host, model: &Name) -> Result<Vec<Slot>> {
    let slots: Vec<_> = host.world().slots().into_iter().filter(|slot| slot.model == *model).collect();
    if slots.is_empty() { Err(unknown_model(model)) } else { Ok(slots) }
}

/// `None` follows the fleet again.
fn set_override(host: &mut impl Host, model: &Name, wish: Option<Wish>) {
    host.world_mut().change_model(model, |entry| entry.local = wish);
}

fn refuse_member(host: &impl Host, model: &Name) -> Result<()> {
    let Some(set) = host.world().set_of(model) else { return Ok(()) };
    fail!(
        VersionConflict,
        "{model} changes only together with the set {set}; `stoker remove {set}` frees its members"
    )
}

/// Forgives the rest of its set too.
fn forgive(host: &mut impl Host, model: &Name, hurry: bool) -> Result<()> {
    slots_of(host, model)?;
    let family = host.world().family_of(model);
    for slot in host.world().slots().into_iter().filter(|slot| family.contains(&slot.model)) {
        let failed: Vec<_> = host.world().view(&slot).failed_engines().map(|engine| engine.id()).collect();
        for id in failed {
            amend(host, &slot, &id, |engine| engine.test = None)?;
        }
        let entry = host.world_mut().entry_mut(&slot);
        entry.forgive();
        entry.hurry = hurry;
    }
    Ok(())
}

fn rebuild(host: &mut impl Host, model: &Name, hurry: bool) -> Result<()> {
    let members: Vec<_> = host.world().members_of(model).cloned().collect();
    if !members.is_empty() {
        // One that came as a plan is no reason to leave the others.
        let outcomes: Vec<_> = members.iter().map(|member| rebuild(host, member, hurry)).collect();
        return outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(()));
    }
    let slots = slots_of(host, model)?;
    let manifest =
        slots.iter().find_map(|slot| host.world().releases.get(&host.world().view(slot).wanted()?));
    if host.world().config.idle.build == BuildPolicy::Never {
        fail!(OptionUnavailable, "this device does not build, because build = \"never\"");
    }
    if manifest.is_some_and(|manifest| manifest.variants.is_empty()) {
        fail!(NoVariant, "{model} came as a plan, with no ONNX to build from");
    }
    for slot in slots {
        let next = host.world().view(&slot).stored.next_sequence();
        let entry = host.world_mut().entry_mut(&slot);
        entry.forgive();
        (entry.rebuild_from, entry.hurry) = (Some(next), hurry);
        if let Some(set) = host.world().view(&slot).set_slot() {
            let entry = host.world_mut().entry_mut(&set);
            entry.forgive();
            entry.hurry = hurry;
        }
    }
    Ok(())
}

fn install(host: &mut impl Host, keys: &TrustedKeys, installation: Installation) -> Result<()> {
    let Installation { model, manifest: text, signature, supplements, url, now, stage } = installation;
    // Whoever may use the socket may run code as the service anyway, so their own manifests need no signature.
    let manifest = match signature {
        Some(signature) => keys.open(&Signed { text: text.clone(), signature })?,
        None => Manifest::parse(text.as_bytes())?,
    };
    if host.world().config.runtimes_for(&model).next().is_none() {
        fail!(BadConfig, "no runtime takes {model}; add it to the models of one");
    }
    refuse_reused_version(host, &model, &manifest)?;
    refuse_member(host, &model)?;
    refuse_clash_with_a_set(host, &model, &manifest)?;
    // The set takes the place of what was installed alone.
    manifest.members.keys().for_each(|member| set_override(host, member, None));
    let mut wish = Wish {
        release: Some(Digest::of(text.as_bytes())),
        version: Some(manifest.version.clone()),
        sources: Sources { urls: Vec::from_iter(url), ..Sources::default() },
        stage,
        ..Wish::default()
    };
    for signed in supplements {
        let supplement = keys.open_supplement(&signed, &manifest)?;
        let id = host.accept::<Supplement>(&signed.text)?;
        host.world_mut().supplements.insert(id, supplement);
        wish.supplements.push(id);
    }
    let id = host.accept::<Manifest>(&text)?;
    host.world_mut().releases.insert(id, manifest);
    set_override(host, &model, Some(wish));
    host.world_mut().bind_members();
    forgive(host, &model, now)
}

fn refuse_clash_with_a_set(host: &impl Host, name: &Name, manifest: &Manifest) -> Result<()> {
    let world = host.world();
    let is_set = |model: &Name| {
        let mut engines = world.stored_slots.values().flat_map(|stored| &stored.engines);
        engines.find(|engine| engine.model == *model).map(Engine::is_set)
    };
    if is_set(name) == Some(!manifest.is_set()) {
        fail!(
            VersionConflict,
            "a set and a model cannot share the name {name}; choose another, or remove the old one"
        );
    }
    for member in manifest.members.keys() {
        if is_set(member) == Some(true) {
            fail!(VersionConflict, "{member} is a set here, and a set cannot hold another");
        }
        if world.set_of(member) != Some(name) {
            refuse_member(host, member)?;
        }
    }
    Ok(())
}

fn refuse_reused_version(host: &impl Host, model: &Name, manifest: &Manifest) -> Result<()> {
    let version = &manifest.version;
    let engines = host.world().stored_slots.values().flat_map(|stored| &stored.engines);
    let mut namesakes = engines
        .filter(|engine| engine.model == *model && engine.version == *version)
        .filter_map(|engine| host.world().releases.get(&engine.release));
    if namesakes.any(|earlier| earlier.model_files() != manifest.model_files()) {
        fail!(
            VersionConflict,
            "version {version} of {model} is here already with other bytes; give this one a new version"
        );
    }
    Ok(())
}

/// Makes the earlier release a local override, and rejects what is live. Deciding does the rest.
fn roll_back(host: &mut impl Host, model: &Name, runtime: Option<Name>) -> Result<()> {
    let slots = slots_of(host, model)?;
    let runtime = runtime.or_else(|| host.world().config.main_runtime(model));
    let Some(leading) = slots.iter().find(|slot| Some(&slot.runtime) == runtime.as_ref()) else {
        fail!(UnknownModel, "{model} is not on that runtime");
    };
    let Some(fallback) = sound_fallback(host, leading)? else {
        let view = host.world().view(leading);
        let obstacle = view.earlier_engines().find_map(|earlier| {
            Some(view.obstacle(earlier)?.about(format!("version {} cannot load", earlier.version)))
        });
        let why = obstacle.map(|why| format!(": {why}")).unwrap_or_default();
        fail!(NoPreviousEngine, "{model} has no earlier engine to go back to{why}");
    };
    for slot in &slots {
        let view = host.world().view(slot);
        let Some(live) = view.stored.live().cloned() else { continue };
        let can_follow = view.fallback().is_some_and(|other| other.release == fallback.release);
        if slot == leading || (can_follow && live.release != fallback.release) {
            let error = error!(RolledBack, "version {} was rolled back on this device", live.version);
            host.world_mut().entry_mut(slot).reject_engine(&live, error);
        }
    }
    set_override(host, model, Some(Wish::of(&fallback)));
    Ok(())
}
