//! Cross-entropy.

use super::check;
use crate::backend::CrossEntropyOp;
use crate::error::{ensure, invalid};
use crate::front::stream::Job;
use crate::{DType, Operand, Result, Stream, View, ViewMut};

/// Options of [`Stream::cross_entropy`].
#[derive(Debug, Default)]
#[must_use]
pub struct CrossEntropy<'a> {
    ignore: Option<i64>,
    gradient: Option<(View<'a>, ViewMut<'a>)>,
}

impl<'a> CrossEntropy<'a> {
    /// A row with this target gives zeros, whatever its logits are. By default every row counts.
    pub fn ignore(self, target: i64) -> Self {
        Self { ignore: Some(target), ..self }
    }

    /// Also writes `dlogits = dloss · (softmax − one-hot)`, of the logits' shape and type. `dloss` is f32, and
    /// broadcasts to the targets' shape.
    pub fn gradient(self, dloss: impl Into<View<'a>>, dlogits: impl Into<ViewMut<'a>>) -> Self {
        Self { gradient: Some((dloss.into(), dlogits.into())), ..self }
    }
}

impl Stream {
    /// Each row's `loss = −log_softmax(logits)[target]`, as f32, without storing any probability.
    ///
    /// The last axis of `logits` has the classes, and `targets` and `loss` have the others.
    /// [`InPlace`](crate::InPlace) means that the [gradient](CrossEntropy::gradient) overwrites the logits. A target
    /// that is no class gives zeros, and [`OutOfRange`](crate::ErrorKind::OutOfRange) from the next wait.
    pub fn cross_entropy<'a>(
        &'a self,
        logits: impl Into<Operand<'a>>,
        targets: impl Into<View<'a>>,
        loss: impl Into<ViewMut<'a>>,
        options: CrossEntropy<'a>,
    ) -> Result<()> {
        self.job("cross_entropy", |job| cross_entropy(job, logits.into(), targets.into(), loss.into(), options))
    }
}

fn cross_entropy<'a>(
    job: &mut Job<'a>,
    logits: Operand<'a>,
    targets: View<'a>,
    loss: ViewMut<'a>,
    options: CrossEntropy<'a>,
) -> Result<()> {
    let (dloss, dlogits) = options.gradient.unzip();
    let (dloss, dlogits) = (job.read_optional(dloss)?, job.write_optional(dlogits)?);
    let (targets, loss) = (job.read(targets)?, job.write(loss)?);
    ensure!(dlogits.is_some() || !matches!(logits, Operand::InPlace), "the logits can be in place only in a gradient");
    let logits = job.operand(logits, &dlogits.unwrap_or(loss))?;

    check::float("logits", &logits)?;
    let (&classes, rows) = logits.shape().split_last().ok_or_else(|| invalid!("the logits have no axis of classes"))?;
    check::index("targets", &targets)?;
    check::is("targets", &targets, targets.dtype, rows)?;
    check::is("loss", &loss, DType::F32, rows)?;
    dlogits.iter().try_for_each(|dlogits| check::like("dlogits", dlogits, &logits))?;
    dloss.iter().try_for_each(|dloss| check::dtype("dloss", dloss, DType::F32))?;
    let dloss = dloss.map(|dloss| dloss.broadcast(rows)).transpose()?;
    if loss.is_empty() {
        return Ok(());
    }
    ensure!(classes > 0, "the logits are {logits}, and must have a class");
    let (ignores, ignore) = (options.ignore.is_some(), options.ignore.unwrap_or(0));
    // SAFETY: the shapes and types are checked, the outputs came from `write`, and the logits are one or apart.
    unsafe { job.submit(CrossEntropyOp { ignores, ignore, logits, targets, dloss, loss, dlogits }) }
}
