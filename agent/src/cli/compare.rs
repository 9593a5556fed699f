//! `compare`: judges two files of named arrays as a device would.

use super::Output;
use crate::base::{AtPath, Result};
use crate::judge;
use crate::model::npy;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The right outputs, as an .npz file
    reference: PathBuf,
    /// What an engine gave, under the same names
    found: PathBuf,
}

pub fn compare(args: &Args) -> Result<Output> {
    let found = BTreeMap::from_iter(npy::read(&args.found)?);
    for (name, expected) in npy::read(&args.reference)? {
        let tensor =
            found.get(&name).ok_or_else(|| error!(WrongOutputs, "it lacks {name:?}")).at(&args.found)?;
        judge::compare(tensor, &expected, 0.0, 0.01)?;
    }
    Output::new(serde_json::json!({}), "they agree")
}
