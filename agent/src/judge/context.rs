//! What every task judges with.

use super::limits::Limits;
use crate::base::{Error, text};
use crate::records::judgement::Figures;

/// The limits and class names for one model, and the figures so far.
pub struct Context {
    pub limits: &'static Limits,
    pub labels: Vec<String>,
    pub figures: Figures,
}

impl Context {
    /// A class's name, or else its number.
    pub fn class(&self, number: i64) -> String {
        let label = usize::try_from(number).ok().and_then(|number| self.labels.get(number));
        label.map_or_else(|| format!("class {number}"), |label| text::excerpt(label))
    }
}

/// Says which item of a batch an error is about, where there are several.
pub fn in_batch(index: usize, count: usize) -> impl Fn(Error) -> Error {
    move |error| if count > 1 { error.about(format!("item {} of {count}", index + 1)) } else { error }
}
