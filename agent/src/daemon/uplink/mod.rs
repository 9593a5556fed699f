//! The device's side of the fleet: desired state and questions in, reports out.

mod answers;
mod attendance;
mod carried;
mod fit;
mod presence;
mod reports;

use super::desired::Addressee;
use super::event::{Event, Events};
use super::state::{Concern, DeviceState};
use super::{device_key, scheduler::Scheduler, trust::Trust};
use crate::base::{Code, Error, Result, lock};
use crate::fetch::broker::{BrokerSource, Mailbox};
use crate::mqtt::link::{self, LinkEvent, Publisher, Session};
use crate::protocol::topics::{self, Leaf, Optional};
use crate::{device::identity, mqtt::throttle::Throttle, protocol::status::Broker};
use crate::{reconcile::Host, records::HistoryEvent};
use answers::{Answerer, Offered};
use attendance::Attendance;
use reports::Reporter;
use std::time::{Duration, Instant};

/// Some brokers look retained messages up only after they have answered.
const RETAINED_ARRIVE_WITHIN: Duration = Duration::from_millis(500);
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);

/// The connection to the broker, where there is one.
pub(super) struct Uplink {
    events: Events,
    connection: Option<Connection>,
    connections_made: u64,
}

struct Connection {
    publisher: Publisher,
    /// Since when it is up, or why it is down. `None` until an attempt ends.
    up_since: Option<Result<Instant>>,
    reporter: Reporter,
    answerer: Answerer,
    attendance: Attendance,
    duplicates: presence::Duplicates,
}

impl Connection {
    fn is_up(&self) -> bool {
        matches!(self.up_since, Some(Ok(_)))
    }
}

impl Uplink {
    pub fn new(events: Events) -> Self {
        Self { events, connection: None, connections_made: 0 }
    }

    /// With those of `state`.
    pub fn warnings(&self, state: &DeviceState) -> Vec<Error> {
        let duplicate = self.connection.as_ref().and_then(|connection| connection.duplicates.warning());
        state.warnings().into_iter().chain(duplicate).chain(state.config().mqtt.unused_tls_files()).collect()
    }

    pub fn broker(&self, state: &DeviceState) -> Option<Broker> {
        let Some(connection) = &self.connection else {
            return state
                .fault(&Concern::Broker)
                .map(|error| Broker { connected: false, error: Some(error) });
        };
        Some(Broker {
            connected: connection.is_up(),
            error: connection.up_since.clone().and_then(Result::err),
        })
    }

    /// It is too early to know what the broker holds. On a slow link, the answer to this device's
    /// first message queues behind the retained ones, and so marks their end.
    pub fn is_busy(&self) -> bool {
        let Some(Connection { up_since, publisher, .. }) = &self.connection else { return false };
        let patience =
            if publisher.awaits_acknowledgement() { SLOWEST_ANSWER } else { RETAINED_ARRIVE_WITHIN };
        up_since.as_ref().is_none_or(|since| since.as_ref().is_ok_and(|since| since.elapsed() < patience))
    }

    pub fn next_report_in(&self) -> Option<Duration> {
        let Connection { reporter, attendance, .. } = self.connection.as_ref()?;
        reporter.held_back_for().into_iter().chain(attendance.next_due_in()).min()
    }

    pub fn report(&mut self, state: &mut DeviceState, scheduler: &Scheduler) {
        let warnings = self.warnings(state);
        let Some(connection) = &mut self.connection else { return };
        let is_up = connection.is_up();
        connection.attendance.send_what_is_due(&connection.publisher, is_up);
        // Until the runtimes are known, the report from before the restart says more.
        let is_due = is_up && state.is_probed();
        let report = is_due.then(|| connection.reporter.make(state, scheduler.models(state), warnings));
        connection.reporter.send(state, &connection.publisher, report);
    }

    /// Connects, unless that has been done or no broker is configured.
    pub fn connect(&mut self, state: &mut DeviceState) -> Result<()> {
        let is_due = state.config().mqtt.url.is_some() && self.connection.is_none();
        let connected = if is_due { self.open(state) } else { Ok(()) };
        state.note(Concern::Broker, connected.as_ref().err());
        connected
    }

    /// Takes up the keys, credentials and documents that can be read again. A new connection brings back
    /// what was refused meanwhile.
    pub fn recover(&mut self, state: &mut DeviceState) -> Result<()> {
        if state.desired().has_recovered(state.config(), state.store()) {
            self.disconnect(state);
            state.take_config(state.config().clone(), Trust::load(state.config()));
        }
        self.connect(state)
    }

    fn open(&mut self, state: &mut DeviceState) -> Result<()> {
        let config = state.config().clone();
        let (fleet, device) = (&config.mqtt.fleet, identity::device_id(&config)?);
        let reporter = Reporter::new(&config, device.clone(), device_key::load_or_make(state, &config)?);
        let duplicates = presence::Duplicates::new();
        let attendance = Attendance::new(&config, &device, duplicates.instance);
        let session = Session {
            client_id: config.mqtt.client_id_of(&device),
            subscriptions: topics::heard_by(fleet, &device),
            last_will: Some(attendance.last_will()),
            packet_limit: link::PACKET_LIMIT,
        };
        self.connections_made += 1;
        let (mailbox, offered) = (Mailbox::default(), Offered::default());
        let publisher = link::connect(&config.mqtt, session, self.router(mailbox.clone(), offered.clone()))?;
        let source =
            BrokerSource { publisher: publisher.clone(), topic: reporter.topic(Leaf::Fetch), mailbox };
        lock(state.fetcher()).broker = Some(source);
        let answerer = Answerer::new(publisher.clone(), offered);
        self.connection =
            Some(Connection { publisher, up_since: None, reporter, answerer, attendance, duplicates });
        Ok(())
    }

    /// Runs on the link's thread, so that file transfers bypass the main loop.
    fn router(&self, mailbox: Mailbox, offered: Offered) -> impl FnMut(LinkEvent) + use<> {
        let (events, number, mut throttle) =
            (self.events.clone(), self.connections_made, Throttle::default());
        move |event| {
            if let LinkEvent::Message { topic, payload } = &event {
                match topics::split(topic) {
                    Some((_, Leaf::Chunk)) => return mailbox.deliver(payload.clone()),
                    Some((_, Leaf::Pull)) => return offered.upload(payload),
                    _ => std::thread::sleep(throttle.delay(Instant::now())),
                }
            }
            let _ = events.send(Event::Link(number, event));
        }
    }

    pub fn hear(&mut self, state: &mut DeviceState, scheduler: &Scheduler, number: u64, event: LinkEvent) {
        let warnings = self.warnings(state);
        let Some(connection) = self.connection.as_mut().filter(|_| number == self.connections_made) else {
            return;
        };
        let addressee = |topic| topics::split(topic).map_or(Addressee::Fleet, |_| Addressee::Device);
        match event {
            LinkEvent::Up => {
                connection.up_since = Some(Ok(Instant::now()));
                connection.reporter.connected();
                connection.attendance.connected(&connection.publisher);
                state.world_mut().ledger.retry_downloads(|code| code == Code::Unreachable);
            }
            LinkEvent::Down(error) => {
                if !matches!(connection.up_since.replace(Err(error.clone())), Some(Err(_))) {
                    tracing::warn!("{error}");
                }
            }
            LinkEvent::Restarting => connection.up_since = None,
            LinkEvent::Subscribed => {}
            LinkEvent::Shunned { ref topic } if topics::as_optional(topic).is_some() => {}
            LinkEvent::Message { ref topic, payload }
                if topics::as_optional(topic) == Some(Optional::RollCall) =>
            {
                connection.attendance.hear_roll_call(&connection.publisher, &payload)
            }
            LinkEvent::Shunned { ref topic } => {
                let error = error!(
                    TooLarge,
                    "the broker holds a message on {topic} that is far too large; replace it"
                );
                state.change_desired(|desired, _, _| desired.refuse(addressee(topic), error));
            }
            LinkEvent::Message { ref topic, payload } => match topics::split(topic) {
                None | Some((_, Leaf::Desired)) => state.change_desired(|desired, config, store| {
                    desired.receive(config, store, addressee(topic), payload)
                }),
                Some((_, Leaf::Command)) => {
                    let Connection { answerer, reporter, .. } = connection;
                    let report = reporter.make(state, scheduler.models(state), warnings);
                    let answered = answerer.answer(state, reporter, report, &payload);
                    answered.unwrap_or_else(|error| tracing::debug!("a question went unanswered: {error}"));
                }
                Some((_, Leaf::Online)) => {
                    connection.attendance.hear_presence(&connection.publisher, &payload);
                    if let Some(warning) = connection.duplicates.hear(&payload) {
                        state.record(None, None, HistoryEvent::DuplicateId, warning.message);
                    }
                }
                Some(_) => {}
            },
        }
    }

    /// Sends a last report, and disconnects.
    pub fn leave(&mut self, state: &mut DeviceState, scheduler: &Scheduler) {
        self.connection.iter_mut().for_each(|connection| connection.reporter.stop_holding_back());
        self.report(state, scheduler);
        self.disconnect(state);
    }

    fn disconnect(&mut self, state: &mut DeviceState) {
        lock(state.fetcher()).broker = None;
        state.note(Concern::Report, None);
        if let Some(connection) = self.connection.take() {
            let (topic, absence) = connection.attendance.last_will();
            connection.publisher.retain(&topic, absence);
            connection.publisher.close();
            connection.publisher.wait_out_spacing();
        }
    }
}
