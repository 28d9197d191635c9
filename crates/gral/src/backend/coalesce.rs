//! Brings the tensors of an elementwise op to their fewest axes.

use super::{MAX_RANK, Op, Tensor};

/// The most tensors that an elementwise op has.
const MOST_TENSORS: usize = 4;

/// Orders the axes by the output's strides, and merges neighbours that every tensor can step through as one.
/// The tensors already have one shape, and the output is the last of them.
#[inline]
pub(super) fn coalesce(op: &mut Op) {
    let mut is_flat = true;
    op.for_each_tensor(|tensor, _, _| is_flat &= tensor.rank == 1 && tensor.strides[0] == 1);
    if !is_flat {
        flatten(op);
    }
}

fn flatten(op: &mut Op) {
    let mut contiguous = true;
    op.for_each_tensor(|tensor, _, _| contiguous &= tensor.is_contiguous());
    if contiguous {
        op.for_each_tensor(|tensor, _, _| (tensor.shape[0], tensor.strides[0], tensor.rank) = (tensor.len(), 1, 1));
    } else {
        merge_axes_of(op);
    }
}

fn merge_axes_of(op: &mut Op) {
    let mut tensors: [Option<&mut Tensor>; MOST_TENSORS] = Default::default();
    let mut slots = tensors.iter_mut();
    op.for_each_tensor(|tensor, _, _| {
        if let Some(slot) = slots.next() {
            *slot = Some(tensor);
        }
    });
    if let Some(output) = tensors.iter().flatten().last().map(|tensor| **tensor) {
        merge_axes(&mut tensors, &output);
    }
}

/// Does the work of [`coalesce`] on any tensors of `output`'s shape. One element is left with no axis.
pub(super) fn merge_axes(tensors: &mut [Option<&mut Tensor>], output: &Tensor) {
    let order = &output.memory_order()[..output.rank()];

    // Each merged axis has a length, and takes its strides from the fastest axis in it.
    let mut merged = [(1, 0); MAX_RANK];
    let mut rank = 0;
    for &axis in order.iter().filter(|&&axis| output.shape[axis] != 1) {
        let len = output.shape[axis];
        let continues = |outer: usize| tensors.iter().flatten().all(|t| t.strides[outer] == t.strides[axis] * len);
        if rank > 0 && continues(merged[rank - 1].1) {
            merged[rank - 1] = (merged[rank - 1].0 * len, axis);
        } else {
            merged[rank] = (len, axis);
            rank += 1;
        }
    }
    for tensor in tensors.iter_mut().flatten() {
        let strides = tensor.strides;
        tensor.shape = merged.map(|(len, _)| len);
        tensor.strides = merged.map(|(_, axis)| strides[axis]);
        tensor.rank = rank as u8;
    }
}
