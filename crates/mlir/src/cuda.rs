#[path = "vendor.rs"]
mod vendor;

use api::sys::CUfunction_attribute as Attribute;
use api::{Context, Function, Launch};
use gral_cuda as api;
pub(crate) use vendor::Vendor;

use crate::runtime::{Result, Shape, TensorMap, Tiling};

fn configure(function: &Function, shape: &Shape) -> Result<Launch> {
    // A kernel gets over 48 KiB only if it is allowed more. The limit never falls, since other threads may rely on it.
    let (limit, bytes) = (Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shape.shared_bytes as i32);
    if bytes > 0 && bytes > function.attribute(limit)? {
        function.set_attribute(limit, bytes)?;
    }
    let launch = Launch::new(shape.grid, shape.block).shared_bytes(shape.shared_bytes).cooperative(shape.cooperative);
    Ok(shape.cluster.map_or(launch, |cluster| launch.cluster(cluster)))
}

fn encode_tensor_map(context: &Context, tiling: &Tiling) -> Result<TensorMap> {
    context.encode_tensor_map(tiling)
}
