//! What the judge found of an engine that passed.

use crate::release::samples::{Sample, Task};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

keywords!(
    /// What an engine's outputs were compared with.
    Against { Expected = "expected", Fp32Build = "fp32_build", Nothing = "nothing" }
);

impl Against {
    /// An FP32 build if any sample needs one, and nothing only if none has expected outputs.
    pub fn of(samples: &[Sample]) -> Self {
        if samples.iter().any(|sample| sample.fp32_reference) {
            Self::Fp32Build
        } else if samples.iter().all(Sample::has_inputs_alone) {
            Self::Nothing
        } else {
            Self::Expected
        }
    }
}

keywords!(
    /// A measure of how close an engine came, over all samples.
    Figure {
        Detections = "detections",
        ScoreDifference = "max_score_difference",
        LeastOverlap = "min_overlap",
        ChangedPixels = "max_changed_pixels",
        LeastCosine = "min_cosine",
        LengthDifference = "max_length_difference",
        ToleranceUsed = "max_tolerances",
    }
);

/// The worst of each figure, by its name. Names from a newer Stoker are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures(BTreeMap<String, f64>);

impl Figures {
    pub(crate) fn note(&mut self, figure: Figure, value: f32) {
        let value = (f64::from(value) * 1e6).round() / 1e6;
        let merge = |known: &mut f64| {
            *known = match figure {
                Figure::Detections => *known + value,
                Figure::LeastOverlap | Figure::LeastCosine => known.min(value),
                _ => known.max(value),
            }
        };
        self.0.entry(figure.to_string()).and_modify(merge).or_insert(value);
    }

    fn phrases(&self) -> impl Iterator<Item = String> {
        let known = self.0.iter().filter_map(|(name, value)| Some((name.parse().ok()?, *value)));
        BTreeMap::<Figure, f64>::from_iter(known).into_iter().map(|(figure, value)| match figure {
            Figure::Detections => format!("{value} detection(s)"),
            Figure::ScoreDifference => format!("scores within {value:.3}"),
            Figure::LeastOverlap => format!("overlap {value:.2} or more"),
            Figure::ChangedPixels => format!("{:.2}% of pixels changed", value * 100.0),
            Figure::LeastCosine => format!("cosine {value:.4} or more"),
            Figure::LengthDifference => format!("lengths within {:.1}%", value * 100.0),
            Figure::ToleranceUsed => format!("values within {value:.2} of their tolerance"),
        })
    }
}

/// How an engine's outputs were judged, and how close they came.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judgement {
    pub task: Task,
    pub against: Against,
    pub figures: Figures,
    /// Of checks that could not have failed.
    pub warnings: Vec<String>,
}

/// One short line, for a status.
impl fmt::Display for Judgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.against {
            Against::Nothing => {
                return f.write_str("no expected outputs: only NaN and constants were looked for");
            }
            Against::Fp32Build => write!(f, "{} against an FP32 build", self.task)?,
            Against::Expected => write!(f, "{}", self.task)?,
        }
        for (index, phrase) in self.figures.phrases().enumerate() {
            write!(f, "{} {phrase}", if index == 0 { ':' } else { ',' })?;
        }
        if self.warnings.is_empty() { Ok(()) } else { f.write_str(" (a check could not have failed)") }
    }
}
