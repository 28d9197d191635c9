//! The values of an expression, with a method or a symbol for each operator.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::{fmt, ops};

use super::Brand;
use super::tape::{Argument, Tape, Value};
use crate::operator::{Operator, ValueType, with_operators};
use crate::{DType, Scalar, bf16, f16};

/// One value for each element, inside a closure of [`Stream::fuse`](crate::Stream::fuse).
///
/// It is a small handle: use it as often as you like, and it is computed once. Both sides of an operator have one
/// [type](ValueType), and nothing converts unasked. A number takes the type of the other side, and on the left it is an
/// f32 or an i64.
///
/// It has no one truth value, so comparisons are methods, and [`select`](Self::select) stands for `if`:
///
/// ```compile_fail,E0369
/// # fn misuse(stream: &gral::Stream, mut x: gral::Buffer<f32>) {
/// stream.fuse(|e| e.update(&mut x, |x| if x > 0.0 { x } else { -x }).map(drop));
/// # }
/// ```
#[derive(Clone, Copy)]
#[must_use = "a value does nothing until it is written"]
pub struct Expr<'e> {
    tape: &'e RefCell<Tape>,
    value: Value,
    brand: Brand<'e>,
}

impl<'e> Expr<'e> {
    pub(super) fn new(tape: &'e RefCell<Tape>, value: Value) -> Self {
        Self { tape, value, brand: PhantomData }
    }

    #[track_caller]
    pub(super) fn apply(
        tape: &'e RefCell<Tape>,
        operator: Operator,
        arguments: impl IntoIterator<Item: Into<Term<'e>>>,
    ) -> Self {
        // One more than any operator takes shows that there are too many. The iterator may itself add to the tape.
        let (mut given, mut count) = ([Argument::Int(0); 4], 0);
        for (slot, argument) in given.iter_mut().zip(arguments) {
            (*slot, count) = (argument.into().argument, count + 1);
        }
        Self::new(tape, tape.borrow_mut().apply(operator, &given[..count]))
    }

    /// Its type.
    pub fn value_type(self) -> ValueType {
        self.value.value_type
    }

    /// Cast as by Rust's `as`: a float is truncated and saturated to an integer, NaN becomes 0, and an integer wraps.
    ///
    /// A cast to f16, bf16 or FP8 rounds as a write would, and gives an f32. For a boolean, say `ne(0)`.
    #[track_caller]
    pub fn to(self, dtype: DType) -> Self {
        Self::new(self.tape, self.tape.borrow_mut().cast(self.value, dtype))
    }

    /// Short for `to(DType::F32)`.
    #[track_caller]
    pub fn to_f32(self) -> Self {
        self.to(DType::F32)
    }
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expr({})", self.value_type())
    }
}

macro_rules! method {
    ($(#[doc = $doc:literal])* $variant:ident $symbol:literal $($more:ident)*) => {};
    ($(#[doc = $doc:literal])* $variant:ident $name:ident $($more:ident)*) => {
        $(#[doc = $doc])*
        #[track_caller]
        pub fn $name(self $(, $more: impl Into<Term<'e>>)*) -> Self {
            Self::apply(self.tape, Operator::$variant, [Term::from(self) $(, $more.into())*])
        }
    };
}

macro_rules! methods {
    ($($(#[doc = $doc:literal])* $variant:ident $name:tt ($($more:ident),*) $domain:expr $(=> $result:ident)?;)*) => {
        impl<'e> Expr<'e> {
            $(method!($(#[doc = $doc])* $variant $name $($more)*);)*
        }
    };
}
with_operators!(methods);

/// With a second float or integer type on the left, Rust could not call a method on `(1.0 - x)`.
macro_rules! symbols {
    ($($variant:ident: $trait:ident $method:ident, $assign:ident $assign_method:ident, $($left:ty)*;)*) => {$(
        impl<'e, T: Into<Term<'e>>> ops::$trait<T> for Expr<'e> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                Self::apply(self.tape, Operator::$variant, [self.into(), other.into()])
            }
        }

        impl<'e, T: Into<Term<'e>>> ops::$assign<T> for Expr<'e> {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$trait::$method(*self, other);
            }
        }

        $(impl<'e> ops::$trait<Expr<'e>> for $left {
            type Output = Expr<'e>;

            #[track_caller]
            fn $method(self, other: Expr<'e>) -> Expr<'e> {
                Expr::apply(other.tape, Operator::$variant, [Term::from(self), other.into()])
            }
        })*
    )*};
}

symbols! {
    Add: Add add, AddAssign add_assign, f32 i64;
    Sub: Sub sub, SubAssign sub_assign, f32 i64;
    Mul: Mul mul, MulAssign mul_assign, f32 i64;
    Div: Div div, DivAssign div_assign, f32 i64;
    Rem: Rem rem, RemAssign rem_assign, f32 i64;
    And: BitAnd bitand, BitAndAssign bitand_assign, i64;
    Or: BitOr bitor, BitOrAssign bitor_assign, i64;
    Xor: BitXor bitxor, BitXorAssign bitxor_assign, i64;
    Shl: Shl shl, ShlAssign shl_assign, i64;
    Shr: Shr shr, ShrAssign shr_assign, i64;
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        Self::apply(self.tape, Operator::Neg, [self])
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        Self::apply(self.tape, Operator::Not, [self])
    }
}

/// An [`Expr`] or a number. Both convert to it.
///
/// A number is an argument of the kernel, so another value of it compiles nothing. Beside floats it counts as its nearest
/// f32, and beside integers it must be an integer that fits their type.
#[derive(Clone, Copy, Debug)]
pub struct Term<'e> {
    pub(super) argument: Argument,
    brand: Brand<'e>,
}

macro_rules! terms {
    ($($value:ident: $($type:ty),* => $argument:expr;)*) => {$($(
        impl<'e> From<$type> for Term<'e> {
            #[inline]
            fn from($value: $type) -> Self {
                Self { argument: $argument, brand: PhantomData }
            }
        }
    )*)*};
}

terms! {
    expr: Expr<'e> => Argument::Value(expr.value);
    real: f64 => Argument::Float(real);
    real: f32, f16, bf16 => Argument::Float(real.into());
    whole: u8, u32, u64, i32, i64 => Argument::Int(whole.into());
    count: usize => Argument::Int(count as i128);
    truth: bool => Argument::Bool(truth);
    scalar: Scalar => match scalar {
        Scalar::Float(real) => Argument::Float(real),
        Scalar::Int(whole) => Argument::Int(whole.into()),
    };
}
