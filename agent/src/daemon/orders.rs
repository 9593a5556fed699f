//! What commands ask of the agent.

use super::{Agent, Answer, probing::Occasion};
use crate::base::Result;
use crate::protocol::command::Request;
use crate::reconcile::orders;
use crate::store::gc::{self, Goal};
use serde_json::{Value, json};

impl Agent {
    pub(super) fn take_request(&mut self, request: Request, answer: Answer) {
        if request.needs_runtimes() {
            self.check_runtimes(if matches!(request, Request::Sync) {
                Occasion::Suspicion
            } else {
                Occasion::Command
            });
        }
        self.answer_or_park(request, answer);
    }

    pub(super) fn answer_or_park(&mut self, request: Request, answer: Answer) {
        // A rollback goes by what is known, and does not wait for a slow probe to say the same.
        let knows_enough = matches!(request, Request::Rollback { .. })
            && self.world.probes.len() == self.world.config.runtimes.len();
        if request.needs_runtimes() && self.probing.is_busy() && !knows_enough {
            return self.parked.push((request, answer));
        }
        let _ = answer.send(self.carry_out(request));
    }

    fn carry_out(&mut self, request: Request) -> Result<Value> {
        if let Some((scope, model)) = self.scope.as_mut().zip(request.model()) {
            scope.insert(model.clone());
        }
        self.read_links();
        if self.stale {
            self.reconcile();
        }
        match request {
            Request::Status => return Ok(json!(self.status())),
            Request::Runtimes => return Ok(json!(self.world.probes)),
            Request::MakeRoom => {
                self.make_room(0);
                return Ok(Value::Null);
            }
            Request::Gc => {
                self.inventory_changed();
                self.stale = true;
                return gc::collect(&self.store, &mut self.world, Goal::Everything)
                    .map(|collected| json!(collected));
            }
            Request::Sync => {
                self.scope = None;
                self.read_again_what_was_not();
                self.world.ledger.retry_downloads(crate::fetch::is_connection_fault);
                self.connect()?;
            }
            Request::Attend { .. } => {}
            order => {
                let is_hold = matches!(order, Request::Hold { .. });
                if matches!(order, Request::Install(_)) {
                    self.world.held = self.store.blobs.held();
                }
                orders::obey(self, &self.trust.keys.clone(), order)?;
                // The app should not have to wait for the disk.
                let held_up = self.running.values().filter(|job| is_hold && job.task.uses_gpu());
                held_up.for_each(|job| job.control.set_paused(true));
            }
        }
        self.stale = true;
        let saved = self.save_ledger();
        self.reconcile();
        let caveat = "the order was taken, but could not be recorded, so a restart would undo it";
        saved.map(|()| json!(self.status())).map_err(|error| error.about(caveat))
    }
}
