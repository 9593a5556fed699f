//! Puts signed questions to devices.

use super::Observer;
use crate::base::{Name, Result};
use crate::protocol::envelope;
use crate::protocol::question::{Answer, Ask, Question};
use crate::protocol::topics::{self, Leaf};
use crate::release::keys::SigningKey;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

impl Observer {
    /// The answers that come within `patience`. Each was made after its question was put.
    pub fn ask(
        &mut self,
        key: &SigningKey,
        devices: &BTreeSet<Name>,
        (ask, model): (Ask, Option<&Name>),
        patience: Duration,
    ) -> Result<BTreeMap<Name, Answer>> {
        let has_answered = |observer: &Self, id: &Name| {
            observer.questions.values().flatten().any(|answer| answer.report.device == *id)
        };
        let started = Instant::now();
        while let Some(left) = patience.checked_sub(started.elapsed()) {
            for device in devices {
                if has_answered(self, device) {
                    continue;
                }
                let nonce = new_nonce()?;
                self.questions.insert(nonce.clone(), None);
                let question = Question {
                    fleet: self.fleet.clone(),
                    device: device.clone(),
                    nonce,
                    ask,
                    model: model.cloned(),
                };
                self.link.publisher.send_once(
                    &topics::of_device(&self.fleet, device, Leaf::Command),
                    envelope::sign(key, &question)?,
                );
            }
            if self.listen_until(left.min(ASK_AGAIN_AFTER), |observer| {
                devices.iter().all(|id| has_answered(observer, id))
            }) {
                break;
            }
        }
        let answers = std::mem::take(&mut self.questions).into_values().flatten();
        Ok(answers
            .map(|answer| (answer.report.device.clone(), answer))
            .filter(|(id, _)| devices.contains(id))
            .collect())
    }
}

fn new_nonce() -> Result<Name> {
    use std::io::Read;
    let mut bytes = [0; 16];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    hex::encode(bytes).parse()
}
