// The groups of a cluster, from compute capability 9.0 on, can read each other's shared memory.

GRAL_FN void cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// The same place in the shared memory of another group of the cluster.
template <typename Value> GRAL_FN Value* cluster_shared(Value* address, u32 rank) {
    Value* mapped;
    asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(address), "r"(rank));
    return mapped;
}
