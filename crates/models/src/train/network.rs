//! GPT-2's forward and backward passes. Activations are bf16 `[tokens, columns]`, and gradients of weights f32.
//!
//! Every buffer here is a temporary of the step's graph, whose memory is used again once it is dropped.

use gral::expr::{Expr, Fusion, Operator};
use gral::{
    Attention, Buffer, CrossEntropy, Gemm, InPlace, Norm, NormBackward, Reduce, Result, Stream, View, ViewMut, bf16,
};

use super::parameters::{Affine, Layer};
use super::{Config, Corpus, Parameters};

/// The logits are the largest activation by far, so only this many tokens have them at a time.
const HEAD_TOKENS: usize = 4096;

/// A rank's sequences of one step.
pub(super) struct Batch {
    /// The place of its first sequence among those of all ranks.
    first: usize,
    /// Sequences, and the tokens of each.
    shape: [usize; 2],
    seed: u64,
    tokens: Buffer<u32>,
    targets: Buffer<u32>,
    step: Buffer<i64>,
}

impl Batch {
    pub fn new(stream: &Stream, first: usize, shape: [usize; 2], seed: u64) -> Result<Self> {
        let (tokens, targets) = (stream.alloc(shape[0] * shape[1])?, stream.alloc(shape[0] * shape[1])?);
        Ok(Self { first, shape, seed, tokens, targets, step: stream.alloc(1)? })
    }

    /// Uploads the sequences of a step, before which the ranks have had `earlier` between them.
    pub fn draw(&mut self, stream: &Stream, corpus: &Corpus, step: usize, earlier: usize) -> Result<()> {
        let [sequences, length] = self.shape;
        let (mut tokens, mut targets) = (Vec::new(), Vec::new());
        for number in (earlier + self.first..).take(sequences) {
            let window = corpus.window(self.seed, number, length + 1);
            tokens.extend_from_slice(&window[..length]);
            targets.extend_from_slice(&window[1..]);
        }
        stream.upload_into(&tokens, &mut self.tokens, 0)?;
        stream.upload_into(&targets, &mut self.targets, 0)?;
        stream.upload_into(&[step as i64], &mut self.step, 0)
    }
}

/// One place where dropout is applied. Its mask is never stored: the backward pass draws the same one again.
#[derive(Clone, Copy)]
struct Dropout {
    rate: f32,
    number: usize,
}

/// A norm's input and output, and the statistics of its rows.
struct Normed {
    x: Buffer<bf16>,
    y: Buffer<bf16>,
    means: Buffer<f32>,
    scales: Buffer<f32>,
}

/// What a layer's backward pass needs of its forward pass.
struct Saved {
    before_attention: Normed,
    qkv: Buffer<bf16>,
    attended: Buffer<bf16>,
    lse: Buffer<f32>,
    before_mlp: Normed,
    up: Buffer<bf16>,
    activated: Buffer<bf16>,
}

pub(super) struct Pass<'a> {
    pub stream: &'a Stream,
    pub parameters: &'a mut Parameters,
    pub batch: &'a Batch,
}

impl<'a> Pass<'a> {
    /// Writes the mean loss, and all its gradients.
    pub fn run(&mut self, loss: &mut Buffer<f32>) -> Result<()> {
        let (layers, last_norm) = (self.parameters.layout.layers.clone(), self.parameters.layout.last_norm);
        let mut saved = Vec::new();
        let mut normed = self.norm(layers[0].attention_norm, &self.embed()?, None)?;
        for (index, layer) in layers.iter().enumerate() {
            let (kept, branch) = self.layer(index, layer, normed)?;
            let next = layers.get(index + 1).map_or(last_norm, |next| next.attention_norm);
            normed = self.norm(next, &branch, Some(&kept.before_mlp.x))?;
            saved.push(kept);
        }

        // The gradient of the residual stream, to which each norm adds its own.
        let mut dx = self.stream.zeros(normed.x.len())?;
        let dy = self.head(&normed.y, loss)?;
        self.norm_backward(last_norm, normed, dy, &mut dx)?;
        for (index, (layer, kept)) in layers.iter().zip(saved).enumerate().rev() {
            self.layer_backward(index, layer, kept, &mut dx)?;
        }
        self.embed_backward(&dx)
    }

    fn embed(&self) -> Result<Buffer<bf16>> {
        let Self { stream, parameters, batch } = self;
        let ([sequences, length], width) = (batch.shape, parameters.config.width);
        let (mut words, mut x) = (stream.alloc::<f32>(self.tokens() * width)?, self.activations(width)?);
        let table = parameters.weight(parameters.layout.words)?;
        stream.index_select(table, 0, &batch.tokens, words.view_mut([self.tokens(), width])?)?;
        let (places, shape) =
            (parameters.weight(parameters.layout.places)?.narrow(0, 0, length)?, [sequences, length, width]);
        stream.fuse(|e| {
            e.name("embed");
            let sum = e.read(words.view(shape)?) + e.read(places);
            e.write(x.view_mut(shape)?, self.drop_out(e, sum, self.embedding_dropout()))
        })?;
        Ok(x)
    }

    fn embed_backward(&mut self, dx: &Buffer<bf16>) -> Result<()> {
        let (stream, [sequences, length], width) = (self.stream, self.batch.shape, self.parameters.config.width);
        let (words, places) = (self.parameters.layout.words, self.parameters.layout.places);
        let mut wide = stream.alloc::<f32>(dx.len())?;
        stream.fuse(|e| e.write(&mut wide, self.drop_out(e, e.read(dx), self.embedding_dropout())))?;
        let dplaces = self.parameters.gradient(places)?.narrow(0, 0, length)?;
        stream.reduce(Reduce::Sum, wide.view([sequences, length, width])?, [0], dplaces)?;
        // The embeddings are the head's weight too, whose gradient is there already.
        stream.index_add(wide.view([self.tokens(), width])?, 0, &self.batch.tokens, self.parameters.gradient(words)?)
    }

    /// Also gives the output of the layer's MLP, which the next norm adds to the residual stream.
    fn layer(&self, index: usize, layer: &Layer, before_attention: Normed) -> Result<(Saved, Buffer<bf16>)> {
        let (stream, Config { width, heads, .. }) = (self.stream, self.parameters.config);
        let [after_attention, after_mlp] = self.residual_dropouts(index);
        let qkv = self.linear(layer.qkv, &before_attention.y)?;
        let (mut attended, mut lse) = (self.activations(width)?, stream.alloc(self.tokens() * heads)?);
        let ([q, k, v], shape) = (self.split_heads(&qkv)?, self.by_head(1));
        let outputs = (attended.view_mut(shape)?, lse.view_mut(&shape[..3])?);
        stream.attention_with_lse(q, (k, v), outputs, Attention::causal())?;
        let branch = self.dropped(self.linear(layer.mix, &attended)?, after_attention)?;

        let before_mlp = self.norm(layer.mlp_norm, &branch, Some(&before_attention.x))?;
        let up = self.linear(layer.up, &before_mlp.y)?;
        let mut activated = stream.alloc(up.len())?;
        stream.fuse(|e| {
            e.name("gelu");
            e.write(&mut activated, e.read(&up).gelu_tanh())
        })?;
        let branch = self.dropped(self.linear(layer.down, &activated)?, after_mlp)?;
        Ok((Saved { before_attention, qkv, attended, lse, before_mlp, up, activated }, branch))
    }

    fn layer_backward(&mut self, index: usize, layer: &Layer, saved: Saved, dx: &mut Buffer<bf16>) -> Result<()> {
        let Saved { before_attention, qkv, attended, lse, before_mlp, up, activated } = saved;
        let (stream, [after_attention, after_mlp]) = (self.stream, self.residual_dropouts(index));
        let mut dup = self.branch_backward(layer.down, &activated, dx, after_mlp)?;
        stream.fuse(|e| {
            e.name("gelu_backward");
            e.update(&mut dup, |dy| dy * gelu_slope(e.read(&up))).map(drop)
        })?;
        let dy = self.linear_backward(layer.up, &before_mlp.y, &dup)?;
        self.norm_backward(layer.mlp_norm, before_mlp, dy, dx)?;

        let dattended = self.branch_backward(layer.mix, &attended, dx, after_attention)?;
        let ([q, k, v], shape, mut dqkv) = (self.split_heads(&qkv)?, self.by_head(1), stream.alloc(qkv.len())?);
        let (dq, rest) = dqkv.view_mut(self.by_head(3))?.split_at(2, shape[2])?;
        let (dk, dv) = rest.split_at(2, shape[2])?;
        let outputs = (attended.view(shape)?, lse.view(&shape[..3])?);
        stream.attention_backward(q, (k, v), outputs, dattended.view(shape)?, (dq, dk, dv), Attention::causal())?;
        let dy = self.linear_backward(layer.qkv, &before_attention.y, &dqkv)?;
        self.norm_backward(layer.attention_norm, before_attention, dy, dx)
    }

    /// The logits, the loss, and the way back. Gives the gradient of `x`.
    fn head(&mut self, x: &Buffer<bf16>, loss: &mut Buffer<f32>) -> Result<Buffer<bf16>> {
        let (stream, tokens, words) = (self.stream, self.tokens(), self.parameters.layout.words);
        let (vocabulary, padded) = (self.parameters.config.vocabulary, self.parameters.rounded(words)?.shape()[0]);
        let (mut dx, mut losses, mut dloss) =
            (stream.alloc(x.len())?, stream.alloc::<f32>(tokens)?, stream.alloc::<f32>(tokens)?);
        self.parameters.center_head(stream)?;
        stream.fill(1.0 / tokens as f32, &mut dloss)?;
        let mut room = stream.alloc::<bf16>(tokens.min(HEAD_TOKENS) * padded)?;
        for start in (0..tokens).step_by(HEAD_TOKENS) {
            let rows = HEAD_TOKENS.min(tokens - start);
            let (x, mut logits) = (self.rows(x)?.narrow(0, start, rows)?, room.view_at_mut(0, [rows, padded])?);
            stream.gemm(x, self.parameters.rounded(words)?.t(), logits.reborrow(), Gemm::default())?;
            // The padding's logits are 0, which is also their gradient.
            let classes = logits.reborrow().narrow(1, 0, vocabulary)?;
            let options = CrossEntropy::default().gradient(dloss.view_at(start, [rows])?, classes);
            stream.cross_entropy(
                InPlace,
                self.batch.targets.view_at(start, [rows])?,
                losses.view_at_mut(start, [rows])?,
                options,
            )?;
            let dx = self.rows_mut(&mut dx)?.narrow(0, start, rows)?;
            stream.gemm(logits.as_view(), self.parameters.rounded(words)?, dx, Gemm::default())?;
            let adding = Gemm::default().beta(f32::from(start > 0));
            stream.gemm(logits.as_view().t(), x, self.parameters.gradient(words)?, adding)?;
        }
        stream.reduce(Reduce::Mean, &losses, [0], loss)?;
        Ok(dx)
    }

    /// Normalizes the sum of a branch and the residual stream.
    fn norm(&self, norm: Affine, branch: &Buffer<bf16>, residual: Option<&Buffer<bf16>>) -> Result<Normed> {
        let Self { stream, parameters, .. } = self;
        let (mut x, mut y) = (stream.alloc(branch.len())?, stream.alloc(branch.len())?);
        let (mut means, mut scales) = (stream.alloc(self.tokens())?, stream.alloc(self.tokens())?);
        let mut options = Norm::new(parameters.config.eps).bias(parameters.weight(norm.bias)?);
        match residual {
            Some(residual) => options = options.add_before(self.rows(residual)?).save_sum(self.rows_mut(&mut x)?),
            None => stream.copy(branch, &mut x)?,
        }
        let options = options.save_means(&mut means).save_scales(&mut scales);
        stream.layer_norm(self.rows(branch)?, parameters.weight(norm.weight)?, self.rows_mut(&mut y)?, options)?;
        Ok(Normed { x, y, means, scales })
    }

    fn norm_backward(&mut self, norm: Affine, saved: Normed, dy: Buffer<bf16>, dx: &mut Buffer<bf16>) -> Result<()> {
        let (x, dy, dx) = (self.rows(&saved.x)?, self.rows(&dy)?, self.rows_mut(dx)?);
        let (weight, dweight, dbias) = self.parameters.of_norm(norm)?;
        let options = NormBackward::default().add_residual(InPlace).dweight(dweight).dbias(dbias);
        self.stream.layer_norm_backward(x, dy, weight, (&saved.means, &saved.scales), dx, options)
    }

    fn linear(&self, linear: Affine, x: &Buffer<bf16>) -> Result<Buffer<bf16>> {
        let (weight, bias) = (self.parameters.rounded(linear.weight)?, self.parameters.rounded(linear.bias)?);
        let mut y = self.activations(bias.len())?;
        self.stream.gemm(self.rows(x)?, weight, self.rows_mut(&mut y)?, Gemm::default().bias(bias))?;
        Ok(y)
    }

    /// Gives the gradient of `x`.
    fn linear_backward(&mut self, linear: Affine, x: &Buffer<bf16>, dy: &Buffer<bf16>) -> Result<Buffer<bf16>> {
        let (stream, mut dx) = (self.stream, self.stream.alloc(x.len())?);
        let (x, dy) = (self.rows(x)?, self.rows(dy)?);
        stream.reduce(Reduce::Sum, dy, [0], self.parameters.gradient(linear.bias)?)?;
        stream.gemm(x.t(), dy, self.parameters.gradient(linear.weight)?, Gemm::default())?;
        stream.gemm(dy, self.parameters.rounded(linear.weight)?.t(), self.rows_mut(&mut dx)?, Gemm::default())?;
        Ok(dx)
    }

    /// The same for a linear layer whose output went through dropout.
    fn branch_backward(
        &mut self,
        linear: Affine,
        x: &Buffer<bf16>,
        dy: &Buffer<bf16>,
        dropout: Dropout,
    ) -> Result<Buffer<bf16>> {
        if dropout.rate == 0.0 {
            return self.linear_backward(linear, x, dy);
        }
        let mut masked = self.stream.alloc(dy.len())?;
        self.stream.fuse(|e| {
            e.name("dropout_backward");
            e.write(&mut masked, self.drop_out(e, e.read(dy), dropout))
        })?;
        self.linear_backward(linear, x, &masked)
    }

    fn dropped(&self, mut x: Buffer<bf16>, dropout: Dropout) -> Result<Buffer<bf16>> {
        if dropout.rate > 0.0 {
            self.stream.fuse(|e| {
                e.name("dropout");
                e.update(&mut x, |x| self.drop_out(e, x, dropout)).map(drop)
            })?;
        }
        Ok(x)
    }

    /// Dropout, which is also its own gradient. A sequence gets the same mask whichever rank has it.
    fn drop_out<'e, 'f>(&self, e: Fusion<'e, 'f>, x: Expr<'e>, Dropout { rate, number }: Dropout) -> Expr<'e>
    where
        'a: 'f,
    {
        let (batch, config) = (self.batch, &self.parameters.config);
        if rate == 0.0 {
            return x;
        }
        let offset = ((e.read(&batch.step) + 1) << 32) + number as i64;
        let uniform = match batch.first * batch.shape[1] * config.width {
            // The same values, but faster: four neighbours are then known to share their rounds of Philox.
            0 => e.uniform(batch.seed, offset),
            first => e.apply(Operator::Uniform, [e.constant(batch.seed as i64), offset, e.index() + first as i64]),
        };
        uniform.ge(rate).select(x * (1.0 - rate).recip(), 0.0)
    }

    fn embedding_dropout(&self) -> Dropout {
        Dropout { rate: self.parameters.config.embedding_dropout, number: 0 }
    }

    fn residual_dropouts(&self, layer: usize) -> [Dropout; 2] {
        [1, 2].map(|number| Dropout { rate: self.parameters.config.residual_dropout, number: 2 * layer + number })
    }

    fn tokens(&self) -> usize {
        self.batch.tokens.len()
    }

    fn activations(&self, columns: usize) -> Result<Buffer<bf16>> {
        self.stream.alloc(self.tokens() * columns)
    }

    fn rows<'b>(&self, x: &'b Buffer<bf16>) -> Result<View<'b>> {
        x.view([self.tokens(), x.len() / self.tokens()])
    }

    fn rows_mut<'b>(&self, x: &'b mut Buffer<bf16>) -> Result<ViewMut<'b>> {
        x.view_mut([self.tokens(), x.len() / self.tokens()])
    }

    /// The shape that attention takes, for so many tensors side by side.
    fn by_head(&self, tensors: usize) -> [usize; 4] {
        let ([sequences, length], Config { width, heads, .. }) = (self.batch.shape, self.parameters.config);
        [sequences, length, tensors * heads, width / heads]
    }

    fn split_heads<'b>(&self, qkv: &'b Buffer<bf16>) -> Result<[View<'b>; 3]> {
        let (all, heads) = (qkv.view(self.by_head(3))?, self.parameters.config.heads);
        Ok([all.narrow(2, 0, heads)?, all.narrow(2, heads, heads)?, all.narrow(2, 2 * heads, heads)?])
    }
}

/// The derivative of GELU's tanh approximation, which is x · sigmoid(u) with u = √(8 / π) · (x + 0.044715 x³).
fn gelu_slope(x: Expr<'_>) -> Expr<'_> {
    const LINEAR: f32 = 1.595_769;
    const CUBIC: f32 = 0.044715 * LINEAR;
    let gate = (x * x.square().mul_add(CUBIC, LINEAR)).sigmoid();
    (x * x.square().mul_add(3.0 * CUBIC, LINEAR)).mul_add(gate * (1.0 - gate), gate)
}
