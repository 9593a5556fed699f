//! Reads and rewrites the devices' tables one by one. As one tree, those of 10,000 devices take 300 MB and seconds.

use super::contents::{Contents, Section};
use super::rewrite::keeping_comments;
use crate::base::{Name, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The tables of one device with the comments above them, or what lies between devices.
struct Piece<'a> {
    device: Option<Name>,
    text: &'a str,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Devices<T> {
    devices: BTreeMap<Name, T>,
}

/// Only for a header as Stoker writes it. Any other stays with the rest of the file.
fn device_of(header: &str) -> Option<Name> {
    let key = header.trim_start_matches('[').strip_prefix("devices.")?;
    let id = key.strip_prefix('"').map_or(key.split(['.', ']']).next(), |quoted| quoted.split('"').next());
    id?.parse().ok()
}

/// `None` if a string spans lines, since a device's message in it could look like a header.
fn cut(text: &str) -> Option<Vec<Piece<'_>>> {
    let (mut pieces, mut device) = (Vec::new(), None);
    let (mut start, mut last_statement_end, mut offset) = (0, 0, 0);
    for whole_line in text.split_inclusive('\n') {
        let line = whole_line.trim_start();
        if (line.contains("\"\"\"") || line.contains("'''")) && line.parse::<toml::Table>().is_err() {
            return None;
        }
        if let Some(next) = line.starts_with('[').then(|| device_of(line)).filter(|next| *next != device) {
            pieces.push(Piece {
                device: std::mem::replace(&mut device, next),
                text: &text[start..last_statement_end],
            });
            start = last_statement_end;
        }
        offset += whole_line.len();
        if !(line.is_empty() || line.starts_with('#')) {
            last_statement_end = offset;
        }
    }
    pieces.push(Piece { device, text: &text[start..last_statement_end] });
    pieces.push(Piece { device: None, text: &text[last_statement_end..] });
    Some(pieces)
}

/// `None` if the file has a mistake, or a device's tables lie apart. It must then be read whole.
pub(super) fn read(text: &str) -> Option<Contents> {
    let pieces = cut(text)?;
    let rest: String = pieces.iter().filter(|piece| piece.device.is_none()).map(|piece| piece.text).collect();
    let mut contents: Contents = toml::from_str(&rest).ok()?;
    for Piece { device, text } in pieces {
        let Some(id) = device else { continue };
        let section = toml::from_str::<Devices<Section>>(text).ok()?.devices.remove(&id)?;
        contents.devices.insert(id, section).is_none().then_some(())?;
    }
    Some(contents)
}

fn rewrite_device(text: &str, id: &Name, section: &Section) -> Result<String> {
    keeping_comments(text, &Devices { devices: [(id.clone(), section)].into() })
}

/// `before` are the devices that `read` has found in `text`.
pub(super) fn rewrite(text: &str, before: &BTreeMap<Name, Section>, after: &mut Contents) -> Result<String> {
    let Some(pieces) = cut(text) else { return keeping_comments(text, after) };
    // While the rest is rewritten, an empty table holds the place of each run of devices.
    let nonce = fastrand::u64(..);
    let stand_in = |number: usize| format!("{nonce:016x}-{number}");
    let header = |number: usize| format!("\n[devices.{}]\n", stand_in(number));
    let (mut rest, mut runs, mut is_in_run) = (String::new(), Vec::<String>::new(), false);
    let mut left = BTreeMap::from_iter(&after.devices);
    for Piece { device, text } in pieces {
        if !std::mem::replace(&mut is_in_run, device.is_some()) && is_in_run {
            rest += &header(runs.len());
            runs.push(String::new());
        }
        match (device.as_ref().map(|id| (id, left.remove(id))), runs.last_mut()) {
            (Some((id, Some(section))), Some(run)) if before.get(id) == Some(section) => *run += text,
            (Some((id, Some(section))), Some(run)) => *run += &rewrite_device(text, id, section)?,
            (Some(_), _) => {}
            (None, _) => rest += text,
        }
    }
    let mut in_rest = BTreeMap::new();
    for (id, section) in left {
        if before.contains_key(id) {
            in_rest.insert(id.clone(), section.clone());
            continue;
        }
        let mut run = runs.pop().unwrap_or_default();
        run += if run.is_empty() || run.ends_with('\n') { "\n" } else { "\n\n" };
        runs.push(run + &rewrite_device("", id, section)?);
    }
    for number in 0..runs.len() {
        in_rest.insert(stand_in(number).parse()?, Section::default());
    }
    let devices = std::mem::replace(&mut after.devices, in_rest);
    let rewritten = keeping_comments(&rest, after);
    after.devices = devices;
    let put_back = |text: String, (number, run): (usize, &String)| {
        let (above, below) = text.split_once(&header(number))?;
        Some([above, run, if run.is_empty() || run.ends_with('\n') { "" } else { "\n" }, below].concat())
    };
    runs.iter().enumerate().try_fold(rewritten?, put_back).map_or_else(|| keeping_comments(text, after), Ok)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::desired::Target;

    const WRITTEN: &str = "format = 1\nfleet = 'f'\n\n[devices]\nd.builder = true\n\n# roof\n[devices.a] # why\nbuilder = true\n\
                           \n[all]\ngeneration = 1\n\n# gate\n[devices.\"b.1\".models.m]\nremove = true\n# end\n";

    fn values(contents: &Contents) -> toml::Table {
        toml::Table::try_from(contents).unwrap()
    }

    #[test]
    fn piece_by_piece_comes_to_what_the_whole_file_would() {
        for seed in 0..60 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut text = [WRITTEN, WRITTEN.trim_end_matches("\n# end\n"), "format = 1\nfleet = 'f'\n"]
                [seed as usize % 3]
                .to_owned();
            for _ in 0..8 {
                let Some(mut contents) = read(&text) else { break };
                let (before, id) =
                    (contents.devices.clone(), ["a", "b.1", "c", "d"][random.usize(..4)].parse().unwrap());
                let (model, removal) = ("m".parse().unwrap(), Target { remove: true, ..Target::default() });
                match random.u8(..5) {
                    0 => drop(contents.devices.remove(&id)),
                    1 => contents.section_mut(Some(&id)).builder ^= true,
                    2 => contents.section_mut(Some(&id)).models.clear(),
                    3 => drop(contents.section_mut(Some(&id)).models.insert(model, removal)),
                    _ => drop(contents.all.models.insert(model, removal)),
                }
                let (whole, wanted) = (keeping_comments(&text, &contents).unwrap(), values(&contents));
                text = rewrite(&text, &before, &mut contents).unwrap();
                assert_eq!(values(&toml::from_str(&text).unwrap()), wanted, "seed {seed}:\n{text}");
                assert_eq!(values(&contents), wanted);
                assert_eq!(text.matches('#').count(), whole.matches('#').count(), "seed {seed}:\n{text}");
            }
        }
    }

    #[test]
    fn an_unchanged_file_stays_as_it_was_written() {
        let mut contents = read(WRITTEN).unwrap();
        assert_eq!(values(&contents), values(&toml::from_str(WRITTEN).unwrap()));
        assert_eq!(rewrite(WRITTEN, &contents.devices.clone(), &mut contents).unwrap(), WRITTEN);
    }

    #[test]
    fn text_in_a_string_is_no_device_and_one_that_is_there_twice_is_not_passed_over() {
        let message = "[all]\nsigner = '''\n[devices.x]\nbuilder = true\n[y]\n'''";
        for tail in [message, "[devices.a]\n[all]\n[devices.a]", "[devices]\na = {}\n[devices.a]"] {
            assert!(read(&format!("format = 1\nfleet = 'f'\n{tail}\n")).is_none(), "{tail}");
        }
    }
}
