//! Draws tokens from logits.

use super::check;
use crate::backend::{Input, SampleOp};
use crate::error::{ensure, invalid};
use crate::front::stream::Job;
use crate::{DType, Operand, Result, Scalar, Stream, View, ViewMut};

/// Options of [`Stream::sample`]. Each is a number, or a tensor with a value for each row, which a graph can change.
///
/// The cuts apply in the order `top_k`, `top_p`, `min_p`. None of them splits a tie or drops the likeliest tokens.
#[derive(Debug)]
#[must_use]
pub struct Sample<'a> {
    temperature: Operand<'a>,
    top_k: Operand<'a>,
    top_p: Operand<'a>,
    min_p: Operand<'a>,
}

impl Default for Sample<'_> {
    fn default() -> Self {
        Self { temperature: 1.0.into(), top_k: 0.into(), top_p: 1.0.into(), min_p: 0.0.into() }
    }
}

impl<'a> Sample<'a> {
    /// Divides the logits, in f32. With 0 the token is the first of the greatest logits. The default is 1.
    pub fn temperature(self, temperature: impl Into<Operand<'a>>) -> Self {
        Self { temperature: temperature.into(), ..self }
    }

    /// Keeps the tokens whose logit is at least the k-th greatest. It is of an index type. 0, the default, keeps all,
    /// as a negative count does.
    pub fn top_k(self, top_k: impl Into<Operand<'a>>) -> Self {
        Self { top_k: top_k.into(), ..self }
    }

    /// Keeps a token if the strictly likelier ones have less than this share of what `top_k` kept. It is f32. 1, the
    /// default, keeps all.
    pub fn top_p(self, top_p: impl Into<Operand<'a>>) -> Self {
        Self { top_p: top_p.into(), ..self }
    }

    /// Keeps a token if it is at least this times as likely as the likeliest. It is f32. 0, the default, keeps all.
    pub fn min_p(self, min_p: impl Into<Operand<'a>>) -> Self {
        Self { min_p: min_p.into(), ..self }
    }
}

/// A setting of each of `rows` rows. `is_count` tells `top_k` from those that are f32.
fn setting<'a>(job: &mut Job<'a>, name: &str, value: Operand<'a>, rows: usize, is_count: bool) -> Result<Input> {
    match value {
        Operand::View(view) => {
            let tensor = job.read(view)?;
            if is_count { check::index(name, &tensor) } else { check::dtype(name, &tensor, DType::F32) }?;
            ensure!(tensor.rank() <= 1 && [1, rows].contains(&tensor.len()), "{name} is {tensor}, for {rows} rows");
            tensor.broadcast(&[rows]).map(Input::Tensor)
        }
        Operand::Scalar(Scalar::Float(value)) if is_count => {
            Err(invalid!("{name} is {value:?}, and must be an integer"))
        }
        Operand::Scalar(Scalar::Float(value)) if value.is_nan() => Err(invalid!("{name} is NaN")),
        Operand::Scalar(number) => Ok(Input::Scalar(number)),
        Operand::InPlace => Err(invalid!("{name} cannot be the output")),
    }
}

impl Stream {
    /// Draws a token from the softmax of each row of `logits`, which is `[rows, vocabulary]` or one row.
    ///
    /// `uniform` has an f32 in [0, 1) for each row, and `y`, of an index type, gets the first token that is kept whose
    /// running sum of probabilities is above it. A row's token depends on that row's inputs alone.
    ///
    /// A row with a NaN or +inf, no finite logit, a negative temperature or a setting that is NaN gives token 0. The next
    /// wait then gives [`OutOfRange`](crate::ErrorKind::OutOfRange), with such a row as its
    /// [sequence](crate::Error::sequence).
    ///
    /// ```
    /// # fn main() -> gral::Result<()> {
    /// # let stream = gral::Device::best()?.stream()?;
    /// let logits = stream.upload(&[2.0f32, -1.0, 2.0, 0.0])?;
    /// let (uniform, mut token) = (stream.upload(&[0.75f32])?, stream.alloc::<u32>(1)?);
    /// stream.sample(&logits, &uniform, &mut token, gral::Sample::default().temperature(0.7).top_k(2))?;
    /// assert_eq!(stream.download(&token)?, [2]);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "multinomial", alias = "nucleus")]
    pub fn sample<'a>(
        &'a self,
        logits: impl Into<View<'a>>,
        uniform: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
        options: Sample<'a>,
    ) -> Result<()> {
        self.job("sample", |job| {
            let (logits, uniform, y) = (job.read(logits)?, job.read(uniform)?, job.write(y)?);
            check::float("logits", &logits)?;
            ensure!(matches!(logits.rank(), 1 | 2), "logits is {logits}, and must have the axes [rows, vocabulary]");
            let [rows, vocabulary] = logits.dims();
            ensure!(vocabulary > 0, "logits is {logits}, which has no token to draw");
            ensure!(vocabulary <= 1 << 24, "logits is {logits}, and a vocabulary has at most 2²⁴ tokens");
            check::dtype("uniform", &uniform, DType::F32)?;
            check::index("y", &y)?;
            for (name, tensor) in [("uniform", &uniform), ("y", &y)] {
                ensure!(tensor.rank() <= 1 && tensor.len() == rows, "{name} is {tensor}, for {rows} rows");
            }
            if let Operand::Scalar(temperature) = options.temperature {
                ensure!(temperature.to_f32() >= 0.0, "temperature is {}, and must be 0 or more", temperature.to_f32());
            }
            let op = SampleOp {
                logits: logits.with_rank(2),
                uniform: uniform.with_rank(1),
                temperature: setting(job, "temperature", options.temperature, rows, false)?,
                top_k: setting(job, "top_k", options.top_k, rows, true)?,
                top_p: setting(job, "top_p", options.top_p, rows, false)?,
                min_p: setting(job, "min_p", options.min_p, rows, false)?,
                y: y.with_rank(1),
            };
            // SAFETY: the shapes and types are checked.
            if rows == 0 { Ok(()) } else { unsafe { job.submit(op) } }
        })
    }
}
