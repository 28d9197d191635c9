//! The error function, and the activations that are made of it or of the logistic function.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::exponential::exp;
use super::{Real, copysign, polynomial};

/// The polynomials are minimax fits: to erf(x) / x in x² below 1, and to log₂(1 − erf x) up to 4.
#[inline(always)]
pub(super) fn erf<R: Real>(x: R) -> R {
    let near = [FRAC_2_SQRT_PI, -0.376_126_26, 0.112_836, -0.026_854_444, 0.005_189_535, -8.020_841e-4, 7.889_119e-5];
    let far =
        [-1.058_155_7e-3, -1.623_695_5, -0.924_644_8, -0.145_198_09, 0.029_764_73, -3.807_434_6e-3, 2.225_237_5e-4];
    let size = R::select(R::from(4.0).less(x.abs()), 4.0, x.abs());
    let tail = polynomial(size, far).fast_exp2();
    R::select(size.less(1.0), x * polynomial(x * x, near), copysign(-tail + 1.0, x))
}

/// Through the exponential of a negative number, which cannot overflow.
#[inline(always)]
pub(super) fn sigmoid<R: Real>(x: R) -> R {
    let small = exp(-x.abs());
    R::select(x.less(0.0), small, 1.0) * (small + 1.0).fast_reciprocal()
}

/// The polynomial is a minimax fit to log₂ of the normal distribution's tail, and goes on falling.
#[inline(always)]
pub(super) fn gelu<R: Real>(x: R) -> R {
    let fit = [
        -1.0,
        -1.151_113_7,
        -0.459_120_72,
        -0.052_785_35,
        7.496_415_6e-3,
        -4.693_119_3e-4,
        -5.140_283_6e-5,
        1.208_342_3e-5,
        -6.725_65e-7,
    ];
    let tail = polynomial(x.abs(), fit).fast_exp2();
    x * R::select(x.less(0.0), tail, -tail + 1.0)
}

/// By (1 + tanh z) / 2 = sigmoid(2z).
#[inline(always)]
pub(super) fn gelu_tanh<R: Real>(x: R) -> R {
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    x * sigmoid(x * (x * x).fma(SLOPE * 0.044_715, SLOPE))
}

#[inline(always)]
pub(super) fn tanh_slope<R: Real>(x: R) -> R {
    let small = exp(x.abs() * -2.0);
    small * 4.0 * small.fma(small + 2.0, 1.0).fast_reciprocal()
}
