//! Answers the operator's signed questions, and uploads the files that an answer offered.

use super::reports::Reporter;
use crate::base::{Name, Result, document, lock};
use crate::daemon::{logs, sharing};
use crate::mqtt::link::Publisher;
use crate::protocol::chunks::{CHUNK_SIZE, ChunkRequest};
use crate::protocol::envelope;
use crate::protocol::question::{Answer, Ask, Question};
use crate::protocol::status::unknown_model;
use crate::protocol::topics::Leaf;
use crate::release::{folder, keys::Signed, supplement::Export};
use crate::store::blobs::Lease;
use crate::{daemon::state::DeviceState, protocol::report::Report, reconcile::Host};
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

const NONCES_REMEMBERED: usize = 256;
/// Leaves room in one message for the report, and for escaping.
const LOG_TAILS_LIMIT: usize = 32 << 10;
/// Requests for chunks are not signed, so an offer pays for only this many copies of its files.
const COPIES_PER_OFFER: u64 = 3;

/// Remembers the questions that were answered, and the files that were offered.
pub(super) struct Answerer {
    publisher: Publisher,
    answered: VecDeque<Name>,
    offered: Offered,
}

struct Offer {
    publisher: Publisher,
    topic: String,
    files: BTreeMap<String, (PathBuf, Lease)>,
    chunks_left: u64,
}

/// The last offer, shared with the link's thread.
#[derive(Clone, Default)]
pub(super) struct Offered(Arc<Mutex<Option<Offer>>>);

impl Offered {
    pub fn upload(&self, request: &[u8]) {
        let mut offer = lock(&self.0);
        let Some(offer) = offer.as_mut().filter(|offer| offer.chunks_left > 0) else { return };
        let Some(request) = ChunkRequest::from_message(request) else { return };
        offer.chunks_left -= 1;
        let path = offer.files.get(&request.path).map(|(path, _)| path.as_path());
        offer.publisher.send_once(&offer.topic, request.answer_from(path));
    }
}

impl Answerer {
    pub fn new(publisher: Publisher, offered: Offered) -> Self {
        Self { publisher, answered: VecDeque::new(), offered }
    }

    pub fn answer(
        &mut self,
        state: &DeviceState,
        reporter: &Reporter,
        report: Report,
        payload: &[u8],
    ) -> Result<()> {
        let question: Question = state.desired().trust().open(&envelope::unseal(payload)?)?;
        if (&question.fleet, &question.device) != (&report.fleet, &report.device) {
            fail!(BadSignature, "it was signed for another fleet or device");
        }
        if self.answered.contains(&question.nonce) {
            fail!(StaleGeneration, "it was answered before");
        }
        self.answered.push_front(question.nonce.clone());
        self.answered.truncate(NONCES_REMEMBERED);

        let (logs, offers, signed_plans, error) = Default::default();
        let mut answer = Answer { nonce: question.nonce, report, logs, offers, signed_plans, error };
        answer.error =
            self.fill_in(state, reporter, &mut answer, question.ask, question.model.as_ref()).err();
        let beside = document::compact(&(&answer.logs, &answer.offers, &answer.signed_plans, &answer.error));
        reporter.fit(&mut answer.report, beside.len());
        let payload = reporter.sign(&answer).or_else(|error| {
            let error = Some(error.about("the device's answer"));
            let (logs, offers, signed_plans) = Default::default();
            reporter.sign(&Answer { logs, offers, signed_plans, error, ..answer })
        });
        payload.map(|payload| self.publisher.send_once(&reporter.topic(Leaf::Reply), payload))
    }

    fn fill_in(
        &self,
        state: &DeviceState,
        reporter: &Reporter,
        answer: &mut Answer,
        ask: Ask,
        model: Option<&Name>,
    ) -> Result<()> {
        if ask == Ask::Report {
            return Ok(());
        }
        let model = model.ok_or_else(|| error!(BadArguments, "the question names no model"))?;
        answer.report.models.retain(|status| status.name == *model);
        match ask {
            _ if answer.report.models.is_empty() => return Err(unknown_model(model)),
            Ask::Logs => {
                answer.logs = logs::last(state.config(), model)?;
                let each = LOG_TAILS_LIMIT / answer.logs.len();
                answer.logs.iter_mut().for_each(|log| log.keep_tail(each));
            }
            Ask::Offer => (answer.offers, answer.signed_plans) = self.offer(state, reporter, model)?,
            Ask::Report | Ask::Why => {}
        }
        Ok(())
    }

    /// Only what desired state asks this device to share, so that a replayed question gets nothing later on.
    fn offer(
        &self,
        state: &DeviceState,
        reporter: &Reporter,
        model: &Name,
    ) -> Result<(Vec<Export>, Vec<Signed>)> {
        let (mut exports, mut signed_plans, mut leases) = (Vec::new(), Vec::new(), Vec::new());
        let mut refusal = error!(Unverified, "no engine of the wanted release has passed its test here");
        for slot in state.world().slots().iter().filter(|slot| slot.model == *model) {
            let view = state.world().view(slot);
            let release =
                (view.wish.filter(|wish| wish.share).and_then(|wish| wish.release)).ok_or_else(|| {
                    error!(AccessDenied, "desired state does not ask this device to share {model}")
                })?;
            let newest = view.stored.engines.iter().rfind(|engine| {
                engine.release == release
                    && !engine.damaged
                    && view.facts().is_some_and(|facts| engine.is_tuned_for(facts))
            });
            match newest.map(|engine| (engine, sharing::export(state.config(), state.store(), engine))) {
                Some((engine, Ok((export, timings)))) => {
                    signed_plans.extend(sharing::sign_plan(reporter.key(), engine, &export)?);
                    leases
                        .extend(timings.map(|bytes| state.store().blobs.add(&bytes[..], None)).transpose()?);
                    exports.push(export);
                }
                Some((_, Err(error))) => refusal = error,
                None => {}
            }
        }
        if exports.is_empty() {
            return Err(refusal);
        }
        let (blobs, files) = (&state.store().blobs, || exports.iter().flat_map(Export::files));
        *lock(&self.offered.0) = Some(Offer {
            publisher: self.publisher.clone(),
            topic: reporter.topic(Leaf::Upload),
            files: files()
                .map(|file| {
                    (folder::file_path(&file.sha256), (blobs.path(&file.sha256), blobs.lease(file.sha256)))
                })
                .collect(),
            chunks_left: COPIES_PER_OFFER * files().map(|file| file.size / CHUNK_SIZE + 8).sum::<u64>(),
        });
        Ok((exports, signed_plans))
    }
}
