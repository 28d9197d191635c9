//! Runs one operator over a tile. Floats are f32, and integers and booleans are i64 within their type's range.

use crate::backends::cpu::simd::{LANES, multiversion};
use crate::backends::formulas::{Evaluator, Real, random, with_formula};
use crate::operator::{Operator, ValueType};

/// Where a value's vectors are.
#[derive(Clone, Copy)]
pub(super) struct Register {
    pub(super) address: *mut u8,
    /// Whether it is the same for every element, and so has only one vector.
    pub(super) is_uniform: bool,
}

/// The registers of one instruction. Each has room for its vectors, and the result is none of the arguments.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    arguments: [Register; 3],
    result: Register,
    vectors: usize,
}

impl Sweep {
    /// # Safety
    ///
    /// Each register is aligned, has `vectors` vectors of i64 unless it is uniform, and is this thread's alone.
    pub(super) unsafe fn new(arguments: [Register; 3], result: Register, vectors: usize) -> Self {
        Self { arguments, result, vectors: if result.is_uniform { 1 } else { vectors } }
    }

    /// The arguments that `function` does not use may be of any type, and their loads are optimized away.
    #[inline(always)]
    fn map3<A: bytemuck::Pod, B: bytemuck::Pod, T: bytemuck::Pod>(self, function: impl Fn(A, B, B) -> T) {
        let [a, b, c] = self.arguments.map(|it| (it.address, usize::from(!it.is_uniform)));
        for vector in 0..self.vectors {
            // SAFETY: `new` was promised these vectors, and any bits are a number.
            unsafe {
                let a = *a.0.cast::<[A; LANES]>().wrapping_add(vector & a.1.wrapping_neg());
                let b = *b.0.cast::<[B; LANES]>().wrapping_add(vector & b.1.wrapping_neg());
                let c = *c.0.cast::<[B; LANES]>().wrapping_add(vector & c.1.wrapping_neg());
                let mut results = [T::zeroed(); LANES];
                for lane in 0..LANES {
                    results[lane] = function(a[lane], b[lane], c[lane]);
                }
                *self.result.address.cast::<[T; LANES]>().wrapping_add(vector) = results;
            }
        }
    }

    #[inline(always)]
    pub(super) fn map<A: bytemuck::Pod, T: bytemuck::Pod>(self, function: impl Fn(A, A) -> T) {
        self.map3(
            #[inline(always)]
            |a, b, _| function(a, b),
        );
    }

    #[inline(always)]
    fn compare<A: bytemuck::Pod + PartialOrd>(self, operator: Operator) {
        let less = matches!(operator, Operator::Lt | Operator::Le | Operator::Ne);
        let equal = matches!(operator, Operator::Eq | Operator::Le | Operator::Ge);
        let greater = matches!(operator, Operator::Gt | Operator::Ge | Operator::Ne);
        let unordered = operator == Operator::Ne;
        self.map(|a: A, b| i64::from(less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & (a != b)));
    }
}

impl Evaluator<f32> for Sweep {
    type Output = ();

    #[inline(always)]
    fn evaluate<const N: usize>(self, formula: impl Fn([f32; N]) -> f32) {
        self.map3(
            #[inline(always)]
            |a, b, c| formula(std::array::from_fn(|position| [a, b, c][position])),
        );
    }
}

pub(super) fn apply(operator: Operator, value_type: ValueType, sweep: Sweep) {
    match value_type {
        ValueType::F32 => on_floats(operator, sweep),
        _ if matches!(operator, Operator::Uniform | Operator::Normal) => draw(operator, sweep),
        _ => on_integers(operator, value_type, sweep),
    }
}

multiversion! {
    fn on_floats(operator: Operator, sweep: Sweep) {
        use Operator::*;
        match operator {
            Eq | Ne | Lt | Le | Gt | Ge => sweep.compare::<f32>(operator),
            Select => sweep.map3(|condition: i64, a: f32, b| f32::select(condition != 0, a, b)),
            ToBits => sweep.map(|x: f32, _| i64::from(x.to_bits())),
            IsNan => sweep.map(|x: f32, _| i64::from(x.is_nan())),
            IsInfinite => sweep.map(|x: f32, _| i64::from(x.is_infinite())),
            IsFinite => sweep.map(|x: f32, _| i64::from(x.is_finite())),
            _ => with_formula(operator, sweep),
        }
    }
}

multiversion! {
    fn draw(operator: Operator, sweep: Sweep) {
        #[inline(always)]
        fn words(seed: u64, offset: u64, place: u64) -> [u32; 4] {
            let counter = [(place >> 2) as u32, (place >> 34) as u32, offset as u32, (offset >> 32) as u32];
            random::philox(counter, [seed as u32, (seed >> 32) as u32])
        }
        if operator == Operator::Uniform {
            sweep.map3(#[inline(always)] |seed, offset, at| random::uniform::<f32>(words(seed, offset, at), at as u32));
        } else {
            sweep.map3(#[inline(always)] |seed, offset, at| random::normal::<f32>(words(seed, offset, at), at as u32));
        }
    }
}

/// Brings an i64 into the range of `value_type`, by dropping its high bits.
#[inline(always)]
pub(super) fn wrapper(value_type: ValueType) -> impl Fn(i64) -> i64 + Copy {
    let [least, greatest] = value_type.range();
    move |value| (value.wrapping_sub(least) & greatest.wrapping_sub(least)).wrapping_add(least)
}

/// No processor divides vectors of integers, so this is compiled once.
#[inline(never)]
fn divide(operator: Operator, value_type: ValueType, sweep: Sweep) {
    let wrap = wrapper(value_type);
    sweep.map(|a: i64, b| {
        let quotient = if b == 0 { 0 } else { a.wrapping_div(b) };
        let rest = a.wrapping_sub(quotient.wrapping_mul(b));
        let goes_down =
            matches!(operator, Operator::DivFloor | Operator::Modulo) && b != 0 && rest != 0 && rest ^ b < 0;
        let quotient = quotient.wrapping_sub(goes_down.into());
        let wants_rest = matches!(operator, Operator::Rem | Operator::Modulo);
        wrap(if wants_rest { a.wrapping_sub(quotient.wrapping_mul(b)) } else { quotient })
    });
}

multiversion! {
    fn on_integers(operator: Operator, value_type: ValueType, sweep: Sweep) {
        use Operator::*;
        let (wrap, bits) = (wrapper(value_type), value_type.bits());
        let unsigned = |x: i64| x as u64 & u64::MAX >> (64 - bits);
        match operator {
            Add => sweep.map(|a: i64, b| wrap(a.wrapping_add(b))),
            Sub => sweep.map(|a: i64, b| wrap(a.wrapping_sub(b))),
            // A square's second argument repeats its first.
            Mul | Square => sweep.map(|a: i64, b| wrap(a.wrapping_mul(b))),
            Div | Rem | DivFloor | Modulo => divide(operator, value_type, sweep),
            Neg => sweep.map(|x: i64, _| wrap(x.wrapping_neg())),
            And => sweep.map(|a: i64, b| a & b),
            Or => sweep.map(|a: i64, b| a | b),
            Xor => sweep.map(|a: i64, b| a ^ b),
            Not => sweep.map(|x: i64, _| wrap(!x)),
            Shl => sweep.map(|x: i64, count| if (count as u64) < 64 { wrap(x.wrapping_shl(count as u32)) } else { 0 }),
            Shr => sweep.map(|x: i64, count| x.wrapping_shr((count as u64).min(63) as u32)),
            Eq | Ne | Lt | Le | Gt | Ge => sweep.compare::<i64>(operator),
            Select => sweep.map3(|condition: i64, a: i64, b| if condition != 0 { a } else { b }),
            Abs => sweep.map(|x: i64, _| wrap(x.wrapping_abs())),
            Sign => sweep.map(|x: i64, _| x.signum()),
            Maximum => sweep.map(i64::max),
            Minimum => sweep.map(i64::min),
            Clamp => sweep.map3(|x: i64, low, high| x.max(low).min(high)),
            Relu => sweep.map(|x: i64, _| x.max(0)),
            CountOnes => sweep.map(|x, _| i64::from(unsigned(x).count_ones())),
            LeadingZeros => sweep.map(|x, _| i64::from(unsigned(x).leading_zeros().wrapping_sub(64 - bits))),
            BitsToFloat => sweep.map(|x: i64, _| x as u32),
            _ => unreachable!("{operator:?} takes no {value_type}"),
        }
    }
}
