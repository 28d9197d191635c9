//! Straight-line code over a few primitives, and values that write it as they are computed with.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops;

use crate::backends::formulas::{Real, Word};

/// What a register holds. Signs are a matter of the primitives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Register {
    Mask,
    Float,
    Word,
    Long,
    /// Up to four words that were loaded together.
    Chunk,
    /// The result of what is done for its effect.
    Nothing,
}

/// One access to an operand's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Transfer {
    pub operand: u8,
    /// The bytes in an element, which offsets count.
    pub size: usize,
    /// From 1 to 16, and a power of two.
    pub bytes: usize,
}

/// What every code generator has. Each is defined for the arguments that it is given, and integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Primitive {
    Literal(u64),
    /// This word of the kernel's parameters.
    Parameter(usize),
    /// The thread's number in the grid.
    Thread,
    Add,
    Sub,
    Mul,
    /// Of floats, or of unsigned integers by anything but 0.
    Div,
    MulHigh,
    Fma,
    Neg,
    Abs,
    Sqrt,
    Floor,
    Trunc,
    Rint,
    Fmod,
    FastExp2,
    FastReciprocal,
    And,
    Or,
    Xor,
    /// Of a mask.
    Not,
    /// The count is a word, below the width.
    Shl,
    Shr {
        signed: bool,
    },
    /// Of a word, as is the next.
    CountOnes,
    LeadingZeros,
    Less {
        signed: bool,
    },
    /// Of floats.
    AtMost,
    Equal,
    /// Of anything but masks.
    Select,
    /// Between a float and a word.
    Reinterpret,
    /// Between a word and a long.
    Resize {
        signed: bool,
    },
    ToFloat {
        signed: bool,
    },
    /// Toward zero, of a float that then fits.
    ToInteger {
        signed: bool,
    },
    /// The f16 in this half of a word.
    WidenF16(usize),
    /// Two floats, rounded into the low and the high half of a word.
    PackF16,
    PackBf16,
    /// Takes an offset. Fewer than four bytes are extended with zeros.
    Load(Transfer),
    /// Keeps the loads before it from moving down to their uses, as NVIDIA's compiler would do to save registers. The
    /// whole warp reaches it.
    LoadsAreIssued,
    /// This word of a chunk.
    Part(usize),
    /// Takes an offset and the words.
    Store(Transfer),
    /// This subroutine, on three arguments.
    Call(usize),
    /// Inside a subroutine, this one of them.
    Argument(usize),
    /// Ends a subroutine with its result.
    Return,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub primitive: Primitive,
    pub register: Register,
    /// Places of earlier nodes.
    pub arguments: Vec<usize>,
}

/// Code that is being written. A node that repeats an earlier one is that one, which is how the elements of a run
/// come to share whatever is the same for them. That holds for loads too, so none may follow a store.
#[derive(Default)]
pub(super) struct Code {
    nodes: RefCell<Vec<Node>>,
    known: RefCell<HashMap<Node, usize>>,
}

impl Code {
    pub fn push<'c>(&'c self, primitive: Primitive, register: Register, arguments: &[Value<'c>]) -> Value<'c> {
        let node = Node { primitive, register, arguments: arguments.iter().map(|&it| self.place(it)).collect() };
        let place = *self.known.borrow_mut().entry(node).or_insert_with_key(|node| {
            let nodes = &mut self.nodes.borrow_mut();
            nodes.push(node.clone());
            nodes.len() - 1
        });
        Value::Node(self, register, place)
    }

    fn place(&self, value: Value<'_>) -> usize {
        match value {
            Value::Node(_, _, place) => place,
            Value::Literal(register, bits) => self.place(self.push(Primitive::Literal(bits), register, &[])),
        }
    }

    /// The nodes that have an effect, and those that they depend on.
    pub fn finish(self) -> Vec<Node> {
        let nodes = self.nodes.into_inner();
        let mut is_live: Vec<_> = nodes.iter().map(|node| node.register == Register::Nothing).collect();
        for (place, node) in nodes.iter().enumerate().rev() {
            if is_live[place] {
                node.arguments.iter().for_each(|&argument| is_live[argument] = true);
            }
        }
        let (mut live, mut new_places) = (Vec::new(), Vec::new());
        for (mut node, is_live) in nodes.into_iter().zip(is_live) {
            new_places.push(live.len());
            node.arguments.iter_mut().for_each(|argument| *argument = new_places[*argument]);
            live.extend(is_live.then_some(node));
        }
        live
    }
}

/// How long code takes to compile, in primitives. The driver makes a branch and a call of each exact division or root.
pub(super) fn weight(nodes: &[Node]) -> usize {
    let is_long = |node: &Node| matches!(node.primitive, Primitive::Div | Primitive::Sqrt | Primitive::Fmod);
    nodes.iter().map(|node| if is_long(node) { 32 } else { 1 }).sum()
}

#[derive(Clone, Copy)]
pub(super) enum Value<'c> {
    /// It joins the code of the node that it meets.
    Literal(Register, u64),
    Node(&'c Code, Register, usize),
}

impl<'c> Value<'c> {
    pub fn register(self) -> Register {
        let (Self::Literal(register, _) | Self::Node(_, register, _)) = self;
        register
    }

    /// An integer of this one's width.
    pub fn like(self, number: i64) -> Self {
        let is_long = self.register() == Register::Long;
        Self::Literal(self.register(), if is_long { number as u64 } else { (number as u32).into() })
    }

    /// One of the arguments is a node.
    pub fn of(primitive: Primitive, register: Register, arguments: &[Self]) -> Self {
        let code = arguments.iter().find_map(|&it| if let Self::Node(code, ..) = it { Some(code) } else { None });
        code.expect("a formula never computes on literals alone").push(primitive, register, arguments)
    }

    pub fn to(self, register: Register, primitive: Primitive) -> Self {
        Self::of(primitive, register, &[self])
    }

    pub fn unary(self, primitive: Primitive) -> Self {
        self.to(self.register(), primitive)
    }

    pub fn binary(self, primitive: Primitive, other: impl Into<Self>) -> Self {
        Self::of(primitive, self.register(), &[self, other.into()])
    }

    pub fn test(self, primitive: Primitive, other: impl Into<Self>) -> Self {
        Self::of(primitive, Register::Mask, &[self, other.into()])
    }

    /// `then` where this mask holds.
    pub fn pick(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let (then, otherwise) = (then.into(), otherwise.into());
        match then.register() {
            Register::Mask => self & then | !self & otherwise,
            register => Self::of(Primitive::Select, register, &[self, then, otherwise]),
        }
    }

    /// An integer at another width.
    pub fn resized(self, register: Register, signed: bool) -> Self {
        if register == self.register() { self } else { self.to(register, Primitive::Resize { signed }) }
    }

    /// The low and the high word of a long.
    pub fn halves(self) -> [Self; 2] {
        [self, self.right(32u32)].map(|half| half.resized(Register::Word, false))
    }

    pub fn joined(halves: [Self; 2]) -> Self {
        let [low, high] = halves.map(|half| half.resized(Register::Long, false));
        high.left(32u32) | low
    }
}

impl From<f32> for Value<'_> {
    fn from(number: f32) -> Self {
        Self::Literal(Register::Float, number.to_bits().into())
    }
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Self::Literal(Register::Word, number.into())
    }
}

macro_rules! symbols {
    ($($trait:ident $method:ident $primitive:ident),*) => {$(
        impl<T: Into<Self>> ops::$trait<T> for Value<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Primitive::$primitive, other)
            }
        }
    )*};
}

symbols!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.register() == Register::Float { self.unary(Primitive::Neg) } else { self.like(0) - self }
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        if self.register() == Register::Mask { self.unary(Primitive::Not) } else { self ^ self.like(-1) }
    }
}

macro_rules! methods {
    ($(fn $name:ident($($parameters:tt)*) $body:block)*) => { $(fn $name($($parameters)*) -> Self $body)* };
}

impl Real for Value<'_> {
    type Mask = Self;
    type Word = Self;

    methods! {
        fn select(mask: Self, then: impl Into<Self>, otherwise: impl Into<Self>) { mask.pick(then, otherwise) }
        fn less(self, other: impl Into<Self>) { self.test(Primitive::Less { signed: false }, other) }
        fn at_most(self, other: impl Into<Self>) { self.test(Primitive::AtMost, other) }
        fn equals(self, other: impl Into<Self>) { self.test(Primitive::Equal, other) }
        fn fma(self, factor: impl Into<Self>, addend: impl Into<Self>) {
            Self::of(Primitive::Fma, Register::Float, &[self, factor.into(), addend.into()])
        }
        fn abs(self) { self.unary(Primitive::Abs) }
        fn sqrt(self) { self.unary(Primitive::Sqrt) }
        fn floor(self) { self.unary(Primitive::Floor) }
        fn trunc(self) { self.unary(Primitive::Trunc) }
        fn rint(self) { self.unary(Primitive::Rint) }
        fn fmod(self, divisor: Self) { self.binary(Primitive::Fmod, divisor) }
        fn fast_exp2(self) { self.unary(Primitive::FastExp2) }
        fn fast_reciprocal(self) { self.unary(Primitive::FastReciprocal) }
        fn bits(self) { self.to(Register::Word, Primitive::Reinterpret) }
        fn of_bits(bits: Self) { bits.to(Register::Float, Primitive::Reinterpret) }
        fn of_unsigned(word: Self) { word.to(Register::Float, Primitive::ToFloat { signed: false }) }
    }
}

impl Word for Value<'_> {
    type Mask = Self;

    methods! {
        fn choose(mask: Self, then: impl Into<Self>, otherwise: impl Into<Self>) { mask.pick(then, otherwise) }
        fn below(self, other: impl Into<Self>) { self.less(other) }
        fn has(self, bits: u32) { !(self & bits).equals(0u32) }
        fn plus(self, other: impl Into<Self>) { self + other }
        fn minus(self, other: impl Into<Self>) { self - other }
        fn left(self, count: impl Into<Self>) { self.binary(Primitive::Shl, count) }
        fn right(self, count: impl Into<Self>) { self.binary(Primitive::Shr { signed: false }, count) }
    }

    /// As one wide product, which is one instruction.
    fn times(self, other: impl Into<Self>) -> [Self; 2] {
        let widened = |word| match word {
            Self::Literal(_, bits) => Self::Literal(Register::Long, bits),
            _ => Self::resized(word, Register::Long, false),
        };
        (widened(self) * widened(other.into())).halves()
    }
}
