//! What the profiler calls a piece of work, and how much work it is.

use crate::backend::{Access, Op, Tensor, Weights};

pub(crate) struct Label {
    pub(super) op: String,
    pub(super) shape: String,
    /// What served it, once it has been queued.
    pub(super) route: String,
    /// The least that it reads plus the least that it writes.
    pub(super) bytes: f64,
    /// Counted for products alone.
    pub(super) flops: f64,
}

impl Label {
    /// For work that is no op.
    #[cold]
    pub(crate) fn of_bytes(name: &str, bytes: usize) -> Self {
        Self { op: name.into(), shape: format!("{bytes} bytes"), route: String::new(), bytes: bytes as f64, flops: 0.0 }
    }

    #[cold]
    pub(crate) fn of_op(name: &str, op: &Op) -> Self {
        let (mut shapes, mut bytes) = (Vec::new(), 0.0);
        { *op }.for_each_tensor(|tensor, access, _| {
            bytes += distinct_bytes(tensor) * if access == Access::Update { 2.0 } else { 1.0 };
            shapes.push(tensor.to_string());
        });
        shapes.dedup();
        let (shape, flops) = product(op).unwrap_or_else(|| (shapes.join(" "), 0.0));
        let op_name = function(op).map_or_else(|| name.into(), |function| format!("{name} {function}"));
        Self { op: op_name, shape, route: String::new(), bytes: exact_bytes(op, bytes), flops }
    }
}

/// A broadcast axis counts once.
fn distinct_bytes(tensor: &Tensor) -> f64 {
    let lens = tensor.shape().iter().zip(tensor.strides()).filter(|&(_, &stride)| stride != 0);
    lens.map(|(&len, _)| len as f64).product::<f64>() * tensor.dtype.size() as f64
}

/// Corrects the bytes of all tensors for ops that skip parts of them, or read weights too.
fn exact_bytes(op: &Op, all: f64) -> f64 {
    let rows = |weights: &Weights, rows: usize| rows as f64 * weights.row_bytes as f64;
    match op {
        Op::Gemm(op) if op.beta == 0.0 => all - distinct_bytes(&op.c),
        Op::Gemv(op) if op.beta == 0.0 => all - distinct_bytes(&op.y),
        Op::Axpby(op) if op.beta == 0.0 => all - distinct_bytes(&op.y),
        Op::IndexSelect(op) => all - distinct_bytes(&op.x) + distinct_bytes(&op.y),
        Op::TakeAlong(op) => all - distinct_bytes(&op.x) + distinct_bytes(&op.y),
        Op::IndexAdd(op) => 3.0 * distinct_bytes(&op.x) + distinct_bytes(&op.indices),
        Op::Append(op) => distinct_bytes(&op.x) + (op.x.len() * op.cache.dtype.size()) as f64,
        Op::Rope(op) => distinct_bytes(&op.x) + distinct_bytes(&op.y),
        Op::QuantMatmul(op) => all + rows(&op.weights, op.weights.rows),
        Op::Dequantize(op) => all + rows(&op.weights, op.y.len() / op.weights.cols),
        // How much of the cache is in use is known only on the device.
        Op::Attention(op) if op.lengths.is_some() => 0.0,
        Op::AppendAttention(_) => 0.0,
        _ => all,
    }
}

/// The member of the op's family.
fn function(op: &Op) -> Option<String> {
    Some(match op {
        Op::Unary(op) => format!("{:?}", op.function),
        Op::Binary(op) => format!("{:?}", op.function),
        Op::Compare(op) => format!("{:?}", op.function),
        Op::Activation(op) => format!("{:?}", op.function),
        Op::ActivationBackward(op) => format!("{:?}", op.function),
        Op::Reduce(op) => format!("{:?}", op.function),
        Op::Pool(op) => format!("{:?}", op.mode),
        Op::PoolBackward(op) => format!("{:?}", op.mode),
        _ => return None,
    })
}

/// The shape and the floating-point operations of an op that is a product.
fn product(op: &Op) -> Option<(String, f64)> {
    let matrices = |of: &dyn std::fmt::Display, sizes @ [m, n, k, batch]: [usize; 4]| {
        (format!("{of} m={m} n={n} k={k} batch={batch}"), 2.0 * sizes.iter().map(|&len| len as f64).product::<f64>())
    };
    let convolution = |x: &Tensor, w: &Tensor, y: &Tensor| {
        (format!("{x} {w} {y}"), 2.0 * y.len() as f64 * (w.len() / w.shape()[0]) as f64)
    };
    Some(match op {
        Op::Gemm(op) => {
            let ([outer, inner, m, k], [n]) = (op.a.dims(), op.b.dims());
            matrices(&op.a.dtype, [m, n, k, outer * inner])
        }
        Op::Gemv(op) => matrices(&op.a.dtype, [op.y.len(), 1, op.x.len(), 1]),
        Op::QuantMatmul(op) => {
            let Weights { format, rows, cols, .. } = op.weights;
            matrices(&format.name(), [op.x.len() / cols, rows, cols, 1])
        }
        Op::Conv(op) => convolution(&op.x, &op.w, &op.y),
        Op::ConvBackwardData(op) => convolution(&op.dx, &op.w, &op.dy),
        Op::ConvBackwardFilter(op) => convolution(&op.x, &op.dw, &op.dy),
        _ => return None,
    })
}
