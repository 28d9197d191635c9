//! Elementwise arithmetic: functions of floats, and all that involves integers.

use gral_kernels::families::elementwise::*;
use gral_kernels::shared::{OPERANDS, WIDE_RANK, WideLayout};
use gral_kernels::{Entry, Kernel};

use crate::backend::{
    ActivationBackwardOp, ActivationOp, AxpbyOp, BinaryOp, CompareOp, CopyOp, FillOp, Input, Memory, SelectOp, Tensor,
    UnaryOp,
};
use crate::backends::gpu::tiling::operands::{Operands, Runs, one_row_of_chunks};
use crate::backends::gpu::{Card, Planned, Queue, Route, float_type, params};
use crate::{Activation, Binary, Compare, DType, Result, Scalar, Unary};

/// Fewer elements than this are not worth a second launch for the last rows.
const WORTH_GATHERING: usize = 1 << 12;

/// An [`Input`] by reference, since a tensor is large.
#[derive(Clone, Copy)]
enum Source<'a> {
    Tensor(&'a Tensor),
    Number(Scalar),
}

/// The second input of a function that has only one.
const UNUSED: Source<'static> = Source::Number(Scalar::Int(0));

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

/// Turns each listed variant of one enum into the variant of the same name in another.
macro_rules! same_name {
    ($value:expr, $from:ident => $to:ident: $($variant:ident)*, $($other:pat => $result:expr)?) => {
        match $value {
            $($from::$variant => $to::$variant,)*
            $($other => $result,)?
        }
    };
}

/// A function of one or two floats.
pub(super) struct Map<'a> {
    function: Function,
    inputs: [Option<&'a Tensor>; 2],
    y: &'a Tensor,
}

impl<'a> Map<'a> {
    #[inline]
    fn new(code: FloatCode, [alpha, beta]: [f32; 2], [a, b]: [Source<'a>; 2], y: &'a Tensor) -> Self {
        let function = Function { code, a: a.number().to_f32(), b: b.number().to_f32(), alpha, beta };
        Self { function, inputs: [a.tensor(), b.tensor()], y }
    }

    pub fn unary(op: &'a UnaryOp) -> Self {
        let code = same_name!(op.function, Unary => FloatCode:
            Exp Log Sqrt Rsqrt Sin Cos Tanh Abs Neg Reciprocal Square Sign Floor Ceil Round Erf Silu Gelu GeluTanh,);
        Self::new(code, [0.0; 2], [Source::Tensor(&op.x), UNUSED], &op.y)
    }

    pub fn binary(op: &'a BinaryOp) -> Self {
        let code = same_name!(op.function, Binary => FloatCode: Add Sub Mul Div Pow Maximum Minimum Swiglu TanhPrime,);
        Self::new(code, [0.0; 2], [Source::of(&op.a), Source::of(&op.b)], &op.y)
    }

    pub fn axpby(op: &'a AxpbyOp) -> Self {
        let (code, b) = if op.beta == 0.0 {
            (FloatCode::Mul, Source::Number(op.alpha.into()))
        } else {
            (FloatCode::Axpby, Source::Tensor(&op.y))
        };
        Self::new(code, [op.alpha, op.beta], [Source::Tensor(&op.x), b], &op.y)
    }

    pub fn activation(op: &'a ActivationOp) -> Self {
        let (code, alpha) = match op.function {
            Activation::Sigmoid => (FloatCode::Sigmoid, 0.0),
            Activation::Relu => (FloatCode::ClippedRelu, f32::INFINITY),
            Activation::Tanh => (FloatCode::Tanh, 0.0),
            Activation::ClippedRelu(ceiling) => (FloatCode::ClippedRelu, ceiling),
            Activation::Elu(alpha) => (FloatCode::Elu, alpha),
        };
        Self::new(code, [alpha, 0.0], [Source::Tensor(&op.x), UNUSED], &op.y)
    }

    /// Each gradient needs only one of the forward op's tensors, so only that one is read.
    pub fn activation_backward(op: &'a ActivationBackwardOp) -> Self {
        let (code, alpha, forward) = match op.function {
            Activation::Sigmoid => (FloatCode::SigmoidBackward, 0.0, &op.y),
            Activation::Relu => (FloatCode::ReluBackward, 0.0, &op.x),
            Activation::Tanh => (FloatCode::TanhBackward, 0.0, &op.y),
            Activation::ClippedRelu(ceiling) => (FloatCode::ClippedReluBackward, ceiling, &op.x),
            Activation::Elu(alpha) => (FloatCode::EluBackward, alpha, &op.x),
        };
        Self::new(code, [alpha, 0.0], [Source::Tensor(forward), Source::Tensor(&op.dy)], &op.dx)
    }

    fn operands(&self) -> Operands {
        Operands::new(self.y, [self.inputs[0], self.inputs[1], None])
    }

    #[inline]
    unsafe fn in_chunks(
        &self,
        queue: &Queue<'_>,
        kernel: Kernel<MapChunksArgs>,
        [y, a, b]: [Option<Memory>; 3],
        layout: WideLayout,
    ) -> Result<()> {
        let (count, fastest) = (layout.count as usize, if layout.rank == 1 { WIDE_RANK - 1 } else { 0 });
        let form = |input: Option<Memory>, stride| match (input, stride) {
            (None, _) => InputForm::Number,
            (_, 0) => InputForm::Repeated,
            _ => InputForm::InChunks,
        };
        let (strides, evicts_last) = (layout.axes[fastest].strides, queue.card.exceeds_cache(16 * count));
        let (a_form, b_form) = (form(a, strides[1]), form(b, strides[2]));
        let op = params! { Chunks { a_form, b_form, evicts_last, function: self.function, layout } };
        // SAFETY: the caller gives a layout that reaches exactly the operands' elements, in aligned chunks.
        unsafe { queue.launch_shares(kernel, count, MAP_CHUNKS, &params! { MapChunksArgs { y, a, b, op } }) }
    }

    unsafe fn strided(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        operands.for_each_piece(&|piece| {
            let ([y, a, b, _], layout) = (piece.memory, piece.blocked().layout());
            let args = params! { MapStridedArgs { y, a, b, dtype: self.y.dtype, function: self.function, layout } };
            // SAFETY: the layout reaches exactly the elements of the operands, which the caller vouches for.
            unsafe { queue.launch_shares(strided::MAP_STRIDED, piece.count(), MAP_ITEMS, &args) }
        })
    }
}

pub(super) enum MapRoute {
    /// Small ops are usually one aligned row, and knowing that at once halves what gral adds to their launch.
    OneRow(Kernel<MapChunksArgs>, WideLayout),
    Chunks(Kernel<MapChunksArgs>, Runs),
    /// With the operands that are dense.
    Gathered([bool; OPERANDS]),
    Strided,
}

impl Route for MapRoute {
    #[inline]
    fn kernel(&self) -> Entry {
        match self {
            Self::OneRow(kernel, _) | Self::Chunks(kernel, _) => kernel.entry,
            Self::Gathered(_) => gathered::MAP_GATHERED.entry,
            Self::Strided => strided::MAP_STRIDED.entry,
        }
    }
}

impl Planned for Map<'_> {
    type Route = MapRoute;

    #[inline]
    fn choose(&self, card: &Card) -> MapRoute {
        let (dtype, lanes) = (self.y.dtype, 16 / self.y.dtype.size());
        let Some(kernel) = chunks::MAP_CHUNKS.get(float_type(dtype)) else { return MapRoute::Strided };
        if let Some(layout) = one_row_of_chunks(card, self.y, self.inputs) {
            return MapRoute::OneRow(kernel, layout);
        }
        let operands = self.operands();
        if let Some(runs) = operands.find_runs(card, lanes, true) {
            return MapRoute::Chunks(kernel, runs);
        }
        // With an access for each element, 16-bit floats would keep too few bytes in flight.
        let gathers = dtype.size() == 2 && operands.whole_runs(lanes)[0].count() >= WORTH_GATHERING;
        operands.dense_operands(card).filter(|_| gathers).map_or(MapRoute::Strided, MapRoute::Gathered)
    }

    #[inline]
    unsafe fn launch(&self, route: &MapRoute, queue: &Queue<'_>) -> Result<()> {
        // SAFETY: the operands are the op's. The route has checked which of them lie in aligned chunks.
        unsafe {
            match *route {
                MapRoute::OneRow(kernel, layout) => {
                    let [a, b] = self.inputs.map(|input| input.map(|input| input.memory));
                    self.in_chunks(queue, kernel, [Some(self.y.memory), a, b], layout)
                }
                MapRoute::Chunks(kernel, runs) => {
                    runs.cover(&self.operands(), &|end| self.strided(queue, end), &|piece| {
                        let [y, a, b, _] = piece.memory;
                        self.in_chunks(queue, kernel, [y, a, b], piece.wide_layout())
                    })
                }
                MapRoute::Gathered([_, a_is_dense, b_is_dense, _]) => {
                    let (y_type, lanes) = (self.y.dtype, 16 / self.y.dtype.size());
                    let [runs, rest] = self.operands().whole_runs(lanes);
                    self.strided(queue, &rest)?;
                    let ([y, a, b, _], function, layout) = (runs.memory, self.function, runs.wide_layout());
                    let args =
                        params! { MapGatheredArgs { y, a, b, a_is_dense, b_is_dense, y_type, function, layout } };
                    queue.launch_shares(gathered::MAP_GATHERED, runs.count() / lanes, MAP_CHUNKS, &args)
                }
                MapRoute::Strided => self.strided(queue, &self.operands()),
            }
        }
    }
}

/// Integer arithmetic, a comparison, a selection, a cast to or from an integer, or a copy of 8-byte elements.
pub(super) struct IntegerMap<'a> {
    op: IntegerOp,
    /// The two inputs, and the condition.
    inputs: [Option<&'a Tensor>; 3],
    y: &'a Tensor,
}

impl<'a> IntegerMap<'a> {
    /// Inputs that are numbers are passed as `number_type`.
    fn new(code: IntegerCode, inputs: [Source<'a>; 2], number_type: DType, y: &'a Tensor) -> Self {
        let [a, b] = inputs.map(|input| input.number().to_bits(number_type));
        let [a_type, b_type] = inputs.map(|input| input.tensor().map_or(number_type, |tensor| tensor.dtype));
        let op = params! { IntegerOp { a, b, a_type, b_type, y_type: y.dtype, code, orderings: 0, unused: 0 } };
        Self { op, inputs: [inputs[0].tensor(), inputs[1].tensor(), None], y }
    }

    pub fn binary(op: &'a BinaryOp) -> Option<Self> {
        let code = same_name!(op.function, Binary => IntegerCode: Add Sub Mul Div Maximum Minimum, _ => return None);
        Some(Self::new(code, [Source::of(&op.a), Source::of(&op.b)], op.y.dtype, &op.y))
    }

    pub fn compare(op: &'a CompareOp) -> Self {
        let inputs = [Source::of(&op.a), Source::of(&op.b)];
        let is_float = inputs.into_iter().filter_map(Source::tensor).any(|tensor| tensor.dtype.is_float());
        let mut work = Self::new(IntegerCode::Compare, inputs, if is_float { DType::F32 } else { DType::I64 }, &op.y);
        work.op.orderings = match op.function {
            Compare::Eq => EQUAL,
            Compare::Ne => LESS | GREATER | UNORDERED,
            Compare::Lt => LESS,
            Compare::Le => LESS | EQUAL,
            Compare::Gt => GREATER,
            Compare::Ge => GREATER | EQUAL,
        } as u32;
        work
    }

    pub fn select(op: &'a SelectOp) -> Self {
        let mut work = Self::new(IntegerCode::Select, [Source::of(&op.a), Source::of(&op.b)], op.y.dtype, &op.y);
        work.inputs[2] = Some(&op.condition);
        work
    }

    pub fn copy(CopyOp { x, y }: &'a CopyOp) -> Self {
        let code = if x.dtype == y.dtype { IntegerCode::Copy } else { IntegerCode::Cast };
        Self::new(code, [Source::Tensor(x), UNUSED], y.dtype, y)
    }

    pub fn fill(FillOp { value, y }: &'a FillOp) -> Self {
        Self::new(IntegerCode::Copy, [Source::Number(*value), UNUSED], y.dtype, y)
    }
}

impl Planned for IntegerMap<'_> {
    type Route = Kernel<IntegerArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        integer::INTEGER
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        Operands::new(self.y, self.inputs).for_each_piece(&|piece| {
            let [y, a, b, condition] = piece.memory;
            let args = params! { IntegerArgs { y, a, b, condition, op: self.op, layout: piece.blocked().layout() } };
            // SAFETY: the layout reaches exactly the operands' elements.
            unsafe { queue.launch_shares(kernel, piece.count(), INTEGER_ITEMS, &args) }
        })
    }
}
