//! The builder that drives `trtexec`, for runtimes without Python bindings.

mod constraints;
mod flags;
pub mod output;
mod runs;

use super::{
    BuildResult, BuildSettings, Builder, ProbeResult, TestRun, TestSettings, WorkFolder, diagnose, io_format,
};
use crate::base::{Code, Result, text};
use crate::runtime::Class;
use std::path::{Path, PathBuf};

const PROBE: &str = include_str!("../../../worker/probe-trtexec.sh");
const EXPORT_LIMIT: u64 = 1 << 30;

/// The path of a runtime's trtexec.
pub struct Trtexec(pub PathBuf);

impl Trtexec {
    /// trtexec says PASSED after several faults, so its log is read even then.
    fn run(&self, work_folder: &WorkFolder, flags: &[String]) -> Result<()> {
        let earlier = work_folder.log().len();
        if let Err(error) = work_folder.run(&self.0, flags, &mut |_| {}) {
            let log = work_folder.log();
            match output::until_passed(&log).filter(|passed| passed.len() > earlier) {
                // Its files are written by then, and TensorRT's destructors crash in some versions.
                Some(passed) if error.code == Code::BuilderCrashed => work_folder.restore_log(passed),
                _ => return Err(error),
            }
        }
        diagnose::diagnose(&work_folder.log()).map_or(Ok(()), |diagnosis| Err(diagnosis.into()))
    }

    /// Describing the layers is an extra, so an engine is not failed for a crash that it may have caused.
    fn infer(
        &self,
        work_folder: &WorkFolder,
        flags: Vec<String>,
        is_last: bool,
        class: &Class,
    ) -> Result<()> {
        if !is_last || !class.is_at_least(8, 2) {
            return self.run(work_folder, &flags);
        }
        let log_before = work_folder.log();
        match self.run(work_folder, &[&flags[..], &flags::describe_layers()].concat()) {
            Err(error) if error.code == Code::BuilderCrashed => {
                tracing::warn!("testing again without describing the layers, after: {error}");
                work_folder.restore_log(&log_before);
                self.run(work_folder, &flags)
            }
            outcome => outcome,
        }
    }
}

impl Builder for Trtexec {
    fn probe(&self, work_folder: &WorkFolder) -> Result<ProbeResult> {
        work_folder.write("probe.sh", PROBE.as_bytes())?;
        let mut events = Vec::new();
        let arguments = ["probe.sh".into(), self.0.to_string_lossy().into_owned()];
        work_folder.run(Path::new("sh"), &arguments, &mut |event| events.push(event.to_owned()))?;
        output::probe_result(&work_folder.log(), &events)
    }

    fn build(
        &self,
        work_folder: &WorkFolder,
        class: &Class,
        settings: &BuildSettings,
        checkpoint: &mut dyn FnMut(),
    ) -> Result<BuildResult> {
        work_folder.control.report("building", 0, None);
        let (constraints, warning) = constraints::flags(&class.tensorrt, settings)?;
        self.run(work_folder, &[flags::build(&class.tensorrt, settings)?, constraints].concat())?;
        checkpoint();
        let rejected_shared_timings = output::rejects_timing_cache(&work_folder.log());
        Ok(BuildResult { layers_timed: None, warnings: Vec::from_iter(warning), rejected_shared_timings })
    }

    fn test(&self, work_folder: &WorkFolder, class: &Class, settings: &TestSettings) -> Result<TestRun> {
        let export = |name: &str| {
            text::read_bytes(&work_folder.path(name), EXPORT_LIMIT).map_err(|error| match error.code {
                Code::TooLarge => error,
                _ => error!(SaveFailed, "trtexec passed, but did not write {name}"),
            })
        };
        let runs = runs::plan(settings, work_folder.folder())?;
        let settings = &settings.in_engine_formats(work_folder.folder())?;
        // trtexec undoes an output's layout by itself.
        let rescale = |(name, tensor)| match settings.io.get(&name) {
            Some(format) => Ok((name, io_format::rescale(format, tensor)?)),
            None => Ok((name, tensor)),
        };
        let mut result = TestRun::default();
        // Before 10.16, trtexec writes each UINT8 value as a character.
        let as_characters = |name: &str| !class.is_at_least(10, 16) && settings.uint8_outputs.contains(name);
        for run in runs {
            self.infer(work_folder, flags::test(&class.tensorrt, settings, &run)?, run.is_timed, class)?;
            result.latencies_ms = output::latencies(&export(flags::TIMES)?)?;
            if let Some(number) = run.sample {
                let outputs = output::tensors_with(&export(&flags::outputs_file(number))?, as_characters)?;
                result.outputs.push(outputs.into_iter().map(rescale).collect::<Result<_>>()?);
            }
        }
        Ok(result)
    }
}
