//! The operator's labels. A device does not know them, so rules name such devices by their ids.

use super::Contents;
use crate::base::{Digest, Name};
use crate::protocol::desired::Rule;
use crate::protocol::selector::{Candidate, Labels, Selector, has_label};
use std::collections::BTreeMap;

/// Those of `wanted` that the device must have itself, since the operator has not given them to it.
fn left_to_device(wanted: &Labels, given: &Labels) -> Labels {
    let left = wanted.iter().filter(|(key, value)| !has_label(given, key, value));
    left.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Contents {
    /// As `Selector::selects`, where a label counts whether the operator or the device has set it.
    pub(crate) fn selects(&self, select: &Selector, device: &Candidate, release: Option<&Digest>) -> bool {
        match self.devices.get(device.id).filter(|it| !it.labels.is_empty() && !select.labels.is_empty()) {
            Some(section) => {
                Selector { labels: left_to_device(&select.labels, &section.labels), ..select.clone() }
                    .selects(device, release)
            }
            None => select.selects(device, release),
        }
    }

    /// The rule, and beside it those that reach the devices which it selects by the operator's labels.
    pub(in crate::fleet) fn spell_out(&self, rule: Rule) -> Vec<Rule> {
        let (select, mut groups) = (&rule.select, BTreeMap::<Labels, Vec<Name>>::new());
        for (id, section) in self.devices.iter().filter(|_| !select.labels.is_empty()) {
            let left = left_to_device(&select.labels, &section.labels);
            if left.len() < select.labels.len() && (select.ids.is_empty() || select.ids.contains(id)) {
                groups.entry(left).or_default().push(id.clone());
            }
        }
        let by_id = |(labels, ids)| Rule {
            select: Selector { ids, labels, ..select.clone() },
            target: rule.target.clone(),
        };
        groups.into_iter().map(by_id).chain([rule.clone()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(random: &mut fastrand::Rng) -> Labels {
        let value =
            |key: &str| Some((key.parse().ok()?, ["a", "A ", "b"].get(random.usize(0..5))?.to_string()));
        ["site", "ring"].into_iter().filter_map(value).collect()
    }

    #[test]
    fn a_device_comes_to_the_same_answer_as_the_operator() {
        let (ids, mut by_the_file_alone) = (["a", "b", "c"].map(|id| id.parse::<Name>().unwrap()), 0);
        for seed in 0..500 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut file: Contents = toml::from_str("format = 1\nfleet = 'f'").unwrap();
            ids.iter().for_each(|id| file.section_mut(Some(id)).labels = labels(random));
            let select =
                Selector { labels: labels(random), ..Selector::of_ids(ids[..random.usize(0..3)].to_vec()) };
            let rules = file.spell_out(Rule { select: select.clone(), target: Default::default() });
            for id in &ids {
                let device = Candidate { id, labels: &labels(random), classes: Vec::new() };
                let is_reached = rules.iter().any(|rule| rule.select.selects(&device, None));
                assert_eq!(is_reached, file.selects(&select, &device, None), "seed {seed}");
                by_the_file_alone += usize::from(is_reached && !select.selects(&device, None));
            }
        }
        assert!(by_the_file_alone > 50);
    }
}
