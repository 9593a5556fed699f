//! trtexec's command line, for each version from 7.1 to 11.

use crate::base::{Result, Version, text};
use crate::builder::settings::{BuildSettings, TestSettings};
use crate::builder::{LAYERS, TIMING_CACHE};
use crate::records::PLAN;

pub const TIMES: &str = "times.json";

pub fn outputs_file(sample: usize) -> String {
    format!("outputs-{sample}.json")
}

/// `--flag=a:1x3,b:2`, or nothing for an empty list.
fn by_input<'a>(flag: &str, entries: impl Iterator<Item = (&'a String, String)>) -> Result<Option<String>> {
    let mut listed = Vec::new();
    for (name, value) in entries {
        if name.contains([',', '\'', '*']) {
            fail!(
                OptionUnavailable,
                "trtexec cannot be told about the input {name:?}; rename it, or install TensorRT's Python bindings"
            );
        }
        listed.push(format!("{name}:{value}"));
    }
    Ok((!listed.is_empty()).then(|| format!("--{flag}={}", listed.join(","))))
}

fn plugins<'a>(version: &Version, paths: &'a [String]) -> impl Iterator<Item = String> + 'a {
    let flag = if version.at_least(8, 6) { "staticPlugins" } else { "plugins" };
    paths.iter().map(move |path| format!("--{flag}={path}"))
}

pub fn build(version: &Version, settings: &BuildSettings) -> Result<Vec<String>> {
    let mut flags = vec![format!("--onnx={}", settings.onnx), format!("--saveEngine={PLAN}")];
    // A bare number of MiB is the only spelling that every version reads alike.
    let pool = if version.at_least(8, 4) { "--memPoolSize=workspace:" } else { "--workspace=" };
    flags.push(format!("{pool}{}", settings.workspace_mib));
    let switches = [
        (!version.at_least(8, 6), "--buildOnly"),
        (version.at_least(8, 6), "--skipInference"),
        (settings.fp16, "--fp16"),
        (settings.int8, "--int8"),
        (settings.dla.is_some_and(|dla| dla.gpu_fallback), "--allowGPUFallback"),
        (settings.layer_details, "--profilingVerbosity=detailed"),
    ];
    flags.extend(switches.into_iter().filter(|(wanted, _)| *wanted).map(|(_, flag)| flag.into()));
    flags.extend(settings.calibration.map(|path| format!("--calib={path}")));
    flags.extend(settings.dla.map(|dla| format!("--useDLACore={}", dla.core)));
    flags.extend(settings.optimization_level.map(|level| format!("--builderOptimizationLevel={level}")));
    flags.extend(settings.timing_cache.then(|| format!("--timingCacheFile={TIMING_CACHE}")));
    if !settings.exclude_tactics.is_empty() {
        let sources = settings.exclude_tactics.iter().map(|tactic| format!("-{tactic}").to_uppercase());
        flags.push(format!("--tacticSources={}", text::join(sources, ",")));
    }
    for (flag, bound) in ["minShapes", "optShapes", "maxShapes"].into_iter().zip(0..) {
        let sizes = settings
            .shapes
            .iter()
            .map(|(name, range)| (name, text::join([&range.min, &range.opt, &range.max][bound], "x")));
        flags.extend(by_input(flag, sizes)?);
    }
    flags.extend(plugins(version, &settings.plugins));
    Ok(flags)
}

/// Always real inference: with `--skipInference`, a plan that cannot load still passes.
pub fn test(version: &Version, settings: &TestSettings, number: usize) -> Result<Vec<String>> {
    let sample = settings.samples.get(number);
    let mut flags = vec![format!("--loadEngine={PLAN}"), format!("--exportTimes={TIMES}")];
    flags.extend(["--warmUp=0", "--duration=0", "--iterations=20"].map(String::from));
    if version.at_least(8, 2) {
        flags.extend([format!("--exportLayerInfo={LAYERS}"), "--profilingVerbosity=detailed".into()]);
    }
    let shapes = settings.shapes.iter().map(|(name, range)| {
        (
            name,
            text::join(
                sample.and_then(|inputs| inputs.get(name)).map_or(&range.opt, |input| &input.shape),
                "x",
            ),
        )
    });
    flags.extend(by_input("shapes", shapes)?);
    flags.extend(by_input(
        "loadInputs",
        sample.into_iter().flatten().map(|(name, input)| (name, input.file.to_string())),
    )?);
    flags.extend(sample.map(|_| format!("--exportOutput={}", outputs_file(number))));
    flags.extend(settings.dla_core.map(|core| format!("--useDLACore={core}")));
    flags.extend(plugins(version, &settings.plugins));
    Ok(flags)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::recipe::{Precision, Tactic};
    use crate::testing::{class, variant};

    fn flags(version: &str, precision: Precision) -> String {
        let (class, mut variant) = (class(version), variant(1));
        variant.recipe.precision = precision;
        variant.recipe.workspace_mib = Some(512);
        let excluded = if class.is_at_least(8, 0) { &[Tactic::CublasLt][..] } else { &[] };
        let settings = BuildSettings::new(&variant, &class, excluded, None);
        build(&class.tensorrt, &settings).unwrap()[2..].join(" ")
    }

    #[test]
    fn one_recipe_is_spelt_for_each_version() {
        let (cache, details, tactics) =
            ("--timingCacheFile=timing.cache", "--profilingVerbosity=detailed", "--tacticSources=-CUBLAS_LT");
        let expected = [
            ("7.1.3.0", "--workspace=512 --buildOnly --fp16".into()),
            ("8.0.1.6", format!("--workspace=512 --buildOnly --fp16 {cache} {tactics}")),
            ("8.2.1.9", format!("--workspace=512 --buildOnly --fp16 {details} {cache} {tactics}")),
            (
                "8.5.2.2",
                format!("--memPoolSize=workspace:512 --buildOnly --fp16 {details} {cache} {tactics}"),
            ),
            (
                "10.3.0.30",
                format!("--memPoolSize=workspace:512 --skipInference --fp16 {details} {cache} {tactics}"),
            ),
            ("11.4.1.1", format!("--memPoolSize=workspace:512 --skipInference {details} {cache}")),
        ];
        for (version, spelling) in expected {
            assert_eq!(flags(version, Precision::Fp16), spelling, "{version}");
        }
    }

    #[test]
    fn an_input_name_cannot_smuggle_in_a_second_entry() {
        assert!(by_input("shapes", [(&"a:1,b".to_owned(), "2".to_owned())].into_iter()).is_err());
    }
}
