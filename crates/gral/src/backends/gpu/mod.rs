//! The kernels that CUDA, ROCm and OpenCL share: which one serves an op, and in what shape it is launched.
//!
//! An adapter implements the three traits of [`launcher`], makes one [`GpuKernels`] for each device, and returns it
//! from `Stream::kernels`. Each family has a planner file, which gets a [`Queue`].
//!
//! Every `unsafe fn` of a planner asks what `Kernels::execute` does: that the op is as its type describes.

// Each adapter uses only some of these items.
#![cfg_attr(not(all(feature = "cuda", feature = "opencl")), allow(dead_code, unused_imports))]

mod attention;
mod batch_norm;
mod contraction;
mod conv;
pub(crate) mod conv_epilogue;
mod copy;
mod custom;
pub(crate) mod disk_cache;
mod elementwise;
mod gemv;
mod indexing;
mod launcher;
mod layout;
mod norm;
mod params;
mod pool;
mod quant;
mod queue;
mod random;
mod reduce;
mod rope;
mod rows;
mod select_tables;
mod short;
mod short_teams;
mod slices;
mod softmax;
mod table;
pub(crate) mod winograd;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gral_kernels::index::MODULES;
use gral_kernels::{Dialect, Kernel, Module};

pub(crate) use self::launcher::{Arg, Function, Launch, Limits, LoadedModule, Loader, MAX_ARGS, args};
use self::params::{Divisor, reciprocal_of, type_code};
use self::queue::{GROUP, Queue};
use self::table::Table;
use crate::backend::{Call, Kernels, Op, Outcome};
use crate::{QuantFormat, Result};

/// Forces the portable tier on every device, if it is set to anything but `0`.
const PORTABLE_VARIABLE: &str = "GRAL_PORTABLE";

/// The kernels of one device.
pub(crate) struct GpuKernels {
    limits: Limits,
    table: Table,
    portable: AtomicBool,
}

impl GpuKernels {
    /// Loads nothing yet.
    pub fn new(limits: Limits, loader: Box<dyn Loader>) -> Self {
        let portable = std::env::var_os(PORTABLE_VARIABLE).is_some_and(|value| !value.is_empty() && value != "0");
        Self { limits, table: Table::new(loader), portable: portable.into() }
    }

    /// What a planner needs for one op.
    #[inline]
    pub fn queue<'a>(&'a self, call: &'a Call<'a>) -> Queue<'a> {
        let tuned = self.limits.dialect != Dialect::OpenCl && !self.portable.load(Relaxed);
        Queue { call, limits: &self.limits, tuned, table: &self.table }
    }
}

// SAFETY: each planner launches kernels that stay inside the op's tensors and its scratch memory.
unsafe impl Kernels for GpuKernels {
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome> {
        let queue = &self.queue(call);
        // SAFETY: the caller vouches for the op, which is all that a planner asks.
        unsafe {
            match op {
                // The memory-bound families.
                Op::Unary(op) => elementwise::unary(queue, op),
                Op::Binary(op) => elementwise::binary(queue, op),
                Op::Compare(op) => elementwise::compare(queue, op),
                Op::Select(op) => elementwise::select(queue, op),
                Op::Axpby(op) => elementwise::axpby(queue, op),
                Op::Activation(op) => elementwise::activation(queue, op),
                Op::ActivationBackward(op) => elementwise::activation_backward(queue, op),
                Op::Copy(op) => copy::copy(queue, op),
                Op::Fill(op) => copy::fill(queue, op),
                Op::DequantizeFp8(op) => copy::dequantize_fp8(queue, op),
                Op::Random(op) => random::random(queue, op),
                Op::Reduce(op) => reduce::reduce(queue, op),
                Op::Softmax(op) => softmax::softmax(queue, op),
                Op::Norm(op) => norm::norm(queue, op),
                Op::Rope(op) => rope::rope(queue, op),
                Op::Append(op) => rope::append(queue, op),
                Op::IndexSelect(op) => indexing::index_select(queue, op),
                Op::TakeAlong(op) => indexing::take_along(queue, op),
                Op::IndexAdd(op) => indexing::index_add(queue, op),
                Op::Gemv(op) => gemv::gemv(queue, op),

                // Matrix products and neural network primitives.
                Op::Gemm(op) => contraction::gemm(queue, op),
                Op::Conv(op) if winograd::pays(op) => winograd::forward(queue, op),
                Op::Conv(op) => conv::forward(queue, op),
                Op::ConvBackwardData(op) => conv::backward_data(queue, op),
                Op::ConvBackwardFilter(op) => conv::backward_filter(queue, op),
                Op::BatchNorm(op) => batch_norm::inference(queue, op),
                Op::BatchNormTraining(op) => batch_norm::training(queue, op),
                Op::BatchNormBackward(op) => batch_norm::backward(queue, op),
                Op::Pool(op) => pool::forward(queue, op),
                Op::PoolBackward(op) => pool::backward(queue, op),

                // Quantized products and attention.
                Op::Dequantize(op) => quant::dequantize(queue, op),
                Op::QuantMatmul(op) => quant::quant_matmul(queue, op),
                Op::Attention(op) => attention::attention(queue, op),
                Op::AppendAttention(op) => attention::append_attention(queue, op),
            }
        }
    }

    fn packed_row_bytes(&self, format: QuantFormat, cols: usize) -> usize {
        quant::packed_row_bytes(format, cols)
    }

    fn pack_row(&self, format: QuantFormat, row: &[u8], packed: &mut [u8]) {
        quant::pack_row(format, row, packed);
    }

    fn force_portable(&self, portable: bool) {
        self.portable.store(portable, Relaxed);
    }

    fn variants(&self) -> Vec<(String, bool)> {
        let Limits { dialect, capability, .. } = self.limits;
        let is_too_new = |module: &Module| dialect == Dialect::Cuda && module.architectures[0] > capability;
        let modules = MODULES.iter().filter(|module| module.supports(dialect) && !is_too_new(module));
        let kernels =
            modules.flat_map(|&module| (0..module.kernels.len()).map(move |position| Kernel { module, position }));
        kernels
            .map(|kernel| (format!("{}/{}", kernel.module.name, kernel.name()), self.table.was_launched(kernel)))
            .collect()
    }
}
