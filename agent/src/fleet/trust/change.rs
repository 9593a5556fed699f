//! `fleet trust add` and `remove`: one more trust update, checked as a device would check it, and then sent.

use super::reach::{self, Reach};
use crate::base::document::Document;
use crate::base::{AtPath, Code, Error, Name, Result, text};
use crate::config::Config;
use crate::fleet::census::Census;
use crate::fleet::editor::{self, Editor, Extent};
use crate::fleet::file::{Contents, FleetFile};
use crate::fleet::trust_file;
use crate::protocol::trust::{Chain, Grant, LARGEST_LEAP, Update};
use crate::protocol::{envelope, topics};
use crate::release::Role;
use crate::release::keys::{Fingerprint, SigningKey, key_line};

/// What to change in the list of keys.
pub(crate) enum Change {
    Add(Grant),
    /// Vouches for the key of an enrolled builder. The fingerprint is a check on the fleet file.
    AddBuilder(Name, Option<Fingerprint>),
    /// By its name, id or public key. With no role named, the key loses all.
    Remove {
        key: String,
        roles: Vec<Role>,
    },
}

/// Who signs a change, and what it may overrule.
pub(crate) struct Options<'a> {
    pub root: &'a SigningKey,
    /// Signs the desired state again, since a removed key's is void.
    pub successor: Option<&'a SigningKey>,
    pub force: bool,
    pub skip_checks: bool,
}

/// The JSON of a change.
#[derive(serde::Serialize)]
pub(crate) struct Changed {
    pub update: u64,
    pub message: String,
    pub warnings: Vec<Error>,
}

pub(crate) fn change(config: &Config, change: &Change, options: &Options) -> Result<Changed> {
    let mut editor = Editor::open(config, options.successor.unwrap_or(options.root))?;
    let fleet_file = FleetFile::read_to_change(config)?;
    // Until the lock was had, another command could publish.
    editor.observer.look_up(&[topics::desired(&config.mqtt.fleet, None)])?;
    let (contents, census) = (&fleet_file.contents, &editor.observer.census);
    let mut chain = known_chain(&editor, options)?;
    let before = chain.latest().cloned().map_or_else(|| first_update(config, options.root), Ok)?;
    let number = next_number(&chain, census, options.force)?;
    let mut update = Update { number, min_generation: contents.all.generation.into(), ..before.clone() };
    let message = match change {
        Change::Add(grant) => update.grant(grant.clone())?,
        Change::AddBuilder(device, expected) => {
            let grant = builder_grant(&editor, &before, device)?;
            let found = Fingerprint::of(&grant.key);
            if let Some(expected) = expected.as_ref().filter(|expected| **expected != found) {
                fail!(BadKey, "{device} is enrolled with the fingerprint {found}, and not {expected}");
            }
            format!("{}, with the fingerprint {found}", update.grant(grant)?)
        }
        Change::Remove { key, roles } => update.revoke(key, roles)?,
    };
    // The same command again only sends the update again.
    let is_repeated = chain.latest().is_some_and(|latest| {
        latest.keys == update.keys
            && latest.min_generation <= update.min_generation
            && latest.number + 1 == number
    });
    if !is_repeated {
        update.check()?;
        chain.take(&options.root.sign(String::from_utf8_lossy(&update.to_compact()).into())?)?;
    }
    if !options.skip_checks {
        check_reach(&chain, census)?;
    }
    let mut warnings = Vec::from_iter(unreached(&chain, census));
    warnings.extend(check_losses(&editor, contents, (&before, &update), &chain, options)?);

    trust_file::save(config, &chain)?;
    let sent = match options.successor.filter(|_| contents.all.generation > 0) {
        Some(successor) => {
            drop(fleet_file);
            editor.keys = chain.keys().and(successor.as_trusted());
            let extent = if options.force { Extent::Overruling } else { Extent::Everything };
            editor.change_and_publish(extent, |_, _| Ok(())).map(drop)
        }
        None => send_with_what_is_there(&mut editor, &chain),
    };
    let number = chain.number();
    sent.map_err(|error| {
        error.about(format!("trust update {number} is recorded, and goes out with the next publish"))
    })?;
    if options.force {
        clear_stray_documents(&editor);
    }
    Ok(Changed { update: number, message, warnings })
}

/// What is signed here repeats the last update, so that one must come from a root key that this machine knows.
/// One that only the broker had is recorded.
fn known_chain(editor: &Editor, options: &Options) -> Result<Chain> {
    let (config, on_broker) = (editor.config, trust_file::on_broker(&editor.observer));
    let roots = config.trust.read_roots()?.and(options.root.as_trusted().with_roles(&[Role::Root]));
    let (blank, recorded) = (Chain::new(config.mqtt.fleet.clone(), &roots), trust_file::read(config)?);
    let mut chain = trust_file::unchecked_chain(config, &editor.observer)?;
    if let Err(error) = blank.clone().follow(&chain.signed()) {
        let advice = "list the fleet's first root key under [trust] root_keys on this machine";
        return match recorded.is_empty() {
            true if options.force => Ok(blank),
            true => fail!(BadSignature, "on the broker, {error}; {advice}, or overrule it with --force"),
            false => Err(error!(BadSignature, "{error}; {advice}")).at(&trust_file::path(config)?),
        };
    }
    if chain.number() == 0 {
        return Ok(blank);
    }
    if let Some(fork) =
        chain.follow(&on_broker).err().filter(|error| error.code == Code::Fork && !options.force)
    {
        fail!(Fork, "{fork}; get the current one, or overrule the other with --force");
    }
    if chain.signed() != recorded {
        trust_file::save(config, &chain)?;
    }
    Ok(chain)
}

/// The root keys that devices start from, which the first update must repeat since it replaces them.
fn first_update(config: &Config, root: &SigningKey) -> Result<Update> {
    let mut lines = vec![root.public_base64()];
    for line in config.trust.root_keys.iter().map(|path| key_line(path)) {
        lines.extend(Some(line?).filter(|line| !lines.contains(line)));
    }
    let grant = |(index, key)| {
        let name = if index == 0 { "root".into() } else { format!("root-{}", index + 1) };
        Ok(Grant { name: name.parse()?, key, roles: [Role::Root].into() })
    };
    let keys = lines.into_iter().enumerate().map(grant).collect::<Result<_>>()?;
    Ok(Update { fleet: config.mqtt.fleet.clone(), number: 0, min_generation: 0, keys })
}

/// An update that is not known here may have removed a key, which the next one would bring back.
fn next_number(chain: &Chain, census: &Census, force: bool) -> Result<u64> {
    let held = census.devices.values().filter_map(|device| device.verified_report()?.trust.as_ref()?.update);
    match held.filter(|held| (chain.number() + 1..chain.number() + LARGEST_LEAP).contains(held)).max() {
        Some(held) if !force => fail!(
            StaleGeneration,
            "a device has trust update {held}, which is not known here; get the current trust file, or overrule it with --force"
        ),
        held => Ok(held.unwrap_or(chain.number()) + 1),
    }
}

fn builder_grant(editor: &Editor, update: &Update, device: &Name) -> Result<Grant> {
    let census = &editor.observer.census;
    if !editor.contents.devices.get(device).is_some_and(|section| section.builder) {
        fail!(UnknownDevice, "{device} is not enrolled as a builder; see `stoker fleet enroll --builder`");
    }
    let report = census.devices.get(device).and_then(|seen| seen.verified_report());
    let report =
        report.ok_or_else(|| error!(UnknownDevice, "the broker has no report of {device} with its key"))?;
    if !report.knows_roles() {
        fail!(NewerFormat, "{device} runs a Stoker that knows no roles and signs no plans; upgrade it");
    }
    let keys = trust_file::keys(editor.config)?.and(update.trusted());
    if let Some(id) = reach::controllers(&keys, census).iter().find(|id| report.takes_code_from(id)) {
        fail!(
            BadConfig,
            "the controller's key {id} can run code on {device}, and so could make it sign any plan; \
             move that key from `keys` to `rollout_keys` there"
        );
    }
    Ok(Grant { name: device.clone(), key: report.key.clone(), roles: [Role::Builder].into() })
}

fn check_reach(chain: &Chain, census: &Census) -> Result<()> {
    let skip = "or overrule with --skip-checks";
    if census.reports().next().is_some() && !census.reports().any(|report| Reach::of(report, chain).follows())
    {
        fail!(
            BadSignature,
            "no device would take this update; list its signer under [trust] root_keys on the devices, {skip}"
        );
    }
    let roots = chain.keys().only(Role::Root).ids();
    for report in census.reports().filter(|report| chain.number() == 1 && Reach::of(report, chain).follows())
    {
        if let Some(lost) = report.trust.iter().flat_map(|trust| &trust.root).find(|id| !roots.contains(id)) {
            fail!(
                LockedOut,
                "{} also has the root key {lost}, which the first update would take from it; \
                 list that key under [trust] root_keys on this machine, {skip}",
                report.device
            );
        }
    }
    Ok(())
}

fn unreached(chain: &Chain, census: &Census) -> Option<Error> {
    let devices = census.reports().filter(|report| !Reach::of(report, chain).follows());
    let devices = text::excerpt(&text::join(devices.map(|report| &report.device), ", "));
    (!devices.is_empty()).then(|| error!(BadConfig, "only their own config changes the keys of {devices}"))
}

/// What a key signed is void once it has lost the role. Returns what the operator has left to do.
fn check_losses(
    editor: &Editor,
    contents: &Contents,
    (before, after): (&Update, &Update),
    chain: &Chain,
    options: &Options,
) -> Result<Vec<Error>> {
    let lost = |role| {
        let kept = after.trusted().only(role).ids();
        before.trusted().only(role).ids().into_iter().find(|id| !kept.contains(id))
    };
    let mut warnings = Vec::from_iter(lost(Role::Release).map(|id| {
        error!(BadSignature, "a device that does not yet have a release that {id} signed will refuse it; see `stoker release sign`")
    }));
    let (census, lost) = (&editor.observer.census, lost(Role::Rollout));
    if let Some(id) = options.successor.map(SigningKey::id) {
        let is_listed = after.trusted().only(Role::Rollout).ids().contains(&id);
        let refuses = |report: &&crate::protocol::report::Report| {
            !(report.obeys(&id) || (is_listed && Reach::of(report, chain).follows()))
        };
        let refusers = Vec::from_iter(census.reports().filter(refuses).map(|report| &report.device));
        if lost.as_ref() == Some(&id) || (!is_listed && refusers.len() == census.reports().count()) {
            fail!(
                LockedOut,
                "the key {id} could not move rollouts after this; add it with --role rollout first"
            );
        }
        warnings.extend((!refusers.is_empty()).then(|| {
            let devices = text::excerpt(&text::join(refusers, ", "));
            error!(BadSignature, "the key {id} now signs desired state, and is not trusted on {devices}")
        }));
    }
    let Some(id) = lost else { return Ok(warnings) };
    let mut sections = contents.devices.values().chain([&contents.all]);
    if options.successor.is_none() && sections.any(|section| section.signer.as_ref() == Some(&id)) {
        let advice = "name the key that signs it from now on with --successor";
        if !options.force {
            fail!(
                LockedOut,
                "the key {id} signed the desired state, which would be void, pins too; {advice}"
            );
        }
        warnings.push(error!(BadSignature, "the desired state is void until `stoker fleet publish --force`"));
    }
    match editor::divergence(
        &editor.observer,
        &editor.keys.clone().and(before.trusted()),
        None,
        &contents.all,
    ) {
        Some((generation, error)) if !options.force => {
            let advice = "get it with `stoker fleet pull`, or add --force if a thief has published it";
            Err(Error::new(
                error.code,
                format!("this fleet file lacks generation {generation}, which is in force; {advice}"),
            ))
        }
        _ => Ok(warnings),
    }
}

/// The fleet's document stays as it is, so a root key needs no other role. One that leaves no room goes.
fn send_with_what_is_there(editor: &mut Editor, chain: &Chain) -> Result<()> {
    let (topic, updates) = (topics::desired(&editor.config.mqtt.fleet, None), chain.signed());
    let there = editor.observer.desired.get(&topic).map_or(&[][..], Vec::as_slice);
    let payload = envelope::with_trust(there, &updates).or_else(|_| envelope::with_trust(&[], &updates))?;
    editor.send(&[(topic, payload)])
}

/// A thief's documents for single devices would be refused again at each connect.
fn clear_stray_documents(editor: &Editor) {
    let holders = editor.observer.census.reports().filter(|report| report.device_generation.is_some());
    for report in holders.filter(|report| editor.contents.desired(Some(&report.device)).is_none()) {
        let topic = topics::desired(&editor.config.mqtt.fleet, Some(&report.device));
        editor.observer.link.publisher.retain(&topic, Vec::new());
    }
}
