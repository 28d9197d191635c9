//! Ops that put values in order. In all of them NaN is above everything, and −0 equals 0.

use super::{Borrows, check};
use crate::backend::{SortOp, TopKOp};
use crate::error::ensure;
use crate::{Result, Stream, View, ViewMut};

/// Options of [`Stream::sort`].
#[derive(Debug, Default)]
#[must_use]
pub struct Sort<'a> {
    descending: bool,
    borrows: Borrows<'a>,
}

impl Sort<'_> {
    /// Puts the greatest first. Equal values keep their order either way.
    pub fn descending(self, descending: bool) -> Self {
        Self { descending, ..self }
    }
}

impl Stream {
    /// A stable sort along `axis`, which must be shorter than 2³¹. NaN is above everything, and −0 equals 0.
    ///
    /// `values` gets the elements, and `indices`, of an index type, where along the axis each came from. Both have
    /// `x`'s shape.
    #[doc(alias = "argsort")]
    pub fn sort<'a>(
        &'a self,
        x: impl Into<View<'a>>,
        axis: usize,
        values: impl Into<ViewMut<'a>>,
        indices: impl Into<ViewMut<'a>>,
        options: Sort<'a>,
    ) -> Result<()> {
        self.job("sort", |job| {
            let (mut x, mut values, mut indices) = (job.read(x)?, job.write(values)?, job.write(indices)?);
            check::computable("x", x.dtype)?;
            check::like("values", &values, &x)?;
            check::index("indices", &indices)?;
            check::is("indices", &indices, indices.dtype, x.shape())?;
            ensure!(axis < x.rank(), "{x} has no axis {axis}");
            check::countable("x", &x, x.shape()[axis])?;
            if x.is_empty() {
                return Ok(());
            }
            let axis = check::into_memory_order(values, &mut [&mut x, &mut values, &mut indices], axis)?;
            let axis = check::around(&x, axis, axis + 1)?;
            // SAFETY: the shapes and types are checked.
            unsafe { job.submit(SortOp { descending: options.descending, axis, x, values, indices }) }
        })
    }

    /// The first k of a descending [`sort`](Self::sort) along the last axis, so of equal values the earlier come first.
    ///
    /// `values` and `indices` have `x`'s shape, with k for the last axis.
    #[doc(alias = "topk")]
    pub fn top_k<'a>(
        &'a self,
        x: impl Into<View<'a>>,
        values: impl Into<ViewMut<'a>>,
        indices: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.job("top_k", |job| {
            let (x, values, indices) = (job.read(x)?, job.write(values)?, job.write(indices)?);
            check::computable("x", x.dtype)?;
            check::dtype("values", &values, x.dtype)?;
            check::index("indices", &indices)?;
            check::is("indices", &indices, indices.dtype, values.shape())?;
            ensure!(x.rank() > 0, "x is {x}, and must have an axis");
            let fits = check::agrees_off_axis(x.shape(), values.shape(), x.rank() - 1);
            ensure!(fits, "{x} and the values {values} differ outside the last axis");
            let ([len], [k]) = (x.dims(), values.dims());
            ensure!(k <= len, "values is {values}, but a row of {x} has only {len}");
            check::countable("x", &x, len)?;
            // SAFETY: the shapes and types are checked.
            if values.is_empty() { Ok(()) } else { unsafe { job.submit(TopKOp { x, values, indices }) } }
        })
    }
}
