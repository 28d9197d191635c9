//! Scaled dot-product attention.

use super::check;
use crate::backend::{AppendAttentionOp, AttentionOp, Rotation, Tensor};
use crate::error::{ensure, invalid};
use crate::front::stream::Job;
use crate::{DType, Pairing, Result, Rope, Stream, View, ViewMut};

/// Options of [`Stream::attention`] and [`Stream::append_attention`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Attention<'a> {
    causal: bool,
    scale: Option<f32>,
    lengths: Option<View<'a>>,
    mask: Option<View<'a>>,
    rope: Option<Rope<'a>>,
}

impl<'a> Attention<'a> {
    /// The queries are the last tokens of their sequence, and each sees the keys up to its own.
    pub fn causal() -> Self {
        Self { causal: true, scale: None, lengths: None, mask: None, rope: None }
    }

    /// Every query sees every key.
    pub fn full() -> Self {
        Self { causal: false, ..Self::causal() }
    }

    /// The factor of the scores. The default is 1 / √dim.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// How many keys each sequence has: indices that broadcast to `[batch]`. The cache past them may hold anything.
    /// A length that is negative or past the capacity is out of range. By default all keys count.
    pub fn lengths(self, lengths: impl Into<View<'a>>) -> Self {
        Self { lengths: Some(lengths.into()), ..self }
    }

    /// Floats that are added to the scaled scores, and broadcast to `[batch, heads, tokens, keys]`.
    /// For [`Stream::attention`] only.
    pub fn mask(self, mask: impl Into<View<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// Turns the queries and the new keys first, by their positions in the cache. It takes the tables and the pairing
    /// only. For [`Stream::append_attention`] only.
    pub fn rope(self, rope: Rope<'a>) -> Self {
        Self { rope: Some(rope), ..self }
    }

    /// Checks what both ops share.
    fn resolve(&self, job: &mut Job<'a>, q: Tensor, k: Tensor, v: Tensor, y: Tensor) -> Result<AttentionOp> {
        let [batch, tokens, heads, dim] = check::dims("q", &q, "[batch, tokens, heads, dim]")?;
        let [_, capacity, kv_heads, _] = check::dims("k", &k, "[batch, keys, kv_heads, dim]")?;
        check::float("q", &q)?;
        check::float("k", &k)?;
        check::is("k", &k, if q.dtype == DType::F32 { k.dtype } else { q.dtype }, &[batch, capacity, kv_heads, dim])?;
        check::like("v", &v, &k)?;
        check::like("y", &y, &q)?;
        ensure!(heads.is_multiple_of(kv_heads), "{heads} heads are no multiple of {kv_heads} key heads");

        let lengths = job.read_optional(self.lengths)?.map(|lengths| {
            check::index("lengths", &lengths)?;
            lengths.broadcast(&[batch])
        });
        let mask = job.read_optional(self.mask)?.map(|mask| {
            check::float("mask", &mask)?;
            mask.broadcast(&[batch, heads, tokens, capacity])
        });
        let (lengths, mask) = (lengths.transpose()?, mask.transpose()?);
        let scale = self.scale.unwrap_or_else(|| (dim as f32).sqrt().recip());
        Ok(AttentionOp { scale, causal: self.causal, q, k, v, lengths, mask, y })
    }
}

impl Stream {
    /// `y = softmax(scale · q · kᵀ) · v`. A query that sees no key gives zeros.
    ///
    /// `q` and `y` are `[batch, tokens, heads, dim]`. `k` and `v` are `[batch, keys, kv_heads, dim]`, and head h uses
    /// key head h / (heads / kv_heads). They have `q`'s type, or a 16-bit one under an f32 `q`, which may then be
    /// rounded to 16 bits too.
    pub fn attention<'a>(
        &'a self,
        q: View<'a>,
        (k, v): (View<'a>, View<'a>),
        y: ViewMut<'a>,
        options: Attention<'a>,
    ) -> Result<()> {
        self.job("attention", |job| {
            ensure!(options.rope.is_none(), "only append_attention takes a rope");
            let (q, k, v, y) = (job.read(q)?, job.read(k)?, job.read(v)?, job.write(y)?);
            let op = options.resolve(job, q, k, v, y)?;
            // SAFETY: `resolve` checked the shapes and types.
            unsafe {
                if y.is_empty() || k.is_empty() && op.lengths.is_none() {
                    check::fill(job, 0, y)
                } else {
                    job.submit(op)
                }
            }
        })
    }

    /// One step of a decoder: [turns](Attention::rope) `q` and `new_k`, appends `new_k` and `new_v` to the caches `k`
    /// and `v`, and gives the causal [`attention`](Self::attention) over them.
    ///
    /// `new_k` and `new_v` are `[batch, tokens, kv_heads, dim]`, of `q`'s type. The [lengths](Attention::lengths) are
    /// required, and count the new tokens, so token i goes to position `length − tokens + i`.
    pub fn append_attention<'a>(
        &'a self,
        q: View<'a>,
        (new_k, new_v): (View<'a>, View<'a>),
        (k, v): (ViewMut<'a>, ViewMut<'a>),
        y: ViewMut<'a>,
        options: Attention<'a>,
    ) -> Result<()> {
        self.job("append_attention", |job| {
            let (q, new_k, new_v) = (job.read(q)?, job.read(new_k)?, job.read(new_v)?);
            let (k, v, y) = (job.write(k)?, job.write(v)?, job.write(y)?);
            let AttentionOp { scale, causal, lengths, mask, .. } = options.resolve(job, q, k, v, y)?;
            ensure!(causal && mask.is_none(), "it is always causal, and takes no mask");
            let lengths = lengths.ok_or_else(|| invalid!("the lengths are required"))?;
            let ([batch, tokens, _, dim], [kv_heads, _]) = (q.dims(), k.dims());
            check::is("new_k", &new_k, q.dtype, &[batch, tokens, kv_heads, dim])?;
            check::like("new_v", &new_v, &new_k)?;
            ensure!(!y.is_empty() || new_k.is_empty(), "q is {q}, with no head for the new keys {new_k}");

            let (mut rotation, mut cos, mut sin) = (Rotation { half: 0, pairing: Pairing::Half }, None, None);
            if let Some(rope) = options.rope {
                ensure!(rope.is_plain(), "its rope takes neither positions nor a norm");
                let tables = rope.tables(job, dim)?;
                (rotation, cos, sin) = (tables.0, Some(tables.1), Some(tables.2));
            }
            let op = AppendAttentionOp { scale, rotation, q, new_k, new_v, cos, sin, lengths, k, v, y };
            // SAFETY: the shapes and types are checked.
            if y.is_empty() { Ok(()) } else { unsafe { job.submit(op) } }
        })
    }
}
