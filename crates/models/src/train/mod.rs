//! Fine-tunes GPT-2, in bf16 with f32 weights. `docs/training.md` describes it.
//!
//! `network.rs` has the forward and backward passes, and `optimizer.rs` the update. This file makes one graph of them.

mod config;
mod corpus;
mod network;
mod optimizer;
mod parameters;
mod ranks;
mod save;

use anyhow::{Context, Result, ensure};
use gral::collective::{Communicator, Operation};
use gral::{Buffer, Graph, InPlace, Reduce, Stream};

pub use self::config::Config;
pub use self::corpus::Corpus;
use self::network::{Batch, Pass};
use self::optimizer::AdamW;
pub use self::parameters::Parameters;
pub use self::ranks::Ranks;
pub use self::save::Output;

/// What a run does, beside its model and its text.
#[derive(Clone, Copy)]
pub struct Recipe {
    /// Sequences in a step, over all ranks.
    pub batch: usize,
    /// Tokens in a sequence.
    pub length: usize,
    /// Steps in all.
    pub steps: usize,
    /// At the first step. It falls evenly, to reach 0 after the last.
    pub learning_rate: f32,
    /// Of the matrices.
    pub weight_decay: f32,
    /// Chooses the sequences and the dropout masks.
    pub seed: u64,
}

/// A model in training, with the graph of one step.
pub struct Trainer<'a> {
    stream: &'a Stream,
    recipe: Recipe,
    parameters: Parameters,
    optimizer: AdamW,
    batch: Batch,
    loss: Buffer<f32>,
    graph: Graph,
}

impl<'a> Trainer<'a> {
    /// Captures a step. With a communicator, this rank takes its share of each batch.
    pub fn new(
        stream: &'a Stream,
        mut parameters: Parameters,
        recipe: Recipe,
        ranks: Option<&Communicator>,
    ) -> Result<Self> {
        let (rank, size) = ranks.map_or((0, 1), |ranks| (ranks.rank(), ranks.size()));
        let sequences = recipe.batch / size;
        let batch = Batch::new(stream, rank * sequences, [sequences, recipe.length], recipe.seed)?;
        let (mut optimizer, mut loss) = (AdamW::new(stream, &parameters)?, stream.alloc(1)?);
        let graph = stream.capture(|stream| {
            Pass { stream, parameters: &mut parameters, batch: &batch }.run(&mut loss)?;
            if let Some(ranks) = ranks {
                let average = |values| Operation::all_reduce(Reduce::Mean, InPlace, values);
                ranks.group(stream, [average(&mut parameters.gradients), average(&mut loss)])?;
            }
            optimizer.update(stream, &mut parameters, recipe.weight_decay)
        });
        let graph = graph.context("cannot prepare a step of this --batch and --length")?;
        Ok(Self { stream, recipe, parameters, optimizer, batch, loss, graph })
    }

    /// Takes step number `step`, from 0, and gives the loss before it.
    pub fn step(&mut self, corpus: &Corpus, step: usize) -> Result<f32> {
        let Recipe { batch, steps, learning_rate, .. } = self.recipe;
        self.batch.draw(self.stream, corpus, step, step * batch)?;
        self.optimizer.prepare(self.stream, step, learning_rate * (1.0 - step as f32 / steps as f32))?;
        self.stream.replay(&self.graph)?;
        let (loss, squares) = (self.stream.download(&self.loss)?[0], self.stream.download(&self.optimizer.squares)?[0]);
        ensure!(
            loss.is_finite() && squares.is_finite(),
            "the loss or its gradient is not finite at step {}: check the weights, or lower --learning-rate",
            step + 1
        );
        Ok(loss)
    }

    /// The weights as they now are.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }
}
