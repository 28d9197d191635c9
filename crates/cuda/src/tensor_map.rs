//! Tensor maps, through which a kernel copies tiles of a tensor with the tensor memory accelerator (TMA).

use crate::error::fetch;
use crate::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle,
};
use crate::{Context, Error, Result};

/// A tensor, and the tile that one copy moves. Axes are listed from the innermost outwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Tiling {
    data_type: CUtensorMapDataType,
    address: u64,
    rank: usize,
    sizes: [u64; Self::MAX_RANK],
    strides: [u64; Self::MAX_RANK],
    tile: [u32; Self::MAX_RANK],
    steps: [u32; Self::MAX_RANK],
    interleave: CUtensorMapInterleave,
    swizzle: CUtensorMapSwizzle,
    promotion: CUtensorMapL2promotion,
    fill: CUtensorMapFloatOOBfill,
}

impl Tiling {
    /// The most axes that a tensor map has.
    pub const MAX_RANK: usize = 5;

    /// `sizes` and `tile` count elements. `strides` counts bytes, and leaves out the innermost axis, which is dense.
    pub fn new(
        data_type: CUtensorMapDataType,
        address: u64,
        sizes: &[u64],
        strides: &[u64],
        tile: &[u32],
    ) -> Result<Self> {
        let rank = sizes.len();
        if !(1..=Self::MAX_RANK).contains(&rank) {
            return Err(Error::invalid(format!("a tensor map has 1 to {} axes, not {rank}", Self::MAX_RANK)));
        }
        Ok(Self {
            data_type,
            address,
            rank,
            sizes: padded("sizes", sizes, rank)?,
            strides: padded("strides", strides, rank - 1)?,
            tile: padded("tile sizes", tile, rank)?,
            steps: padded("steps", &[1; Self::MAX_RANK][..rank], rank)?,
            interleave: CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle: CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            promotion: CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
            fill: CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        })
    }

    /// Copies only every so many elements along each axis.
    pub fn steps(self, steps: &[u32]) -> Result<Self> {
        Ok(Self { steps: padded("steps", steps, self.rank)?, ..self })
    }

    /// Reads a tensor whose channels are interleaved, as in NC/8HWC8.
    pub fn interleave(self, interleave: CUtensorMapInterleave) -> Self {
        Self { interleave, ..self }
    }

    /// Permutes the tile in shared memory, to avoid bank conflicts.
    pub fn swizzle(self, swizzle: CUtensorMapSwizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// Widens each fetch into the L2 cache.
    pub fn promotion(self, promotion: CUtensorMapL2promotion) -> Self {
        Self { promotion, ..self }
    }

    /// What elements outside the tensor read as. It is zero by default.
    pub fn fill(self, fill: CUtensorMapFloatOOBfill) -> Self {
        Self { fill, ..self }
    }
}

fn padded<T: Copy + Default>(what: &str, values: &[T], count: usize) -> Result<[T; Tiling::MAX_RANK]> {
    if values.len() != count {
        return Err(Error::invalid(format!("the tensor map needs {count} {what}, not {}", values.len())));
    }
    Ok(std::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default()))
}

impl Context {
    /// Encodes a tensor map for a kernel, which needs compute capability 9.0. The tensor's memory is not touched.
    pub fn encode_tensor_map(&self, tiling: &Tiling) -> Result<CUtensorMap> {
        // SAFETY: each array has an entry for every axis, and the driver checks the values and only records the address.
        self.with_current(|| unsafe {
            fetch!(cuTensorMapEncodeTiled(
                tiling.data_type,
                tiling.rank as u32,
                tiling.address as *mut _,
                tiling.sizes.as_ptr(),
                tiling.strides.as_ptr(),
                tiling.tile.as_ptr(),
                tiling.steps.as_ptr(),
                tiling.interleave,
                tiling.swizzle,
                tiling.promotion,
                tiling.fill,
            ))
        })
    }
}
