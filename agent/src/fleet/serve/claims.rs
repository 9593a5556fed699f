//! Decides which of several servers answers a request, so that a device pays for each chunk once.
//!
//! A server claims a file before it serves it, and again each second while it is asked for it. All hear the
//! claims in the broker's order. The first stands, unless one with a lower number follows.

use crate::base::Digest;
use crate::protocol::chunks::Claim;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const RENEW_AFTER: Duration = Duration::from_secs(1);
/// A server's own claim ends sooner than others think, so that it never answers beside its successor.
const OWN_CLAIM_HOLDS: Duration = Duration::from_secs(2);
const CLAIM_HOLDS: Duration = Duration::from_secs(4);
/// After this long without any claim, a request is answered all the same.
const SETTLED_WITHIN: Duration = Duration::from_millis(500);

/// A release, and a path in it.
pub(super) type File = (Digest, String);

/// What to do with a request.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Answer,
    Wait,
    Ignore,
}

#[derive(Default)]
struct Standing {
    holder: Option<(u32, Instant)>,
    claimed_at: Option<Instant>,
}

/// Who serves which file, as one server sees it.
pub(super) struct Claims {
    own: u32,
    files: BTreeMap<File, Standing>,
}

impl Claims {
    pub fn new(own: u32) -> Self {
        Self { own, files: BTreeMap::new() }
    }

    fn holder(&self, file: &File, now: Instant) -> Option<u32> {
        let (server, since) = self.files.get(file)?.holder?;
        (now - since < if server == self.own { OWN_CLAIM_HOLDS } else { CLAIM_HOLDS }).then_some(server)
    }

    pub fn hear(&mut self, Claim { server, release, path }: Claim, now: Instant) {
        let is_recent = |moment: Instant| now - moment < CLAIM_HOLDS;
        self.files.retain(|_, it| {
            it.claimed_at.into_iter().chain(it.holder.map(|(_, since)| since)).any(is_recent)
        });
        let file = (release, path);
        if self.holder(&file, now).is_none_or(|holder| server <= holder) {
            self.files.entry(file).or_default().holder = Some((server, now));
        }
    }

    /// The claim to send, if any, when a file that this server has is asked for.
    pub fn claim(&mut self, file: &File, now: Instant) -> Option<Claim> {
        if self.holder(file, now).is_some_and(|holder| holder != self.own) {
            return None;
        }
        let claimed_at = &mut self.files.entry(file.clone()).or_default().claimed_at;
        claimed_at.is_none_or(|moment| now - moment >= RENEW_AFTER).then(|| {
            *claimed_at = Some(now);
            Claim { server: self.own, release: file.0, path: file.1.clone() }
        })
    }

    pub fn turn(&self, file: &File, asked_at: Instant, now: Instant) -> Turn {
        match self.holder(file, now) {
            Some(holder) if holder == self.own => Turn::Answer,
            Some(_) => Turn::Ignore,
            None if now - asked_at < SETTLED_WITHIN => Turn::Wait,
            None => Turn::Answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_server_answers_at_a_time_and_another_takes_over_from_a_dead_one() {
        let (file, start) = ((Digest::of(b""), "files/a".to_owned()), Instant::now());
        let mut servers = [Claims::new(7), Claims::new(3)];
        let turns = |servers: &[Claims; 2], now| servers.each_ref().map(|it| it.turn(&file, now, now));
        let [first, second] = servers.each_mut().map(|server| server.claim(&file, start).unwrap());
        assert_eq!(turns(&servers, start), [Turn::Wait, Turn::Wait]);
        servers.iter_mut().for_each(|server| server.hear(first.clone(), start));
        assert_eq!(turns(&servers, start), [Turn::Answer, Turn::Ignore]);
        servers.iter_mut().for_each(|server| server.hear(second.clone(), start));
        assert_eq!(turns(&servers, start), [Turn::Ignore, Turn::Answer]);

        let [survivor, _] = &mut servers;
        assert!(survivor.claim(&file, start + RENEW_AFTER).is_none());
        let later = start + CLAIM_HOLDS;
        let claim = survivor.claim(&file, later).unwrap();
        survivor.hear(claim, later);
        assert_eq!(survivor.turn(&file, later, later), Turn::Answer);
    }
}
