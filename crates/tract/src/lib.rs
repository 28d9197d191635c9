//! A runtime for [tract](https://github.com/sonos/tract) that runs ONNX and NNEF models on any device of [`gral`].
//!
//! ```no_run
#![doc = include_str!("../examples/run.rs")]
//! ```
//!
//! Give [`Gral`] a typed model, and not an optimized one, whose products are already packed for tract's CPU.
//! The crate also registers a runtime called `gral` for [`runtime_for_name`], on [`Device::best`]. A program that uses
//! only that name needs `use gral_tract as _;`, or the crate is not linked.
//!
//! # How a model runs
//!
//! The ops that gral can run are grouped into regions, each of which is one op to tract. Most models are one region.
//! Any other op stays on tract's CPU: `prepare` logs a warning through `log`, and [`ops_on_host`] lists them.
//!
//! A region is planned when it first meets a set of input shapes. What depends on the shapes alone is worked out then,
//! once. From the second run with those shapes on, the region is one graph launch between the copies of its inputs and
//! its outputs. It keeps the plans that were used last, up to [`Gral::plans`], and they share the weights.
//!
//! # Where results differ from tract's CPU
//!
//! - A softmax or an attention whose scores are all −inf gives zeros, and not NaN.
//! - `Max`, `Min` and ReLU pass NaN on, and an integer divided by 0 is 0. `TopK` ranks NaN above every number.
//! - An index out of range fails the run with an error that names the op, and the next run works.

#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

mod declutter;
mod lower;
mod partition;
mod plan;
mod region;
mod run;
mod types;

use std::fmt;

pub use gral;
use gral::Device;
use tract_core::internal::*;
use tract_core::ops::konst::Const;
use tract_core::ops::source::TypedSource;

/// The tract [`Runtime`] of one device.
///
/// ```
/// use gral_tract::{Gral, gral::Device};
/// use tract_core::prelude::*;
///
/// # fn main() -> TractResult<()> {
/// let mut model = TypedModel::default();
/// let x = model.add_source("x", f32::fact([2]))?;
/// let y = model.wire_node("y", tract_core::ops::math::square(), &[x])?;
/// model.select_output_outlets(&y)?;
///
/// let runnable = Gral::new(Device::open("cpu")?).prepare(model)?;
/// assert_eq!(*runnable.run(tvec![tensor1(&[3f32, 4.0]).into()])?[0], tensor1(&[9f32, 16.0]));
/// assert!(gral_tract::ops_on_host(&*runnable).is_empty());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Gral {
    device: Device,
    tf32: bool,
    search: bool,
    plans: usize,
}

impl Gral {
    /// The runtime of `device`.
    pub fn new(device: Device) -> Self {
        Self { device, tf32: false, search: false, plans: 8 }
    }

    /// The runtime of [`Device::best`].
    pub fn best() -> TractResult<Self> {
        Ok(Self::new(Device::best()?))
    }

    /// Lets products and convolutions of f32 round their factors to TF32, which keeps 11 bits. It is off by default.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Times the ways to do each convolution when it is planned, as [`gral::Conv::search`] does. Results may then
    /// differ in their last bits between processes. It is off by default.
    pub fn search(self, search: bool) -> Self {
        Self { search, ..self }
    }

    /// How many plans each region keeps: 8 by default, and at least one. A plan holds the memory of one run, and serves
    /// one set of input shapes on one thread at a time.
    pub fn plans(self, plans: usize) -> Self {
        Self { plans: plans.max(1), ..self }
    }

    /// The device that it runs models on.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl Runtime for Gral {
    fn name(&self) -> StaticName {
        "gral".into()
    }

    fn check(&self) -> TractResult<()> {
        Ok(())
    }

    fn prepare_with_options(&self, model: TypedModel, options: &RunOptions) -> TractResult<Box<dyn Runnable>> {
        let runnable = DefaultRuntime.prepare_with_options(partition::into_regions(model, self)?, options)?;
        let left = ops_on_host(&*runnable);
        if let Some(first) = left.first() {
            let (count, device) = (left.len(), self.device.id());
            log::warn!("{count} ops, such as {first}, run on tract's CPU and not on {device}: see `ops_on_host`");
        }
        Ok(runnable)
    }
}

/// Opens the device only when it is asked for by name, so that listing tract's runtimes loads no driver.
#[derive(Debug)]
struct Registered;

impl Runtime for Registered {
    fn name(&self) -> StaticName {
        "gral".into()
    }

    fn check(&self) -> TractResult<()> {
        Ok(())
    }

    fn prepare_with_options(&self, model: TypedModel, options: &RunOptions) -> TractResult<Box<dyn Runnable>> {
        Gral::best()?.prepare_with_options(model, options)
    }
}

register_runtime!(Registered = Registered);

/// An op that runs on tract's CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostOp {
    /// The name of its node.
    pub node: String,
    /// tract's name for the op, such as `NonZero`.
    pub op: String,
}

impl fmt::Display for HostOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.op, self.node)
    }
}

/// The ops of a prepared model that run on tract's CPU in each run, as tract has optimized them. Their inputs and
/// outputs are copied between the host and the device. It is empty if the whole model runs on the device.
pub fn ops_on_host(runnable: &dyn Runnable) -> Vec<HostOp> {
    let nodes = runnable.typed_model().into_iter().flat_map(|model| model.nodes());
    nodes
        .filter(|node| !(node.op_is::<region::Region>() || node.op_is::<Const>() || node.op_is::<TypedSource>()))
        .map(|node| HostOp { node: node.name.clone(), op: node.op.name().into_owned() })
        .collect()
}
