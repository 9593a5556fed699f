//! Faults of an export that a builder would crash on, misname or accept.

use crate::base::{Result, text};
use crate::diagnose::operators;
use crate::model::onnx::Facts;

fn is_from_the_optimiser(operator: &str) -> bool {
    operator.split_once("::").is_some_and(|(domain, name)| {
        domain == "com.microsoft.nchwc"
            || (domain == "com.microsoft" && operators::is_from_onnx_runtime(name))
    })
}

pub(super) fn check(model: &Facts, has_plugins: bool) -> Result<()> {
    for input in &model.interface.inputs {
        let Some(shape) = &input.shape else {
            fail!(
                InvalidModel,
                "the input {:?} states no shape, and TensorRT needs at least its rank; export the model with shapes",
                text::excerpt(&input.name)
            );
        };
        if shape.iter().any(|dimension| dimension.fixed() == Some(0)) {
            fail!(
                InvalidModel,
                "the input {input} has a dimension of zero, so its engine would take only empty tensors; if that \
                 was meant as open, export it as a named dimension"
            );
        }
    }
    if let Some(operator) =
        model.operators.iter().find(|name| is_from_the_optimiser(name)).filter(|_| !has_plugins)
    {
        fail!(
            UnsupportedOperator,
            "{} comes from ONNX Runtime's optimiser, and only ONNX Runtime runs it; use the model from before it \
             was optimised",
            text::excerpt(operator)
        );
    }
    Ok(())
}
