use super::*;
use crate::base::Code;
use crate::protocol::{desired::Desired, question::Question};
use crate::release::keys::SigningKey;
use crate::release::{Manifest, Supplement};

fn keys<const N: usize>() -> [SigningKey; N] {
    let folder = tempfile::tempdir().unwrap();
    std::array::from_fn(|number| {
        let (secret, _) = SigningKey::create(&folder.path().join(number.to_string()), None).unwrap();
        SigningKey::load(&secret, || unreachable!()).unwrap()
    })
}

fn update(number: u64, keys: &[(&SigningKey, Role)]) -> Update {
    let grant = |(key, role): &(&SigningKey, Role)| Grant {
        name: key.id().parse().unwrap(),
        key: key.public_base64(),
        roles: [*role].into(),
    };
    Update { fleet: Name::default_name(), number, min_generation: 0, keys: keys.iter().map(grant).collect() }
}

fn sign(key: &SigningKey, update: &Update) -> Signed {
    key.sign(update.to_pretty()).unwrap()
}

fn starting_from(root: &SigningKey) -> Chain {
    Chain::new(Name::default_name(), &root.as_trusted().with_roles(&[Role::Root]))
}

#[test]
fn each_kind_of_document_needs_its_own_role() {
    let [key] = keys();
    let signed = key.sign("{}".into()).unwrap();
    let kinds = [
        (Manifest::KIND, Role::Release),
        (Supplement::KIND, Role::Release),
        (Desired::KIND, Role::Rollout),
        (Question::KIND, Role::Rollout),
        (Update::KIND, Role::Root),
    ];
    for (kind, needed) in kinds {
        for role in Role::KNOWN {
            let verdict = key.as_trusted().with_roles(&[*role]).verify(&signed, kind);
            assert_eq!(verdict.is_ok(), *role == needed, "{kind} by {role}");
        }
        assert_eq!(key.as_trusted().verify(&signed, kind).is_ok(), needed != Role::Root);
    }
    for role in Role::KNOWN {
        let verdict = key.as_trusted().with_roles(&[*role]).verify(&signed, "patches");
        assert_eq!(verdict.is_ok(), Role::OPERATOR.contains(role), "patches by {role}");
    }
}

#[test]
fn what_is_replayed_forked_misaddressed_or_would_lock_everyone_out_is_refused() {
    let [old, new, controller] = keys();
    let both = [(&old, Role::Root), (&new, Role::Root), (&controller, Role::Rollout)];
    let (first, second) = (sign(&old, &update(1, &both)), sign(&new, &update(2, &both[1..])));
    let mut chain = starting_from(&old);
    chain.follow(&[first.clone(), second.clone()]).unwrap();
    let next = update(3, &both[1..]);
    let cases = [
        (first, Code::StaleGeneration),
        (sign(&new, &update(1, &both)), Code::StaleGeneration),
        (sign(&new, &update(2, &both)), Code::Fork),
        (sign(&old, &update(3, &both)), Code::BadSignature),
        (sign(&controller, &update(3, &[(&controller, Role::Root)])), Code::BadSignature),
        (Signed { text: next.to_pretty(), ..second.clone() }, Code::BadSignature),
        (sign(&new, &Update { fleet: "other".parse().unwrap(), ..next.clone() }), Code::BadSignature),
        (sign(&new, &update(3, &[])), Code::LockedOut),
        (sign(&new, &update(3, &[(&old, Role::Root), (&new, Role::Release)])), Code::LockedOut),
        (sign(&new, &update(u64::MAX, &both)), Code::BadDocument),
        (sign(&new, &update(3, &[(&new, Role::Root), (&new, Role::Builder)])), Code::BadDocument),
    ];
    for (signed, code) in cases {
        assert_eq!(chain.take(&signed).map_err(|error| error.code), Err(code), "{}", signed.text);
        assert_eq!(chain.signed().last(), Some(&second));
    }
    chain.take(&second).unwrap();
    chain.take(&sign(&new, &next)).unwrap();
}

#[test]
fn a_device_catches_up_from_any_point_of_any_history_though_most_updates_are_dropped() {
    let all: [_; 5] = keys();
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut operator, mut roots) = (starting_from(&all[0]), BTreeSet::from([0]));
        let (mut devices, mut signer) = (vec![operator.clone()], 0);
        for number in 1..=20 {
            let (other, dice) = (random.usize(..all.len()), random.u8(..10));
            match dice {
                0 | 1 => drop(roots.insert(other)),
                2 if other != signer => drop(roots.remove(&other)),
                3 | 4 => signer = *random.choice(&roots).unwrap(),
                _ => {}
            }
            let listed = Vec::from_iter(roots.iter().map(|root| (&all[*root], Role::Root)));
            operator.take(&sign(&all[signer], &update(number, &listed))).unwrap();
            // One that goes offline now, and one that is set up with today's signer and stays in its box.
            devices.extend([operator.clone(), starting_from(&all[signer])]);
        }
        assert!(operator.signed().len() < 15, "seed {seed}");
        for mut device in devices {
            device.follow(&operator.signed()).unwrap();
            assert_eq!(device.latest(), operator.latest(), "seed {seed}");
        }
    }
}
