//! Takes out of a text what could name a person, a site or a device.

/// What lies under these was put there by a package, and is the same everywhere.
const SYSTEM_FOLDERS: [&str; 6] = ["/usr/", "/lib/", "/dev/", "/sys/", "/proc/", "/bin/"];
const SHORTEST_NAME: usize = 3;

fn scrub_word(word: &str) -> String {
    let is_system = SYSTEM_FOLDERS.iter().any(|folder| word.starts_with(folder));
    match word.rsplit_once('/') {
        Some((folder, file)) if !is_system && (folder.contains('/') || folder.contains('.')) => {
            format!("…/{file}")
        }
        _ if word.starts_with("GPU-") => "GPU-…".into(),
        _ if word
            .split(':')
            .next()
            .is_some_and(|host| host.parse::<std::net::Ipv4Addr>().is_ok() && word.contains(':')) =>
        {
            "…".into()
        }
        _ => word.into(),
    }
}

/// `names` are the host's, the user's and the device's.
pub fn scrub(text: &str, names: &[String]) -> String {
    let is_break = |c: char| c.is_whitespace() || "\"'`=,;()[]<>".contains(c);
    let piece = |piece: &str| {
        let word = piece.trim_end_matches(is_break);
        scrub_word(word) + &piece[word.len()..]
    };
    let without_paths: String = text.split_inclusive(is_break).map(piece).collect();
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
    }
}
