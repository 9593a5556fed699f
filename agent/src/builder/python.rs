//! The builder that drives TensorRT's Python bindings, through the worker in `agent/worker/`.

use super::event::Event;
use super::raw::RawTensor;
use super::{
    BuildResult, BuildSettings, Builder, ProbeResult, TestRun, TestSettings, WorkFolder, diagnose, io_format,
};
use crate::base::{Result, document, text};
use crate::model::{npy, tensor::Interface};
use crate::runtime::Class;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, fmt::Display, path::PathBuf};

macro_rules! embed {
    ($($name:literal),+) => {
        [$((concat!("stoker_worker/", $name), include_str!(concat!("../../worker/stoker_worker/", $name)))),+]
    };
}

const WORKER: [(&str, &str); 10] = embed!(
    "__init__.py",
    "__main__.py",
    "bindings.py",
    "build.py",
    "checkpoints.py",
    "constraints.py",
    "driver.py",
    "engines.py",
    "probe.py",
    "verify.py"
);

/// The path of a runtime's Python.
pub struct Python(pub PathBuf);

impl Python {
    fn work<T: DeserializeOwned>(
        &self,
        work_folder: &WorkFolder,
        verb: &str,
        job: &impl Serialize,
        on_event: &mut dyn FnMut(&str),
    ) -> Result<T> {
        WORKER.iter().try_for_each(|(name, source)| work_folder.write(name, source.as_bytes()))?;
        work_folder.write("job.json", &document::compact(job))?;
        let mut is_done = false;
        let arguments = ["-B", "-m", "stoker_worker", verb].map(String::from);
        let ran = work_folder.run(&self.0, &arguments, &mut |event| match Event::parse(event) {
            Some(Event::Done) => is_done = true,
            _ => on_event(event),
        });
        if is_done { work_folder.control.check() } else { ran }?;
        let unreadable =
            |cause: &dyn Display| error!(BuilderCrashed, "the worker left no readable result: {cause}");
        let result = text::read_bytes(&work_folder.path("result.json"), document::SIZE_LIMIT);
        serde_json::from_slice(&result.map_err(|cause| unreadable(&cause))?)
            .map_err(|cause| unreadable(&cause))
    }
}

impl Builder for Python {
    fn probe(&self, work_folder: &WorkFolder) -> Result<ProbeResult> {
        self.work(work_folder, "probe", &(), &mut |_| {})
    }

    fn build(
        &self,
        work_folder: &WorkFolder,
        _: &Class,
        settings: &BuildSettings,
        checkpoint: &mut dyn FnMut(),
    ) -> Result<BuildResult> {
        let mut on_event = |event: &str| match Event::parse(event) {
            Some(Event::Stage(stage)) => work_folder.control.report(stage, 0, None),
            Some(Event::Checkpoint(layers)) => {
                work_folder.control.report("building", layers, None);
                checkpoint();
            }
            _ => {}
        };
        let built = self.work(work_folder, "build", settings, &mut on_event)?;
        diagnose::silent_fault(&work_folder.log()).map_or(Ok(built), |fault| Err(fault.into()))
    }

    fn test(&self, work_folder: &WorkFolder, _: &Class, settings: &TestSettings) -> Result<TestRun> {
        #[derive(Deserialize)]
        struct Report {
            outputs: Vec<BTreeMap<String, RawTensor>>,
            latencies_ms: Vec<f64>,
            interface: Interface,
        }
        let folder = work_folder.folder();
        let report: Report =
            self.work(work_folder, "verify", &settings.in_engine_formats(folder)?, &mut |_| {})?;
        let tensor = |name: &str, raw: RawTensor| {
            let Some(format) = settings.io.get(name) else { return raw.read(folder) };
            let bytes = text::read_bytes(&folder.join(raw.file), npy::SIZE_LIMIT)?;
            io_format::rescale(format, io_format::in_row_order(format.layout, raw.dtype, raw.shape, &bytes)?)
        };
        let read = |outputs: BTreeMap<String, RawTensor>| {
            outputs.into_iter().map(|(name, raw)| tensor(&name, raw).map(|tensor| (name, tensor))).collect()
        };
        let outputs = report.outputs.into_iter().map(read).collect::<Result<_>>()?;
        Ok(TestRun { outputs, latencies_ms: report.latencies_ms, interface: Some(report.interface) })
    }
}
