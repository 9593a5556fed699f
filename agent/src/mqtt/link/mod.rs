//! A connection to the broker that comes back by itself. The only module that knows rumqttc.

mod ending;
mod liveness;
mod options;
mod pacing;
mod proxy;
mod publisher;
mod spelling;
mod subscriber;

pub use options::check_settings;
pub use publisher::Publisher;

use crate::base::{Error, Result};
use crate::config::Mqtt;
use crate::protocol::topics::{self, Leaf};
use ending::Ending;
use liveness::{KeepAlive, Watchdog};
use rumqttc::{AsyncClient, Event, EventLoop, LastWill, Outgoing, Packet, QoS, SubscribeReasonCode};
use spelling::Speller;
use std::cell::RefCell;
use std::time::{Duration, Instant};
use subscriber::Subscriber;

/// Twice any real message. A larger packet is never read, so it costs neither memory nor traffic.
pub const PACKET_LIMIT: usize = 256 << 10;
/// AWS IoT's limit.
pub const FILTERS_PER_SUBSCRIBE: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// What happens on a connection to the broker.
pub enum LinkEvent {
    /// Connected and subscribed. Retained messages follow.
    Up,
    Message {
        topic: String,
        payload: Vec<u8>,
    },
    /// The broker has answered a `Publisher::subscribe`.
    Subscribed,
    /// The link starts again, to find the topic of a packet that was too large, or to do without an optional one.
    Restarting,
    /// The topic holds a packet that is too large, and is left alone for a while.
    Shunned {
        topic: String,
    },
    Down(Error),
}

/// Who connects, and to which topics.
pub struct Session {
    pub client_id: String,
    pub subscriptions: Vec<String>,
    /// A topic, and what the broker retains there if the connection is lost.
    pub last_will: Option<(String, Vec<u8>)>,
    pub packet_limit: usize,
}

/// `on_event` runs on the link's own thread.
pub fn connect(
    settings: &Mqtt,
    session: Session,
    on_event: impl FnMut(LinkEvent) + Send + 'static,
) -> Result<Publisher> {
    let route = options::route(settings, &session.client_id, session.packet_limit)?;
    let (client, mut events) = AsyncClient::new(route.options.clone(), 1024);
    events.set_network_options(options::network_options());
    let first_dotted = session.subscriptions.iter().find(|topic| topic.contains('.')).cloned();
    // A probe that is made once this link is up must not push it off the broker.
    let probe_id = format!("{}{}", session.client_id, if first_dotted.is_some() { "" } else { "p" });
    let mut probe_route = route.clone();
    probe_route.options.set_client_id(probe_id.trim().into());
    let publisher = Publisher::new(client, Speller::new(probe_route, probe_topic(settings, &session)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let link = Link {
        name: route.name,
        first_dotted,
        last_will: session.last_will,
        publisher: publisher.clone(),
        subscriber: Subscriber::new(publisher.clone(), session.subscriptions),
        on_event: RefCell::new(on_event),
    };
    std::thread::spawn(move || runtime.block_on(link.keep_up(events)));
    Ok(publisher)
}

/// A topic with a dot, on which the sample access rules let this client both send and listen.
fn probe_topic(settings: &Mqtt, session: &Session) -> String {
    let is_own =
        |topic: &str| topics::is_probe(topic) || matches!(topics::split(topic), Some((_, Leaf::Online)));
    let own = session
        .subscriptions
        .iter()
        .find(|topic| topic.contains('.') && !topic.contains('+') && is_own(topic));
    own.cloned().unwrap_or_else(|| topics::probe(&settings.fleet, "operator", "a.b"))
}

struct Link<F> {
    name: String,
    first_dotted: Option<String>,
    last_will: Option<(String, Vec<u8>)>,
    publisher: Publisher,
    subscriber: Subscriber,
    on_event: RefCell<F>,
}

impl<F: FnMut(LinkEvent)> Link<F> {
    fn emit(&self, event: LinkEvent) {
        self.on_event.borrow_mut()(event);
    }

    async fn keep_up(self, mut events: EventLoop) {
        let (mut pause, mut keep_alive) = (FIRST_PAUSE, KeepAlive::new(events.mqtt_options.keep_alive()));
        while !self.publisher.is_closing() {
            events.mqtt_options.set_keep_alive(keep_alive.at(Instant::now()));
            let ending = match self.dial(&mut events).await {
                Ok(()) if self.publisher.is_closing() => return,
                Ok(()) => {
                    let since = Instant::now();
                    let ending = self.converse(&mut events, &mut keep_alive).await;
                    // Only a connection that lasted shows that all is well.
                    if since.elapsed() > Duration::from_secs(30) {
                        pause = FIRST_PAUSE;
                    }
                    ending
                }
                Err(ending) => ending,
            };
            self.publisher.set_connected(false);
            events.clean();
            // rumqttc would hand these over as part of the next connection.
            events.state.events.clear();
            events.state.collision = None;
            events.pending.clear();
            match ending {
                Ending::Closed => return,
                Ending::Oversized => {
                    // That topic's own pause now keeps this from repeating.
                    if self.subscriber.met_oversized_packet() {
                        pause = FIRST_PAUSE;
                    }
                    self.emit(LinkEvent::Restarting);
                }
                Ending::Failed(_) if self.subscriber.connection_failed() => self.emit(LinkEvent::Restarting),
                Ending::Failed(cause) => {
                    self.publisher.speller().forget_if_unclear();
                    self.emit(LinkEvent::Down(cause.about(&self.name)));
                }
            }
            // Jitter keeps a fleet from returning as one.
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn dial(&self, events: &mut EventLoop) -> Result<(), Ending> {
        let spell = |topic: &str| self.publisher.speller().spell(topic).map_err(Ending::Failed);
        // Now, while no connection of this client can be pushed aside by the probe.
        self.first_dotted.as_deref().map(spell).transpose()?;
        if let Some((topic, payload)) = &self.last_will {
            let will = LastWill::new(spell(topic)?, payload.clone(), QoS::AtLeastOnce, true);
            events.mqtt_options.set_last_will(will);
        }
        Ok(events.poll().await.map(drop)?)
    }

    async fn converse(&self, events: &mut EventLoop, keep_alive: &mut KeepAlive) -> Ending {
        let mut watchdog = Watchdog::new(events.mqtt_options.keep_alive(), Instant::now());
        self.publisher.set_connected(true);
        let ending = tokio::select! {
            biased;
            () = self.publisher.aborted() => Ending::Closed,
            never = self.subscriber.run(|event| self.emit(event)) => match never {},
            never = self.publisher.send_held_back() => match never {},
            ending = self.listen(events, &mut watchdog) => ending,
        };
        let now = Instant::now();
        if let Some(time) = keep_alive.connection_ended(watchdog.fatal_silence(now), now) {
            tracing::warn!(
                "a NAT or proxy on the way to {} drops idle connections, so it is now pinged every {} s",
                self.name,
                time.as_secs()
            );
        }
        ending
    }

    async fn listen(&self, events: &mut EventLoop, watchdog: &mut Watchdog) -> Ending {
        loop {
            let polled = match watchdog.deadline() {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), events.poll()).await,
                None => Ok(events.poll().await),
            };
            let event = match polled {
                Ok(Ok(event)) => event,
                Ok(Err(cause)) => return cause.into(),
                Err(_) => return Ending::Failed(error!(Unreachable, "it has stopped answering")),
            };
            watchdog.note(&event, Instant::now());
            match event {
                Event::Incoming(Packet::SubAck(answer)) => {
                    let is_granted = !answer.return_codes.contains(&SubscribeReasonCode::Failure);
                    if !is_granted && !self.subscriber.asks_for_optional() {
                        return Ending::Failed(error!(
                            AccessDenied,
                            "it refused a subscription; check its access rules"
                        ));
                    }
                    if self.subscriber.takes_answer(is_granted) {
                        // So that `Up` comes before the retained messages that are already here.
                        tokio::task::yield_now().await;
                    } else {
                        self.emit(LinkEvent::Subscribed);
                    }
                }
                Event::Incoming(Packet::PubAck(_)) => self.publisher.acknowledged(),
                Event::Incoming(Packet::Publish(message)) => {
                    let topic = spelling::unescaped(&message.topic);
                    if message.retain && topics::split(&topic).is_some() {
                        self.publisher.note_retained();
                    }
                    self.emit(LinkEvent::Message { topic, payload: message.payload.into() })
                }
                Event::Outgoing(Outgoing::Disconnect) => return Ending::Closed,
                _ => {}
            }
        }
    }
}

old_paths!(mqtt::link);
