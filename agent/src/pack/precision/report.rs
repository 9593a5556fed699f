//! Tells the user what was kept in FP32 or left unquantised, and why.

use super::script::{Outcome, Reason};
use crate::base::text;
use crate::pack::draft::Notes;
use crate::release::Variant;
use serde_json::json;
use std::collections::BTreeMap;

/// `constrains` says whether the outcome also holds for TensorRT 7 to 10.
pub fn write(outcome: &Outcome, variant: &Variant, constrains: bool, notes: &mut Notes) {
    let precision = variant.recipe.precision;
    let scope = match &variant.when[..] {
        [] => String::new(),
        conditions => format!(" for {}", text::join(conditions, ",")),
    };
    if precision.allows_fp16() {
        let scope =
            if constrains { scope.clone() } else { format!("{scope} on TensorRT 11 and TensorRT-RTX") };
        notes.say(format!("FP16{scope} keeps {}", kept(outcome)));
        caveats(outcome).into_iter().for_each(|sentence| notes.say(sentence));
    }
    if precision.allows_int8() {
        notes.say(format!("INT8{scope} {}", quantised(outcome)));
    }
    if outcome.confirmed {
        notes.say("Simulated in onnxruntime, the converted model passes the test on every sample.");
    }
    if constrains && outcome.may_lose_fusion() {
        notes.say(
            "TensorRT 7 to 10 get the FP32 file with those constraints, so that its attention stays fused.",
        );
    }
    let record = json!({
        "nodes": outcome.nodes,
        "kept_fp32": outcome.kept,
        "largest_activation": outcome.largest_activation,
        "masks": outcome.masks,
        "calibration_inputs": outcome.calibration_inputs,
        "quantised": outcome.quantised,
        "not_quantised": outcome.spared,
        "confirmed": outcome.confirmed,
    });
    // The main variant comes last, so its record is the one that stays.
    notes.record("conversion", &record);
}

fn kept(outcome: &Outcome) -> String {
    let mut by_reason = BTreeMap::<Reason, Vec<&str>>::new();
    outcome.kept.iter().for_each(|kept| by_reason.entry(kept.reason).or_default().push(&kept.node));
    let parts = by_reason.iter().map(|(reason, nodes)| {
        let why = match reason {
            Reason::Asked => "named by --keep-fp32",
            Reason::Overflow => "that would overflow",
            Reason::Underflow => "that would underflow",
            Reason::WholeNumbers => "that compute with indices or positions",
            Reason::Sensitive => "whose rounding would lose the answer",
            Reason::Normalisation => "in normalisations",
        };
        format!("{} {why} ({})", nodes.len(), example(nodes))
    });
    let reasons = if by_reason.is_empty() { String::new() } else { format!(": {}", text::join(parts, ", ")) };
    let largest = match outcome.largest_activation {
        Some(value) if value < 1e6 => {
            format!(" The largest activation is {value:.1}, and FP16 ends at 65504.")
        }
        Some(value) => format!(" The largest activation is {value:.1e}, and FP16 ends at 65504."),
        None => " No activation was measured, so an overflow may go unseen; give --sample.".into(),
    };
    format!("{} of {} nodes in FP32{reasons}.{largest}", outcome.kept.len(), outcome.nodes)
}

fn caveats(Outcome { masks, overruled, unmeasured, .. }: &Outcome) -> Vec<String> {
    let sentences = [
        (masks, format!("{masks} attention mask constant(s) beyond FP16's range became -10000.")),
        (
            overruled,
            format!("--keep-fp32 leaves out {overruled} node(s) that may overflow; add --keep-fp32 auto."),
        ),
        (
            unmeasured,
            format!(
                "{unmeasured} activation(s) lie after a plugin or in a branch that no sample takes, unmeasured."
            ),
        ),
    ];
    sentences.into_iter().filter(|(count, _)| **count > 0).map(|(_, sentence)| sentence).collect()
}

fn quantised(outcome: &Outcome) -> String {
    let spared = match &outcome.spared[..] {
        [] => String::new(),
        nodes => format!(" It leaves out {} that would lose the answer ({}).", nodes.len(), example(nodes)),
    };
    format!(
        "quantises {} layer(s), calibrated on {} input(s).{spared}",
        outcome.quantised, outcome.calibration_inputs
    )
}

fn example(nodes: &[impl AsRef<str>]) -> String {
    let first = text::excerpt(nodes.first().map_or("", AsRef::as_ref));
    if nodes.len() > 1 { format!("such as {first}") } else { first }
}
