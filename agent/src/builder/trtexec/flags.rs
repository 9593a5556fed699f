//! trtexec's command line, for each version from 7.1 to 11.

use super::runs::Run;
use crate::base::{Result, Version, text};
use crate::builder::settings::{BuildSettings, TestSettings};
use crate::builder::{LAYERS, TIMING_CACHE};
use crate::model::tensor::{DType, TensorSpec};
use crate::records::PLAN;
use crate::release::io_format::{IoFormats, IoType};

pub const TIMES: &str = "times.json";
pub(super) const TIMED_RUNS: usize = 20;

pub fn outputs_file(sample: usize) -> String {
    format!("outputs-{sample}.json")
}

/// trtexec has no way to escape these.
pub fn can_name(name: &str) -> bool {
    !name.contains([',', '\'', '*'])
}

/// `--flag=a:1x3,b:2`, or nothing for an empty list.
fn by_input<'a>(flag: &str, entries: impl Iterator<Item = (&'a String, String)>) -> Result<Option<String>> {
    let mut listed = Vec::new();
    for (name, value) in entries {
        if !can_name(name) {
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

/// trtexec takes a format for each of the tensors or for none, so those that stay as they are get their own.
fn io_formats(
    flag: &str,
    version: &Version,
    tensors: &[TensorSpec],
    io: &IoFormats,
) -> Result<Option<String>> {
    if !tensors.iter().any(|tensor| io.contains_key(&tensor.name)) {
        return Ok(None);
    }
    let spell = |tensor: &TensorSpec| {
        let format = io.get(&tensor.name).copied().unwrap_or_default();
        let io_type = match format.io_type.map(IoType::dtype).or(tensor.dtype) {
            _ if version.at_least(11, 0) => return Ok(format.layout.to_string()),
            Some(DType::Float32 | DType::Float64) => "fp32".into(),
            Some(DType::Float16) => "fp16".into(),
            Some(DType::Int64) if !version.at_least(9, 0) => "int32".into(),
            Some(DType::Bfloat16) if version.at_least(9, 0) => "bf16".into(),
            Some(dtype @ (DType::Int8 | DType::Int32 | DType::Int64)) => dtype.to_string(),
            Some(dtype @ (DType::Bool | DType::Uint8)) if version.at_least(9, 0) => dtype.to_string(),
            _ => fail!(
                OptionUnavailable,
                "trtexec {version} has no format for {tensor}; install TensorRT's Python bindings"
            ),
        };
        Ok(format!("{io_type}:{}", format.layout))
    };
    Ok(Some(format!("--{flag}={}", tensors.iter().map(spell).collect::<Result<Vec<_>>>()?.join(","))))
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
        (settings.no_tf32, "--noTF32"),
        (settings.sparsity, "--sparsity=enable"),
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
    flags.extend(io_formats("inputIOFormats", version, &settings.interface.inputs, &settings.io)?);
    flags.extend(io_formats("outputIOFormats", version, &settings.interface.outputs, &settings.io)?);
    for (number, profile) in settings.profiles.iter().enumerate() {
        // The three flags of a profile must follow its number at once.
        flags.extend((settings.profiles.len() > 1).then(|| format!("--profile={number}")));
        for (flag, bound) in ["minShapes", "optShapes", "maxShapes"].into_iter().zip(0..) {
            let sizes = profile
                .ranges()
                .map(|(name, range)| (name, text::join([&range.min, &range.opt, &range.max][bound], "x")));
            flags.extend(by_input(flag, sizes)?);
        }
    }
    flags.extend(plugins(version, &settings.plugins));
    Ok(flags)
}

/// From 8.2.
pub(super) fn describe_layers() -> [String; 2] {
    [format!("--exportLayerInfo={LAYERS}"), "--profilingVerbosity=detailed".into()]
}

/// Always real inference: with `--skipInference`, a plan that cannot load still passes.
pub fn test(version: &Version, settings: &TestSettings, run: &Run) -> Result<Vec<String>> {
    let mut flags = vec![format!("--loadEngine={PLAN}"), format!("--exportTimes={TIMES}")];
    let warm_up = if run.is_timed { settings.warm_up_ms } else { 0 };
    flags.extend([
        format!("--warmUp={warm_up}"),
        "--duration=0".into(),
        format!("--iterations={TIMED_RUNS}"),
    ]);
    flags.extend((run.profile > 0).then(|| format!("--useProfile={}", run.profile)));
    flags.extend(by_input("shapes", run.sizes.iter().map(|(name, sizes)| (name, text::join(sizes, "x"))))?);
    // A shape tensor's values are among the shapes.
    let is_data = |name: &String| settings.profiles.iter().all(|profile| !profile.values.contains_key(name));
    let inputs = run.sample.and_then(|number| settings.samples.get(number)).into_iter().flatten();
    let files = inputs.filter(|(name, _)| is_data(name)).map(|(name, input)| (name, input.file.to_string()));
    flags.extend(by_input("loadInputs", files)?);
    flags.extend(run.sample.map(|number| format!("--exportOutput={}", outputs_file(number))));
    flags.extend(settings.dla_core.map(|core| format!("--useDLACore={core}")));
    flags.extend(plugins(version, &settings.plugins));
    Ok(flags)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builder::{raw::RawTensor, trtexec::runs};
    use crate::model::tensor::Tensor;
    use crate::release::io_format::{IoFormat, Layout};
    use crate::release::recipe::{Precision, Tactic};
    use crate::release::shapes::{Profile, ShapeRange};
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

    fn range(min: &[u64], max: &[u64]) -> ShapeRange {
        ShapeRange { min: min.into(), opt: max.into(), max: max.into() }
    }

    #[test]
    fn formats_are_listed_for_every_tensor_in_each_version_s_words() {
        let tensor = |name: &str, dtype| TensorSpec { name: name.into(), dtype: Some(dtype), shape: None };
        let tensors = [tensor("ids", DType::Int64), tensor("x", DType::Float32), tensor("mask", DType::Bool)];
        let format = IoFormat { io_type: Some(IoType::Fp16), layout: Layout::Hwc8, scale: None };
        let spell = |version: &str, tensors| {
            io_formats("f", &version.parse().unwrap(), tensors, &[("x".into(), format)].into())
        };
        assert_eq!(spell("8.5", &tensors[..2]).unwrap().unwrap(), "--f=int32:chw,fp16:hwc8");
        assert_eq!(spell("10.3", &tensors).unwrap().unwrap(), "--f=int64:chw,fp16:hwc8,bool:chw");
        assert_eq!(spell("11.1", &tensors).unwrap().unwrap(), "--f=chw,hwc8,chw");
        assert_eq!(spell("8.5", &tensors[..1]).unwrap(), None);
        assert!(spell("8.5", &tensors).is_err());
    }

    #[test]
    fn each_profile_follows_its_number_and_each_sample_runs_in_its_own() {
        let (class, mut variant) = (class("10.13.3.9"), variant(1));
        let profile = |least, most| Profile {
            shapes: [("x".into(), range(&[least], &[most]))].into(),
            values: [("size".into(), range(&[1, 2], &[1, most]))].into(),
        };
        let recipe = &mut variant.recipe;
        (recipe.shapes, recipe.shape_values) = (profile(1, 2).shapes, profile(1, 2).values);
        (recipe.further_profiles, recipe.no_tf32, recipe.sparsity) = (vec![profile(2, 8)], true, true);
        let built =
            build(&class.tensorrt, &BuildSettings::new(&variant, &class, &[], None)).unwrap().join(" ");
        assert!(built.contains(" --noTF32 --sparsity=enable "), "{built}");
        let profiles = "--profile=0 --minShapes=x:1,size:1x2 --optShapes=x:2,size:1x2 --maxShapes=x:2,size:1x2 \
            --profile=1 --minShapes=x:2,size:1x2 --optShapes=x:8,size:1x8 --maxShapes=x:8,size:1x8";
        assert!(built.ends_with(profiles), "{built}");

        let folder = tempfile::tempdir().unwrap();
        let raw = |name: &str, dtype, values: [f64; 2]| {
            let tensor = Tensor::from_values(dtype, vec![2], values.into_iter()).unwrap();
            (name.to_owned(), RawTensor::write(folder.path(), name.into(), &tensor).unwrap())
        };
        let mut settings = TestSettings::new(Some(&variant.recipe), &[]);
        settings.warm_up_ms = 900;
        settings
            .samples
            .push([raw("x", DType::Float32, [0.0; 2]), raw("size", DType::Int64, [1.0, 5.0])].into());
        let runs = runs::plan(&settings, folder.path()).unwrap();
        let tested: Vec<_> =
            runs.iter().map(|run| test(&class.tensorrt, &settings, run).unwrap()[2..].join(" ")).collect();
        let with_sample =
            "--useProfile=1 --shapes=size:1x5,x:2 --loadInputs=x:x --exportOutput=outputs-0.json";
        let timing = |warm_up| format!("--warmUp={warm_up} --duration=0 --iterations=20");
        assert_eq!(
            tested,
            [format!("{} --shapes=size:1x2,x:2", timing(0)), format!("{} {with_sample}", timing(900))]
        );
    }

    #[test]
    fn an_input_name_cannot_smuggle_in_a_second_entry() {
        assert!(by_input("shapes", [(&"a:1,b".to_owned(), "2".to_owned())].into_iter()).is_err());
    }
}
