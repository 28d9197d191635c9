//! Operators, casts and element types in terms of primitives.
//!
//! A boolean is a mask. An integer is a word or a long, extended by its own sign if it is narrower.

use super::Language;
use super::code::{Primitive, Register, Value};
use crate::DType;
use crate::backends::formulas::{Evaluator, Real, Word, random, with_formula};
use crate::operator::{Operator, ValueType};

pub(super) fn register_of(value_type: ValueType) -> Register {
    match value_type {
        ValueType::Bool => Register::Mask,
        ValueType::F32 => Register::Float,
        _ if value_type.bits() > 32 => Register::Long,
        _ => Register::Word,
    }
}

fn is_signed(value_type: ValueType) -> bool {
    value_type.is_integer() && value_type.range()[0] < 0
}

/// Brings an integer into the range of a type that is narrower than its register.
fn wrapped(x: Value<'_>, value_type: ValueType) -> Value<'_> {
    let [least, greatest] = value_type.range();
    if value_type.bits() >= 32 { x } else { ((x - x.like(least)) & x.like(greatest - least)) + x.like(least) }
}

impl<'c> Evaluator<Value<'c>> for [Value<'c>; 3] {
    type Output = Value<'c>;

    fn evaluate<const N: usize>(self, formula: impl Fn([Value<'c>; N]) -> Value<'c>) -> Value<'c> {
        formula(std::array::from_fn(|position| self[position]))
    }
}

pub(super) fn apply(operator: Operator, value_type: ValueType, arguments: [Value<'_>; 3]) -> Value<'_> {
    use Operator::*;
    let ([a, b, c], is_float) = (arguments, value_type == ValueType::F32);
    let less = Primitive::Less { signed: is_signed(value_type) };
    let at_most = |a, b| if is_float { Value::at_most(a, b) } else { !Value::test(b, less, a) };
    match operator {
        Eq if value_type == ValueType::Bool => !(a ^ b),
        Eq => a.equals(b),
        Ne => !apply(Eq, value_type, arguments),
        Lt => a.test(less, b),
        Gt => b.test(less, a),
        Le => at_most(a, b),
        Ge => at_most(b, a),
        Select if a.register() == Register::Mask => a.pick(b, c),
        Select => a.equals(0u32).pick(c, b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Not if value_type == ValueType::Bool => !a,
        ToBits => a.bits(),
        BitsToFloat => Value::of_bits(a),
        IsNan => !a.equals(a),
        IsInfinite => a.abs().equals(f32::INFINITY),
        IsFinite => a.abs().less(f32::INFINITY),
        Uniform | Normal => draw(operator, a, b, c.right(2u32), c.resized(Register::Word, false)),
        _ if is_float => with_formula(operator, arguments),
        _ => wrapped(on_integers(operator, value_type, arguments), value_type),
    }
}

/// The random value that the low bits of `place` name, among the four of `counter`.
pub(super) fn draw<'c>(
    operator: Operator,
    seed: Value<'c>,
    offset: Value<'c>,
    counter: Value<'c>,
    place: Value<'c>,
) -> Value<'c> {
    let ([first, second], [third, fourth]) = (counter.halves(), offset.halves());
    let words = random::philox([first, second, third, fourth], seed.halves());
    if operator == Operator::Uniform { random::uniform(words, place) } else { random::normal(words, place) }
}

fn on_integers<'c>(operator: Operator, value_type: ValueType, [a, b, c]: [Value<'c>; 3]) -> Value<'c> {
    use Operator::*;
    let (signed, bits, zero) = (is_signed(value_type), value_type.bits(), a.like(0));
    let less = |a: Value<'c>, b: Value<'c>| a.test(Primitive::Less { signed }, b);
    let maximum = |a, b| less(a, b).pick(b, a);
    let minimum = |a, b| less(a, b).pick(a, b);
    let abs = |x: Value<'c>| less(x, zero).pick(-x, x);
    let shift = |primitive| {
        let count = b.below(b.like(bits.into())).pick(b.resized(Register::Word, false), bits - 1);
        a.binary(primitive, count)
    };
    let or_zero = |shifted| b.below(b.like(bits.into())).pick(shifted, zero);
    let unsigned = || a & a.like((u64::MAX >> (64 - bits)) as i64);
    match operator {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Square => a * a,
        Neg => -a,
        Not => !a,
        Div | Rem | DivFloor | Modulo => {
            // Sizes are divided, so that the least value by −1 needs no care.
            let (by_zero, is_negative) = (b.equals(zero), less(a ^ b, zero));
            let size = abs(a) / by_zero.pick(b.like(1), abs(b));
            let mut quotient = is_negative.pick(-size, size);
            if matches!(operator, DivFloor | Modulo) {
                quotient = (is_negative & !(quotient * b).equals(a)).pick(quotient - a.like(1), quotient);
            }
            if matches!(operator, Rem | Modulo) { a - quotient * b } else { by_zero.pick(zero, quotient) }
        }
        Shl => or_zero(shift(Primitive::Shl)),
        Shr if signed => shift(Primitive::Shr { signed }),
        Shr => or_zero(shift(Primitive::Shr { signed })),
        Abs => abs(a),
        Sign => less(zero, a).pick(a.like(1), less(a, zero).pick(a.like(-1), zero)),
        Maximum => maximum(a, b),
        Minimum => minimum(a, b),
        Clamp => minimum(maximum(a, b), c),
        Relu => maximum(a, zero),
        CountOnes if bits > 32 => {
            let [low, high] = a.halves().map(|half| half.unary(Primitive::CountOnes));
            (low + high).resized(Register::Long, false)
        }
        CountOnes => unsigned().unary(Primitive::CountOnes),
        LeadingZeros if bits > 32 => {
            let [low, high] = a.halves().map(|half| half.unary(Primitive::LeadingZeros));
            high.equals(32u32).pick(low + 32u32, high).resized(Register::Long, false)
        }
        LeadingZeros => unsigned().unary(Primitive::LeadingZeros) - (32 - bits),
        _ => unreachable!("{operator:?} takes no {value_type}"),
    }
}

/// As Rust's `as`, and through a narrow float's bits.
pub(super) fn cast(x: Value<'_>, from: ValueType, dtype: DType, language: Language) -> Value<'_> {
    let to = ValueType::of(dtype);
    let register = register_of(to);
    let x = if from == ValueType::Bool { x.pick(1u32, 0u32) } else { x };
    match (from, to) {
        (_, ValueType::F32) => {
            let x = if from == to { x } else { x.to(register, Primitive::ToFloat { signed: is_signed(from) }) };
            decode(&encode(&[x], dtype, language), dtype, 0)
        }
        (ValueType::F32, _) => {
            let [least, greatest] = to.range();
            let (is_low, is_high) = (x.less(least as f32), Value::from((greatest as f64 + 1.0) as f32).at_most(x));
            let fitting = (is_low | is_high | !x.equals(x)).pick(0f32, x);
            let whole = fitting.to(register, Primitive::ToInteger { signed: is_signed(to) });
            is_low.pick(whole.like(least), is_high.pick(whole.like(greatest), whole))
        }
        _ => wrapped(x.resized(register, is_signed(from)), to),
    }
}

/// Element `lane` of the words that were loaded.
pub(super) fn decode<'c>(words: &[Value<'c>], dtype: DType, lane: usize) -> Value<'c> {
    let (place, byte) = (lane * dtype.size() / 4, lane * dtype.size() % 4);
    let (word, lowest) = (words[place], words[place].right(8 * byte as u32));
    match dtype {
        DType::F32 => Value::of_bits(word),
        DType::F16 => word.to(Register::Float, Primitive::WidenF16(byte / 2)),
        DType::BF16 => Value::of_bits(if byte == 0 { word.left(16u32) } else { word & 0xffff_0000u32 }),
        DType::F8E4M3 => {
            // Moved up by seven places, the bits are those of an f16 that is 2⁸ times too small.
            let half = (lowest & 0x80u32).left(8u32) | (lowest & 0x7fu32).left(7u32);
            (lowest & 0x7fu32).equals(0x7fu32).pick(f32::NAN, half.to(Register::Float, Primitive::WidenF16(0)) * 256f32)
        }
        _ if dtype.size() == 8 => Value::joined([word, words[place + 1]]),
        _ => wrapped(lowest, ValueType::of(dtype)),
    }
}

/// The words that hold neighbouring elements.
pub(super) fn encode<'c>(values: &[Value<'c>], dtype: DType, language: Language) -> Vec<Value<'c>> {
    let pairs = |pack| values.chunks(2).map(|it| Value::of(pack, Register::Word, &[it[0], it[it.len() - 1]])).collect();
    let bits = |&x: &Value<'c>| match dtype {
        DType::F32 => x.bits(),
        DType::BF16 => {
            let to_even = x.bits() + 0x7fffu32 + (x.bits().right(16u32) & 1u32);
            x.equals(x).pick(to_even.right(16u32), 0x7fffu32)
        }
        DType::F8E4M3 => to_fp8(x),
        _ => x & u32::MAX >> (32 - 8 * dtype.size()),
    };
    match dtype {
        DType::F16 => pairs(Primitive::PackF16),
        DType::BF16 if matches!(language, Language::Ptx(80..)) => pairs(Primitive::PackBf16),
        _ if dtype.size() == 8 => values.iter().flat_map(|value| value.halves()).collect(),
        _ => {
            let join = |high: Value<'c>, low| high.left(8 * dtype.size() as u32) | low;
            values.chunks(4 / dtype.size()).filter_map(|word| word.iter().rev().map(bits).reduce(join)).collect()
        }
    }
}

/// As [`f8e4m3::from_f32`](crate::f8e4m3::from_f32).
fn to_fp8(x: Value<'_>) -> Value<'_> {
    let size = x.abs().less(448f32).pick(x.abs(), 448f32);
    let normal = (size.bits() + 0x7_ffffu32 + (size.bits().right(20u32) & 1u32)).right(20u32) - ((127u32 - 7) << 3);
    // The last place of 2¹⁴ is worth the least subnormal.
    let finite = size.less(1f32 / 64.0).pick((size + 16384f32).bits() & 0xffu32, normal);
    x.bits().right(24u32) & 0x80u32 | x.equals(x).pick(finite, 0x7fu32)
}
