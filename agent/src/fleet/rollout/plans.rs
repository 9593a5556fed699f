//! Fetches a builder's plan, and signs it into the release's folder for the rest of the class.

use super::hosting;
use crate::base::control::Control;
use crate::base::{AtPath, Code, Error, Name, Result, durable};
use crate::config::{Config, Transport};
use crate::fetch::broker::{BrokerSource, Mailbox};
use crate::fleet::forecast::Release;
use crate::fleet::observer::Observer;
use crate::mqtt::link::LinkEvent;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::question::Ask;
use crate::protocol::topics::{self, Leaf};
use crate::records::Sources;
use crate::release::keys::{Fingerprint, Signed, SigningKey, TrustedKeys};
use crate::release::{folder::Folder, supplement::Export};
use crate::store::Store;
use std::time::Duration;

const OFFER_WITHIN: Duration = Duration::from_secs(60);
const PULL_ATTEMPTS: u32 = 3;

/// Which plan is wanted, and all that another thread needs to get it.
pub(super) struct Order {
    pub config: Config,
    pub key: SigningKey,
    pub keys: TrustedKeys,
    pub builder: Name,
    pub fingerprint: Option<Fingerprint>,
    pub class: String,
}

impl Order {
    /// The outer error is a fault on the operator's side, which says nothing about the builder.
    pub fn collect(&self, folder: &Folder) -> Result<Result<()>> {
        let Self { config, builder, class, .. } = self;
        // A controller and a command may both be at it, and one that was killed may have got as far as signing.
        let turn = std::fs::File::open(&folder.0).at(&folder.0)?;
        let _turn = turn.lock().ok().map(|()| turn);
        let release = Release::read(Folder(folder.0.clone()), &self.keys)?;
        if release.supplements.values().any(|it| it.plan.is_some() && it.class.name() == *class) {
            return Ok(Ok(()));
        }
        if self.fingerprint.is_none() {
            return Ok(Err(error!(UnknownDevice, "it is no longer enrolled")));
        }
        let mut observer = Observer::of_device(&config.mqtt, builder, self.fingerprint.clone())?;
        let path = folder.0.join(".incoming");
        let incoming = Store::at(&path);
        incoming.prepare()?;
        let is_passing = |error: &Error| {
            matches!(error.code, Code::Unreachable | Code::HashMismatch | Code::DownloadFailed)
        };
        let mut attempts = 0;
        let export = loop {
            attempts += 1;
            let offer = self.ask_for_offer(&mut observer, &release);
            let pulled = offer.and_then(|it| pull(config, &release, builder, &it.0, &incoming).map(|()| it));
            observer.listen(Duration::from_millis(10));
            match pulled {
                Err(_) if observer.outage.is_some() || observer.has_reconnected => {
                    fail!(Unreachable, "the broker went away while the plan of {builder} was fetched")
                }
                Err(error) if error.code.is_disk_fault() => return Err(error),
                Err(error) if attempts < PULL_ATTEMPTS && is_passing(&error) => {}
                pulled => break pulled,
            }
        };
        let added = export.and_then(|(export, signed_plans)| {
            folder.pass_on(&release.manifest, export, &signed_plans, &self.key, |file, _| {
                incoming.blobs.path(&file.sha256)
            })
        });
        durable::remove(&path)?;
        Ok(added.map(drop))
    }

    /// The answer is new and signed by the builder's enrolled key, and names each file by its hash.
    fn ask_for_offer(&self, observer: &mut Observer, release: &Release) -> Result<(Export, Vec<Signed>)> {
        let Self { key, builder, class, .. } = self;
        let manifest = &release.manifest;
        let question = (Ask::Offer, Some(&manifest.name));
        let mut answers = observer.ask(key, &[builder.clone()].into(), question, OFFER_WITHIN)?;
        let answer = answers.remove(builder).ok_or_else(|| error!(Unreachable, "it did not answer"))?;
        let is_sound = |export: &Export| {
            export.plan.class.as_ref().is_some_and(|its| {
                let plugins = manifest.variant_for(its).map(|variant| &variant.recipe.plugins);
                its.name() == *class
                    && (export.verified || its.gpu.is_none())
                    && plugins == Some(&export.plan.plugins)
            })
        };
        let offer = answer.offers.into_iter().find(is_sound).map(|export| (export, answer.signed_plans));
        offer.ok_or_else(|| {
            answer.error.unwrap_or_else(|| error!(Unverified, "it offered no tested engine for this class"))
        })
    }
}

fn pull(config: &Config, release: &Release, builder: &Name, export: &Export, incoming: &Store) -> Result<()> {
    let mailbox = Mailbox::default();
    let (topic, chunks) = (|leaf| topics::of_device(&config.mqtt.fleet, builder, leaf), mailbox.clone());
    let link = OperatorLink::open_sorting(&config.mqtt, vec![topic(Leaf::Upload)], move |event| {
        if let LinkEvent::Message { payload, .. } = event {
            chunks.deliver(payload);
        }
        None
    })?;
    let mut fetcher = hosting::fetcher(config, incoming.clone(), Transport::Mqtt);
    fetcher.broker =
        Some(BrokerSource { publisher: link.publisher.clone(), topic: topic(Leaf::Pull), mailbox });
    let (sources, files) =
        (Sources { broker: true, ..Sources::default() }, export.files().collect::<Vec<_>>());
    files.iter().try_for_each(|file| crate::release::manifest::check_file_size(file.size))?;
    let fetched = fetcher.files(&sources, release.id, &files, &Control::default());
    fetched.map_err(|setback| match setback.error.code {
        Code::Unreachable => error!(Unreachable, "its upload stalled"),
        _ => setback.error,
    })
}
