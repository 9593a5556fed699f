//! `compare`: judges two files of named arrays as a device would.

use super::Output;
use crate::base::{AtPath, Result};
use crate::judge::Judge;
use crate::model::npy;
use crate::records::judgement::Against;
use crate::release::recipe::Precision;
use crate::release::samples::{Reference, Task, Tensors, Tolerance, check_expected, check_tolerances};
use serde_json::json;
use std::path::{Path, PathBuf};

/// The arguments of `compare`.
#[derive(clap::Args)]
pub struct Args {
    /// The right outputs, as an .npz or .npy file
    reference: PathBuf,
    /// What an engine gave, under the same names
    found: PathBuf,
    /// detect, classify, segment, embed or tensors [default: inferred]
    #[arg(long)]
    task: Option<Task>,
    /// The engine's: fp32, fp16, int8 or int8+fp16
    #[arg(long, default_value = "fp16")]
    precision: Precision,
    /// Compare every value instead, with this relative tolerance
    #[arg(long)]
    rtol: Option<f64>,
    /// Compare every value instead, with this absolute tolerance
    #[arg(long)]
    atol: Option<f64>,
}

/// The one array of an `.npy` file is called what `numpy.savez` would call it.
const UNNAMED: &str = "arr_0";

fn read(path: &Path) -> Result<Tensors> {
    let arrays = npy::read(path)?.into_iter();
    Ok(arrays.map(|(name, tensor)| (name.unwrap_or_else(|| UNNAMED.into()), tensor)).collect())
}

/// Where each file has one array, one without a name takes the other's.
fn borrow_name(arrays: &mut Tensors, others: &Tensors) {
    if let Some(name) = others.keys().next().filter(|_| arrays.len() == 1 && others.len() == 1)
        && let Some(tensor) = arrays.remove(UNNAMED)
    {
        arrays.insert(name.clone(), tensor);
    }
}

pub fn compare(args: &Args) -> Result<Output> {
    check_tolerances(args.atol.into_iter().chain(args.rtol))?;
    let (mut outputs, mut found) = (read(&args.reference)?, read(&args.found)?);
    if outputs.is_empty() {
        return Err(error!(InvalidSample, "it holds no arrays")).at(&args.reference);
    }
    borrow_name(&mut outputs, &found);
    borrow_name(&mut found, &outputs);
    let mut reference = Reference::default();
    for (name, tensor) in outputs {
        check_expected(&name, &tensor).at(&args.reference)?;
        if args.atol.or(args.rtol).is_some() {
            reference
                .tolerances
                .insert(name.clone(), Tolerance::of(&tensor, args.precision, args.atol, args.rtol));
        }
        reference.outputs.insert(name, tensor);
    }
    let mut judge = Judge::new(args.task, args.precision, None);
    judge.study(&reference).and_then(|()| judge.refuse_weak_task()).at(&args.reference)?;
    let failure = judge.check(&reference, &found).at(&args.found).err();
    let judgement = judge.judgement(Against::Expected);
    let mut lines =
        Vec::from_iter(args.task.is_none().then(|| format!("inferred the task {}", judgement.task)));
    lines.extend(judgement.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(failure.is_none().then(|| format!("the outputs agree as {judgement}")));
    let json = json!({
        "task": judgement.task,
        "precision": args.precision,
        "figures": failure.is_none().then_some(&judgement.figures),
        "warnings": judgement.warnings,
    });
    Ok(Output::new(json, lines.join("\n"))?.failing(failure))
}
