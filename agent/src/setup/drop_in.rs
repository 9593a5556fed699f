//! The settings in `setup`'s drop-in, changed as its flags say, and the files that they name.

use super::flags::{Clear, Setting, SetupFlags};
use crate::base::{AtPath, Result, text, url::parse_url};
use crate::release::keys::{TrustedKeys, key_line};
use std::path::Path;
use toml::{Table, Value};

const FILE_LIMIT: u64 = 4 << 20;

/// What belongs to one broker, and must not go to another.
const OF_THE_BROKER: [Setting; 6] = {
    use Setting::*;
    [Username, PasswordFile, CaFile, CertFile, KeyFile, Alpn]
};

/// The drop-in as it is to be. Paths start at the config's folder.
#[derive(Default)]
pub(super) struct DropIn {
    pub settings: Table,
    /// Where the values that the flags gave stand.
    pub named: Vec<Vec<String>>,
    pub dropped: Vec<Setting>,
    pub keys: Vec<(String, String)>,
    pub credentials: Vec<(String, Vec<u8>)>,
}

pub(super) fn look_up<'a>(table: &'a Table, key: &[impl AsRef<str>]) -> Option<&'a Value> {
    let (first, rest) = key.split_first()?;
    rest.iter().try_fold(table.get(first.as_ref())?, |value, part| value.get(part.as_ref()))
}

fn trusted_key(given: &String) -> Result<(String, String)> {
    let path = Path::new(given);
    let line = if TrustedKeys::one(given.trim()).is_ok() { given.trim().into() } else { key_line(path)? };
    let id = TrustedKeys::one(&line).at(path)?.ids().concat();
    Ok((format!("keys/{id}.pub"), format!("untrusted comment: minisign public key {id}\n{line}\n")))
}

impl DropIn {
    pub fn new(settings: Table, flags: &SetupFlags, is_new_broker: bool) -> Result<Self> {
        let mut drop_in = Self { settings, ..Self::default() };
        for clear in &flags.clear {
            match clear {
                Clear::Label(key) => drop_in.remove_label(key),
                Clear::Setting(setting) => [*setting]
                    .into_iter()
                    .chain(setting.dependant())
                    .for_each(|each| drop(drop_in.remove(each))),
            }
        }
        let mut dropped = Vec::from(OF_THE_BROKER);
        dropped.retain(|setting| is_new_broker && drop_in.remove(*setting).is_some());
        drop_in.take(flags)?;
        dropped.retain(|setting| look_up(&drop_in.settings, setting.key()).is_none());
        Ok(Self { dropped, ..drop_in })
    }

    fn take(&mut self, flags: &SetupFlags) -> Result<()> {
        let words = [
            (&["mqtt", "url"][..], flags.broker.as_deref()),
            (Setting::DeviceId.key(), flags.device_id.as_deref()),
            (Setting::Fleet.key(), flags.fleet.as_deref()),
            (Setting::Username.key(), flags.username.as_deref()),
            (Setting::Alpn.key(), flags.alpn.as_deref()),
            (Setting::ClientId.key(), flags.client_id.as_deref()),
            (Setting::Proxy.key(), flags.proxy.as_deref()),
            (Setting::FetchProxy.key(), flags.proxy.as_deref()),
        ];
        if flags.proxy.as_deref().map(parse_url).transpose()?.is_some_and(|url| url.password().is_some()) {
            fail!(
                BadArguments,
                "every user can read the file that `setup` writes, so --proxy takes no password; \
                 set HTTPS_PROXY for the service instead"
            );
        }
        for (key, word) in words {
            word.into_iter().for_each(|word| self.set(key, word.trim()));
        }
        for (key, value) in &flags.label {
            self.remove_label(key);
            self.set(&["labels", key], value.as_str());
        }
        for (setting, given) in [(Setting::Trust, &flags.trust), (Setting::TrustRoot, &flags.trust_root)] {
            let keys = given.iter().map(trusted_key).collect::<Result<Vec<_>>>()?;
            if !keys.is_empty() {
                self.set(setting.key(), Vec::from_iter(keys.iter().map(|(path, _)| path.clone())));
            }
            self.keys.extend(keys);
        }
        let files = [
            (Setting::PasswordFile, &flags.password_file, "credentials/mqtt.password"),
            (Setting::CaFile, &flags.ca_file, "credentials/mqtt-ca.pem"),
            (Setting::CertFile, &flags.cert_file, "credentials/mqtt-cert.pem"),
            (Setting::KeyFile, &flags.key_file, "credentials/mqtt-key.pem"),
        ];
        for (setting, source, copy) in files {
            if let Some(source) = source {
                self.credentials.push((copy.into(), text::read_bytes(source, FILE_LIMIT)?));
                self.set(setting.key(), copy);
            }
        }
        Ok(())
    }

    /// The table that holds `key`, and the key's last part.
    fn holder<'k>(&mut self, key: &[&'k str]) -> Option<(&mut Table, &'k str)> {
        let (last, tables) = key.split_last()?;
        let holder = tables.iter().try_fold(&mut self.settings, |table, name| {
            table.entry(*name).or_insert_with(|| Table::new().into()).as_table_mut()
        });
        Some((holder?, last))
    }

    fn set(&mut self, key: &[&str], value: impl Into<Value>) {
        self.named.push(key.iter().map(|part| part.to_string()).collect());
        self.holder(key).map(|(table, last)| table.insert(last.into(), value.into()));
    }

    fn remove(&mut self, setting: Setting) -> Option<Value> {
        look_up(&self.settings, setting.key())?;
        self.holder(setting.key()).and_then(|(table, last)| table.remove(last))
    }

    /// Rollouts match labels whatever their case, so `Site` replaces `site`.
    fn remove_label(&mut self, key: &str) {
        if let Some(Value::Table(labels)) = self.settings.get_mut("labels") {
            labels.retain(|other, _| !other.eq_ignore_ascii_case(key));
        }
    }
}
