// An op on long rows, which are read once into the shared memory of a cluster: a segment for each group.
//
// Only as many clusters run as the device holds, and each takes row after row. As a thread takes a chunk out, it asks
// for the next row's to take its place. So loads and stores mix evenly, where they would else come in bursts. A thread
// stages the very chunks that it reads later, and needs no barrier between the two.

#define MOST_GROUPS 8
#define MOST_WARPS (MAX_GROUP / GRAL_WARP)

GRAL_FN void cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Memory would idle while a row is measured, which takes about as long as fetching a sixth of the next one. Its lines
// are marked as in `load_chunk_passing`.
GRAL_FN void prefetch_start(const u8* segment, Part part) {
    for (u32 at = 128 * part.lane; at < (u32)part.len * GRAL_SIZE(TYPE) / 6; at += 128 * part.width) {
        asm volatile("prefetch.global.L2::evict_last [%0];" ::"l"(segment + at));
    }
}

// The same place in the shared memory of another group of the cluster.
template <typename Value> GRAL_FN Value* cluster_shared(Value* address, u32 rank) {
    Value* mapped;
    asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(address), "r"(rank));
    return mapped;
}

// The sum over a warp, or its maximum. Every lane gets the same bits.
#define warp_sum(value) gral_team_sum(value, GRAL_WARP, 0)
#define warp_max(value) gral_team_max(value, GRAL_WARP, 0)

// A warp takes blocks of neighbouring chunks, with VALUES values a lane, whose addresses then differ by constants.
constexpr u32 BLOCK = VALUES / LANES;

// Calls `take(first, count)` for the thread's chunks below `end`: `count` of them, a warp apart. They go one by one
// from `whole` on. It is inlined, so `count` is a constant there.
template <typename Take> GRAL_FN void for_chunks(Part part, u32 whole, u32 end, Take take) {
    u32 first = part.lane / GRAL_WARP * GRAL_WARP * BLOCK + part.lane % GRAL_WARP;
    GRAL_NO_UNROLL for (; first + (BLOCK - 1) * GRAL_WARP < whole; first += BLOCK * part.width) take(first, BLOCK);
    GRAL_NO_UNROLL for (; first < end; first += BLOCK * part.width) {
        GRAL_NO_UNROLL for (u32 chunk = first; chunk < GRAL_MIN(end, first + BLOCK * GRAL_WARP); chunk += GRAL_WARP) {
            take(chunk, 1);
        }
    }
}

#define FOR_EACH_CHUNK GRAL_UNROLL for (u32 i = 0; i < BLOCK; i++) if (i < count)
#define FOR_EACH_HELD GRAL_UNROLL for (u32 i = 0; i < VALUES; i++) if (i < count * LANES)
#define INLINED __attribute__((always_inline))

template <bool SHIFTED = false> GRAL_FN void load_values(const u8* first, u32 count, float* values) {
    FOR_EACH_CHUNK {
        float chunk[8];
        const u32 index = i * GRAL_WARP;
        gral_unpack(SHIFTED ? load_shifted(first, index, 1) : gral_load_chunk(first, index), TYPE, chunk);
        GRAL_UNROLL for (u32 j = 0; j < LANES; j++) values[i * LANES + j] = chunk[j];
    }
}

#define chunks_of(part) ((u32)(part).len / LANES)

// A thread's share of a row: chunks in shared memory, and perhaps an edge.
struct held_values {
    const u8* staged;
    Part part;
    float edge;

    // Calls `take(value, i)` for each, where `i` counts them modulo 4, and gives their number.
    template <typename Take> __device__ INLINED u32 each(Take take) const {
        u32 taken = has_edge(part);
        for_chunks(part, chunks_of(part), chunks_of(part), [&](u32 first, u32 count) INLINED {
            float values[VALUES];
            load_values(staged + 16 * first, count, values);
            FOR_EACH_HELD take(values[i], i % 4);
            taken += count * LANES;
        });
        if (has_edge(part)) take(edge, 0);
        return taken;
    }
};

#define sum_of_four(sums) (((sums)[0] + (sums)[1]) + ((sums)[2] + (sums)[3]))

// Each warp posts to every group, so that none reads from a group that may have ended.
template <typename Op, typename Stats>
GRAL_FN Stats merge_cluster(const Op& op, Stats stats, Part part, u32 segments, Stats* inbox) {
    const u32 lane = part.lane % GRAL_WARP, warps = part.width / GRAL_WARP;
    stats = op.merge_warp(stats);
    if (lane < segments) *cluster_shared(inbox + part.segment * warps + part.lane / GRAL_WARP, lane) = stats;
    cluster_barrier();
    stats = lane < segments * warps ? inbox[lane] : op.nothing();
    GRAL_NO_UNROLL for (u32 i = lane + GRAL_WARP; i < segments * warps; i += GRAL_WARP) {
        stats = op.join(stats, inbox[i]);
    }
    return op.merge_warp(stats);
}

template <typename Op> GRAL_FN void cluster_rows(u8* y, const u8* x, u8* staged, Part segment, Slices slices, Op op) {
    // Rows take them in turn: a group may post for the next row while another still reads for this one.
    __shared__ decltype(op.nothing()) inboxes[2][MOST_GROUPS * MOST_WARPS];
    const u32 step = gral_groups() / slices.segments;
    // Past the last row it is empty.
    auto part_of = [&](u64 row) {
        Part part = segment;
        part.len = row < slices.count ? (u32)part.len : 0;
        return without_edges(part, x, row * op.x_stride, op.margin);
    };
    auto fetch_edge = [&](u64 row, Part part) {
        return has_edge(part) ? (u32)gral_load_bits(x, row * op.x_stride + edge_of(part), GRAL_SIZE(TYPE)) : 0;
    };
    Part part = part_of(segment.slice);
    const u8* from = x + (segment.slice * op.x_stride + part.begin) * GRAL_SIZE(TYPE);
    for_chunks(part, 0, chunks_of(part), [&](u32 chunk, u32) { stage_chunk(staged + 16 * chunk, from + 16 * chunk); });
    u32 edge_bits = fetch_edge(segment.slice, part), turn = 0;
    // A group must be running before its shared memory is written.
    cluster_barrier();

    for (u64 row = segment.slice; row < slices.count; row += step, turn ^= 1) {
        await_staged();
        if (Op::PREFETCHES && slices.is_passing && row + step < slices.count) {
            prefetch_start(x + ((row + step) * op.x_stride + part.begin) * GRAL_SIZE(TYPE), part);
        }
        const held_values held = {staged, part, gral_decode(edge_bits, TYPE)};
        op.conclude(merge_cluster(op, op.measure(held), part, slices.segments, inboxes[turn]), row, part);

        const Part next = part_of(row + step);
        const u32 chunks = chunks_of(part), next_chunks = chunks_of(next);
        const u32 in_both = row + step < slices.count ? GRAL_MIN(chunks, next_chunks) : chunks;
        u8* to = y + (row * op.y_stride + part.begin) * GRAL_SIZE(TYPE);
        from = x + ((row + step) * op.x_stride + next.begin) * GRAL_SIZE(TYPE);
        edge_bits = fetch_edge(row + step, next);
        for_chunks(part, in_both, GRAL_MAX(chunks, next_chunks), [&](u32 first, u32 count) INLINED {
            const bool is_held = count > 1 || first < chunks;
            float values[VALUES];
            u8* slot = staged + 16 * first;
            if (is_held) load_values(slot, count, values);
            if (first < next_chunks) {
                FOR_EACH_CHUNK stage_chunk(slot + 16 * GRAL_WARP * i, from + 16 * first + 16 * GRAL_WARP * i);
            }
            if (!is_held) return;
            op.finish(values, count, part, first);
            FOR_EACH_CHUNK gral_store_chunk(to + 16 * first, i * GRAL_WARP, gral_pack(values + i * LANES, TYPE));
        });
        if (has_edge(part)) store_edge(y, row * op.y_stride, part, op.finish_edge(held.edge, part));
        part = next;
    }
}
