//! Takes out of a text what could name a person, a site or a device.

use crate::base::url::Url;
use crate::config::Config;
use crate::daemon::load;
use crate::device::identity;
use crate::store::Store;
use nix::unistd::{User, geteuid, gethostname};
use std::net::SocketAddr;

/// What lies under these was put there by a package, and is the same everywhere.
const SYSTEM_FOLDERS: [&str; 6] = ["/usr/", "/lib/", "/dev/", "/sys/", "/proc/", "/bin/"];
/// These are on every board, and taking them out would mangle the library's names.
const COMMON_NAMES: [&str; 7] = ["root", "stoker", "nvidia", "ubuntu", "jetson", "localhost", "default"];
const SHORTEST_NAME: usize = 3;

/// The hosts that the config and the fleet's documents name.
fn hosts(config: &Config) -> Vec<String> {
    let ledger = load::world(config.clone().into(), &Store::at(&config.state_dir)).map(|world| world.ledger);
    let models = ledger.iter().flat_map(|ledger| ledger.models.values());
    let wishes = models.flat_map(|model| model.fleet.iter().chain(&model.local));
    let sources = wishes.flat_map(|wish| wish.sources.urls.iter().chain(wish.sources.files.values()));
    let apps = config.apps.values().flat_map(|app| [&app.reload.http, &app.confirm.http, &app.triton_url]);
    let urls = apps
        .chain([&config.mqtt.url, &config.mqtt.proxy, &config.fetch.proxy])
        .flatten()
        .chain(&config.fetch.mirrors);
    urls.chain(sources).filter_map(|url| Some(Url::parse(url.trim()).ok()?.host_str()?.to_owned())).collect()
}

/// Longest first, since one may hold another.
pub fn private_names(config: &Config) -> Vec<String> {
    let user = User::from_uid(geteuid()).ok().flatten().map(|user| user.name);
    let host = gethostname().ok().map(|host| host.to_string_lossy().into_owned());
    let device = identity::device_id(config).ok().map(|id| id.to_string());
    let mqtt = &config.mqtt;
    let at_broker = [Some(mqtt.fleet.to_string()), mqtt.username.clone(), mqtt.client_id.clone()];
    let here = [user, std::env::var("SUDO_USER").ok(), host, device, identity::serial(config)];
    let mut names: Vec<_> = here.into_iter().chain(at_broker).flatten().chain(hosts(config)).collect();
    names.retain(|name| !COMMON_NAMES.contains(&name.as_str()));
    names.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
    names.dedup();
    names
}

fn scrub_word(word: &str) -> String {
    let is_system = SYSTEM_FOLDERS.iter().any(|folder| word.starts_with(folder));
    match word.rsplit_once('/') {
        Some((folder, file)) if !is_system && (folder.contains('/') || folder.contains('.')) => {
            format!("…/{file}")
        }
        _ if word.starts_with("GPU-") => "GPU-…".into(),
        // Without its port, an address cannot be told from a version.
        _ if word.trim_end_matches([':', '.']).parse::<SocketAddr>().is_ok() => "…".into(),
        _ => word.into(),
    }
}

/// Replaces each run of characters between those that `is_break` takes.
fn map_words(text: &str, is_break: impl Fn(char) -> bool + Copy, change: impl Fn(&str) -> String) -> String {
    let piece = |piece: &str| {
        let word = piece.trim_end_matches(is_break);
        change(word) + &piece[word.len()..]
    };
    text.split_inclusive(is_break).map(piece).collect()
}

pub fn scrub(text: &str, names: &[String]) -> String {
    let ends_url = |c: char| c.is_whitespace() || "\"'`<>".contains(c);
    let without_urls = map_words(text, ends_url, |word| match word.split_once("://") {
        Some((scheme, _)) => format!("{scheme}:…"),
        None => word.into(),
    });
    let without_paths = map_words(&without_urls, |c| ends_url(c) || "=,;()[]".contains(c), scrub_word);
    names
        .iter()
        .filter(|name| name.len() >= SHORTEST_NAME)
        .fold(without_paths, |text, name| text.replace(name, "…"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_hosts_and_names_go_and_the_cause_stays() {
        let text = "File \"/home/ana/site/x.py\": /usr/lib/libnvinfer.so.8 on gate-3, image hub.acme.com/app:1, 10.3.0.30 at 10.1.2.3:443, I/O";
        assert_eq!(
            super::scrub(text, &["gate-3".into()]),
            "File \"…/x.py\": /usr/lib/libnvinfer.so.8 on …, image …/app:1, 10.3.0.30 at …, I/O"
        );
        let urls =
            "mqtts://hub.acme.com:8883 refused 'https://me:pw@acme.com/a?sig=x,y' at 10.1.2.3:443: reset";
        assert_eq!(super::scrub(urls, &[]), "mqtts:… refused 'https:…' at … reset");
    }
}
