//! The elementwise ops. Each reads a tile of its inputs, computes in the first one's buffer, and writes that out.

use super::functions;
use super::span::{Number, Span};
use super::tile::{Grid, Room, Tiling};
use crate::backend::*;
use crate::{Binary, Compare, DType};

/// What an element of a transcendental function costs, beside one of an addition.
const COSTLY: usize = 4;

/// Turns a tile of the first input into the output, given the same tile of the others.
type Compute<'a, T> = &'a (dyn Fn(&mut [T], &[T], &[T]) + Sync);

/// # Safety
///
/// Up to three inputs and the output are those of an elementwise op, under the conditions of [`Kernels::execute`].
/// That holds for each function of this file.
unsafe fn map<T: Number>(inputs: &[Input], y: &Tensor, cost: usize, compute: Compute<'_, T>) {
    let tiling = Tiling::new(y, inputs);
    tiling.for_ranges(cost, &|tiles| {
        let (mut first, mut second, mut third) = (Room::new(), Room::new(), Room::new());
        let room = |input: usize| if input < inputs.len() { tiling.tile_len() } else { 0 };
        let mut buffers = [first.zeros(room(0)), second.zeros(room(1)), third.zeros(room(2))];
        for tile in tiles {
            let output = tiling.grid(y, tile);
            let len = output.shape[0] * output.shape[1];
            for (input, buffer) in inputs.iter().zip(&mut buffers) {
                // SAFETY: the tile is this thread's alone.
                unsafe { tiling.read(input, tile, &mut buffer[..len]) };
            }
            let [first, second, third] = &mut buffers;
            compute(&mut first[..len], second, third);
            // SAFETY: as above, and its inputs have been read.
            unsafe { output.write(&first[..len]) };
        }
    });
}

fn has_floats(inputs: &[Input]) -> bool {
    inputs.iter().any(|input| matches!(input, Input::Tensor(tensor) if tensor.dtype.is_float()))
}

pub(super) unsafe fn unary(op: &UnaryOp) {
    // SAFETY: passed on to the caller.
    unsafe { map(&[Input::Tensor(op.x)], &op.y, COSTLY, &|x, _, _| functions::unary(op.function, x)) }
}

pub(super) unsafe fn binary(op: &BinaryOp) {
    let cost = if matches!(op.function, Binary::Pow | Binary::Swiglu | Binary::TanhPrime) { COSTLY } else { 1 };
    // SAFETY: passed on to the caller.
    unsafe {
        if op.y.dtype.is_float() {
            map(&[op.a, op.b], &op.y, cost, &|a, b, _| functions::binary(op.function, a, b));
        } else {
            map(&[op.a, op.b], &op.y, cost, &|a, b, _| functions::integer_binary(op.function, a, b));
        }
    }
}

pub(super) unsafe fn compare(op: &CompareOp) {
    fn apply<T: Number + From<u8>>(function: Compare, a: &mut [T], b: &[T]) {
        let [less, equal, greater, unordered] = match function {
            Compare::Eq => [false, true, false, false],
            Compare::Ne => [true, false, true, true],
            Compare::Lt => [true, false, false, false],
            Compare::Le => [true, true, false, false],
            Compare::Gt => [false, false, true, false],
            Compare::Ge => [false, true, true, false],
        };
        functions::zip(a, b, |a, b| {
            let holds = less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & (a != b);
            u8::from(holds).into()
        });
    }
    let inputs = [op.a, op.b];
    // SAFETY: passed on to the caller.
    unsafe {
        if has_floats(&inputs) {
            map::<f32>(&inputs, &op.y, 1, &|a, b, _| apply(op.function, a, b));
        } else {
            map::<i64>(&inputs, &op.y, 1, &|a, b, _| apply(op.function, a, b));
        }
    }
}

pub(super) unsafe fn select(op: &SelectOp) {
    unsafe fn choose<T: Number>(op: &SelectOp) {
        let tiling = Tiling::new(&op.y, &[op.a, op.b, Input::Tensor(op.condition)]);
        tiling.for_ranges(2, &|tiles| {
            let (mut a, mut b, mut conditions) = (Room::<T>::new(), Room::new(), Room::<i64>::new());
            let len = tiling.tile_len();
            let (a, b, conditions) = (a.zeros(len), b.zeros(len), conditions.zeros(len));
            for tile in tiles {
                let output = tiling.grid(&op.y, tile);
                let len = output.shape[0] * output.shape[1];
                // SAFETY: the tile is this thread's alone, and is read before it is written.
                unsafe {
                    tiling.read(&op.a, tile, &mut a[..len]);
                    tiling.read(&op.b, tile, &mut b[..len]);
                    tiling.grid(&op.condition, tile).read(&mut conditions[..len]);
                    for ((a, &b), &condition) in a.iter_mut().zip(&*b).zip(&*conditions) {
                        *a = if condition != 0 { *a } else { b };
                    }
                    output.write(&a[..len]);
                }
            }
        });
    }
    // SAFETY: passed on to the caller.
    unsafe { if op.y.dtype.is_float() { choose::<f32>(op) } else { choose::<i64>(op) } }
}

pub(super) unsafe fn copy(op: &CopyOp) {
    let inputs = [Input::Tensor(op.x)];
    // SAFETY: passed on to the caller, and each tile is one thread's alone.
    unsafe {
        if op.x.dtype == op.y.dtype {
            let tiling = Tiling::new(&op.y, &inputs);
            tiling.for_ranges(1, &|tiles| {
                tiles.for_each(|tile| tiling.grid(&op.x, tile).copy_to(&tiling.grid(&op.y, tile)));
            });
        } else if op.x.dtype.is_float() || op.x.dtype.is_storage() {
            map::<f32>(&inputs, &op.y, 1, &|_, _, _| ());
        } else {
            map::<i64>(&inputs, &op.y, 1, &|_, _, _| ());
        }
    }
}

pub(super) unsafe fn fill(op: &FillOp) {
    let dtype = op.y.dtype;
    let bits = op.value.to_bits(dtype);
    let bits = if cfg!(target_endian = "big") { bits << (64 - 8 * dtype.size()) } else { bits };
    let value = Span { address: (&raw const bits).cast_mut().cast(), dtype };
    let tiling = Tiling::new(&op.y, &[]);
    tiling.for_ranges(1, &|tiles| {
        for output in tiles.map(|tile| tiling.grid(&op.y, tile)) {
            // SAFETY: the source is one element that is only read, and the tile is this thread's alone.
            unsafe { Grid { start: value, shape: output.shape, steps: [0, 0] }.copy_to(&output) };
        }
    });
}

pub(super) unsafe fn dequantize_fp8(op: &DequantizeFp8Op) {
    let x = Input::Tensor(Tensor { dtype: DType::F8E4M3, ..op.x });
    // SAFETY: passed on to the caller, and both types are one byte.
    unsafe { map::<f32>(&[x], &op.y, 1, &|x, _, _| functions::each(x, |x| x * op.scale)) }
}

pub(super) unsafe fn axpby(op: &AxpbyOp) {
    let AxpbyOp { alpha, beta, .. } = *op;
    let inputs = [op.x, op.y].map(Input::Tensor);
    // SAFETY: passed on to the caller.
    unsafe {
        if beta == 0.0 {
            map::<f32>(&inputs[..1], &op.y, 1, &|x, _, _| functions::each(x, |x| alpha * x));
        } else {
            map::<f32>(&inputs, &op.y, 1, &|x, y, _| functions::zip(x, y, |x, y| alpha * x + beta * y));
        }
    }
}

pub(super) unsafe fn activation(op: &ActivationOp) {
    // SAFETY: passed on to the caller.
    unsafe { map(&[Input::Tensor(op.x)], &op.y, 2, &|x, _, _| functions::activation(op.function, x)) }
}

pub(super) unsafe fn activation_backward(op: &ActivationBackwardOp) {
    let inputs = [op.dy, op.x, op.y].map(Input::Tensor);
    // SAFETY: passed on to the caller.
    unsafe { map(&inputs, &op.dx, 2, &|dy, x, y| functions::activation_backward(op.function, dy, x, y)) }
}
