// Hopper's copies of whole tiles to shared memory (TMA), and the barriers of a cluster that shares them.

#include "mma/sm90a.h"
#include "tensor_map_params.h"

// As a kernel's parameter, a map must be aligned, and must not be copied.
struct __align__(64) AlignedMap {
    TensorMap map;
};
#define TensorMap __grid_constant__ AlignedMap

GRAL_FN u32 groups_in_cluster() {
    u32 count;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(count));
    return count;
}

// Waits for every thread of the cluster. After it, the others' new barriers may be used.
GRAL_FN void await_cluster() {
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Arrives at the barrier that has this place in the cluster's group number `rank`.
GRAL_FN void arrive_in_group(u64* barrier, u32 rank) {
    asm volatile("{.reg .b32 theirs; mapa.shared::cluster.u32 theirs, %0, %1;"
                 " mbarrier.arrive.shared::cluster.b64 _, [theirs];}"
                 ::"r"(shared_address(barrier)), "r"(rank) : "memory");
}

// Arrives, and holds the phase open until copies have brought so many bytes.
GRAL_FN void arrive_expecting(u64* barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}

// Starts copying the tile at a place of four axes, innermost first, with zeros for what is outside the tensor. Its
// bytes count at `barrier`. Unless `ranks` is 0, it goes to each group of the cluster that has a bit there.
GRAL_FN void copy_tile_async(u8* to, const AlignedMap& map, const u32 (&at)[4], u64* barrier, u16 ranks) {
#define COPY_TILE(option, operand)                                                                           \
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" option        \
                 " [%0], [%1, {%2, %3, %4, %5}], [%6]" operand ";"                                           \
                 ::"r"(shared_address(to)), "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),       \
                   "r"(shared_address(barrier)), "h"(ranks) : "memory")
    if (ranks) COPY_TILE(".multicast::cluster", ", %7");
    else COPY_TILE("", "");
}
