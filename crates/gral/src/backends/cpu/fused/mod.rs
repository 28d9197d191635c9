//! Fused expressions. Each instruction sweeps a tile, so the values on the way stay in the cache.

mod number;
mod operators;

use std::slice::from_raw_parts_mut;

use self::operators::{Register, Sweep, wrapper};
use super::simd::LANES;
use super::span::{Number, Span};
use super::threads;
use super::tile::{Grid, Room, Tiling};
use crate::backend::{Call, Expression, FusedOp, Input, Instruction, Tensor};
use crate::operator::ValueType;
use crate::{DType, Result};

/// Where a value lies in a thread's scratch memory.
#[derive(Clone, Copy, Default)]
struct Slot {
    /// In i64s.
    offset: usize,
    is_uniform: bool,
}

/// Gives each instruction a slot, and counts the i64s that they take. A tile's room is reused after its last use.
fn allocate(expression: &Expression, tile: usize) -> (Vec<Slot>, usize) {
    let instructions = expression.instructions();
    let mut last_uses = [0; Expression::MAX_INSTRUCTIONS];
    for (place, instruction) in instructions.iter().enumerate() {
        last_uses[place] = place;
        instruction.arguments().iter().for_each(|&value| last_uses[usize::from(value)] = place);
    }
    let (mut slots, mut free, mut end) = (Vec::<Slot>::with_capacity(instructions.len()), Vec::new(), 0);
    for (place, instruction) in instructions.iter().enumerate() {
        let arguments = instruction.arguments().iter().map(|&value| usize::from(value));
        let is_uniform = match *instruction {
            Instruction::Load(operand) => expression.operands()[usize::from(operand)].span() == Some(1),
            Instruction::Index(_) | Instruction::Store(..) => false,
            _ => arguments.clone().all(|value| slots[value].is_uniform),
        };
        let reused = if is_uniform { None } else { free.pop() };
        slots.push(Slot { offset: reused.unwrap_or(end), is_uniform });
        if reused.is_none() {
            end += if is_uniform { LANES } else { tile };
        }
        for value in arguments.chain([place]) {
            if last_uses[value] == place && !slots[value].is_uniform {
                last_uses[value] = usize::MAX;
                free.push(slots[value].offset);
            }
        }
    }
    (slots, end)
}

/// One thread's part of the work.
struct Machine<'a> {
    expression: &'a Expression,
    tiling: &'a Tiling<'a>,
    slots: &'a [Slot],
    scratch: *mut i64,
}

impl Machine<'_> {
    fn register(&self, value: u8) -> Register {
        let Slot { offset, is_uniform } = self.slots[usize::from(value)];
        Register { address: self.scratch.wrapping_add(offset).cast(), is_uniform }
    }

    /// # Safety
    ///
    /// The value's slot has room for `len`, and nothing else refers to it while the slice lives.
    unsafe fn values<'v, T>(&self, value: u8, len: usize) -> &'v mut [T] {
        // SAFETY: passed on to the caller.
        unsafe { from_raw_parts_mut(self.register(value).address.cast(), len) }
    }

    /// Runs an instruction on a tile of `len` elements, or on one vector if it is uniform. Its result is of type `T`.
    ///
    /// # Safety
    ///
    /// The earlier instructions have run, and the tile is this thread's alone.
    unsafe fn run<T: Number>(&self, place: u8, tile: usize, len: usize) {
        let (expression, result) = (self.expression, self.register(place));
        let operand = |operand: u8| &expression.operands()[usize::from(operand)];
        // SAFETY: the slots were sized for a tile, and an instruction's own differs from those of its arguments.
        unsafe {
            let sweep = |values: [u8; 3]| Sweep::new(values.map(|it| self.register(it)), result, len.div_ceil(LANES));
            match expression.instructions()[usize::from(place)] {
                Instruction::Load(x) if result.is_uniform => {
                    Grid::line(Span::from(*operand(x)), LANES, 0).read::<T>(self.values(place, LANES));
                }
                Instruction::Load(x) => self.tiling.grid(operand(x), tile).read::<T>(self.values(place, len)),
                Instruction::Index(x) => {
                    // In a tensor of bytes at address 0, an element's address is its index.
                    let grid = self.tiling.grid(&Tensor { dtype: DType::U8, ..*operand(x) }, tile);
                    for (row, indices) in self.values(place, len).chunks_exact_mut(grid.shape[1]).enumerate() {
                        let first = grid.start.at(row * grid.steps[0]).address.addr();
                        (0usize..).zip(indices).for_each(|(col, index)| *index = (first + col * grid.steps[1]) as i64);
                    }
                }
                Instruction::Constant(constant, value_type) => {
                    let bits = expression.constants()[usize::from(constant)];
                    match value_type {
                        ValueType::F32 => self.values(place, LANES).fill(bits as u32),
                        _ => self.values(place, LANES).fill(bits),
                    }
                }
                Instruction::Cast(value, dtype) => {
                    cast(expression.value_type(value), ValueType::of(dtype), sweep([value; 3]));
                    if ValueType::of(dtype) == ValueType::F32 && dtype != DType::F32 {
                        round(self.values(place, if result.is_uniform { LANES } else { len }), dtype);
                    }
                }
                Instruction::Apply(operator, value_type, values) => {
                    operators::apply(operator, value_type, sweep(values))
                }
                Instruction::Store(y, mut value) => {
                    if self.register(value).is_uniform {
                        sweep([value; 3]).map(|x: T, _| x);
                        value = place;
                    }
                    self.tiling.grid(operand(y), tile).write::<T>(self.values(value, len));
                }
            }
        }
    }

    /// Runs the instructions that are uniform, or else those that are not.
    ///
    /// # Safety
    ///
    /// The uniform ones run first, and the tile is this thread's alone.
    unsafe fn run_all(&self, uniform: bool, tile: usize) {
        let [rows, cols] = self.tiling.grid(&self.expression.operands()[0], tile).shape;
        for (place, _) in (0..=u8::MAX).zip(self.slots).filter(|(_, slot)| slot.is_uniform == uniform) {
            // SAFETY: passed on to the caller.
            unsafe {
                match self.expression.value_type(place) {
                    ValueType::F32 => self.run::<f32>(place, tile, rows * cols),
                    _ => self.run::<i64>(place, tile, rows * cols),
                }
            }
        }
    }
}

fn cast(from: ValueType, to: ValueType, sweep: Sweep) {
    let ([least, greatest], wrap) = (to.range(), wrapper(to));
    match (from, to) {
        (ValueType::F32, ValueType::F32) => sweep.map(|x: f32, _| x),
        (ValueType::F32, _) => sweep.map(|x: f32, _| (x as i64).max(least).min(greatest)),
        (_, ValueType::F32) => sweep.map(|x: i64, _| x as f32),
        _ => sweep.map(|x, _| wrap(x)),
    }
}

/// Rounds up to a tile of floats to a narrower type.
fn round(values: &mut [f32], dtype: DType) {
    let mut room = Room::<f32>::new();
    let narrow = Span { address: room.zeros(values.len()).as_mut_ptr().cast(), dtype };
    // SAFETY: the room has a wider element for each value.
    unsafe {
        narrow.write(values);
        narrow.read(values);
    }
}

pub(super) unsafe fn fused(FusedOp { expression }: &FusedOp, call: &Call<'_>) -> Result<()> {
    let tensors = expression.operands().iter().zip(expression.accesses()).filter(|(_, access)| access.is_some());
    let tiling = &Tiling::new(expression.output(), &tensors.map(|(&it, _)| Input::Tensor(it)).collect::<Vec<_>>());
    let (slots, room) = allocate(expression, tiling.tile_len().next_multiple_of(LANES));
    threads::for_ranges_with(call, tiling.tiles(), tiling.tile_len() * slots.len(), 2 * room, &|tiles, scratch| {
        let machine = Machine { expression, tiling, slots: &slots, scratch: scratch.as_mut_ptr().cast() };
        // SAFETY: each tile is one thread's. An output is uniform only if it is one element, and so one tile.
        unsafe {
            machine.run_all(true, 0);
            tiles.for_each(|tile| machine.run_all(false, tile));
        }
    })
}
