//! The checks that need no task: shapes, NaN, and a tolerance that the user gave.

use crate::base::Result;
use crate::model::tensor::Tensor;

pub fn check_finite(found: &Tensor) -> Result<()> {
    let count = found.values().len();
    let broken = found.values().filter(|value| !value.is_finite()).count();
    if broken > 0 {
        fail!(
            WrongOutputs,
            "{broken} of {count} values are NaN or infinite; in FP16, values above 65504 overflow"
        );
    }
    Ok(())
}

pub fn check_shape(found: &Tensor, expected: &Tensor) -> Result<()> {
    // Older versions have no scalars, and pad shapes with ones.
    let squeezed =
        |tensor: &Tensor| tensor.shape().iter().copied().filter(|size| *size != 1).collect::<Vec<_>>();
    if squeezed(found) != squeezed(expected) {
        fail!(WrongOutputs, "its shape is {:?}, not {:?}", found.shape(), expected.shape());
    }
    Ok(())
}

/// Returns the largest difference, if every element is finite and within `atol + rtol * |expected|`.
pub fn compare(found: &Tensor, expected: &Tensor, atol: f64, rtol: f64) -> Result<f64> {
    check_shape(found, expected)?;
    let count = found.values().len();
    check_finite(found)?;
    let pairs = || found.values().zip(expected.values());
    let excess = |(found, expected): (f64, f64)| (found - expected).abs() - (atol + rtol * expected.abs());
    let outside = || pairs().enumerate().filter(|(_, pair)| excess(*pair) > 0.0);
    if let Some((index, (found, expected))) = outside().max_by(|a, b| excess(a.1).total_cmp(&excess(b.1))) {
        fail!(
            WrongOutputs,
            "{} of {count} values are outside atol {atol:.3e} and rtol {rtol}; \
             the worst, at {index}, is {} instead of {}",
            outside().count(),
            found as f32,
            expected as f32
        );
    }
    Ok(pairs().map(|(found, expected)| (found - expected).abs()).fold(0.0, f64::max))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tensor::DType;

    fn check(found: &[f64], expected: &[f64]) -> Result<f64> {
        let tensor = |values: &[f64]| {
            Tensor::from_values(DType::Float32, vec![values.len() as u64], values.iter().copied()).unwrap()
        };
        compare(&tensor(found), &tensor(expected), 0.25, 0.125)
    }

    #[test]
    fn the_tolerance_grows_with_the_expected_value() {
        assert_eq!(check(&[0.25, 9.25], &[0.0, 8.0]), Ok(1.25));
        assert!(check(&[0.5, 8.0], &[0.0, 8.0]).unwrap_err().message.contains("1 of 2 values"));
    }

    #[test]
    fn nan_infinity_and_other_shapes_never_pass() {
        for found in [&[f64::NAN, 1.0][..], &[1.0, f64::INFINITY], &[1.0]] {
            assert!(check(found, &[1.0, 1.0]).is_err(), "{found:?}");
        }
    }
}
