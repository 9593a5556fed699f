//! What the broker would carry, for a site where a person does.

use super::{Uplink, reports::Reporter};
use crate::base::{Name, Result, clock};
use crate::daemon::{desired::Addressee, device_key, scheduler::Scheduler, state::DeviceState};
use crate::protocol::{carried::Carried, envelope};
use crate::{device::identity, reconcile::Host, release::keys::Signed};

/// Enough for the fields that stand beside the report.
const WRAPPING: usize = 128;

impl Uplink {
    /// The device's id, and the text of the file.
    pub fn report_to_carry(&self, state: &mut DeviceState, scheduler: &Scheduler) -> Result<(Name, String)> {
        let config = state.config().clone();
        let device = identity::device_id(&config)?;
        let reporter = Reporter::new(&config, device.clone(), device_key::load_or_make(state, &config)?);
        let mut report = reporter.make(state, scheduler.models(state), self.warnings(state));
        reporter.fit(&mut report, WRAPPING);
        // So that the next boot counts on from here.
        state.world_mut().ledger.uptime.mark();
        state.save_ledger_if_possible();
        let made_at = clock::plausible_now().map(|_| clock::timestamp());
        let message =
            reporter.sign(&Carried { made_at, uptime_ms: state.world().ledger.uptime.now(), report })?;
        Ok((device, String::from_utf8_lossy(&message).into()))
    }

    pub fn take_carried_trust(state: &mut DeviceState, updates: &[Signed]) -> Result<()> {
        let message = envelope::with_trust(&[], updates)?;
        state.change_desired(|desired, config, store| {
            desired.receive(config, store, Addressee::Fleet, message)
        });
        Ok(())
    }
}
