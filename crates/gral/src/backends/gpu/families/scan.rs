//! Running sums along one axis.

use gral_kernels::Kernel;
use gral_kernels::families::scan::*;

use crate::backend::{Axis, CumsumOp, Memory};
use crate::backends::gpu::{Card, GROUP, Planned, Queue, params};
use crate::{DType, Result};

/// What one thread walks of a line, where there are too few lines to fill the card.
const COLUMN_SEGMENT: usize = 64;
/// With this many lines for each multiprocessor, a thread walks a whole line.
const LINES_TO_FILL: usize = 512;

fn is_rows(axis: Axis) -> bool {
    axis.inner == 1 && axis.len > SCAN_ITEMS
}

impl Planned for CumsumOp {
    type Route = Kernel<ScanRowsArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        match (self.x.dtype.is_float(), is_rows(self.axis)) {
            (true, true) => floats::SCAN_ROWS,
            (true, false) => floats::SCAN_COLUMNS,
            (false, true) => integers::SCAN_ROWS,
            (false, false) => integers::SCAN_COLUMNS,
        }
    }

    unsafe fn launch(&self, &kernel: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { x, y, axis: axis @ Axis { outer, len, inner } } = *self;
        let group = queue.group(kernel, GROUP)?;
        let width = len.div_ceil(SCAN_ITEMS).next_power_of_two().min(group as usize);
        let segment_len = match is_rows(axis) {
            true => width * SCAN_ITEMS,
            false if outer * inner >= LINES_TO_FILL * queue.card.multiprocessors as usize => len,
            false => COLUMN_SEGMENT,
        };
        let segments = len.div_ceil(segment_len);
        let count = outer * segments * inner;
        let op =
            params! { Scan { count, len, segment_len, segments, inner, dtype: x.dtype, width_bits: width.ilog2() } };
        let launch = |y: Option<Memory>, ends: Option<Memory>| {
            let args = params! { ScanRowsArgs { y, x, ends, op } };
            // SAFETY: the segments cover the op's tensors, and there is an end for each if there are several to a line.
            unsafe {
                match is_rows(axis) {
                    true => queue.launch_flat(kernel, (count * width).div_ceil(group as usize), group, &args),
                    false => queue.launch_each(kernel, count, &args),
                }
            }
        };
        if segments == 1 {
            return launch(Some(y.memory), None);
        }
        let ends = queue.call.scratch_tensor(if x.dtype.is_float() { DType::F32 } else { DType::I64 }, &[count])?;
        launch(None, Some(ends.memory))?;
        // SAFETY: the totals have just been written, in this shape.
        unsafe { queue.run(&Self { axis: Axis { len: segments, ..axis }, x: ends, y: ends })? };
        launch(Some(y.memory), Some(ends.memory))
    }
}
