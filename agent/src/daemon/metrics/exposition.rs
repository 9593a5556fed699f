//! A status in Prometheus's text format. Label values are names and keywords, which need no escaping.

use crate::protocol::status::{ModelStatus, Status};

fn gauge(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let line = |(labels, value): (String, f64)| match labels.as_str() {
        "" => format!("stoker_{name} {value}\n"),
        _ => format!("stoker_{name}{{{labels}}} {value}\n"),
    };
    let samples: String = samples.into_iter().map(line).collect();
    format!("# HELP stoker_{name} {help}\n# TYPE stoker_{name} gauge\n{samples}")
}

fn label(key: &str, value: Option<impl ToString>) -> String {
    format!(",{key}=\"{}\"", value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn render(status: &Status) -> String {
    let single =
        |name, help, value: Option<f64>| gauge(name, help, value.map(|value| (String::new(), value)));
    let of_models = |name, help, sample: &dyn Fn(&ModelStatus) -> Option<(String, f64)>| {
        let labelled = |model: &ModelStatus| {
            sample(model).map(|(more, value)| {
                (format!("model=\"{}\",runtime=\"{}\"{more}", model.name, model.runtime), value)
            })
        };
        gauge(name, help, status.models.iter().filter_map(labelled))
    };
    let plain = |value: Option<f64>| value.map(|value| (String::new(), value));
    let info =
        format!("version=\"{}\"{}", env!("CARGO_PKG_VERSION"), label("device", status.device_id.as_ref()));
    [
        gauge("info", "The daemon's version and the device's id.", [(info, 1.0)]),
        single(
            "broker_connected",
            "Whether the broker is connected.",
            status.broker.as_ref().map(|broker| broker.connected.into()),
        ),
        single(
            "desired_generation",
            "The fleet's generation that is in force.",
            status.generation.map(|number| number as f64),
        ),
        single(
            "desired_refused",
            "Whether the last desired state was refused.",
            Some(status.refused.is_some().into()),
        ),
        single("holds", "Holds that keep builds and switches away.", Some(status.holds.len() as f64)),
        of_models("model_info", "The live and the wanted version.", &|model| {
            let versions = label("version", model.version.as_ref()) + &label("wanted", model.wanted.as_ref());
            Some((versions + &label("class", model.class.as_ref()) + &label("origin", model.origin), 1.0))
        }),
        of_models("model_state", "The model's state.", &|model| {
            Some((label("state", Some(model.state)), 1.0))
        }),
        of_models("model_error", "Why the model is not as wanted.", &|model| {
            Some((label("code", Some(model.fault()?.code)), 1.0))
        }),
        of_models("model_up_to_date", "Whether the wanted release is live.", &|model| {
            plain(Some((model.release == model.wanted_release).into()))
        }),
        of_models("model_verified", "Whether a GPU has run the live engine.", &|model| {
            plain(model.verified.map(Into::into))
        }),
        of_models("model_build_seconds", "How long the live engine took to build here.", &|model| {
            plain(model.build_seconds)
        }),
        of_models("model_latency_seconds", "The live engine's median latency in its test.", &|model| {
            plain(model.latency_ms.map(|ms| ms / 1000.0))
        }),
    ]
    .concat()
}
