//! The arguments of the tuned products, which `product.h` describes.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::backend::{QuantMatmulOp, Tensor};
use crate::backends::gpu::{Queue, type_code};

/// `product_args`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Args {
    weights: u64,
    x: u64,
    norm: u64,
    residual: u64,
    y: u64,
    layout: Layout,
    x_stride: u64,
    residual_stride: u64,
    y_stride: u64,
    tokens: u32,
    x_type: u32,
    y_type: u32,
    swiglu: u32,
    eps: f32,
    padding: u32,
}

impl Args {
    /// `None` unless the tuned tier is on, the inputs are whole, aligned octets, and the sizes fit 30 bits.
    pub fn of(queue: &Queue<'_>, op: &QuantMatmulOp) -> Option<Self> {
        let QuantMatmulOp { weights, x, norm, residual, y, .. } = *op;
        let [tokens, cols] = x.dims();
        let stride = |tensor: Tensor| tensor.steps::<2>()[0] as u64;
        let aligned = |tensor: Tensor| {
            queue.is_aligned(tensor.memory, 16) && (stride(tensor) as usize * tensor.dtype.size()).is_multiple_of(16)
        };
        let is_small = weights.rows.max(weights.row_bytes).max(tokens) < 1 << 30;
        if !(queue.tuned && is_small && cols % 8 == 0 && aligned(x) && norm.is_none_or(aligned)) {
            return None;
        }
        let address = |tensor: Option<Tensor>| tensor.map_or(0, |tensor| tensor.memory.address());
        Some(Self {
            weights: weights.memory.address(),
            x: x.memory.address(),
            norm: address(norm),
            residual: address(residual),
            y: y.memory.address(),
            layout: Layout::of(&weights),
            x_stride: stride(x),
            residual_stride: residual.map_or(0, stride),
            y_stride: stride(y),
            tokens: tokens as u32,
            x_type: type_code(x.dtype),
            y_type: type_code(y.dtype),
            swiglu: op.swiglu.into(),
            eps: op.eps,
            padding: 0,
        })
    }
}
