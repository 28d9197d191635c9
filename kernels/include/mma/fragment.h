// A warp's matrix products, on NVIDIA's tensor cores. fragment.hip is the same for AMD's matrix cores.

#include "mma/sm80.h"

GRAL_FN void sync_warp() { __syncwarp(); }

// The value of a lane of the caller's run of `width` lanes.
GRAL_FN u32 shuffle_within(u32 value, u32 lane, u32 width) { return __shfl_sync(~0u, value, lane, width); }
