//! Whether an output is close enough to its answer.

use crate::case::{Range, Tolerance};
use crate::element::is_real;
use crate::tensor::{Tensor, coordinates};

/// Describes the worst element of `got`, unless all pass.
pub(crate) fn compare(key: &str, got: &Tensor, want: &Tensor, tolerance: Tolerance) -> Result<(), String> {
    compare_in_ranges(key, got, want, tolerance, &[])
}

/// As [`compare`], but an element that has a range also passes inside it.
pub(crate) fn compare_in_ranges(
    key: &str,
    got: &Tensor,
    want: &Tensor,
    tolerance: Tolerance,
    ranges: &[Range],
) -> Result<(), String> {
    if got.bytes == want.bytes {
        return Ok(());
    }
    let allowed = |index: usize| tolerance.atol + tolerance.rtol * want.float(index).abs();
    let width = |index: usize| ranges.get(index).map_or(0.0, |range| f64::from(range.high - range.low).max(1e-45));
    let values = if ranges.is_empty() { Vec::new() } else { got.floats() };
    let excess = |index: usize| {
        let in_range = ranges.get(index).is_some_and(|range| range.contains(values[index] as f32));
        if in_range || got.element(index) == want.element(index) {
            return 0.0;
        }
        let (value, answer) = (got.float(index), want.float(index));
        match (value - answer).abs() {
            _ if !is_real(want.dtype) => f64::INFINITY,
            _ if value.is_nan() && answer.is_nan() => 0.0,
            error if !error.is_finite() => f64::INFINITY,
            error if error <= allowed(index) => 0.0,
            error => error / (allowed(index) + width(index)),
        }
    };
    let wrong: Vec<_> = (0..want.len()).map(|index| (index, excess(index))).filter(|&(_, by)| by > 0.0).collect();
    let Some((worst, _)) = wrong.iter().copied().reduce(|worst, next| if next.1 > worst.1 { next } else { worst })
    else {
        return Ok(());
    };
    let at = |index| coordinates(&want.shape, index);
    let values = if is_real(want.dtype) {
        let (value, answer) = (got.float(worst) as f32, want.float(worst) as f32);
        match ranges.get(worst) {
            Some(Range { low, high, .. }) if low < high => format!("{value:?}, not from {low:?} to {high:?}"),
            _ => format!("{value:?}, not {answer:?} within {:.1e}", allowed(worst)),
        }
    } else {
        format!("{}, not {}", got.integer(worst), want.integer(worst))
    };
    let (first, last) = (at(wrong[0].0), at(wrong[wrong.len() - 1].0));
    Err(format!(
        "{key}{:?} is {values} ({} of {} wrong, from {first:?} to {last:?})",
        at(worst),
        wrong.len(),
        want.len()
    ))
}

#[cfg(test)]
mod tests {
    use gral::DType;

    use super::*;

    fn passes(got: f64, want: f64) -> bool {
        let tensor = |value| Tensor::from_floats(DType::F32, &[1], [value]);
        compare("y", &tensor(got), &tensor(want), Tolerance { atol: 0.5, rtol: 0.25 }).is_ok()
    }

    #[test]
    fn floats_pass_within_the_tolerance_and_special_values_only_as_themselves() {
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        for (got, want) in [(5.5, 4.0), (-0.0, 0.0), (inf, inf), (-nan, nan)] {
            assert!(passes(got, want), "{got} for {want}");
        }
        for (got, want) in [(5.6, 4.0), (nan, 1.0), (1.0, nan), (3e38, inf), (inf, 3e38), (-inf, inf), (inf, nan)] {
            assert!(!passes(got, want), "{got} for {want}");
        }
    }

    #[test]
    fn integers_ignore_the_tolerance() {
        let tensor = |value| Tensor::from_integers(DType::I64, &[1, 2], [0, value]);
        let loose = Tolerance { atol: 9.0, rtol: 9.0 };
        let failure = compare("y", &tensor(1 << 53), &tensor((1 << 53) + 1), loose).unwrap_err();
        assert!(failure.starts_with("y[0, 1] is 9007199254740992, not 9007199254740993"), "{failure}");
    }
}
