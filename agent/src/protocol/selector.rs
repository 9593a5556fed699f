//! Which devices a rule is for. The operator and each device work that out with this same code.

use crate::base::{Digest, Name, text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// A device's own claims about itself, such as its site.
pub type Labels = BTreeMap<Name, String>;

/// A device must meet every part that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selector {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<Name>,
    /// `*` stands for any text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// A wave: the devices whose `rank` is at most this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "u32", range(max = u32::MAX))]
    pub up_to_rank: Option<u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Labels,
}

/// A device, as a selector sees it.
pub struct Candidate<'a> {
    pub id: &'a Name,
    pub labels: &'a Labels,
    /// Of the runtimes that take the model.
    pub classes: Vec<String>,
}

/// A device's place in the queue for a release. It differs by release, so that no site is always first.
pub fn rank(release: &Digest, device: &Name) -> u32 {
    let hash = Digest::of(format!("{release} {device}").as_bytes()).short();
    u32::from_str_radix(&hash[..8], 16).unwrap_or(u32::MAX)
}

pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let pattern = pattern.trim().to_lowercase();
    let mut parts = pattern.split('*');
    let Some(rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}

/// Letter case and surrounding spaces do not count.
pub(crate) fn has_label(labels: &Labels, key: &str, value: &str) -> bool {
    let same = |a: &str, b: &str| a.trim().to_lowercase() == b.trim().to_lowercase();
    labels.iter().any(|(its_key, its_value)| same(key, its_key) && same(value, its_value))
}

impl Selector {
    pub fn of_ids(ids: impl IntoIterator<Item = Name>) -> Self {
        Self { ids: ids.into_iter().collect(), ..Self::default() }
    }

    pub fn is_everyone(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it plainly selects no device that `other` does not.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        fn narrows<T: PartialEq>(these: &[T], those: &[T]) -> bool {
            those.is_empty() || (!these.is_empty() && these.iter().all(|one| those.contains(one)))
        }
        narrows(&self.ids, &other.ids)
            && narrows(&self.classes, &other.classes)
            && other.labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }

    pub fn selects(&self, device: &Candidate, release: Option<&Digest>) -> bool {
        let has_class = |pattern: &String| device.classes.iter().any(|class| matches_pattern(pattern, class));
        (self.ids.is_empty() || self.ids.contains(device.id))
            && self.labels.iter().all(|(key, value)| has_label(device.labels, key, value))
            && (self.classes.is_empty() || self.classes.iter().any(has_class))
            && self
                .up_to_rank
                .is_none_or(|last| release.is_some_and(|release| rank(release, device.id) <= last))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let parts = [text::join(&self.ids, " or "), text::join(&self.classes, " or ")]
            .into_iter()
            .chain(labels)
            .chain(self.up_to_rank.map(|_| "an earlier wave".into()));
        match text::join(parts.filter(|part| !part.is_empty()), " and ") {
            parts if parts.is_empty() => f.write_str("every device"),
            parts => f.write_str(&parts),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_cover_the_whole_name() {
        let class = "p3767-0003-8g-trt10.3";
        for pattern in [class, "*", " P3767-* ", "*trt10.3", "p*-8g-*", "*0003*10*"] {
            assert!(matches_pattern(pattern, class), "{pattern}");
        }
        for pattern in ["", "p3767", "*trt10", "*8g*0003*", "p3767-0003-8g-trt10.3*3"] {
            assert!(!matches_pattern(pattern, class), "{pattern}");
        }
    }

    #[test]
    fn the_rank_is_the_documented_one() {
        // printf '%s cam' "$(printf '' | sha256sum | cut -c-64)" | sha256sum | cut -c-8
        assert_eq!(rank(&Digest::of(b""), &"cam".parse().unwrap()), 0x92eac000);
    }
}
