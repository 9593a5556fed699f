//! Sits between MQTT clients and a real broker, to play a broker that lies or has other rules.

use super::Broker;
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub const CONNECT: u8 = 1;
pub const PUBLISH: u8 = 3;
pub const SUBSCRIBE: u8 = 8;
pub const SUBACK: u8 = 9;
pub const UNSUBSCRIBE: u8 = 10;

pub struct Packet {
    header: u8,
    pub body: Vec<u8>,
    /// A rule that sets this sees the packet again a little later, after others have overtaken it.
    pub is_late: bool,
    /// A rule that sets this ends the connection, which is how some brokers refuse.
    pub hangs_up: bool,
}

impl Packet {
    pub fn kind(&self) -> u8 {
        self.header >> 4
    }

    pub fn is_retained(&self) -> bool {
        self.kind() == PUBLISH && self.header & 1 == 1
    }

    /// One for a publish; the filters of a subscribe or an unsubscribe.
    pub fn topics(&self) -> Vec<String> {
        let (mut rest, mut topics) = (&self.body[..], Vec::new());
        match self.kind() {
            PUBLISH => {}
            SUBSCRIBE | UNSUBSCRIBE => rest = &rest[2..],
            _ => return topics,
        }
        while !rest.is_empty() && (topics.is_empty() || self.kind() != PUBLISH) {
            let end = 2 + usize::from(u16::from_be_bytes([rest[0], rest[1]]));
            topics.push(String::from_utf8_lossy(&rest[2..end]).into());
            rest = &rest[end + usize::from(self.kind() == SUBSCRIBE)..];
        }
        topics
    }

    pub fn update(&self, subscribed: &mut BTreeSet<String>) {
        match self.kind() {
            SUBSCRIBE => subscribed.extend(self.topics()),
            UNSUBSCRIBE => subscribed.retain(|topic| !self.topics().contains(topic)),
            _ => {}
        }
    }

    pub fn quality(&self) -> u8 {
        self.header >> 1 & 3
    }

    pub fn payload(&self) -> &[u8] {
        &self.body[2 + self.topics()[0].len() + 2 * usize::from(self.quality())..]
    }

    pub fn is_on(&self, end_of_topic: &str) -> bool {
        self.kind() == PUBLISH && self.topics()[0].ends_with(end_of_topic)
    }

    /// The packet, and its length as it was sent.
    fn read(from: &mut TcpStream) -> Option<(Self, Vec<u8>)> {
        let mut byte = || {
            let mut byte = [0];
            from.read_exact(&mut byte).ok().map(|()| byte[0])
        };
        let (header, mut length) = (byte()?, vec![byte()?]);
        while length.last()? & 0x80 != 0 {
            length.push(byte()?);
        }
        let mut body = vec![0; length.iter().rev().fold(0, |sum, part| sum << 7 | usize::from(part & 0x7f))];
        from.read_exact(&mut body).ok()?;
        Some((Self { header, body, is_late: false, hangs_up: false }, length))
    }
}

/// Returns the config for a client. Each connection gets a rule of its own, which sees the packets of both
/// directions, may change their bytes, and returns whether to pass them on.
pub fn relay<Rule: FnMut(&mut Packet) -> bool + Send + 'static>(
    broker: &Broker,
    new_rule: impl Fn() -> Rule + Send + 'static,
) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), broker.port);
    let config = format!("mqtt.url = 'mqtt://{}'", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            let rule = Arc::new(Mutex::new(new_rule()));
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to, rule) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), rule.clone());
                to.set_nodelay(true).unwrap();
                std::thread::spawn(move || {
                    while let Some((mut packet, length)) = Packet::read(&mut from) {
                        let passes = rule.lock().unwrap()(&mut packet);
                        let bytes = [&[packet.header][..], &length, &packet.body].concat();
                        if packet.hangs_up {
                            break;
                        } else if packet.is_late {
                            let (mut to, rule) = (to.try_clone().unwrap(), rule.clone());
                            std::thread::spawn(move || {
                                std::thread::sleep(std::time::Duration::from_millis(100));
                                rule.lock().unwrap()(&mut packet).then(|| to.write_all(&bytes))
                            });
                        } else if passes {
                            let _ = to.write_all(&bytes);
                        }
                    }
                    let _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    config
}

/// A broker that sends a wildcard at most `limit` retained messages on a connection. RabbitMQ's limit is 0.
pub fn capping_wildcards(broker: &Broker, limit: usize) -> String {
    relay(broker, move || {
        let (mut subscribed, mut left) = (BTreeSet::new(), limit);
        move |packet: &mut Packet| {
            packet.update(&mut subscribed);
            // What the broker sends has QoS 0, and what a client retains has QoS 1.
            let is_for_wildcard =
                packet.is_retained() && packet.quality() == 0 && !subscribed.contains(&packet.topics()[0]);
            !is_for_wildcard || left.checked_sub(1).map(|fewer| left = fewer).is_some()
        }
    })
}

/// Returns the config, and a function after which the connections made so far carry nothing, but stay open.
pub fn forgetful_nat(broker: &Broker) -> (String, impl Fn() + use<>) {
    let (made, forgotten) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (counter, limit) = (made.clone(), forgotten.clone());
    let config = relay(broker, move || {
        let (number, limit) = (counter.fetch_add(1, SeqCst), limit.clone());
        move |_: &mut Packet| number >= limit.load(SeqCst)
    });
    (config, move || forgotten.store(made.load(SeqCst), SeqCst))
}

/// The last level of each topic that was published on, and the payload.
pub type Heard = Arc<Mutex<Vec<(String, Vec<u8>)>>>;

/// A relay that changes nothing, and what has passed it.
pub fn tap(broker: &Broker) -> (String, Heard) {
    let heard = Heard::default();
    let shared = heard.clone();
    let config = relay(broker, move || {
        let heard = shared.clone();
        move |packet: &mut Packet| {
            if packet.kind() == PUBLISH {
                let leaf = packet.topics()[0].rsplit('/').next().unwrap().into();
                heard.lock().unwrap().push((leaf, packet.payload().into()));
            }
            true
        }
    });
    (config, heard)
}
