//! Sentence embeddings from a BERT, pooled as sentence-transformers does it.

mod config;
mod network;

use anyhow::{Context, Result, anyhow, ensure};
use gral::{Binary, Gemm, InPlace, Reduce, Stream, Unary};
use tokenizers::TruncationParams;
use tokenizers::normalizers::{Lowercase, Sequence};

use crate::files::Folder;
use crate::text::{Encoder, TokenizerFiles, check_tokens};
use crate::weights::Weights;
use config::{Config, Pipeline, Pooling};
use network::Network;

/// The most tokens in a batch, padding included, which bounds the memory for activations.
const BATCH_TOKENS: usize = 8192;
/// PyTorch's `normalize` divides by no less.
const MIN_NORM: f32 = 1e-12;

/// A text as the model sees it.
pub struct Tokenized {
    /// With the special tokens.
    pub tokens: Vec<u32>,
    /// Whether the text was longer than the model takes.
    pub was_cut: bool,
}

/// A model on a device, with its tokenizer.
pub struct Embedder {
    encoder: Encoder,
    /// How many of a text's first tokens the pooling leaves out.
    unpooled: usize,
    pipeline: Pipeline,
    network: Network,
}

impl Embedder {
    /// Reads a model and uploads its weights.
    pub fn open(stream: &Stream, folder: &Folder) -> Result<Self> {
        let open = || -> Result<Self> {
            let config = Config::read(folder)?;
            let files = TokenizerFiles::read(&folder.file("tokenizer.json")?, folder)?;
            let pipeline = Pipeline::read(folder, &config, &files.config)?;
            let TokenizerFiles { mut encoder, truncation_side: direction, .. } = files;
            let truncation = TruncationParams { max_length: pipeline.max_tokens, direction, ..Default::default() };
            encoder.inner.with_truncation(Some(truncation)).map_err(|error| anyhow!(error))?;
            if pipeline.lower_case {
                let steps = [Lowercase.into()].into_iter().chain(encoder.inner.get_normalizer().cloned()).collect();
                encoder.inner.with_normalizer(Some(Sequence::new(steps)));
            }
            let mut unpooled = 0;
            if !pipeline.pools_prompt && !pipeline.prompt.is_empty() {
                // The token that closes the prompt when it is alone is not part of it.
                let prompt = encoder.encode(&pipeline.prompt, None, true)?;
                unpooled = prompt.len() - usize::from(prompt.get_special_tokens_mask().last() == Some(&1));
            }
            let network = Network::upload(stream, config, &Weights::from_folder(folder)?)?;
            Ok(Self { encoder, unpooled, pipeline, network })
        };
        open().with_context(|| format!("cannot run {folder}"))
    }

    /// Splits a text into as many tokens as the model takes.
    pub fn tokenize(&self, text: &str) -> Result<Tokenized> {
        let encoding = self.encoder.encode(&format!("{}{text}", self.pipeline.prompt), None, true)?;
        ensure!(encoding.len() > self.unpooled, "the text has no tokens");
        check_tokens(encoding.get_ids(), self.network.config.vocabulary)?;
        Ok(Tokenized { tokens: encoding.get_ids().into(), was_cut: !encoding.get_overflowing().is_empty() })
    }

    /// One vector for each text. The texts run in padded batches, longest first so that little is padding.
    pub fn embed(&self, stream: &Stream, texts: &[Tokenized]) -> Result<Vec<Vec<f32>>> {
        let mut order: Vec<usize> = (0..texts.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(texts[index].tokens.len()));
        let mut embeddings = vec![Vec::new(); texts.len()];
        let mut waiting = &order[..];
        while let Some(&longest) = waiting.first() {
            let width = texts[longest].tokens.len().max(1);
            let (batch, rest) = waiting.split_at((BATCH_TOKENS / width).clamp(1, waiting.len()));
            let tokens: Vec<_> = batch.iter().map(|&index| &texts[index].tokens[..]).collect();
            let rows = self.embed_batch(stream, &tokens, width)?;
            for (&index, row) in batch.iter().zip(rows.chunks(self.network.config.hidden)) {
                embeddings[index] = row[..self.pipeline.dimensions].into();
            }
            waiting = rest;
        }
        Ok(embeddings)
    }

    fn embed_batch(&self, stream: &Stream, texts: &[&[u32]], width: usize) -> gral::Result<Vec<f32>> {
        let (batch, hidden) = (texts.len(), self.network.config.hidden);
        let mut tokens = vec![0; batch * width];
        // Each token's share in its text's vector. Padding has none.
        let mut shares = vec![0.0f32; batch * width];
        for (row, text) in texts.iter().enumerate() {
            tokens[row * width..][..text.len()].copy_from_slice(text);
            let pooled = if self.pipeline.pooling == Pooling::Mean { text.len() - self.unpooled } else { 1 };
            shares[row * width + self.unpooled..][..pooled].fill(1.0 / pooled as f32);
        }
        let lengths = stream.upload(&texts.iter().map(|text| text.len() as u32).collect::<Vec<_>>())?;
        let states = self.network.forward(stream, stream.upload(&tokens)?.view([batch, width])?, &lengths)?;

        let shares = stream.upload(&shares)?;
        let mut pooled = stream.alloc::<f32>(batch * hidden)?;
        let (shares, states) = (shares.view([batch, 1, width])?, states.view([batch, width, hidden])?);
        stream.gemm(shares, states, pooled.view_mut([batch, 1, hidden])?, Gemm::default())?;
        if self.pipeline.normalize {
            let (mut squares, mut norms) = (stream.alloc::<f32>(batch * hidden)?, stream.alloc::<f32>(batch)?);
            stream.unary(Unary::Square, &pooled, &mut squares)?;
            stream.reduce(Reduce::Sum, squares.view([batch, hidden])?, [1], &mut norms)?;
            stream.unary(Unary::Sqrt, InPlace, &mut norms)?;
            stream.binary(Binary::Maximum, InPlace, MIN_NORM, &mut norms)?;
            stream.binary(Binary::Div, InPlace, norms.view([batch, 1])?, pooled.view_mut([batch, hidden])?)?;
        }
        stream.download(&pooled)
    }
}
