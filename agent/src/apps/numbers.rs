//! Picks the numbers out of an app's confirmation.

use crate::base::Name;
use crate::records::numbers::Numbers;
use serde_json::{Map, Value};

/// Of one app. Each is in every report, twice.
const NUMBERS_LIMIT: usize = 16;

/// `None` if the answer is no JSON object. A hook's answer is mixed with its complaints, so a line will do too.
pub(super) fn in_answer(answer: &str, prefix: Option<&Name>) -> Option<Numbers> {
    let mut texts = [answer].into_iter().chain(answer.lines().rev());
    let fields: Map<String, Value> = texts.find_map(|text| serde_json::from_str(text).ok())?;
    let prefix = prefix.map(|app| format!("{app}.")).unwrap_or_default();
    let numbers = fields.iter().filter(|(key, _)| !key.contains('.') && *key != "version");
    let named =
        |(key, value): (&String, &Value)| Some((format!("{prefix}{key}").parse().ok()?, value.as_f64()?));
    Some(numbers.filter_map(named).take(NUMBERS_LIMIT).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_plainly_named_numbers_are_taken() {
        let answer = r#"{"version": 2, "fps": 29.7, "people": 41, "up": true, "lag": "3", "a b": 1, "a.b": 1, "x": {"y": 1}}"#;
        assert_eq!(json!(in_answer(answer, None)), json!({"fps": 29.7, "people": 41.0}));
        let noisy = "warning: no display\n{\"fps\": 3}\n";
        assert_eq!(json!(in_answer(noisy, Some(&"cam".parse().unwrap()))), json!({"cam.fps": 3.0}));
        for plain in ["", "12", "ok", "[1]", "{\"fps\": NaN}"] {
            assert_eq!(in_answer(plain, None), None, "{plain}");
        }
    }

    #[test]
    fn a_talkative_app_is_cut_short() {
        let answer: Value = (0..1000).map(|number| (format!("n{number}"), number)).collect();
        assert_eq!(in_answer(&answer.to_string(), None).unwrap().len(), NUMBERS_LIMIT);
    }
}
