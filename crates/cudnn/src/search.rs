//! Tries plans on memory of its own.

use std::time::Duration;

use gral_cuda::{Buffer, Event, FloatType, Graph, MemoryKind, Stream};

use crate::plan::{no_engine, unless_unfit};
use crate::{Convolution, Error, ErrorKind, Handle, Operands, Plan, Result};

/// The most engines that a search tries.
const CANDIDATES: usize = 40;
/// What a trial reads of an output: enough to reach past any padding.
const SAMPLE_BYTES: usize = 1 << 20;

impl Handle {
    /// Times the plans that `convolution` allows, and returns the fastest. It runs them on a stream and on memory of
    /// its own, so it works during a capture too. Other work on the device blurs the times. Engines that must be
    /// compiled first are left out, since each would take a second.
    pub fn search(&mut self, convolution: &Convolution) -> Result<Plan> {
        self.aside(|handle| handle.fastest(convolution))
    }

    fn fastest(&mut self, convolution: &Convolution) -> Result<Plan> {
        let stream = self.stream().clone();
        let mut bench = Bench::new(&stream, convolution)?;
        let mut best: Option<(Duration, Plan)> = None;
        for engine in self.engines(convolution)?.into_iter().filter(|engine| !engine.compiles).take(CANDIDATES) {
            let Some(plan) = self.build(engine, convolution)? else { continue };
            if !bench.works(self, &plan)? {
                continue;
            }
            // SAFETY: the stream is this search's own, and the bench and the plan outlive the runs.
            let Some(took) = unless_unfit(unsafe { time(&stream, || bench.run(self, &plan)) })? else { continue };
            if best.as_ref().is_none_or(|best| took < best.0) {
                best = Some((took, plan));
            }
        }
        best.map(|best| best.1).ok_or_else(|| no_engine(convolution))
    }
}

/// The device's time for the work that `queue` queues on `stream`, as [`Handle::search`] measures it.
///
/// The work is captured and replayed, since the host takes longer to queue a small convolution than it takes to run.
///
/// # Safety
///
/// Nothing else uses the stream meanwhile, and the work may be run several times until this returns.
#[doc(hidden)]
pub unsafe fn time<E: From<Error>>(stream: &Stream, queue: impl FnOnce() -> Result<(), E>) -> Result<Duration, E> {
    // SAFETY: by the caller's word.
    let graph = unsafe { Graph::capture(stream, queue) }?;
    let (start, end) = (Event::timed(stream.context())?, Event::timed(stream.context())?);
    let measure = |runs: u32| {
        stream.record(&start)?;
        // SAFETY: by the caller's word, and the runs have ended when this returns.
        let queued = (0..runs).try_for_each(|_| unsafe { graph.launch(stream) }).and_then(|()| stream.record(&end));
        queued.and(stream.synchronize())?;
        Ok::<_, Error>(end.elapsed_since(&start)? / runs)
    };
    // The first run uploads the graph. What is slow even so needs no closer look.
    let first = measure(1)?;
    Ok(if first > Duration::from_millis(1) { first } else { first.min(measure(6)?) })
}

/// Tensors for one convolution.
pub(crate) struct Bench {
    inputs: [Buffer<u8>; 2],
    bias: Option<Buffer<u8>>,
    residual: Option<Buffer<u8>>,
    output: Buffer<u8>,
    workspace: Buffer<u8>,
}

impl Bench {
    pub fn new(stream: &Stream, convolution: &Convolution) -> Result<Self> {
        let shapes = convolution.shapes()?;
        let bytes = |count| Buffer::new(stream.context(), MemoryKind::Device, count);
        let tensor = |shape: [usize; 4]| bytes(shape.iter().product::<usize>() * convolution.float.size());
        let mut bench = Self {
            inputs: [tensor(shapes.inputs[0])?, tensor(shapes.inputs[1])?],
            bias: convolution.bias.then(|| tensor(shapes.bias)).transpose()?,
            residual: convolution.residual.then(|| tensor(shapes.output)).transpose()?,
            output: tensor(shapes.output)?,
            workspace: bytes(0)?,
        };
        if convolution.relu {
            // With every bit set, each float type is a NaN.
            stream.set(bench.bias.as_mut().or(bench.residual.as_mut()).unwrap_or(&mut bench.inputs[1]), 0xFF)?;
        } else {
            // In each float type these are a huge negative number and a huge positive one, whose product is −∞.
            stream.set(&mut bench.inputs[0], 0xFB)?;
            // A transform of unequal ones has both signs, so Winograd's method and an FFT give NaN.
            let uneven: Vec<u8> =
                (0..bench.inputs[0].len().min(SAMPLE_BYTES)).map(|i| 0xFA + (i.count_ones() % 2) as u8).collect();
            stream.upload(bench.inputs[0].slice_mut(..uneven.len())?, &uneven)?;
            stream.set(&mut bench.inputs[1], 0x7B)?;
        }
        Ok(bench)
    }

    /// Whether `plan` finds its workspace, runs, and keeps a NaN through its ReLU, or else a −∞. That must
    /// not become NaN, unless any algorithm is allowed.
    pub fn works(&mut self, handle: &mut Handle, plan: &Plan) -> Result<bool> {
        let stream = handle.stream().clone();
        if self.workspace.len() < plan.workspace_bytes() {
            match Buffer::new(stream.context(), MemoryKind::Device, plan.workspace_bytes()) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(false),
                workspace => self.workspace = workspace?,
            }
        }
        let ran = self.run(handle, plan);
        stream.synchronize()?;
        if unless_unfit(ran)?.is_none() {
            return Ok(false);
        }
        let Convolution { float, bias, residual, relu, any_algorithm, .. } = plan.convolution;
        if !(relu && (bias || residual)) && plan.convolution.misses_input()? {
            return Ok(true);
        }
        let mut sample = vec![0; self.output.len().min(SAMPLE_BYTES)];
        let len = sample.len();
        stream.download(&mut sample, self.output.slice(..len)?)?;
        let infinity = match float {
            FloatType::F16 => 0x7C00,
            FloatType::BF16 => 0x7F80,
            _ => f32::INFINITY.to_bits(),
        };
        // Without their signs, floats are in the order of their bits, and every NaN is above infinity.
        let bits = |element: &[u8]| element.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
        let largest = sample.chunks(float.size()).map(|element| bits(element) % (1 << (8 * float.size() - 1))).max();
        Ok(if largest > Some(infinity) { relu || any_algorithm } else { largest == Some(infinity) && !relu })
    }

    /// Queues `plan`, whose workspace [`works`](Self::works) has made. The stream is waited for before `self` changes.
    fn run(&self, handle: &mut Handle, plan: &Plan) -> Result<()> {
        let operands = Operands::new(self.inputs[0].address(), self.inputs[1].address())
            .bias(self.bias.as_ref().map(Buffer::address))
            .residual(self.residual.as_ref().map(Buffer::address));
        // SAFETY: the buffers have the plan's sizes, and are used on this stream alone.
        unsafe { handle.execute_raw(plan, operands, self.output.address(), self.workspace.address()) }
    }
}
