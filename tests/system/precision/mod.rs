//! FP16 that repairs itself, and INT8 from pictures.

mod fp16;
mod int8;

use crate::support::*;

const MODELS: &str = "tests/system/precision/models.py";
const CREATE: &str = "release create model.onnx --name det --version 1 --key ops.key --out www/1";
const INSTALL: &str = "install model.onnx --name det --version 1";

fn write_model(machine: &Device, name: &str) {
    python(MODELS, &["make", name, machine.path("").to_str().unwrap()], "");
}

/// A release of one of the models, with what `release create` answered.
struct Made {
    operator: Operator,
    answer: Value,
    variants: Vec<Value>,
}

impl Made {
    fn new(name: &str, flags: &str) -> Self {
        let operator = Operator::new();
        write_model(&operator, name);
        let answer = operator.run(&format!("{CREATE} {flags}"));
        let variants = python(MODELS, &["look", operator.path("").to_str().unwrap()], "");
        Self { operator, answer, variants: variants.as_array().unwrap().clone() }
    }

    fn conditions(&self) -> Vec<&str> {
        self.variants.iter().map(|variant| variant["when"].as_str().unwrap()).collect()
    }

    fn variant(&self, when: &str) -> &Value {
        self.variants.iter().find(|variant| variant["when"] == when).unwrap()
    }

    fn typed(&self) -> &Value {
        self.variant("tensorrt>=11")
    }

    /// How far the converted model's answer is from FP32's, on an input that Stoker has not seen.
    fn error(&self) -> f64 {
        self.typed()["error"].as_f64().unwrap()
    }

    fn kept(&self, reason: &str) -> Vec<&str> {
        let all = self.answer["conversion"]["kept_fp32"].as_array().unwrap().iter();
        all.filter(|kept| kept["reason"] == reason).map(|kept| kept["node"].as_str().unwrap()).collect()
    }

    fn format(&self) -> Value {
        serde_json::from_str::<Value>(&read(self.operator.path("www/1/release.json"))).unwrap()["format"]
            .clone()
    }

    /// With NVIDIA's real, strongly typed builder.
    fn build(&self) -> Value {
        let device = self.operator.trusted_by(Device::real(RTX_1_7));
        device.run(&format!("install {}", self.operator.path("www/1").display()));
        assert_eq!(device.live()["origin"], "built");
        device.live()
    }
}

/// A real Python that has no packages but TensorRT-RTX.
fn bare_python() -> String {
    format!("--reference-python {}", rtx_python(RTX_1_7))
}
