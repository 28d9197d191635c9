#[allow(clippy::duplicate_mod, reason = "it is compiled once for each vendor")]
#[path = "vendor.rs"]
mod vendor;

use api::{Context, Function, Launch};
use gral_hip as api;
pub(crate) use vendor::Vendor;

use crate::runtime::{Error, ErrorKind, Result, Shape, TensorMap, Tiling};

fn configure(_function: &Function, shape: &Shape) -> Result<Launch> {
    if let Some(cluster) = shape.cluster {
        return Err(Error::new(ErrorKind::Unsupported, format!("HIP has no clusters, and {cluster:?} was asked for")));
    }
    Ok(Launch::new(shape.grid, shape.block).shared_bytes(shape.shared_bytes).cooperative(shape.cooperative))
}

fn encode_tensor_map(_context: &Context, _tiling: &Tiling) -> Result<TensorMap> {
    Err(Error::new(ErrorKind::Unsupported, "HIP has no tensor maps"))
}
