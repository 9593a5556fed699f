//! Turns `--layer-precision` into the names of nodes, so that a device matches no patterns.

use crate::base::{Result, text};
use crate::release::recipe::{EVERY_OTHER_NODE, LayerPrecision};
use std::collections::{BTreeMap, BTreeSet};

/// `*` stands for any text.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, more)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = more.rsplit_once('*').unwrap_or(("", more));
    let between = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    between
        .and_then(|between| middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// As for trtexec, a node's own name outranks a pattern. Among patterns, the later one holds.
pub(super) fn resolve(specs: &[String], nodes: &BTreeSet<&str>) -> Result<BTreeMap<String, LayerPrecision>> {
    let (mut by_pattern, mut by_name) = (BTreeMap::new(), BTreeMap::new());
    for spec in specs {
        let Some((pattern, precision)) = spec.rsplit_once(['=', ':']) else {
            fail!(BadArguments, "{spec:?} is not a layer precision such as '/head/*=fp32'");
        };
        let (pattern, precision) = (pattern.trim().trim_matches(['\'', '"']), precision.parse()?);
        if pattern == EVERY_OTHER_NODE || nodes.contains(pattern) {
            by_name.insert(pattern.to_owned(), precision);
            continue;
        }
        let mut found = nodes.iter().filter(|node| matches(pattern, node)).peekable();
        if found.peek().is_none() {
            let nearest = nodes.iter().min_by_key(|node| strsim::levenshtein(pattern, node));
            fail!(
                BadArguments,
                "{pattern:?} matches no ONNX node that computes floats; the nearest is {:?}",
                text::excerpt(nearest.unwrap_or(&""))
            );
        }
        by_pattern.extend(found.map(|node| (node.to_string(), precision)));
    }
    Ok(by_pattern.into_iter().chain(by_name).collect())
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_is_any_text_and_nothing_else_is_special() {
        for (pattern, name) in [("/a/*", "/a/b/c"), ("*Norm*", "Norm"), ("a*b*c", "abbc"), ("a.[0]", "a.[0]")]
        {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("/a", "/a/b"), ("ab*ba", "aba"), ("a*b*c", "ac"), ("a.", "ab")] {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }
}
