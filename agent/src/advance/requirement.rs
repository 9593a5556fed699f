//! What an app's numbers must come to for a rollout to go on, such as `fps>=28`.

use crate::base::{Error, Name, Result, text};
use crate::protocol::status::ModelStatus;
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comparison {
    AtLeast,
    AtMost,
    Above,
    Below,
}

impl Comparison {
    /// Each before any that it starts with.
    const ALL: [Self; 4] = [Self::AtLeast, Self::AtMost, Self::Above, Self::Below];

    fn sign(self) -> &'static str {
        match self {
            Self::AtLeast => ">=",
            Self::AtMost => "<=",
            Self::Above => ">",
            Self::Below => "<",
        }
    }

    fn holds(self, value: f64, bound: f64) -> bool {
        // 1.1 × 50 is a hair above 55 in binary, and 55 is meant to reach it.
        let is_equal = (value - bound).abs() < bound.abs() * 1e-12 || value == bound;
        match self {
            Self::AtLeast => value > bound || is_equal,
            Self::AtMost => value < bound || is_equal,
            Self::Above => value > bound && !is_equal,
            Self::Below => value < bound && !is_equal,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    Fixed(f64),
    /// Times the same device's number from before its switch.
    Before(f64),
}

/// A bound on one of an app's numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    name: Name,
    comparison: Comparison,
    bound: Bound,
}

/// How one device fares. Only `Met` is a pass.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Met,
    /// It has not given the number, which it may yet do.
    Missing(Error),
    Unmet(Error),
}

fn worst(verdicts: impl Iterator<Item = Verdict>) -> Option<Verdict> {
    verdicts.min_by_key(|verdict| match verdict {
        Verdict::Unmet(_) => 0,
        Verdict::Missing(_) => 1,
        Verdict::Met => 2,
    })
}

/// Judges the live engines of one model on one device. A runtime whose apps lack a number is left to the others.
pub fn judge<'a>(requirements: &[Requirement], slots: impl Iterator<Item = &'a ModelStatus>) -> Verdict {
    let slots: Vec<_> = slots.collect();
    let of_one = |requirement: &Requirement| {
        worst(slots.iter().flat_map(|slot| requirement.verdicts(slot))).unwrap_or_else(|| {
            let given = text::join(slots.iter().flat_map(|slot| slot.numbers.keys()), ", ");
            let given = if given.is_empty() { "no numbers".into() } else { format!("only {given}") };
            Verdict::Missing(error!(NumberMissing, "{requirement} is required, and the app gives {given}"))
        })
    };
    worst(requirements.iter().map(of_one)).unwrap_or(Verdict::Met)
}

impl Requirement {
    /// `fps` is about every app's, and `camera.fps` about one's.
    fn is_about(&self, name: &Name) -> bool {
        let bare = name.rsplit('.').next().unwrap_or_default();
        name.eq_ignore_ascii_case(&self.name) || bare.eq_ignore_ascii_case(&self.name)
    }

    fn verdicts<'a>(&'a self, slot: &'a ModelStatus) -> impl Iterator<Item = Verdict> + 'a {
        let names = slot.numbers.keys().chain(slot.numbers_before.keys());
        let of_one = |name| self.verdict(name, slot.numbers.get(name), slot.numbers_before.get(name));
        names.filter(|name| self.is_about(name)).map(of_one)
    }

    fn verdict(&self, name: &Name, value: Option<&f64>, before: Option<&f64>) -> Verdict {
        let missing = |why| Verdict::Missing(error!(NumberMissing, "{self} is required, and the app {why}"));
        let Some(&value) = value else { return missing(format!("no longer gives {name}")) };
        let (bound, earlier) = match (self.bound, before) {
            (Bound::Fixed(bound), _) => (bound, String::new()),
            (Bound::Before(factor), Some(before)) => (factor * before, format!(", and was {before} before")),
            (Bound::Before(_), None) => return missing(format!("gave no {name} before the switch")),
        };
        if self.comparison.holds(value, bound) {
            return Verdict::Met;
        }
        Verdict::Unmet(error!(RequirementUnmet, "{self} is required, but {name} is {value}{earlier}"))
    }
}

fn parse(text: &str) -> Option<Requirement> {
    let (name, rest) = text.split_at(text.find(['<', '>'])?);
    let (comparison, bound) =
        Comparison::ALL.into_iter().find_map(|it| Some((it, rest.strip_prefix(it.sign())?)))?;
    let number = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    let bound = bound.to_lowercase();
    let bound = match bound.split('*').map(str::trim).collect::<Vec<_>>()[..] {
        ["before"] => Bound::Before(1.0),
        [factor, "before"] | ["before", factor] => Bound::Before(number(factor)?),
        [fixed] => Bound::Fixed(number(fixed)?),
        _ => return None,
    };
    Some(Requirement { name: name.parse().ok()?, comparison, bound })
}

impl FromStr for Requirement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).ok_or_else(|| {
            error!(
                BadArguments,
                "{:?} is not a requirement such as 'fps>=28' or 'detections>=0.8*before'; a shell needs the quotes",
                text::excerpt(text)
            )
        })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.comparison.sign())?;
        match self.bound {
            Bound::Fixed(bound) => write!(f, "{bound}"),
            Bound::Before(1.0) => f.write_str("before"),
            Bound::Before(factor) => write!(f, "{factor}*before"),
        }
    }
}

serde_as_text!(Requirement);

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn slot(numbers: Value, before: Value) -> ModelStatus {
        serde_json::from_value(json!({
            "name": "det", "runtime": "default", "state": "serving", "reason": "", "pinned": false, "notes": [],
            "pending": false, "busy": false, "numbers": numbers, "numbers_before": before,
        }))
        .unwrap()
    }

    fn outcome(requirements: &str, slots: &[ModelStatus]) -> &'static str {
        let requirements: Vec<_> = requirements.split(',').map(|text| text.parse().unwrap()).collect();
        match judge(&requirements, slots.iter()) {
            Verdict::Met => "met",
            Verdict::Missing(_) => "missing",
            Verdict::Unmet(_) => "unmet",
        }
    }

    #[test]
    fn requirements_read_as_people_type_them() {
        for (typed, meant) in [
            (" fps >= 28.0 ", "fps>=28"),
            ("people>=before * .8", "people>=0.8*before"),
            ("cam.lag<Before", "cam.lag<before"),
            ("drift>-1e-2", "drift>-0.01"),
        ] {
            assert_eq!(typed.parse::<Requirement>().unwrap().to_string(), meant);
            assert_eq!(meant.parse::<Requirement>(), typed.parse());
        }
        for bad in
            ["", "fps", "fps=28", "fps=>28", ">=28", "fps>=", "fps>=nan", "fps>=2,5", "fps>=2*3", "fps>=2 8"]
        {
            assert!(bad.parse::<Requirement>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_missing_number_is_no_pass() {
        let device = [slot(json!({"fps": 28, "people": 55, "new": 1}), json!({"people": 50, "gone": 1}))];
        for (requirements, expected) in [
            ("fps>=28,FPS<=28,people>=1.1*before,people>before", "met"),
            ("fps>28", "unmet"),
            ("people<1.1*before", "unmet"),
            ("people>=1.11*before", "unmet"),
            ("lag<5", "missing"),
            ("gone<5", "missing"),
            ("new>=0*before", "missing"),
            ("lag<5,fps>30", "unmet"),
        ] {
            assert_eq!(outcome(requirements, &device), expected, "{requirements}");
        }
        assert_eq!(outcome("fps<99", &[]), "missing");
    }

    #[test]
    fn every_app_that_gives_a_number_is_held_to_it() {
        let device = [slot(json!({"a.fps": 30, "b.fps": 9}), json!({})), slot(json!({}), json!({}))];
        assert_eq!((outcome("fps>=28", &device), outcome("a.fps>=28", &device)), ("unmet", "met"));
    }
}
