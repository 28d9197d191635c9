//! A fused expression as a backend gets it: a plain value, with no pointer to the host.

use std::fmt;

use super::traits::Tensors;
use crate::DType;
use crate::backend::version::Versioned;
use crate::backend::{Access, Memory, Tensor};
use crate::contract::coalesce::merge_axes;
use crate::operator::{Operator, ValueType};

/// One step of an [`Expression`]. A value is named by the place of the earlier instruction that gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Instruction {
    /// The element of this operand, as [`ValueType::of`] its type. No `Store` to the operand comes before it.
    Load(u8),
    /// The sum of the element's coordinates times this operand's strides, as an i64. The operand has no memory.
    Index(u8),
    /// This constant, of this type.
    Constant(u8, ValueType),
    /// This value, cast as by Rust's `as`. A narrow float is then an f32 again, and a boolean gives 1 or 0.
    Cast(u8, DType),
    /// An operator, the type that it takes, and its arguments. Those past its arity repeat the first. The condition of
    /// `Select` is a boolean or a u8.
    Apply(Operator, ValueType, [u8; 3]),
    /// Writes to this operand that value, which has [`ValueType::of`] its type. It gives nothing.
    Store(u8, u8),
}

impl Instruction {
    /// The values that it reads.
    pub fn arguments(&self) -> &[u8] {
        match self {
            Self::Load(_) | Self::Index(_) | Self::Constant(..) => &[],
            Self::Cast(value, _) | Self::Store(_, value) => std::slice::from_ref(value),
            Self::Apply(operator, _, arguments) => &arguments[..operator.arity()],
        }
    }
}

/// A list of up to `N` plain values.
#[derive(Clone, Copy)]
pub(crate) struct List<T, const N: usize> {
    len: usize,
    items: [T; N],
}

impl<T: Copy, const N: usize> List<T, N> {
    pub(crate) fn new(filler: T) -> Self {
        Self { len: 0, items: [filler; N] }
    }

    /// Gives the item's place, or `None` if the list is full.
    pub(crate) fn push(&mut self, item: T) -> Option<u8> {
        const { assert!(N <= 256) };
        *self.items.get_mut(self.len)? = item;
        self.len += 1;
        Some((self.len - 1) as u8)
    }

    pub(crate) fn as_slice(&self) -> &[T] {
        &self.items[..self.len]
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.items[..self.len]
    }
}

/// Instructions that are run in order for each element, and what they read and write.
///
/// The operands have one shape, of rank 1 or more, with axes merged where possible and ordered by the strides of the
/// [first output](Self::output). No operand is stored twice, and one that is stored overlaps no other.
#[derive(Clone, Copy)]
pub struct Expression {
    pub(crate) instructions: List<Instruction, { Self::MAX_INSTRUCTIONS }>,
    pub(crate) operands: List<Tensor, { Self::MAX_OPERANDS }>,
    pub(crate) constants: List<u64, { Self::MAX_CONSTANTS }>,
}

impl Expression {
    /// The most instructions that one has.
    pub const MAX_INSTRUCTIONS: usize = 256;
    /// The most operands.
    pub const MAX_OPERANDS: usize = 16;
    /// The most constants.
    pub const MAX_CONSTANTS: usize = 64;

    /// What the operand of an [`Instruction::Index`] has for memory.
    pub(crate) const NOWHERE: Memory = Memory { handle: 0, offset: 0 };

    pub(crate) fn empty() -> Self {
        Self {
            instructions: List::new(Instruction::Load(0)),
            operands: List::new(Tensor::flat(Self::NOWHERE, DType::I64, 0)),
            constants: List::new(0),
        }
    }

    /// With the operands' types, they are all that a kernel needs to be compiled for.
    pub fn instructions(&self) -> &[Instruction] {
        self.instructions.as_slice()
    }

    /// The tensors, and the strides of each [`Instruction::Index`].
    pub fn operands(&self) -> &[Tensor] {
        self.operands.as_slice()
    }

    /// The bits of an f32, or an integer or a boolean as an i64. They differ from one call to the next.
    pub fn constants(&self) -> &[u64] {
        self.constants.as_slice()
    }

    /// The first operand that is stored.
    pub fn output(&self) -> &Tensor {
        let stored = self.instructions().iter().find_map(|instruction| match *instruction {
            Instruction::Store(operand, _) => Some(operand),
            _ => None,
        });
        &self.operands.items[usize::from(stored.unwrap_or(0))]
    }

    /// What is done with each operand's memory. An index has none.
    pub fn accesses(&self) -> [Option<Access>; Self::MAX_OPERANDS] {
        let mut accesses = [None; Self::MAX_OPERANDS];
        for instruction in self.instructions() {
            match *instruction {
                Instruction::Load(operand) => accesses[usize::from(operand)] = Some(Access::Read),
                Instruction::Store(operand, _) => {
                    let access = &mut accesses[usize::from(operand)];
                    *access = Some(if access.is_some() { Access::Update } else { Access::Write });
                }
                _ => {}
            }
        }
        accesses
    }

    /// The type of what the instruction at `place` gives, or for a `Store`, takes.
    pub fn value_type(&self, place: u8) -> ValueType {
        match self.instructions()[usize::from(place)] {
            Instruction::Load(operand) | Instruction::Store(operand, _) => {
                ValueType::of(self.operands()[usize::from(operand)].dtype)
            }
            Instruction::Index(_) => ValueType::I64,
            Instruction::Constant(_, value_type) => value_type,
            Instruction::Cast(_, dtype) => ValueType::of(dtype),
            Instruction::Apply(operator, value_type, _) => operator.result_type(value_type).unwrap_or(value_type),
        }
    }

    /// Brings operands of one shape to their fewest axes.
    pub(crate) fn coalesce(&mut self) {
        let output = *self.output();
        let mut operands = self.operands.as_mut_slice().iter_mut();
        merge_axes(&mut [(); Self::MAX_OPERANDS].map(|()| operands.next()), &output);
        for operand in self.operands.as_mut_slice().iter_mut().filter(|operand| operand.rank == 0) {
            *operand = Tensor::flat(operand.memory, operand.dtype, 1);
        }
    }
}

impl Tensors for Expression {
    fn each<'a>(&'a mut self, _: Access, mut visit: impl FnMut(&'a mut Tensor, Access)) {
        let accesses = self.accesses();
        for (operand, access) in self.operands.as_mut_slice().iter_mut().zip(accesses) {
            if let Some(access) = access {
                visit(operand, access);
            }
        }
    }
}

impl Versioned for Expression {
    fn version(&self) -> u32 {
        let instructions = self.instructions().iter().map(|instruction| match instruction {
            Instruction::Apply(operator, value_type, _) => operator.version().max(value_type.version()),
            Instruction::Constant(_, value_type) => value_type.version(),
            Instruction::Cast(_, dtype) => dtype.version(),
            Instruction::Load(_) | Instruction::Index(_) | Instruction::Store(..) => 1,
        });
        instructions.chain(self.operands().iter().map(Tensor::version)).fold(2, u32::max)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expression")
            .field("instructions", &self.instructions())
            .field("operands", &self.operands())
            .field("constants", &self.constants())
            .finish()
    }
}
