//! Keys with roles, changed from afar, and what else an operator may do with a key.

mod air_gap;
mod overrides;
mod pull;
mod rotation;
mod theft;

use super::*;
use stoker::release::keys::SigningKey;

impl Site {
    /// Running and enrolled devices whose configs name nothing but `root.pub`, which has vouched for `ops`.
    fn under_root(settings: &[&str]) -> Self {
        let mut site = Self::empty();
        site.operator.run("key new root --no-password");
        site.operator.configure("trust.root_keys = ['root.pub']");
        settings.iter().for_each(|settings| site.add_under_root(settings));
        site.start_all();
        site.grant("ops", "release,rollout", "root");
        site.await_trust();
        site
    }

    fn add_under_root(&mut self, settings: &str) {
        let root = self.operator.path("root.pub");
        self.add(
            Device::scripted(json!({})),
            &format!("trust.keys = []\ntrust.root_keys = [{root:?}]\n{settings}"),
        );
    }

    /// Makes the key if need be.
    #[track_caller]
    fn grant(&self, name: &str, roles: &str, root: &str) -> Value {
        if !self.operator.path(&format!("{name}.key")).exists() {
            self.operator.run(&format!("key new {name} --no-password"));
        }
        self.operator.run(&format!("fleet trust add {name}.pub --role {roles} --key {root}.key"))
    }

    /// Until each running device has reported the last update. Returns `fleet trust status`.
    #[track_caller]
    fn await_trust(&self) -> Value {
        let mut status = Value::Null;
        until(|| {
            status = self.operator.run("fleet trust status");
            let has_it = |number: usize| status["devices"][number]["state"] == "current";
            self.daemons.iter().enumerate().all(|(number, daemon)| daemon.is_none() || has_it(number))
        });
        status
    }

    fn key(&self, name: &str) -> SigningKey {
        load_key(&self.operator.path(&format!("{name}.key")))
    }
}

fn load_key(path: &std::path::Path) -> SigningKey {
    SigningKey::load(path, || unreachable!()).unwrap()
}

/// The fleet's message with nothing but one trust update, which the `minisign` tool has signed.
fn update_by_hand(site: &Site, signer: &str, number: u64, keys: &[(&str, &[&str])]) -> Vec<u8> {
    let grant = |(name, roles): &(&str, &[&str])| json!({"name": name, "key": site.key(name).public_base64(), "roles": roles});
    let update = json!({
        "kind": "trust_update", "format": 1, "fleet": "default", "number": number, "min_generation": 0,
        "keys": Vec::from_iter(keys.iter().map(grant)),
    });
    [br#"{"trust": ["#, &signed_by_hand(&site.operator, &format!("{signer}.key"), &update)[..], b"]}"]
        .concat()
}

#[track_caller]
fn await_warning(device: &Device, code: &str, part: &str) {
    let is_meant =
        |warning: &Value| warning["code"] == code && warning["message"].as_str().unwrap().contains(part);
    until(|| device.run("status")["warnings"].as_array().unwrap().iter().any(is_meant));
}
