//! Elementwise arithmetic: float functions in the `map` kernels, and all that involves integers in `general`.

use bytemuck::{NoUninit, Pod, Zeroable};
use gral_kernels::index;

use super::layout::{ANY_RANK, Batched, Layout, Operands, WIDE_RANK};
use super::{Arg, Queue, args, type_code};
use crate::backend::{
    ActivationBackwardOp, ActivationOp, AxpbyOp, BinaryOp, CompareOp, Input, Memory, Outcome, SelectOp, Tensor, UnaryOp,
};
use crate::{Activation, Binary, Compare, DType, Result, Scalar, Unary};

const MAP_CHUNKS: [Batched; 3] = [
    Batched::new(&index::MAP_F32, "map_chunks", "CHUNKS"),
    Batched::new(&index::MAP_F16, "map_chunks", "CHUNKS"),
    Batched::new(&index::MAP_BF16, "map_chunks", "CHUNKS"),
];
const MAP_GATHERED: Batched = Batched::new(&index::MAP_GATHERED, "map_gathered", "CHUNKS");
const MAP_STRIDED: Batched = Batched::new(&index::MAP_STRIDED, "map_strided", "WIDTH");
const GENERAL: Batched = Batched::new(&index::GENERAL, "general", "ITEMS");

/// Fewer elements than this are not worth a second launch for the last rows.
const WORTH_GATHERING: usize = 1 << 12;

/// In the order of `functions.h`.
#[derive(Clone, Copy)]
#[rustfmt::skip]
enum Function {
    Add, Sub, Mul, Div, Pow, Maximum, Minimum, Swiglu, TanhPrime, Axpby,
    Exp, Log, Sqrt, Rsqrt, Sin, Cos, Tanh, Abs, Neg, Reciprocal, Square, Sign, Floor, Ceil, Round, Erf,
    Silu, Gelu, GeluTanh, Sigmoid, ClippedRelu, Elu,
    SigmoidBackward, TanhBackward, ReluBackward, ClippedReluBackward, EluBackward,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FunctionParams {
    code: u32,
    numbers: [f32; 2],
    parameters: [f32; 2],
}

/// `Chunks` of `map_chunks.h`. Each argument of a launch costs the host time, so these are one.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct ChunksParams {
    forms: [u32; 2],
    is_passing: u32,
    function: FunctionParams,
    layout: Layout<WIDE_RANK>,
}

/// In the order of `general.h`.
#[derive(Clone, Copy)]
#[rustfmt::skip]
pub(super) enum General { Copy, Cast, Select, Compare, Add, Sub, Mul, Div, Maximum, Minimum }

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GeneralParams {
    numbers: [u64; 2],
    input_types: [u32; 2],
    y_type: u32,
    code: u32,
    orderings: u32,
    unused: u32,
}

/// An [`Input`] by reference, since a tensor is large.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Tensor(&'a Tensor),
    Number(Scalar),
}

/// The second input of a function that has only one.
pub(super) const UNUSED: Source<'static> = Source::Number(Scalar::Int(0));

impl<'a> Source<'a> {
    fn of(input: &'a Input) -> Self {
        match input {
            Input::Tensor(tensor) => Self::Tensor(tensor),
            Input::Scalar(number) => Self::Number(*number),
        }
    }

    fn tensor(self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    fn number(self) -> Scalar {
        if let Self::Number(number) = self { number } else { Scalar::Int(0) }
    }
}

unsafe fn map(
    queue: &Queue<'_>,
    function: Function,
    parameters: [f32; 2],
    [a, b]: [Source<'_>; 2],
    y: &Tensor,
) -> Result<Outcome> {
    let params =
        FunctionParams { code: function as u32, numbers: [a.number().to_f32(), b.number().to_f32()], parameters };
    let launch_chunks = |memory: [Option<Memory>; 3], repeated: [bool; 2], layout: Layout<WIDE_RANK>| {
        // `IN_CHUNKS`, `REPEATED` or `NUMBER`.
        let form = |input: usize| memory[1 + input].map_or(2, |_| u32::from(repeated[input]));
        let is_passing = queue.exceeds_cache(16 * layout.count as usize).into();
        let op = ChunksParams { forms: [form(0), form(1)], is_passing, function: params, layout };
        let args = args![memory[0], memory[1], memory[2], Arg::of(&op)];
        // SAFETY: the layout reaches exactly the operands' elements, in runs that were checked to be aligned.
        unsafe { MAP_CHUNKS[type_code(y.dtype) as usize].launch(queue, layout.count as usize, args) }
    };
    let (a, b) = (a.tensor(), b.tensor());
    if let Some(layout) = Layout::of_chunks(queue, y, [a, b]) {
        return launch_chunks([Some(y.memory), a.map(|a| a.memory), b.map(|b| b.memory)], [false; 2], layout);
    }
    let in_chunks = |runs: &Operands| {
        let ([y, a, b, _], strides) = (runs.memory, runs.strides[0]);
        launch_chunks([y, a, b], [strides[1] == 0, strides[2] == 0], runs.layout())
    };
    let strided = |piece: &Operands| {
        let ([y_memory, a, b, _], layout) = (piece.memory, piece.blocked().layout::<ANY_RANK>());
        // SAFETY: the layout reaches exactly the operands' elements.
        unsafe {
            MAP_STRIDED.launch(queue, piece.count(), args![y_memory, a, b, y.dtype, Arg::of(&params), Arg::of(&layout)])
        }
    };
    // With an access for each element, 16-bit floats would keep too few bytes in flight.
    let lanes = 16 / y.dtype.size();
    let uneven = |piece: &Operands| {
        let dense = piece.dense_operands(queue).filter(|_| y.dtype != DType::F32 && piece.rank <= WIDE_RANK);
        let [runs, rest] = piece.whole_runs(lanes);
        let Some(dense) = dense.filter(|_| runs.count() >= WORTH_GATHERING) else { return strided(piece) };
        if rest.count() > 0 {
            let _ = strided(&rest)?;
        }
        let ([y_memory, a, b, _], layout) = (runs.memory, runs.layout::<WIDE_RANK>());
        let args =
            args![y_memory, a, b, dense[1], dense[2], y.dtype == DType::BF16, Arg::of(&params), Arg::of(&layout)];
        // SAFETY: the dense operands are whole, aligned chunks, and the layout reaches exactly the others' elements.
        unsafe { MAP_GATHERED.launch(queue, runs.count() / lanes, args) }
    };
    Operands::new(y, [a, b, None]).split(queue, (lanes, true), &in_chunks, &uneven)
}

/// One op of the `general` kernel.
pub(super) struct GeneralOp<'a> {
    pub code: General,
    pub inputs: [Source<'a>; 2],
    /// What the inputs that are numbers are passed as.
    pub number_type: DType,
    pub condition: Option<&'a Tensor>,
    pub orderings: u32,
}

impl<'a> GeneralOp<'a> {
    pub fn new(code: General, inputs: [Source<'a>; 2], number_type: DType) -> Self {
        Self { code, inputs, number_type, condition: None, orderings: 0 }
    }

    pub unsafe fn launch(&self, queue: &Queue<'_>, y: &Tensor) -> Result<Outcome> {
        let tensors = self.inputs.map(Source::tensor);
        let params = GeneralParams {
            numbers: self.inputs.map(|input| input.number().to_bits(self.number_type)),
            input_types: tensors.map(|tensor| type_code(tensor.map_or(self.number_type, |tensor| tensor.dtype))),
            y_type: type_code(y.dtype),
            code: self.code as u32,
            orderings: self.orderings,
            unused: 0,
        };
        Operands::new(y, [tensors[0], tensors[1], self.condition]).for_each_piece(&mut |piece| {
            let ([y, a, b, condition], layout) = (piece.memory, piece.blocked().layout::<ANY_RANK>());
            // SAFETY: the layout reaches exactly the operands' elements.
            unsafe {
                GENERAL.launch(queue, piece.count(), args![y, a, b, condition, Arg::of(&params), Arg::of(&layout)])
            }
        })
    }
}

/// Turns each listed variant of one enum into the variant of the same name in another.
macro_rules! same_name {
    ($value:expr, $from:ident => $to:ident: $($variant:ident)*, $($other:pat => $result:expr)?) => {
        match $value {
            $($from::$variant => $to::$variant,)*
            $($other => $result,)?
        }
    };
}

pub(super) unsafe fn unary(queue: &Queue<'_>, op: &UnaryOp) -> Result<Outcome> {
    let function = same_name!(op.function, Unary => Function:
        Exp Log Sqrt Rsqrt Sin Cos Tanh Abs Neg Reciprocal Square Sign Floor Ceil Round Erf Silu Gelu GeluTanh,);
    // SAFETY: the tensors are the op's.
    unsafe { map(queue, function, [0.0; 2], [Source::Tensor(&op.x), UNUSED], &op.y) }
}

pub(super) unsafe fn binary(queue: &Queue<'_>, op: &BinaryOp) -> Result<Outcome> {
    let inputs = [Source::of(&op.a), Source::of(&op.b)];
    if op.y.dtype.is_float() {
        let function =
            same_name!(op.function, Binary => Function: Add Sub Mul Div Pow Maximum Minimum Swiglu TanhPrime,);
        // SAFETY: the tensors are the op's.
        return unsafe { map(queue, function, [0.0; 2], inputs, &op.y) };
    }
    let code =
        same_name!(op.function, Binary => General: Add Sub Mul Div Maximum Minimum, _ => return Ok(Outcome::Declined));
    // SAFETY: the tensors are the op's.
    unsafe { GeneralOp::new(code, inputs, op.y.dtype).launch(queue, &op.y) }
}

pub(super) unsafe fn compare(queue: &Queue<'_>, op: &CompareOp) -> Result<Outcome> {
    let [less, equal, greater, unordered] = [1, 2, 4, 8];
    let orderings = match op.function {
        Compare::Eq => equal,
        Compare::Ne => less | greater | unordered,
        Compare::Lt => less,
        Compare::Le => less | equal,
        Compare::Gt => greater,
        Compare::Ge => greater | equal,
    };
    let inputs = [Source::of(&op.a), Source::of(&op.b)];
    let is_float = inputs.into_iter().filter_map(Source::tensor).any(|tensor| tensor.dtype.is_float());
    let number_type = if is_float { DType::F32 } else { DType::I64 };
    // SAFETY: the tensors are the op's.
    unsafe { GeneralOp { orderings, ..GeneralOp::new(General::Compare, inputs, number_type) }.launch(queue, &op.y) }
}

pub(super) unsafe fn select(queue: &Queue<'_>, op: &SelectOp) -> Result<Outcome> {
    let plain = GeneralOp::new(General::Select, [Source::of(&op.a), Source::of(&op.b)], op.y.dtype);
    // SAFETY: the tensors are the op's.
    unsafe { GeneralOp { condition: Some(&op.condition), ..plain }.launch(queue, &op.y) }
}

pub(super) unsafe fn axpby(queue: &Queue<'_>, op: &AxpbyOp) -> Result<Outcome> {
    let (function, b) = if op.beta == 0.0 {
        (Function::Mul, Source::Number(op.alpha.into()))
    } else {
        (Function::Axpby, Source::Tensor(&op.y))
    };
    // SAFETY: the tensors are the op's.
    unsafe { map(queue, function, [op.alpha, op.beta], [Source::Tensor(&op.x), b], &op.y) }
}

pub(super) unsafe fn activation(queue: &Queue<'_>, op: &ActivationOp) -> Result<Outcome> {
    let (function, alpha) = match op.function {
        Activation::Sigmoid => (Function::Sigmoid, 0.0),
        Activation::Relu => (Function::ClippedRelu, f32::INFINITY),
        Activation::Tanh => (Function::Tanh, 0.0),
        Activation::ClippedRelu(ceiling) => (Function::ClippedRelu, ceiling),
        Activation::Elu(alpha) => (Function::Elu, alpha),
    };
    // SAFETY: the tensors are the op's.
    unsafe { map(queue, function, [alpha, 0.0], [Source::Tensor(&op.x), UNUSED], &op.y) }
}

/// Each gradient needs only one of the forward op's tensors, so only that one is read.
pub(super) unsafe fn activation_backward(queue: &Queue<'_>, op: &ActivationBackwardOp) -> Result<Outcome> {
    let (function, alpha, forward) = match op.function {
        Activation::Sigmoid => (Function::SigmoidBackward, 0.0, &op.y),
        Activation::Relu => (Function::ReluBackward, 0.0, &op.x),
        Activation::Tanh => (Function::TanhBackward, 0.0, &op.y),
        Activation::ClippedRelu(ceiling) => (Function::ClippedReluBackward, ceiling, &op.x),
        Activation::Elu(alpha) => (Function::EluBackward, alpha, &op.x),
    };
    // SAFETY: the tensors are the op's.
    unsafe { map(queue, function, [alpha, 0.0], [Source::Tensor(forward), Source::Tensor(&op.dy)], &op.dx) }
}
