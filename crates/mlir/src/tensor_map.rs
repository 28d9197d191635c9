//! The two forms in which a program describes a tensor map.

use std::slice;

use gral_cuda::Tiling;
use gral_cuda::sys::{
    CUtensorMapDataType as DataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle,
};

use crate::memref::{self, Header};
use crate::runtime::{Error, Result};

/// The driver's codes for the interleaving, the swizzle, the L2 promotion and the fill.
pub(crate) type Options = [u32; 4];

fn with_options(tiling: Tiling, [interleave, swizzle, promotion, fill]: Options) -> Tiling {
    tiling
        .interleave(CUtensorMapInterleave(interleave as _))
        .swizzle(CUtensorMapSwizzle(swizzle as _))
        .promotion(CUtensorMapL2promotion(promotion as _))
        .fill(CUtensorMapFloatOOBfill(fill as _))
}

/// Refuses a rank before any array is read by it.
fn checked_rank(rank: i64) -> Result<usize> {
    let valid = usize::try_from(rank).ok().filter(|rank| (1..=Tiling::MAX_RANK).contains(rank));
    valid.ok_or_else(|| Error::invalid(format!("a tensor map has 1 to {} axes, not {rank}", Tiling::MAX_RANK)))
}

/// `values` is null, or points to `count` of them that outlive the result.
unsafe fn array<'a, T>(values: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if values.is_null() => Err(Error::invalid("an array of the tensor map is null")),
        // SAFETY: by the caller's word.
        _ => Ok(unsafe { slice::from_raw_parts(values, count) }),
    }
}

/// The driver's own form, whose axes go from the innermost outwards.
///
/// # Safety
///
/// Each array is null, or has `rank` entries. `strides` has one fewer.
pub(crate) unsafe fn of_arrays(
    data_type: u32,
    rank: u32,
    address: u64,
    [sizes, strides]: [*const u64; 2],
    [tile, steps]: [*const u32; 2],
    options: Options,
) -> Result<Tiling> {
    let rank = checked_rank(rank.into())?;
    // SAFETY: by the caller's word.
    let (sizes, strides, tile, steps) =
        unsafe { (array(sizes, rank)?, array(strides, rank - 1)?, array(tile, rank)?, array(steps, rank)?) };
    Ok(with_options(Tiling::new(DataType(data_type as _), address, sizes, strides, tile)?.steps(steps)?, options))
}

/// A memref, whose axes go from the outermost inwards, as those of `tile` do.
///
/// # Safety
///
/// `descriptor` is null or is that of a memref of `rank`, and `tile` is null or has `rank` entries.
pub(crate) unsafe fn of_memref(
    rank: i64,
    descriptor: *const Header,
    data_type: u32,
    tile: *const i64,
    options: Options,
) -> Result<Tiling> {
    let data_type = DataType(data_type as _);
    let (innermost, bytes) = (checked_rank(rank)? - 1, element_bytes(data_type)?);
    // SAFETY: by the caller's word.
    let ((header, sizes, strides), tile) = unsafe { (memref::read(rank, descriptor)?, array(tile, innermost + 1)?) };
    if strides[innermost] != 1 && sizes[innermost] > 1 {
        return Err(Error::invalid(format!("the strides {strides:?} do not end in 1, as a tensor map needs")));
    }
    let address = header.address(header.offset, bytes).ok_or_else(|| Error::invalid("the offset is out of range"))?;
    let (sizes, strides, tile) = (reversed(sizes, 1)?, reversed(&strides[..innermost], bytes)?, reversed(tile, 1)?);
    Ok(with_options(Tiling::new(data_type, address as u64, &sizes, &strides, &tile)?, options))
}

fn reversed<T: TryFrom<i64>>(values: &[i64], factor: i64) -> Result<Vec<T>> {
    let scaled = values.iter().rev().map(|value| value.checked_mul(factor)?.try_into().ok());
    scaled.collect::<Option<_>>().ok_or_else(|| Error::invalid(format!("{values:?} is out of a tensor map's range")))
}

fn element_bytes(data_type: DataType) -> Result<i64> {
    Ok(match data_type {
        DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8 => 1,
        DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16
        | DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16
        | DataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 => 2,
        DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32
        | DataType::CU_TENSOR_MAP_DATA_TYPE_INT32
        | DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32
        | DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ
        | DataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
        | DataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ => 4,
        DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64
        | DataType::CU_TENSOR_MAP_DATA_TYPE_INT64
        | DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT64 => 8,
        DataType(code) => return Err(Error::invalid(format!("no memref has the tensor map's data type {code}"))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const F16: DataType = DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16;

    fn of(offset: i64, sizes: [i64; 3], strides: [i64; 3], tile: [i64; 3]) -> Result<Tiling> {
        let descriptor = [[0, 4096, offset], sizes, strides];
        // SAFETY: that is a descriptor of rank 3.
        unsafe { of_memref(3, descriptor.as_ptr().cast(), F16.0 as _, tile.as_ptr(), [0, 3, 2, 1]) }
    }

    #[test]
    fn a_memref_gives_its_axes_innermost_first_and_its_offset_and_strides_in_bytes() -> Result<()> {
        let expected = Tiling::new(F16, 4096 + 2 * 64, &[70, 20, 3], &[160, 4000], &[64, 8, 1])?
            .swizzle(CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B)
            .promotion(CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B)
            .fill(CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA);
        assert_eq!(of(64, [3, 20, 70], [2000, 80, 1], [1, 8, 64])?, expected);
        Ok(())
    }

    #[test]
    fn a_memref_that_no_map_describes_is_refused() {
        for (result, cause) in [
            (of(0, [3, 20, 70], [2000, 1, 20], [1, 8, 64]), "do not end in 1"),
            (of(0, [3, 20, 70], [-2000, 80, 1], [1, 8, 64]), "[-2000, 80] is out of"),
            (of(0, [3, 20, 70], [2000, 80, 1], [1, 8, 1 << 32]), "is out of"),
            (of(i64::MAX, [3, 20, 70], [2000, 80, 1], [1, 8, 64]), "offset"),
            // SAFETY: null is allowed.
            (unsafe { of_memref(6, std::ptr::null(), 0, std::ptr::null(), [0; 4]) }, "1 to 5 axes, not 6"),
        ] {
            assert!(result.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{cause}: {result:?}");
        }
    }
}
