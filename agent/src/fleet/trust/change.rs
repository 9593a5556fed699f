//! `fleet trust add` and `remove`: one more trust update, checked as a device would check it, and then sent.

use super::checks::{Options, builder_grant, check_losses, check_reach, unreached};
use crate::base::document::Document;
use crate::base::{AtPath, Code, Error, Name, Result};
use crate::config::Config;
use crate::fleet::census::Census;
use crate::fleet::editor::{Editor, Extent};
use crate::fleet::file::FleetFile;
use crate::fleet::history::{self, Event};
use crate::fleet::trust_file;
use crate::protocol::trust::{Chain, Grant, LARGEST_LEAP, Update};
use crate::protocol::{envelope, topics};
use crate::release::Role;
use crate::release::keys::{Fingerprint, SigningKey, key_line};

const LIST_THE_ROOT: &str = "list the fleet's first root key under [trust] root_keys on this machine";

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

/// The JSON of a change.
#[derive(serde::Serialize)]
pub(crate) struct Changed {
    pub update: u64,
    /// False without a broker.
    pub sent: bool,
    pub message: String,
    pub warnings: Vec<Error>,
}

pub(crate) fn change(config: &Config, change: &Change, options: &Options) -> Result<Changed> {
    if config.mqtt.url.is_none() && FleetFile::read(config)?.contents.all.generation == 0 {
        return record(config, change, options.root);
    }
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
            let grant = builder_grant(&editor, &before, device, expected.as_ref())?;
            let found = Fingerprint::of(&grant.key);
            format!("{}, with the fingerprint {found}", update.grant(grant)?)
        }
        Change::Remove { key, roles } => update.revoke(key, roles)?,
    };
    append(&mut chain, &update, options.root)?;
    if !options.skip_checks {
        check_reach(&chain, census)?;
    }
    let mut warnings = Vec::from_iter(unreached(&chain, census));
    warnings.extend((number > before.number + 1).then(|| {
        let advice = "see in `stoker fleet trust status` that no key is back that it had removed";
        error!(Fork, "this overrules trust update {}, which is not known here; {advice}", number - 1)
    }));
    warnings.extend(check_losses(&editor, contents, (&before, &update), &chain, options)?);

    trust_file::save(config, &chain)?;
    history::note_for_all(&fleet_file, Event::Trust, Some(options.root.id()), message.clone());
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
    Ok(Changed { update: number, sent: true, message, warnings })
}

/// For a fleet that has never had a broker, whose updates travel in bundles.
fn record(config: &Config, change: &Change, root: &SigningKey) -> Result<Changed> {
    let fleet_file = FleetFile::read_to_change(config)?;
    let mut chain = blank_chain(config, root)?;
    let unknown = |error| error!(BadSignature, "{error}; {LIST_THE_ROOT}");
    chain.follow(&trust_file::read(config)?).map_err(unknown).at(&trust_file::path(config)?)?;
    let before = chain.latest().cloned().map_or_else(|| first_update(config, root), Ok)?;
    let mut update = Update { number: chain.number() + 1, ..before };
    let message = match change {
        Change::Add(grant) => update.grant(grant.clone())?,
        Change::AddBuilder(..) => {
            fail!(BadConfig, "a builder's key comes from its report, so this needs a broker")
        }
        Change::Remove { key, roles } => update.revoke(key, roles)?,
    };
    append(&mut chain, &update, root)?;
    trust_file::save(config, &chain)?;
    history::note_for_all(&fleet_file, Event::Trust, Some(root.id()), message.clone());
    Ok(Changed { update: chain.number(), sent: false, message, warnings: Vec::new() })
}

/// The same command again adds nothing.
fn append(chain: &mut Chain, update: &Update, root: &SigningKey) -> Result<()> {
    let is_repeated = chain.latest().is_some_and(|latest| {
        latest.keys == update.keys
            && latest.min_generation <= update.min_generation
            && latest.number + 1 == update.number
    });
    if is_repeated {
        return Ok(());
    }
    update.check()?;
    chain.take(&root.sign(String::from_utf8_lossy(&update.to_compact()).into())?)
}

/// Before the first update, with the root keys that this machine knows.
fn blank_chain(config: &Config, root: &SigningKey) -> Result<Chain> {
    let roots = config.trust.read_roots()?.and(root.as_trusted().with_roles(&[Role::Root]));
    Ok(Chain::new(config.mqtt.fleet.clone(), &roots))
}

/// What is signed here repeats the last update, so that one must come from a root key that this machine knows.
/// One that only the broker had is recorded.
fn known_chain(editor: &Editor, options: &Options) -> Result<Chain> {
    let (config, on_broker) = (editor.config, trust_file::on_broker(&editor.observer));
    let (blank, recorded) = (blank_chain(config, options.root)?, trust_file::read(config)?);
    let mut chain = trust_file::unchecked_chain(config, &editor.observer)?;
    if let Err(error) = blank.clone().follow(&chain.signed()) {
        return match recorded.is_empty() {
            true if options.force => Ok(blank),
            true => {
                fail!(BadSignature, "on the broker, {error}; {LIST_THE_ROOT}, or overrule it with --force")
            }
            false => Err(error!(BadSignature, "{error}; {LIST_THE_ROOT}")).at(&trust_file::path(config)?),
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
