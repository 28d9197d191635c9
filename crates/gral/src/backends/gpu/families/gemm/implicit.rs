//! The implicit GEMM that matrix products and the convolutions come down to. `gemm/generic.h` explains the terms.

use gral_kernels::Entry;
use gral_kernels::families::gemm::*;

use super::Ending;
use crate::Result;
use crate::backend::{GemmOp, Tensor};
use crate::backends::gpu::{Card, Planned, Queue, Route, params};

/// Threads along the side of a small tile.
const SMALL_SIDE: usize = 8;
/// Below one part in this many of its tiles filled, a product goes to the direct kernel.
const SPARSEST_FILL: usize = 16;

/// The threads that keep a multiprocessor busy, in the tiled and the direct kernel.
const TILED_THREADS: usize = 512;
const DIRECT_THREADS: usize = 2048;
/// The depth is split no finer than this, and into no more parts than that: one thread adds an output's parts.
const SHORTEST_SPAN: usize = 128;
const MOST_PARTS: usize = 256;

pub(crate) const NOWHERE: Place = Place { a: 0, b: 0, c: 0, down: 0, across: 0 };

/// One digit of an index: how many values it has, and where each further one leads.
#[derive(Clone, Copy)]
pub(crate) struct Digit {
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
        *(if axis == 0 { &mut self.step.down } else { &mut self.step.across }) = pixels as u32;
        self.step.a += pixels * a_step;
        self
    }
}

/// An index of one digit.
pub(crate) fn single(digit: Digit) -> [Digit; 3] {
    [Digit::NONE, Digit::NONE, digit]
}

/// The strides of a tensor of four axes.
pub(crate) fn signed_steps(tensor: &Tensor) -> [i64; 4] {
    tensor.steps().map(|step| step as i64)
}

/// `c = epilogue(Σ a · b)`.
pub(crate) struct ImplicitGemm {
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
    pub ending: Ending,
    /// Of `c`'s type and strides. It counts `beta` times.
    pub addend: Option<Tensor>,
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
        if low.len <= 1 { 0.0 } else { low.len.min(MAX_SIDE) as f32 / step(&low.step).unsigned_abs().max(1) as f32 }
    }

    fn axis(&self, pitch: usize) -> GemmAxis {
        let [count, middle_len, low_len] = [self.count(), self.0[1].len, self.0[2].len].map(|value| value.max(1));
        let [high, middle, low] = self.0.map(|digit| digit.step);
        params! { GemmAxis { count, middle_len, low_len, pitch, high, middle, low } }
    }
}

/// Threads along the side of a tile, or `None` for a thread an output.
#[derive(Clone, Copy)]
pub(crate) struct GemmRoute(Option<usize>);

impl Route for GemmRoute {
    fn kernel(&self) -> Entry {
        self.0.map_or(generic::GEMM_DIRECT.entry, |_| generic::GEMM_TILED.entry)
    }

    fn group(&self) -> u32 {
        self.0.map_or(1, |side| (side * side) as u32)
    }
}

/// Every index must lead to an element of `b` and `c`, and of `a` unless it is off the image, and no two to the same
/// element of `c`. Any route serves any shape.
impl Planned for ImplicitGemm {
    type Route = GemmRoute;

    fn choose(&self, card: &Card) -> GemmRoute {
        let [batches, rows, columns] = [self.batches, self.rows, self.columns].map(|digits| Index(digits).count());
        let tiles = |side: usize| rows.div_ceil(side * SHARE) * columns.div_ceil(side * SHARE);
        let area = |side: usize| tiles(side).saturating_mul((side * SHARE).pow(2));
        // A large tile fetches half as much for each product, which is worth a little more padding.
        let fills_device = batches * tiles(MAX_SIDE) >= card.multiprocessors as usize;
        let large = fills_device && area(MAX_SIDE) <= area(SMALL_SIDE) + area(SMALL_SIDE) / 8;
        let group = card.group(if large { MAX_SIDE } else { SMALL_SIDE }.pow(2) as u32);
        GemmRoute((area(SMALL_SIDE) / SPARSEST_FILL <= rows * columns).then_some(1 << (group.ilog2() / 2)))
    }

    unsafe fn launch(&self, &GemmRoute(side): &GemmRoute, queue: &Queue<'_>) -> Result<()> {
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

        let tiles = side.map(|side| [counts[1], counts[2]].map(|count| count.div_ceil(side * SHARE)));
        let (threads, busy) = match side.zip(tiles) {
            Some((side, [down, across])) => (counts[0] * down * across * side * side, TILED_THREADS),
            None => (outputs, DIRECT_THREADS),
        };
        let spare = busy * queue.card.multiprocessors as usize / threads;
        let wanted_parts = spare.min(depth.count() / SHORTEST_SPAN).clamp(1, MOST_PARTS);
        let span = depth.count().div_ceil(wanted_parts).next_multiple_of(MAX_SIDE);
        let parts = depth.count().div_ceil(span.max(1)).max(1);

        let (Ending { epilogue, scale_a, scale_b, bias }, addend) = (self.ending, self.addend);
        // An empty depth is given as a depth of 1, since a divisor cannot be 0, with a span of 0.
        let plan = params! { Gemm {
            batches: outer[0].axis(pitches[0]), rows: rows.axis(pitches[1]), columns: columns.axis(pitches[2]),
            depth: depth.axis(1), origin: self.origin, height: self.image[0] as u32, width: self.image[1] as u32, outputs,
            parts, span, epilogue, input_type: self.a.dtype,
            a_by_depth: depth.closeness(in_a) > rows.closeness(in_a),
            b_by_depth: depth.closeness(in_b) > columns.closeness(in_b),
            c_by_row: rows.closeness(in_c) > columns.closeness(in_c),
        } };
        let partials = (parts > 1).then(|| queue.call.scratch(parts * outputs * size_of::<f32>())).transpose()?;
        let Self { a, b, c, .. } = *self;
        // SAFETY: the caller vouches for the indices, and the scratch memory has a float for each part of each output.
        unsafe {
            if let Some((side, [row_tiles, column_tiles])) = side.zip(tiles) {
                let args = params! { GemmTiledArgs {
                    plan, a, b, scale_a, scale_b, bias, addend, partials, c, row_tiles, column_tiles, side_bits: side.ilog2(),
                } };
                queue.launch_flat(generic::GEMM_TILED, threads / (side * side) * parts, (side * side) as u32, &args)?;
            } else {
                let args =
                    params! { GemmDirectArgs { plan, a, b, scale_a, scale_b, bias, addend, partials, c, outputs } };
                queue.launch_each(generic::GEMM_DIRECT, outputs * parts, &args)?;
            }
            let args = params! { GemmAddPartsArgs { plan, a, b, scale_a, scale_b, bias, addend, partials, c } };
            if parts > 1 { queue.launch_each(generic::GEMM_ADD_PARTS, outputs, &args) } else { Ok(()) }
        }
    }
}

impl ImplicitGemm {
    pub fn of(op: &GemmOp) -> Self {
        let ([outer, inner, m, n], [k]) = (op.c.dims(), op.a.dims());
        let ([a, b, c], addend) = ([&op.a, &op.b, &op.c].map(signed_steps), (op.beta != 0.0).then_some(op.c));
        Self {
            a: op.a,
            b: op.b,
            c: op.c,
            batches: [Digit::NONE, Digit::new(outer, a[0], b[0], c[0]), Digit::new(inner, a[1], b[1], c[1])],
            rows: single(Digit::new(m, a[2], 0, c[2])),
            columns: single(Digit::new(n, 0, b[3], c[3])),
            depth: single(Digit::new(k, a[3], b[2], 0)),
            origin: NOWHERE,
            image: [1, 1],
            ending: Ending::of(op),
            addend,
        }
    }
}
