//! Build once: one device of each class builds, and the operator signs its plan for the others.

pub use super::outcome::Build;
use super::outcome::Event;
use super::{Options, Rollout, Step, Stop, hosting};
use crate::base::control::Control;
use crate::base::{Code, Error, Name, Result, durable};
use crate::config::Transport;
use crate::diagnose::blames_release;
use crate::fetch::broker::{BrokerSource, Mailbox};
use crate::fleet::census::Census;
use crate::fleet::file::Contents;
use crate::fleet::forecast::{self, Release};
use crate::fleet::standing::Standing;
use crate::mqtt::link::LinkEvent;
use crate::mqtt::operator_link::OperatorLink;
use crate::protocol::question::Ask;
use crate::protocol::topics;
use crate::protocol::topics::Leaf;
use crate::records::Sources;
use crate::release::{folder::Folder, keys::Signed, supplement::Export};
use crate::store::Store;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// Long enough for a reboot, or for a broker's restart and the pause before reconnecting.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(180);
const OFFER_WITHIN: Duration = Duration::from_secs(60);
const PULL_ATTEMPTS: u32 = 3;

/// For each class that needs a build, the builders that are online, best first.
pub fn candidates(
    census: &Census,
    file: &Contents,
    release: &Release,
    options: &Options,
) -> Result<BTreeMap<String, Vec<Name>>> {
    if let Some(stranger) = options.builders.iter().find(|id| !census.is_enrolled(id)) {
        fail!(
            UnknownDevice,
            "{stranger} is not enrolled, so it cannot be a builder; see `stoker fleet enroll`"
        );
    }
    let enrolled = file.devices.iter().filter(|(_, device)| device.builder).map(|(id, _)| id);
    let mut named: Vec<_> =
        if options.builders.is_empty() { enrolled.collect() } else { options.builders.iter().collect() };
    if options.no_builders || named.is_empty() {
        return Ok(BTreeMap::new());
    }
    let model = &release.manifest.name;
    // One that has begun already goes on.
    named.sort_by_key(|id| !file.rollouts.get(model).is_some_and(|rollout| rollout.builders.contains(id)));
    let able: Vec<_> = (named.into_iter().filter(|id| census.is_online(id)))
        .filter_map(|id| census.devices.get(id)?.verified_report())
        .filter(|report| report.policy.builds && !forecast::is_pinned(report, file, model))
        .filter(|report| release.too_new_for(report).is_none())
        .collect();
    let mut queues = BTreeMap::new();
    for runtime in
        forecast::takers(census, file, release, &options.select).flat_map(|report| report.runtimes_for(model))
    {
        let Some(class) = &runtime.class else { continue };
        if class.is_complete()
            && release.plan_for(class).is_none()
            && release.sources_for(class, runtime).is_ok()
        {
            let of_class = able.iter().filter(|report| report.classes_for(model).any(|its| its == class));
            queues
                .entry(class.name())
                .or_insert_with(|| of_class.map(|report| report.device.clone()).collect());
        }
    }
    Ok(queues)
}

impl Rollout<'_> {
    pub(super) fn build_once(&mut self, mut queues: BTreeMap<String, Vec<Name>>) -> Result<(), Stop> {
        let (started, mut last_seen) = (Instant::now(), BTreeMap::new());
        let (mut assigned, mut setbacks) = (BTreeSet::new(), BTreeMap::new());
        loop {
            for (class, _) in queues.extract_if(.., |_, queue| queue.is_empty()) {
                let error =
                    setbacks.remove(&class).unwrap_or_else(|| error!(Unreachable, "no builder is online"));
                (self.tell)(Event::NoBuilder { class: &class, cause: &error });
                self.outcome.builds.push(Build { class, builder: None, error: Some(error) });
            }
            let working: BTreeMap<_, _> = queues
                .iter()
                .filter_map(|(class, queue)| Some((class.clone(), queue.first()?.clone())))
                .collect();
            if working.is_empty() {
                return Ok(());
            }
            if !working.values().all(|builder| assigned.contains(builder)) {
                assigned.extend(working.values().cloned());
                self.update(|record| {
                    (record.step, record.builders) = (Step::Build, assigned.iter().cloned().collect())
                })?;
            }
            (self.tell)(Event::Building { builders: working.values().collect() });
            self.listen()?;
            for (class, builder) in working {
                let census = &self.editor.observer.census;
                let seen = last_seen.entry(builder.clone()).or_insert_with(Instant::now);
                if census.is_online(&builder) || self.editor.observer.outage.is_some() {
                    *seen = Instant::now();
                }
                let standing = census
                    .report_of(&builder)
                    .map_or(Standing::Working, |report| self.goal(true).standing(report, Some(&class)));
                let collected = match standing {
                    Standing::Done => self.collect(&builder, &class),
                    Standing::Failed(error) if blames_release(error.code, &self.release.manifest) => {
                        return Err(Stop::Failures([(builder, error)].into()));
                    }
                    Standing::Failed(error) => Err(error),
                    Standing::Working if seen.elapsed() > OFFLINE_PATIENCE => {
                        Err(error!(Unreachable, "it went offline"))
                    }
                    Standing::Working if started.elapsed() > self.options.timeout.duration() => {
                        queues.insert(class.clone(), Vec::new());
                        Err(error!(TimedOut, "it had not finished after {}", self.options.timeout))
                    }
                    Standing::Working => continue,
                };
                match collected {
                    Ok(()) => {
                        queues.remove(&class);
                        (self.tell)(Event::SignedPlan { builder: &builder, class: &class });
                        self.outcome.builds.push(Build { class, builder: Some(builder), error: None });
                    }
                    Err(error) => {
                        queues.entry(class.clone()).or_default().retain(|other| *other != builder);
                        setbacks.insert(class, error.about(builder));
                    }
                }
            }
        }
    }

    /// The answer is new and signed by the builder's enrolled key, and names each file by its hash.
    fn collect(&mut self, builder: &Name, class: &str) -> Result<()> {
        let incoming = Store::at(&self.release.folder.0.join(".incoming"));
        let is_passing = |error: &Error| {
            matches!(error.code, Code::Unreachable | Code::HashMismatch | Code::DownloadFailed)
        };
        let mut attempts = 0;
        let export = loop {
            attempts += 1;
            let offer = self.ask_for_offer(builder, class);
            match offer.and_then(|offer| self.pull(builder, &offer.0, &incoming).map(|()| offer)) {
                Err(error) if attempts < PULL_ATTEMPTS && is_passing(&error) => {}
                pulled => break pulled,
            }
        };
        let release = &self.release;
        let added = export.and_then(|(export, signed_plans)| {
            release.folder.pass_on(&release.manifest, export, &signed_plans, self.editor.key, |file, _| {
                incoming.blobs.path(&file.sha256)
            })
        });
        durable::remove(&release.folder.0.join(".incoming"))?;
        added?;
        self.release = Release::read(Folder(release.folder.0.clone()), &self.editor.keys)?;
        Ok(())
    }

    fn ask_for_offer(&mut self, builder: &Name, class: &str) -> Result<(Export, Vec<Signed>)> {
        let (manifest, editor) = (&self.release.manifest, &mut self.editor);
        let mut answers = editor.observer.ask(
            editor.key,
            &[builder.clone()].into(),
            (Ask::Offer, Some(&manifest.name)),
            OFFER_WITHIN,
        )?;
        let answer = answers.remove(builder).ok_or_else(|| error!(Unreachable, "it did not answer"))?;
        let is_sound = |export: &Export| {
            export.plan.class.as_ref().is_some_and(|its| {
                let plugins = manifest.variant_for(its).map(|variant| &variant.recipe.plugins);
                its.name() == class
                    && (export.verified || its.gpu.is_none())
                    && plugins == Some(&export.plan.plugins)
            })
        };
        let offer = answer.offers.into_iter().find(is_sound).map(|export| (export, answer.signed_plans));
        offer.ok_or_else(|| {
            answer.error.unwrap_or_else(|| error!(Unverified, "it offered no tested engine for this class"))
        })
    }

    fn pull(&mut self, builder: &Name, export: &Export, incoming: &Store) -> Result<()> {
        (self.tell)(Event::FetchingPlan { builder });
        incoming.prepare()?;
        let (config, mailbox) = (self.editor.config, Mailbox::default());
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
        fetcher.files(&sources, self.release.id, &files, &Control::default()).map_err(|setback| match setback
            .error
            .code
        {
            Code::Unreachable => error!(Unreachable, "its upload stalled"),
            _ => setback.error,
        })
    }
}
