//! What the profiler calls a piece of work, and how much work it is.

use crate::backend::{Op, Product};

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
        let Product { shape, flops } = op.product().unwrap_or_else(|| {
            let mut shapes = Vec::new();
            { *op }.for_each_tensor(|tensor, _, _| shapes.push(tensor.to_string()));
            shapes.dedup();
            Product { shape: shapes.join(" "), flops: 0.0 }
        });
        let name = op.function().map_or_else(|| name.into(), |function| format!("{name} {function:?}"));
        Self { op: name, shape, route: String::new(), bytes: op.bytes(), flops }
    }
}
