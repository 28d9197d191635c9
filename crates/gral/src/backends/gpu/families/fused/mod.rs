//! Fused expressions, whose kernels are written at run time.
//!
//! An expression and its kind of [`layout`] are [lowered](lower) to straight-line [`code`], which is printed as [`ptx`]
//! for CUDA, and as [`source`] in the portable dialect for the rest. Only the printing differs between backends.

mod code;
mod layout;
mod lower;
mod operators;
mod ptx;
mod source;
mod subroutine;

use std::collections::HashMap;
use std::sync::Arc;

use gral_kernels::Architecture;
use parking_lot::RwLock;

use self::layout::{LayoutKind, Piece};
use self::lower::{Parameter, Tiling, lower};
use crate::Result;
use crate::backend::{Expression, Instruction};
use crate::backends::gpu::{Arg, Card, Function, GROUP, Launch, LoadedModule, Queue, divisor};
use crate::error::unsupported;

const KERNEL: &str = "fused";
/// The bytes of arguments that every OpenCL device takes.
const OPENCL_ARGUMENT_BYTES: usize = 1024;
/// Two for each constant, and for each axis its divisor and a stride for each operand, with room to spare.
const MOST_WORDS: usize = 2 * Expression::MAX_CONSTANTS + 12 * Expression::MAX_OPERANDS;

/// What the code is printed as.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Language {
    /// For this compute capability and newer ones.
    Ptx(u32),
    Dialect,
}

impl Language {
    fn of(card: &Card) -> Result<Self> {
        let Architecture::Cuda(capability) = card.architecture else { return Ok(Self::Dialect) };
        let targets: &[u32] = if card.tuned { &[90, 80, 75] } else { &[75] };
        let target = targets.iter().find(|&&target| target <= capability);
        target.map(|&target| Self::Ptx(target)).ok_or_else(|| unsupported!("it needs compute capability 7.5 or newer"))
    }

    /// Whether its kernels wait for the one ahead, and so may start before that has ended.
    fn waits(self) -> bool {
        matches!(self, Self::Ptx(90..))
    }
}

/// A kernel on a device. The fields are in the order that they must be dropped in.
struct Compiled {
    function: Box<dyn Function>,
    _module: Box<dyn LoadedModule>,
    tiling: Tiling,
    parameters: Vec<Parameter>,
}

type ByInstructions = HashMap<Box<[Instruction]>, Arc<Compiled>>;

/// The kernels that one device has compiled. They stay loaded, since queued work and graphs may still run them.
#[derive(Default)]
pub(crate) struct FusedKernels(RwLock<HashMap<(Language, LayoutKind), ByInstructions>>);

impl FusedKernels {
    /// Takes no lock while it compiles. Of two threads that race, one's copy is dropped.
    fn get(&self, expression: &Expression, key: (Language, LayoutKind), queue: &Queue<'_>) -> Result<Arc<Compiled>> {
        if let Some(compiled) = self.0.read().get(&key).and_then(|known| known.get(expression.instructions())) {
            return Ok(compiled.clone());
        }
        let kernel = lower(expression, &key.1, key.0);
        let text = match key.0 {
            Language::Ptx(target) => ptx::print(&kernel, target),
            Language::Dialect => source::print(&kernel),
        };
        tracing::debug!(target: "gral::fused", "compiling\n{text}");
        let module = queue.table.load_text(&text).map_err(|error| error.during("compiling an expression"))?;
        let (function, tiling, parameters) = (module.function(KERNEL)?, kernel.tiling, kernel.parameters);
        let compiled = Arc::new(Compiled { function, _module: module, tiling, parameters });
        Ok(self.0.write().entry(key).or_default().entry(expression.instructions().into()).or_insert(compiled).clone())
    }

    /// # Safety
    ///
    /// As for [`Kernels::execute`](crate::backend::Kernels::execute).
    pub unsafe fn run(&self, expression: &Expression, queue: &Queue<'_>) -> Result<()> {
        let language = Language::of(&queue.card)?;
        let most_axes = if queue.card.is_opencl() { opencl_axes(expression) } else { usize::MAX };
        layout::for_each_piece(expression, most_axes, &|piece| {
            let kind = LayoutKind::of(expression, piece, &queue.card);
            queue.call.note_route(if kind.lanes > 1 { "fused/wide" } else { "fused/strided" });
            // SAFETY: the piece is a part of the op's operands, and the kernel is for its kind of layout.
            unsafe { self.get(expression, (language, kind), queue)?.launch(expression, piece, language, queue) }
        })
    }
}

/// How many axes OpenCL's arguments surely have room for. It is 2 or more, and under 8 only near every limit at once.
fn opencl_axes(expression: &Expression) -> usize {
    let operands = expression.operands().len();
    let fixed = 16 * operands + 8 * expression.constants().len() + 16;
    (OPENCL_ARGUMENT_BYTES - fixed) / (4 * (operands + 3))
}

impl Compiled {
    /// # Safety
    ///
    /// It was compiled for this expression and this piece's kind of layout, and the op may touch the piece.
    unsafe fn launch(
        &self,
        expression: &Expression,
        piece: &Piece,
        language: Language,
        queue: &Queue<'_>,
    ) -> Result<()> {
        let count = piece.count();
        let (body_threads, body) = self.tiling.body(count);
        let threads = body_threads + count - body;
        let mut words = [0u32; MOST_WORDS];
        for (word, &parameter) in words.iter_mut().zip(&self.parameters) {
            let half = |value: u64, half: u8| (value >> (32 * half)) as usize;
            *word = match parameter {
                Parameter::BodyThreads => body_threads,
                Parameter::Threads => threads,
                Parameter::TailShift => body - body_threads,
                Parameter::Len(axis) => piece.lens[usize::from(axis)],
                Parameter::Multiplier(axis) => divisor(piece.lens[usize::from(axis)]).multiplier as usize,
                Parameter::Shift(axis) => divisor(piece.lens[usize::from(axis)]).shift as usize,
                Parameter::Stride { axis, operand } => piece.strides[usize::from(axis)][usize::from(operand)],
                Parameter::FirstIndex(operand, which) => {
                    half(piece.memory[usize::from(operand)].map_or(0, |start| start.offset as u64), which)
                }
                Parameter::Constant(constant, which) => half(expression.constants()[usize::from(constant)], which),
            } as u32;
        }
        let mut args =
            [Arg::Bytes(bytemuck::cast_slice(&words[..self.parameters.len()])); 1 + Expression::MAX_OPERANDS];
        let mut count = 1;
        for (memory, _) in piece.memory.iter().zip(expression.accesses()).filter(|(_, access)| access.is_some()) {
            args[count] = Arg::Buffer(*memory);
            count += 1;
        }
        let group = queue.card.group(self.function.max_group().min(GROUP / 2));
        let grid = queue.card.flat_grid(threads.div_ceil(group as usize))?;
        let launch = Launch { dependent: language.waits(), ..Launch::new(grid, group) };
        // SAFETY: the arguments are in the kernel's order, and its threads reach each element of the piece once.
        unsafe { self.function.launch(queue.call.stream(), &launch, &args[..count]) }
    }
}
