//! Reaches a few entries of a large strided table without copying the table.
//!
//! Ops that follow indices promise a backend a dense table. So the table is seen as a flat one over its whole span,
//! elementwise ops turn each index into a place in that, and a plain lookup does the rest. No place is in a gap.

use std::ops::Range;

use super::{
    AppendOp, Axis, BinaryOp, Call, CompareOp, FillOp, Form, IndexAddOp, IndexSelectOp, Input, Op, Outcome, Positions,
    PutAlongOp, RopeOp, SelectOp, TakeAlongOp, Tensor,
};
use crate::{Binary, Compare, DType, ErrorKind, Result, Scalar};

/// Copying a smaller table costs less than the launches that avoid it.
const SMALLEST_TABLE_BYTES: usize = 64 << 10;

/// Runs `op` without a copy of its table, or declines if it has no large strided table of which it reaches little.
///
/// # Safety
///
/// As for [`Call::run`].
pub(super) unsafe fn bypass_strided_table(op: &Op, call: &Call<'_>) -> Result<Outcome> {
    // SAFETY: each new op reaches the same elements as the old one, and scratch memory.
    unsafe {
        let rewritten = match *op {
            Op::IndexSelect(IndexSelectOp { axis, x, indices, y }) => flatten(call, x, axis, indices, false)
                .map(|flat| flat.map(|(axis, x, indices)| IndexSelectOp { axis, x, indices, y }.into())),
            Op::TakeAlong(TakeAlongOp { axis, x, indices, y }) => flatten(call, x, axis, indices, true)
                .map(|flat| flat.map(|(axis, x, indices)| IndexSelectOp { axis, x, indices, y }.into())),
            Op::IndexAdd(IndexAddOp { axis, x, indices, y }) => flatten(call, y, axis, indices, false)
                .map(|flat| flat.map(|(axis, y, indices)| IndexAddOp { axis, x, indices, y }.into())),
            Op::PutAlong(PutAlongOp { axis, x, indices, y }) if x.len() <= i32::MAX as usize => {
                flatten(call, y, axis, indices, true)
                    .map(|flat| flat.map(|(axis, y, indices)| PutAlongOp { axis, x, indices, y }.into()))
            }
            Op::Append(op) if is_large_without_lanes(&op.cache) => scatter_elements(call, op),
            Op::Rope(op) => gather_angles(call, op),
            Op::AppendAttention(fused) if [fused.cos, fused.sin].iter().flatten().any(is_large_without_lanes) => {
                // Its plain ops include a rope, which could not name a sequence that runs past the tables.
                let reaches_all = fused.cos.is_some_and(|cos| cos.shape[0] >= fused.attention().capacity());
                return if reaches_all { super::lower::lower(op, call) } else { Ok(Outcome::Declined) };
            }
            _ => Ok(None),
        };
        // A backend may lack the ops that this takes. No output has changed then, and a copy still serves.
        match rewritten.and_then(|op| op.map(|mut op| call.run(&mut op)).transpose()) {
            Ok(Some(())) => Ok(Outcome::Done),
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => Ok(Outcome::Declined),
        }
    }
}

fn bytes(tensor: &Tensor) -> usize {
    tensor.len() * tensor.dtype.size()
}

fn is_large_without_lanes(table: &Tensor) -> bool {
    !table.has_form(Form::Lanes) && bytes(table) >= SMALLEST_TABLE_BYTES
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn number(value: i64) -> Input {
    Input::Scalar(Scalar::Int(value))
}

/// The table as flat runs of elements, and the run that each index means. `along` is for an index for each element.
///
/// # Safety
///
/// The tensors are those of an op that [`Call::run`] may be given.
unsafe fn flatten(
    call: &Call<'_>,
    table: Tensor,
    around: Axis,
    indices: Tensor,
    along: bool,
) -> Result<Option<(Axis, Tensor, Tensor)>> {
    let is_axis = |&axis: &usize| {
        table.shape[axis] == around.len && table.shape[..axis].iter().product::<usize>() == around.outer
    };
    let (Some(axis), Some(span)) = ((0..table.rank()).find(is_axis), table.span()) else { return Ok(None) };
    if table.is_contiguous() || bytes(&table) < SMALLEST_TABLE_BYTES {
        return Ok(None);
    }

    // The last axes may form stretches with no gap. A run is the largest part of one that every stride is a multiple of.
    let (mut grid, mut stretch) = (table.without_idle_strides(), 1);
    let mut last = grid.rank() - 1;
    while !along && last > axis && (grid.shape[last] == 1 || grid.strides[last] == stretch) {
        (stretch, last) = (stretch * grid.shape[last], last - 1);
    }
    let run = grid.strides[..=last].iter().fold(stretch, |run, &stride| gcd(run, stride));
    grid.rank = last as u8 + 1;
    if stretch > 1 {
        (grid.shape[last + 1], grid.strides[last + 1], grid.rank) = (stretch / run, run, grid.rank + 1);
    }
    grid.strides.iter_mut().for_each(|stride| *stride /= run);

    let count = if along { indices.len() / (around.outer * around.inner) } else { indices.len() };
    let (runs, pitch) = (span / run, grid.strides[axis] as i64);
    grid.shape[axis] = 1;
    let place_bytes = grid.len().saturating_mul(count).saturating_mul(DType::I64.size());
    if place_bytes > bytes(&table) / 2 {
        return Ok(None);
    }

    let mut shape = grid.shape;
    shape[axis] = count;
    let shape = &shape[..grid.rank()];
    // SAFETY: passed on to the caller, and every other tensor is scratch memory of the right shape.
    unsafe {
        let starts = scale_indices(call, indices, 0..around.len as i64, pitch, -(runs as i64))?;
        let mut places = starts;
        if grid.len() > 1 {
            let mut own_shape = [1; super::MAX_RANK];
            own_shape[axis] = count;
            let starts = starts.reshape(if along { shape } else { &own_shape[..shape.len()] })?.broadcast(shape)?;
            let offsets = offsets(call, grid.shape(), grid.strides())?.broadcast(shape)?;
            places = call.scratch_tensor(DType::I64, shape)?;
            binary(call, Binary::Add, starts, Input::Tensor(offsets), places)?;
        }
        let flat = Tensor::contiguous(table.memory, table.dtype, &[runs, run])?;
        Ok(Some((Axis { outer: 1, len: runs, inner: run }, flat, places.reshape(&[places.len()])?)))
    }
}

/// # Safety
///
/// The tensors are i64 of one shape, and `y` is scratch memory.
unsafe fn binary(call: &Call<'_>, function: Binary, a: Tensor, b: Input, y: Tensor) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { call.run(&mut BinaryOp { function, a: Input::Tensor(a), b, y }.into()) }
}

/// New i64s: each index times `pitch`, or `invalid` for one that is not in `valid`, which starts at 0 or later.
///
/// # Safety
///
/// The op may read `indices`.
pub(super) unsafe fn scale_indices(
    call: &Call<'_>,
    indices: Tensor,
    valid: Range<i64>,
    pitch: i64,
    invalid: i64,
) -> Result<Tensor> {
    let wide = call.scratch_tensor(DType::I64, indices.shape())?;
    let (y, condition) = (wide.reshape(&[wide.len()])?, call.scratch_tensor(DType::U8, &[wide.len()])?);
    let own = Input::Tensor(y);
    let compare = |function, bound| Op::from(CompareOp { function, a: own, b: number(bound), y: condition });
    let replace = |value| Op::from(SelectOp { condition, a: number(value), b: own, y });
    let scale = BinaryOp { function: Binary::Mul, a: own, b: number(pitch), y }.into();
    let steps =
        [compare(Compare::Ge, valid.end), replace(-1), compare(Compare::Lt, valid.start), scale, replace(invalid)];
    // SAFETY: all tensors have one shape, and only scratch memory is written.
    unsafe {
        call.copy(indices, wide)?;
        steps.into_iter().try_for_each(|mut step| call.run(&mut step))?;
    }
    Ok(y)
}

/// New i64s of `shape`: each element's offset under `strides`. Each launch doubles the part that is known.
///
/// # Safety
///
/// The call is that of the op that is being queued.
unsafe fn offsets(call: &Call<'_>, shape: &[usize], strides: &[usize]) -> Result<Tensor> {
    let all = call.scratch_tensor(DType::I64, shape)?;
    let flat = all.reshape(&[all.len()])?;
    // SAFETY: each step reads the start of the scratch memory, and writes as much after what is known.
    unsafe {
        call.run(&mut FillOp { value: Scalar::Int(0), y: flat.narrow(0, 0, 1)? }.into())?;
        for ((&len, &stride), &entry) in shape.iter().zip(strides).zip(all.strides()).rev() {
            let mut known = 1;
            while known < len {
                let more = known.min(len - known);
                let (from, to) = (flat.narrow(0, 0, more * entry)?, flat.narrow(0, known * entry, more * entry)?);
                binary(call, Binary::Add, from, number((known * stride) as i64), to)?;
                known += more;
            }
        }
    }
    Ok(all)
}

/// New i64s: the position of each token of each sequence.
///
/// # Safety
///
/// The op may read the positions, which are for `[batch, tokens]`.
unsafe fn spell_out(call: &Call<'_>, Positions { base, start, step }: Positions, shape: [usize; 2]) -> Result<Tensor> {
    // SAFETY: all tensors have one shape, and only scratch memory is written.
    unsafe {
        let all = offsets(call, &shape, &[0, step as usize])?;
        binary(call, Binary::Add, all, number(start), all)?;
        if let Some(base) = base {
            let wide = call.scratch_tensor(DType::I64, &shape)?;
            call.copy(base, wide)?;
            binary(call, Binary::Add, all, Input::Tensor(wide), all)?;
        }
        Ok(all)
    }
}

/// The same append, with each element as a token of its own, in a flat cache.
///
/// # Safety
///
/// As for [`Call::run`].
unsafe fn scatter_elements(call: &Call<'_>, AppendOp { x, positions, cache }: AppendOp) -> Result<Option<Op>> {
    let ([batch, tokens, heads, dim], [_, len, _, _]) = (x.dims(), cache.dims());
    // SAFETY: the new op writes the same elements of the cache, in the same order.
    unsafe {
        let indices = spell_out(call, positions, [batch, tokens])?.reshape(&[batch, tokens, 1, 1])?;
        let axis = Axis { outer: batch, len, inner: heads * dim };
        let Some((axis, cache, places)) = flatten(call, cache, axis, indices.broadcast(x.shape())?, true)? else {
            return Ok(None);
        };
        let dense = call.scratch_tensor(x.dtype, x.shape())?;
        call.copy(x, dense)?;
        let (x, cache) = (dense.reshape(&[1, x.len(), 1, 1])?, cache.reshape(&[1, axis.len, 1, 1])?);
        let positions = Positions { base: Some(places.unsqueeze(0)?), start: 0, step: 0 };
        Ok(Some(AppendOp { x, positions, cache }.into()))
    }
}

/// The same rope, on dense tables that hold only its own tokens' rows.
///
/// # Safety
///
/// As for [`Call::run`].
unsafe fn gather_angles(call: &Call<'_>, op: RopeOp) -> Result<Option<Op>> {
    let ([batch, tokens, _, _], [len, half]) = (op.x.dims(), op.cos.dims());
    if ![op.cos, op.sin].iter().any(is_large_without_lanes) || batch * tokens > len / 2 {
        return Ok(None);
    }
    let shape = [batch, tokens];
    // SAFETY: the lookups check each position as the rope would, and only scratch memory is written.
    unsafe {
        let indices = spell_out(call, op.positions, shape)?;
        let (axis, indices) = (Axis { outer: 1, len, inner: half }, indices.reshape(&[batch * tokens])?);
        let gather = |x: Tensor| {
            let y = call.scratch_tensor(DType::F32, &[batch * tokens, half])?;
            call.run(&mut IndexSelectOp { axis, x, indices, y }.into()).map(|()| y)
        };
        let positions = Positions { base: Some(offsets(call, &shape, &[tokens, 1])?), start: 0, step: 0 };
        Ok(Some(RopeOp { cos: gather(op.cos)?, sin: gather(op.sin)?, positions, ..op }.into()))
    }
}
