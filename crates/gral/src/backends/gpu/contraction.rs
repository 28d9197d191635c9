//! Plans the sums of products that GEMM and the convolutions come down to. `contraction.h` explains the terms.

use bytemuck::{Pod, Zeroable};
use gral_kernels::Kernel;
use gral_kernels::index::CONTRACTION;

use super::{Arg, Divisor, Queue, args, type_code};
use crate::Result;
use crate::backend::{GemmOp, Outcome, Tensor};

const TILED: Kernel = CONTRACTION.kernel("contract_tiled");
const DIRECT: Kernel = CONTRACTION.kernel("contract_direct");
const FINISH: Kernel = CONTRACTION.kernel("contract_finish");

/// The rows, and the columns, that one thread of the tiled kernel has.
const SHARE: usize = 8;
/// Threads along the side of a large and of a small tile.
const LARGE_SIDE: usize = 16;
const SMALL_SIDE: usize = 8;
/// Below one part in this many of its tiles filled, a product goes to the direct kernel.
const SPARSEST_FILL: usize = 16;

/// The threads that keep a multiprocessor busy, in the tiled and the direct kernel.
const TILED_THREADS: usize = 512;
const DIRECT_THREADS: usize = 2048;
/// The depth is split no finer than this, and into no more parts than that: one thread adds an output's parts.
const SHORTEST_SPAN: usize = 128;
const MOST_PARTS: usize = 256;

/// Elements into each tensor, and pixels over the image that `a` is.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Place {
    pub a: i64,
    pub b: i64,
    pub c: i64,
    pub down: i32,
    pub across: i32,
}

/// One digit of an index: how many values it has, and where each further one leads.
#[derive(Clone, Copy)]
pub(super) struct Digit {
    len: usize,
    step: Place,
}

impl Digit {
    /// The digit of an index that needs fewer than three.
    pub const NONE: Self = Self::new(1, 0, 0, 0);

    /// A digit with these steps through `a`, `b` and `c`.
    pub const fn new(len: usize, a: i64, b: i64, c: i64) -> Self {
        Self { len, step: Place { a, b, c, down: 0, across: 0 } }
    }

    /// The same digit, also moving by `pixels` along the image's height (axis 0) or width, whose step in `a` is given.
    pub fn moving(mut self, axis: usize, pixels: i64, a_step: i64) -> Self {
        *(if axis == 0 { &mut self.step.down } else { &mut self.step.across }) = pixels as i32;
        self.step.a += pixels * a_step;
        self
    }
}

/// An index of one digit.
pub(super) fn single(digit: Digit) -> [Digit; 3] {
    [Digit::NONE, Digit::NONE, digit]
}

/// The strides of a tensor of four axes.
pub(super) fn signed_steps(tensor: &Tensor) -> [i64; 4] {
    tensor.steps().map(|step| step as i64)
}

/// `c = relu(alpha · Σ a · b + bias + beta · addend)`.
pub(super) struct Contraction {
    pub a: Tensor,
    pub b: Tensor,
    pub c: Tensor,
    pub batches: [Digit; 3],
    pub rows: [Digit; 3],
    pub columns: [Digit; 3],
    /// The only index that may be empty.
    pub depth: [Digit; 3],
    pub origin: Place,
    /// The height and width outside which `a` counts as 0.
    pub image: [usize; 2],
    pub epilogue: Epilogue,
}

/// What is done to each sum.
#[derive(Clone, Copy)]
pub(super) struct Epilogue {
    pub alpha: f32,
    pub beta: f32,
    /// One value for each batch and column, of `c`'s type.
    pub bias: Option<Tensor>,
    /// Of `c`'s type and strides.
    pub addend: Option<Tensor>,
    pub relu: bool,
}

impl Epilogue {
    pub const NONE: Self = Self { alpha: 1.0, beta: 1.0, bias: None, addend: None, relu: false };
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Axis {
    count: Divisor,
    middle_len: Divisor,
    low_len: Divisor,
    pitch: Divisor,
    steps: [Place; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Plan {
    /// Batches, rows, columns and depth.
    axes: [Axis; 4],
    origin: Place,
    image: [u32; 2],
    outputs: u64,
    parts: u64,
    span: u64,
    alpha: f32,
    beta: f32,
    input_type: u32,
    output_type: u32,
    relu: u32,
    a_by_depth: u32,
    b_by_depth: u32,
    c_by_row: u32,
}

/// An index whose digits are ordered so that counting walks through one tensor as its memory lies.
#[derive(Clone, Copy)]
struct Index([Digit; 3]);

impl Index {
    fn new(mut digits: [Digit; 3], step: fn(&Place) -> i64) -> Self {
        digits.sort_by_key(|digit| (digit.len != 1, std::cmp::Reverse(step(&digit.step).unsigned_abs())));
        Self(digits)
    }

    fn count(&self) -> usize {
        self.0.iter().map(|digit| digit.len).product()
    }

    /// How well threads with neighbouring values of this index share a tensor's cache lines: the more, the better.
    fn closeness(&self, step: fn(&Place) -> i64) -> f32 {
        let low = self.0[2];
        if low.len <= 1 { 0.0 } else { low.len.min(LARGE_SIDE) as f32 / step(&low.step).unsigned_abs().max(1) as f32 }
    }

    fn axis(&self, pitch: usize) -> Axis {
        let [count, middle_len, low_len, pitch] =
            [self.count(), self.0[1].len, self.0[2].len, pitch].map(|value| Divisor::new(value.max(1)));
        Axis { count, middle_len, low_len, pitch, steps: self.0.map(|digit| digit.step) }
    }
}

/// Threads along the side of a tile, or `None` where the direct kernel does better.
fn tile_side(queue: &Queue<'_>, [batches, rows, columns]: [usize; 3]) -> Result<Option<usize>> {
    let tiles = |side: usize| rows.div_ceil(side * SHARE) * columns.div_ceil(side * SHARE);
    let area = |side: usize| tiles(side).saturating_mul((side * SHARE).pow(2));
    if area(SMALL_SIDE) / SPARSEST_FILL > rows * columns {
        return Ok(None);
    }
    // A large tile fetches half as much for each product, which is worth a little more padding.
    let fills_device = batches * tiles(LARGE_SIDE) >= queue.limits.multiprocessors as usize;
    let large = fills_device && area(LARGE_SIDE) <= area(SMALL_SIDE) + area(SMALL_SIDE) / 8;
    let wanted = if large { LARGE_SIDE } else { SMALL_SIDE };
    Ok(Some(1 << (queue.group(TILED, (wanted * wanted) as u32)?.ilog2() / 2)))
}

impl Contraction {
    /// Queues the kernels.
    ///
    /// # Safety
    ///
    /// Every index leads to an element of `b` and `c`, and of `a` unless it is off the image. No two lead to the same
    /// element of `c`. The tensors meet the conditions of an op's.
    pub unsafe fn run(&self, queue: &Queue<'_>) -> Result<Outcome> {
        let (in_a, in_b, in_c) = (|step: &Place| step.a, |step: &Place| step.b, |step: &Place| step.c);
        // Batches and columns keep their order, which the bias follows.
        let outer = [Index(self.batches), Index::new(self.rows, in_a), Index(self.columns)];
        let ([_, rows, columns], depth) = (outer, Index::new(self.depth, in_a));
        let counts = outer.map(|index| index.count());

        let mut closest_first = [0, 1, 2];
        closest_first.sort_by(|&i, &j| outer[j].closeness(in_c).total_cmp(&outer[i].closeness(in_c)));
        let (mut pitches, mut outputs) = ([0; 3], 1);
        for position in closest_first {
            (pitches[position], outputs) = (outputs, outputs * counts[position]);
        }

        let side = tile_side(queue, counts)?;
        let tiles = side.map(|side| [counts[1], counts[2]].map(|count| count.div_ceil(side * SHARE)));
        let (threads, busy) = match side.zip(tiles) {
            Some((side, [down, across])) => (counts[0] * down * across * side * side, TILED_THREADS),
            None => (outputs, DIRECT_THREADS),
        };
        let spare = busy * queue.limits.multiprocessors as usize / threads;
        let wanted_parts = spare.min(depth.count() / SHORTEST_SPAN).clamp(1, MOST_PARTS);
        let span = depth.count().div_ceil(wanted_parts).next_multiple_of(LARGE_SIDE);
        let parts = depth.count().div_ceil(span.max(1)).max(1);

        let Epilogue { alpha, beta, bias, addend, relu } = self.epilogue;
        let plan = Plan {
            axes: [outer[0].axis(pitches[0]), rows.axis(pitches[1]), columns.axis(pitches[2]), depth.axis(1)],
            origin: self.origin,
            image: self.image.map(|len| len as u32),
            outputs: outputs as u64,
            parts: parts as u64,
            // An empty depth is given as a depth of 1, since a divisor cannot be 0, with a span of 0.
            span: span as u64,
            alpha,
            beta,
            input_type: type_code(self.a.dtype),
            output_type: type_code(self.c.dtype),
            relu: relu.into(),
            a_by_depth: (depth.closeness(in_a) > rows.closeness(in_a)).into(),
            b_by_depth: (depth.closeness(in_b) > columns.closeness(in_b)).into(),
            c_by_row: (rows.closeness(in_c) > columns.closeness(in_c)).into(),
        };
        let partials = (parts > 1).then(|| queue.call.scratch(parts * outputs * size_of::<f32>())).transpose()?;
        let (plan, a, b, c) = (Arg::of(&plan), self.a, self.b, self.c);
        // SAFETY: the caller vouches for the indices, and the scratch memory has a float for each part of each output.
        unsafe {
            let outcome = if let Some((side, tiles)) = side.zip(tiles) {
                let (groups, [down, across]) = (threads / (side * side) * parts, tiles.map(Divisor::new));
                let args = args![plan, a, b, bias, addend, partials, c, Arg::of(&down), Arg::of(&across), side.ilog2()];
                queue.launch_flat(TILED, groups, (side * side) as u32, args)?
            } else {
                let divisor = Divisor::new(outputs);
                queue.launch_each(
                    DIRECT,
                    outputs * parts,
                    args![plan, a, b, bias, addend, partials, c, Arg::of(&divisor)],
                )?
            };
            if parts == 1 {
                Ok(outcome)
            } else {
                queue.launch_each(FINISH, outputs, args![plan, a, b, bias, addend, partials, c])
            }
        }
    }
}

/// # Safety
///
/// As for `Kernels::execute`.
pub(super) unsafe fn gemm(queue: &Queue<'_>, op: &GemmOp) -> Result<Outcome> {
    let ([outer, inner, m, n], [k]) = (op.c.dims(), op.a.dims());
    let [a, b, c] = [&op.a, &op.b, &op.c].map(signed_steps);
    let contraction = Contraction {
        a: op.a,
        b: op.b,
        c: op.c,
        batches: [Digit::NONE, Digit::new(outer, a[0], b[0], c[0]), Digit::new(inner, a[1], b[1], c[1])],
        rows: single(Digit::new(m, a[2], 0, c[2])),
        columns: single(Digit::new(n, 0, b[3], c[3])),
        depth: single(Digit::new(k, a[3], b[2], 0)),
        origin: Place::default(),
        image: [1, 1],
        epilogue: Epilogue {
            alpha: op.alpha,
            beta: op.beta,
            addend: (op.beta != 0.0).then_some(op.c),
            ..Epilogue::NONE
        },
    };
    // SAFETY: the digits are the tensors' own axes.
    unsafe { contraction.run(queue) }
}
