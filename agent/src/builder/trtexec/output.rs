//! What trtexec prints and exports.

use crate::base::{Result, Version, text, units::MIB};
use crate::builder::{ProbeResult, ProbedGpu, diagnose, event::Event};
use crate::model::plan::Flavour;
use crate::model::tensor::{DType, Tensor};
use crate::release::samples::Tensors;

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

/// `[TensorRT v8502]`, or `[TensorRT v101601] [b11]`.
fn banner_version(log: &str) -> Option<Version> {
    let number: u32 = between(log, "[TensorRT v", ']')?.parse().ok()?;
    let major_unit = if number >= 100_000 { 10_000 } else { 1000 };
    let build = between(log, "] [b", ']').and_then(|build| build.parse().ok());
    Some(Version(
        [number / major_unit, number % major_unit / 100, number % 100].into_iter().chain(build).collect(),
    ))
}

fn symbol_version(symbol: &str) -> Option<Version> {
    symbol.strip_prefix("tensorrt_version_")?.replace('_', ".").parse().ok()
}

/// `events` are the lines that `probe-trtexec.sh` adds.
pub fn probe_result(log: &str, events: &[String]) -> Result<ProbeResult> {
    let (mut from_symbol, mut arch, mut files) = (None, std::env::consts::ARCH, Vec::new());
    for event in events.iter().filter_map(|event| Event::parse(event)) {
        match event {
            Event::Symbol(symbol) => from_symbol = from_symbol.or_else(|| symbol_version(symbol)),
            Event::Arch(found) => arch = found,
            Event::File(path) => files.push(path.into()),
            _ => {}
        }
    }
    let value = |label: &str| between(log, &format!("[I] {label}: "), '\n').map(str::trim);
    let version = from_symbol.or_else(|| banner_version(log)).filter(|_| log.contains("&&&& "));
    let Some(version) = version else {
        let line = diagnose::diagnose(log)
            .map_or_else(|| "it did not say which TensorRT it is".into(), |found| found.line);
        fail!(RuntimeBroken, "{line}");
    };
    let gpu_problem = log.lines().find(|line| line.contains("Cuda failure")).map(text::excerpt);
    let gpu = ProbedGpu {
        name: value("Selected Device").map(Into::into),
        uuid: value("Selected Device UUID").map(Into::into),
        compute_capability: value("Compute Capability").and_then(|text| text.parse().ok()),
        sm_count: value("SMs").and_then(|text| text.parse().ok()),
        memory: value("Device Global Memory")
            .and_then(|text| text.strip_suffix(" MiB")?.parse::<u64>().ok()?.checked_mul(MIB)),
        ..ProbedGpu::default()
    };
    Ok(ProbeResult {
        flavour: Flavour::Standard,
        version,
        arch: arch.into(),
        gpu: gpu_problem.is_none().then_some(gpu),
        gpu_problem,
        dla_cores: None,
        files,
    })
}

pub fn latencies(export: &[u8]) -> Result<Vec<f64>> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Run {
        compute_ms: Option<f64>,
    }
    let runs: Vec<Run> = serde_json::from_slice(export).unwrap_or_default();
    let latencies: Vec<_> = runs.iter().filter_map(|run| run.compute_ms).collect();
    if latencies.is_empty() {
        fail!(BuilderCrashed, "trtexec passed, but timed no inference");
    }
    // Up to 8.2, the runs that warmed up are listed too.
    Ok(latencies[latencies.len().saturating_sub(super::flags::TIMED_RUNS)..].into())
}

/// Before 10.3, trtexec lets TensorRT refuse the cache of a GPU that differs in any way, and builds without it.
pub(super) fn rejects_timing_cache(log: &str) -> bool {
    // TensorRT 8.5 and 8.6 also say so when only Myelin's part is unreadable, and then use all the rest.
    let is_unused = |(before, line): (&str, &str)| {
        line.contains("timing cache will not be used") && !before.contains("myelinCache.h")
    };
    log.contains("Timing cache header mismatch")
        || [""].into_iter().chain(log.lines()).zip(log.lines()).any(is_unused)
}

/// The log up to the end of its last banner, if that says PASSED.
pub(super) fn until_passed(log: &str) -> Option<&str> {
    let (start, banner) = log.rfind("\n&&&& ").map(|at| (at + 1, &log[at + 1..]))?;
    banner
        .lines()
        .next()
        .filter(|line| line.starts_with("&&&& PASSED"))
        .map(|line| &log[..start + line.len()])
}

pub fn tensors(export: &[u8]) -> Result<Tensors> {
    tensors_with(export, |_| false)
}

/// Passes `mark`, and returns what came before it.
fn take_until<'a>(rest: &mut &'a [u8], mark: &str) -> Option<&'a [u8]> {
    let (before, after) = rest.split_at(rest.windows(mark.len()).position(|found| found == mark.as_bytes())?);
    *rest = &after[mark.len()..];
    Some(before)
}

fn next_tensor(rest: &mut &[u8], as_characters: &dyn Fn(&str) -> bool) -> Option<(String, Tensor)> {
    let name = String::from_utf8_lossy(take_until(rest, "\"\n")?).into_owned();
    take_until(rest, "\"dimensions\" : \"")?;
    let sizes = str::from_utf8(take_until(rest, "\"")?).ok()?.split('x');
    let sizes = sizes.filter(|size| !matches!(*size, "" | "scalar"));
    let shape: Vec<u64> = sizes.map(|size| size.parse().ok()).collect::<Option<_>>()?;
    take_until(rest, "\"values\" : [ ")?;
    let tensor = if as_characters(&name) {
        // Any byte can be a value, so only its place tells it from the comma and space that follow it.
        let length =
            usize::try_from(shape.iter().try_fold(3, |length: u64, size| length.checked_mul(*size))?);
        let (values, after) = rest.split_at_checked(length.ok()?.saturating_sub(2))?;
        *rest = after.strip_prefix(b" ]")?;
        Tensor::from_values(DType::Float64, shape, values.iter().step_by(3).map(|byte| f64::from(*byte)))
    } else {
        let values = String::from_utf8_lossy(take_until(rest, "]")?);
        let values = values.split(',').map(str::trim).filter(|value| !value.is_empty());
        Tensor::from_values(DType::Float64, shape, values.map(|value| value.parse().unwrap_or(f64::NAN)))
    };
    Some((name, tensor.ok()?))
}

/// `--exportOutput` only resembles JSON: names are not escaped, and `nan` and `inf` stand bare.
pub(super) fn tensors_with(mut export: &[u8], as_characters: impl Fn(&str) -> bool) -> Result<Tensors> {
    let next = || {
        take_until(&mut export, "{ \"name\" : \"")?;
        Some(next_tensor(&mut export, &as_characters))
    };
    let tensors = std::iter::from_fn(next).collect::<Option<_>>();
    tensors.ok_or_else(|| error!(SaveFailed, "the outputs that trtexec exported are cut short"))
}

old_paths!(builder::trtexec::output);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaded_library_outranks_the_banner() {
        let log = "&&&& RUNNING TensorRT.trtexec [TensorRT v100300] # trtexec\n[1] [I] Compute Capability: 8.7\n[1] [I] SMs: 8\n";
        let seen = probe_result(log, &["symbol tensorrt_version_10_7_0_23".into()]).unwrap();
        assert_eq!(seen.version.to_string(), "10.7.0.23");
        assert_eq!(seen.gpu.unwrap().sm_count, Some(8));
        assert_eq!(probe_result(log, &[]).unwrap().version.to_string(), "10.3.0");
        assert_eq!(banner_version("[TensorRT v101601] [b11] #").unwrap().to_string(), "10.16.1.11");
        assert_eq!(banner_version("[TensorRT v8502] #").unwrap().to_string(), "8.5.2");
    }

    #[test]
    fn a_cache_that_only_myelin_cannot_read_is_not_rejected() {
        let unused = "[E] [TRT] 4: The timing cache will not be used!\n";
        let myelin = "[E] [TRT] 1: [myelinCache.h::deserializeFromBuffer::52] Error Code 1: Myelin\n";
        assert!(!rejects_timing_cache(&[myelin, unused].concat()));
        assert!(rejects_timing_cache(unused));
        assert!(rejects_timing_cache(&["[E] [TRT] 1: Magic tag does not match\n", unused, myelin].concat()));
        assert!(rejects_timing_cache(&[myelin, unused, "[E] [TRT] Timing cache header mismatch\n"].concat()));
    }

    #[test]
    fn uint8_values_are_read_as_the_characters_that_trtexec_writes() {
        let entry = |name: &str, count, values: &[u8]| {
            let head =
                format!("{{ \"name\" : \"{name}\"\n  , \"dimensions\" : \"1x{count}\"\n  , \"values\" : [ ");
            [head.as_bytes(), values, b" ]\n  }\n"].concat()
        };
        let every_byte = (0..=255).map(|byte| vec![byte]).collect::<Vec<_>>().join(&b", "[..]);
        let export = [entry("mask", 256, &every_byte), entry("digits", 2, b"1, 7"), entry("ids", 2, b"1, 7")];
        let found = tensors_with(&export.concat(), |name| name != "ids").unwrap();
        let values = |name: &str| found[name].values().collect::<Vec<_>>();
        assert_eq!(values("mask"), (0..256).map(f64::from).collect::<Vec<_>>());
        assert_eq!((values("digits"), values("ids")), (vec![49.0, 55.0], vec![1.0, 7.0]));
        assert!(tensors_with(&export[0][..300], |_| true).is_err());
    }

    #[test]
    fn runs_that_warmed_up_are_not_timed() {
        let runs = [["{\"computeMs\": 90}"; 20], ["{\"computeMs\": 9}"; 20]].concat().join(",");
        assert_eq!(latencies(format!("[{runs}]").as_bytes()).unwrap(), [9.0; 20]);
    }

    #[test]
    fn bare_nan_is_read_and_a_cut_export_is_refused() {
        let export = "[\n  { \"name\" : \"a\"b\"\n  , \"dimensions\" : \"1x3\"\n  , \"values\" : [ 1e-05, -nan, inf ]\n  }\n]\n";
        let values: Vec<_> = tensors(export.as_bytes()).unwrap()["a\"b"].values().collect();
        assert!(values[0] == 1e-5 && values[1].is_nan() && values[2].is_infinite());
        assert!(tensors(&export.as_bytes()[..export.find(", -nan").unwrap()]).is_err());
    }
}
