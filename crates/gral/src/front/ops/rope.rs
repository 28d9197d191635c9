//! Rotary embeddings.

use super::check;
use crate::backend::{Positions, RopeOp, Rotation, Tensor};
use crate::error::ensure;
use crate::front::stream::Job;
use crate::{DType, Operand, Pairing, Result, Stream, View, ViewMut};

/// The tables and options of [`Stream::rope`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Rope<'a> {
    cos: View<'a>,
    sin: View<'a>,
    pairing: Pairing,
    positions: Option<View<'a>>,
    norm: Option<HeadNorm<View<'a>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HeadNorm<T> {
    pub weight_q: T,
    pub weight_k: T,
    pub q_heads: usize,
    pub eps: f32,
}

impl<'a> Rope<'a> {
    /// `cos` and `sin` are f32 `[positions, h]`. The first 2h values of each head turn, and the rest are copied.
    pub fn new(cos: View<'a>, sin: View<'a>) -> Self {
        Self { cos, sin, pairing: Pairing::default(), positions: None, norm: None }
    }

    /// Which values pair up. The default is [`Pairing::Half`].
    pub fn pairing(self, pairing: Pairing) -> Self {
        Self { pairing, ..self }
    }

    /// Each token's row of the tables: indices that broadcast to `[batch, tokens]`. By default token i takes row i.
    pub fn positions(self, positions: impl Into<View<'a>>) -> Self {
        Self { positions: Some(positions.into()), ..self }
    }

    /// Gives each head an RMS norm first: the first `q_heads` by `weight_q`, and the others by `weight_k`.
    pub fn qk_norm(
        self,
        weight_q: impl Into<View<'a>>,
        weight_k: impl Into<View<'a>>,
        q_heads: usize,
        eps: f32,
    ) -> Self {
        Self { norm: Some(HeadNorm { weight_q: weight_q.into(), weight_k: weight_k.into(), q_heads, eps }), ..self }
    }

    pub(super) fn has_positions(&self) -> bool {
        self.positions.is_some()
    }

    /// Checks the norm's weights against the heads of `x`.
    pub(super) fn norm(&self, job: &mut Job<'a>, x: &Tensor) -> Result<Option<HeadNorm<Tensor>>> {
        let Some(HeadNorm { weight_q, weight_k, q_heads, eps }) = self.norm else { return Ok(None) };
        let (weight_q, weight_k) = (job.read(weight_q)?, job.read(weight_k)?);
        check::is("weight_q", &weight_q, x.dtype, &x.dims::<1>())?;
        check::is("weight_k", &weight_k, x.dtype, &x.dims::<1>())?;
        Ok(Some(HeadNorm { weight_q, weight_k, q_heads, eps }))
    }

    /// Checks the tables against heads of `dim` values.
    pub(super) fn tables(&self, job: &mut Job<'a>, dim: usize) -> Result<(Rotation, Tensor, Tensor)> {
        let (cos, sin) = (job.read(self.cos)?, job.read(self.sin)?);
        let [_, half] = check::dims("cos", &cos, "[positions, h]")?;
        check::dtype("cos", &cos, DType::F32)?;
        check::like("sin", &sin, &cos)?;
        ensure!(half <= dim / 2, "tables of {cos} turn {half} pairs, and a head has only {dim} values");
        ensure!(half > 0 || dim == 0, "the tables are {cos}, and turn nothing");
        Ok((Rotation { half, pairing: self.pairing }, cos, sin))
    }
}

/// Positions on the device, one for each token of each sequence.
pub(super) fn device_positions(positions: Tensor, batch: usize, tokens: usize) -> Result<Positions> {
    check::index("positions", &positions)?;
    Ok(Positions { base: Some(positions.broadcast(&[batch, tokens])?), start: 0, step: 0 })
}

impl Stream {
    /// Turns each pair (a, b) of each head into (a·cos − b·sin, b·cos + a·sin).
    ///
    /// `x` and `y` are floats, `[batch, tokens, heads, dim]` or `[tokens, heads, dim]`.
    pub fn rope<'a>(&'a self, x: impl Into<Operand<'a>>, y: impl Into<ViewMut<'a>>, options: Rope<'a>) -> Result<()> {
        self.job("rope", |job| rope(job, x.into(), y.into(), options))
    }
}

fn rope<'a>(job: &mut Job<'a>, x: Operand<'a>, y: ViewMut<'a>, options: Rope<'a>) -> Result<()> {
    let y = job.write(y)?;
    let x = job.operand(x, &y)?;
    check::float("x", &x)?;
    check::like("y", &y, &x)?;
    ensure!(matches!(x.rank(), 3 | 4), "x is {x}, and must be [batch, tokens, heads, dim] or [tokens, heads, dim]");
    let [batch, tokens, heads, dim] = x.dims();
    let (rotation, cos, sin) = options.tables(job, dim)?;
    let positions = match job.read_optional(options.positions)? {
        Some(positions) => device_positions(positions, batch, tokens)?,
        None => {
            ensure!(tokens <= cos.shape()[0], "the tables are {cos}, too short for {tokens} tokens");
            Positions { base: None, start: 0, step: 1 }
        }
    };
    let (x, y) = (x.with_rank(4), y.with_rank(4));
    let mut op = RopeOp { rotation, q_heads: 0, eps: 0.0, x, cos, sin, positions, weight_q: None, weight_k: None, y };
    if let Some(HeadNorm { weight_q, weight_k, q_heads, eps }) = options.norm(job, &x)? {
        ensure!(q_heads <= heads, "q_heads is {q_heads}, and x has {heads} heads");
        (op.weight_q, op.weight_k, op.q_heads, op.eps) = (Some(weight_q), Some(weight_k), q_heads, eps);
    }
    // SAFETY: the shapes and types are checked, and `x` is `y` or apart from it.
    if y.is_empty() { Ok(()) } else { unsafe { job.submit(op) } }
}
