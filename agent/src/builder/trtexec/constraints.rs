//! Layer precisions, as far as trtexec can be told of them.

use super::flags::can_name;
use crate::base::{Result, Version, text};
use crate::builder::settings::BuildSettings;
use crate::release::recipe::{EVERY_OTHER_NODE, LayerPrecision};

/// Linux takes no argument of 128 KiB, and trtexec takes each flag once.
const LIST_LIMIT: usize = 127 << 10;

/// Returns the flags, and a warning if inferred precisions had to be left out. Those never stop a build.
pub fn flags(version: &Version, settings: &BuildSettings) -> Result<(Vec<String>, Option<String>)> {
    let precisions = &settings.layer_precisions;
    if precisions.is_empty() {
        return Ok((Vec::new(), None));
    }
    let list = |keep: fn(LayerPrecision) -> bool| {
        let entries = precisions.iter().filter(|(_, precision)| keep(**precision));
        text::join(entries.map(|(node, precision)| format!("{node}:{precision}")), ",")
    };
    // A large result must also be stored in FP32.
    let (all, exact) = (list(|_| true), list(|precision| precision == LayerPrecision::Fp32));
    let obstacle = match precisions.keys().find(|node| *node != EVERY_OTHER_NODE && !can_name(node)) {
        _ if !version.at_least(8, 4) => "takes no layer precisions before 8.4".into(),
        Some(node) => format!("cannot be told about the node {:?}", text::excerpt(node)),
        None if all.len() > LIST_LIMIT => "cannot be told about so many nodes".into(),
        None => {
            // trtexec sets a type on whichever layer has the name, so one that cannot have it must be able to decline.
            let mode = if settings.precisions_are_inferred { "prefer" } else { "obey" };
            let mut flags =
                vec![format!("--precisionConstraints={mode}"), format!("--layerPrecisions={all}")];
            flags.extend((!exact.is_empty()).then(|| format!("--layerOutputTypes={exact}")));
            return Ok((flags, None));
        }
    };
    if !settings.precisions_are_inferred {
        fail!(OptionUnavailable, "trtexec {obstacle}; install TensorRT's Python bindings");
    }
    let count = precisions.len();
    let warning = format!(
        "trtexec {obstacle}, so {count} node(s) were not kept in FP32; TensorRT's Python bindings would keep them"
    );
    Ok((Vec::new(), Some(warning)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Code;
    use crate::testing::{class, variant};

    fn spell(version: &str, inferred: &[&str], asked: &[(&str, LayerPrecision)]) -> Result<(String, bool)> {
        let (class, mut variant) = (class(version), variant(1));
        variant.recipe.keep_fp32 = inferred.iter().map(|node| node.to_string()).collect();
        variant.recipe.layer_precisions =
            asked.iter().map(|(node, wanted)| (node.to_string(), *wanted)).collect();
        let (flags, warning) = flags(&class.tensorrt, &BuildSettings::new(&variant, &class, &[], None))?;
        Ok((flags.join(" "), warning.is_some()))
    }

    #[test]
    fn inferred_nodes_are_kept_where_trtexec_can_and_never_stop_a_build() {
        let kept =
            "--precisionConstraints=prefer --layerPrecisions=a:fp32,b:fp32 --layerOutputTypes=a:fp32,b:fp32";
        assert_eq!(spell("8.4.1.5", &["b", "a"], &[]), Ok((kept.into(), false)));
        for (version, node) in
            [("8.2.1.9", "a"), ("10.3.0.30", "a:fp16,b"), ("10.3.0.30", &"a".repeat(1 << 17))]
        {
            assert_eq!(spell(version, &[node], &[]), Ok((String::new(), true)), "{version}");
            let asked = spell(version, &[], &[(node, LayerPrecision::Fp32)]);
            assert_eq!(asked.unwrap_err().code, Code::OptionUnavailable);
        }
        assert_eq!(spell("11.4.1.1", &["a"], &[]), Ok((String::new(), false)));
    }

    #[test]
    fn what_was_asked_for_outranks_what_was_inferred() {
        let spelt =
            spell("8.5.2.2", &["a", "b"], &[("a", LayerPrecision::Fp16), ("*", LayerPrecision::Int8)]);
        let flags =
            "--precisionConstraints=obey --layerPrecisions=*:int8,a:fp16,b:fp32 --layerOutputTypes=b:fp32";
        assert_eq!(spelt, Ok((flags.into(), false)));
    }
}
