//! What generated cases are made of: their descriptions, values, random choices, and common sizes and layouts.

pub(crate) mod data;
pub(crate) mod draw;
pub(crate) mod spec;

use gral::DType::{self, BF16, F16, F32, I32, I64, U8, U32};

use self::data::Data;
use self::spec::Layout;

pub(crate) const FLOATS: [DType; 3] = [F32, F16, BF16];
pub(crate) const INTEGERS: [DType; 4] = [U8, U32, I32, I64];
pub(crate) const INDICES: [DType; 3] = [I32, I64, U32];
/// The types that ops compute on.
pub(crate) const ALL: [DType; FLOATS.len() + INTEGERS.len()] = *DType::ALL.first_chunk().unwrap();
/// A type of each size.
pub(crate) const WIDTHS: [DType; 4] = [F32, F16, U8, I64];

pub(crate) const IMAGES: [Layout; 2] = [Layout::Dense, Layout::Nhwc];
/// Every way to be other than dense and aligned. A gap of 8 keeps aligned rows aligned, and one of 3 does not.
pub(crate) const LAYOUTS: [Layout; 6] =
    [Layout::Offset(1), Layout::Offset(2), Layout::Padded(8), Layout::Padded(3), Layout::Stepped, Layout::Reversed];

/// More than a grid's second or third dimension can count.
pub(crate) const MANY: usize = 66_001;

/// A shape that has whole vectors and a tail.
pub(crate) const RAGGED: &[usize] = &[3, 93];

/// Values at which functions bend, saturate or have no answer. The last is −inf.
pub(crate) const SPECIAL: [f64; 16] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -1.5,
    2.5,
    1e-4,
    -1e-4,
    20.0,
    -20.0,
    80.0,
    -80.0,
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
];

/// Entry `turn` of a list that goes round. It varies one choice along another, where all pairs would be too many.
pub(crate) fn nth<T: Copy>(choices: &[T], turn: usize) -> T {
    choices[turn % choices.len()]
}

/// Each power of two up to `limit` in every float type, and in one type each, its neighbours and the sizes between.
pub(crate) fn boundaries(limit: usize) -> Vec<(usize, DType)> {
    let mut sizes = vec![(1, F32), (1, F16), (2, BF16), (2, F32)];
    for power in 2..=limit.ilog2() as usize {
        let size = 1 << power;
        sizes.extend(FLOATS.map(|dtype| (size, dtype)));
        let others = [size - 1, size + 1, size + 8, size / 2 * 3];
        sizes.extend(others.into_iter().enumerate().map(|(i, size)| (size, nth(&FLOATS, power + i))));
    }
    sizes
}

/// Lists of indices that each have one just outside `0..limit`, or one that is inside only if it is cut to 32 bits.
pub(crate) fn stray_indices(dtype: DType, limit: usize) -> Vec<(&'static str, Data)> {
    let mut strays = vec![("past_the_end", limit as i64), ("negative", -1), ("top_bit", i32::MIN.into())];
    if dtype == I64 {
        strays.extend([("wraps_in_32_bits", (1 << 32) + 1), ("lowest", i64::MIN + 1)]);
    }
    strays.into_iter().map(|(name, stray)| (name, Data::Integers(vec![1, stray, 0, 2, limit as i64 - 1]))).collect()
}
