//! A connection to the broker that comes back by itself. The only module that knows rumqttc.

mod options;
mod publisher;
mod subscriber;

pub use options::check_settings;
pub use publisher::Publisher;

use crate::base::{Error, Result};
use crate::config::Mqtt;
use crate::net::tls;
use rumqttc::{
    AsyncClient, ConnectionError, Event, EventLoop, Outgoing, Packet, StateError, SubscribeReasonCode,
};
use std::cell::RefCell;
use std::time::{Duration, Instant};
use subscriber::Subscriber;

/// Twice any real message. A larger packet is never read, so it costs neither memory nor traffic.
pub const PACKET_LIMIT: usize = 256 << 10;
/// AWS IoT's limit.
pub const FILTERS_PER_SUBSCRIBE: usize = 8;
const NETWORK_TIMEOUT_SECONDS: u64 = 30;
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
    /// A packet was too large, and the link starts again to find its topic.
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
    let (client, mut events) = AsyncClient::new(options::options(settings, &session)?, 1024);
    events.network_options.set_connection_timeout(NETWORK_TIMEOUT_SECONDS);
    events.network_options.set_tcp_nodelay(true);
    let publisher = Publisher::new(client.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let link = Link {
        publisher: publisher.clone(),
        subscriber: Subscriber::new(client, session.subscriptions),
        on_event: RefCell::new(on_event),
    };
    std::thread::spawn(move || runtime.block_on(link.keep_up(events)));
    Ok(publisher)
}

enum Ending {
    Closed,
    Oversized,
    Failed(Error),
}

impl From<ConnectionError> for Ending {
    fn from(cause: ConnectionError) -> Self {
        use rumqttc::mqttbytes::Error::PayloadSizeLimitExceeded;
        match cause {
            ConnectionError::MqttState(StateError::Deserialization(PayloadSizeLimitExceeded(_))) => {
                Self::Oversized
            }
            ConnectionError::ConnectionRefused(rumqttc::ConnectReturnCode::ServiceUnavailable) => {
                Self::Failed(error!(Unreachable, "it says that it is unavailable"))
            }
            ConnectionError::ConnectionRefused(code) => {
                Self::Failed(error!(AccessDenied, "it refused the connection ({code:?})"))
            }
            cause => Self::Failed(tls::explain(&cause)),
        }
    }
}

struct Link<F> {
    publisher: Publisher,
    subscriber: Subscriber,
    on_event: RefCell<F>,
}

impl<F: FnMut(LinkEvent)> Link<F> {
    fn emit(&self, event: LinkEvent) {
        self.on_event.borrow_mut()(event);
    }

    async fn keep_up(self, mut events: EventLoop) {
        let mut pause = FIRST_PAUSE;
        while !self.publisher.is_closing() {
            let ending = match events.poll().await {
                Ok(_) if self.publisher.is_closing() => return,
                Ok(_) => {
                    let since = Instant::now();
                    self.publisher.set_connected(true);
                    let ending = tokio::select! {
                        ending = self.listen(&mut events) => ending,
                        never = self.subscriber.run(|event| self.emit(event)) => match never {},
                    };
                    // Only a connection that lasted shows that all is well.
                    if since.elapsed() > Duration::from_secs(30) {
                        pause = FIRST_PAUSE;
                    }
                    ending
                }
                Err(cause) => cause.into(),
            };
            self.publisher.set_connected(false);
            events.clean();
            // rumqttc would hand these over as part of the next connection.
            events.state.events.clear();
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
                Ending::Failed(cause) => {
                    let (host, port) = events.mqtt_options.broker_address();
                    self.emit(LinkEvent::Down(cause.about(format!("the broker at {host}:{port}"))));
                }
            }
            // Jitter keeps a fleet from returning as one.
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn listen(&self, events: &mut EventLoop) -> Ending {
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::SubAck(answer))) => {
                    if answer.return_codes.contains(&SubscribeReasonCode::Failure) {
                        return Ending::Failed(error!(
                            AccessDenied,
                            "it refused a subscription; check its access rules"
                        ));
                    }
                    if self.subscriber.takes_acknowledgement() {
                        // So that `Up` comes before the retained messages that are already here.
                        tokio::task::yield_now().await;
                    } else {
                        self.emit(LinkEvent::Subscribed);
                    }
                }
                Ok(Event::Incoming(Packet::PubAck(_))) => self.publisher.acknowledged(),
                Ok(Event::Incoming(Packet::Publish(message))) => {
                    self.publisher.note_received(message.retain);
                    self.emit(LinkEvent::Message { topic: message.topic, payload: message.payload.into() })
                }
                Ok(Event::Outgoing(Outgoing::Disconnect)) => return Ending::Closed,
                Ok(_) => {}
                Err(cause) => return cause.into(),
            }
        }
    }
}

old_paths!(mqtt::link);
