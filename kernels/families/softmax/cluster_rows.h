// An op on long rows, which are read once into the shared memory of a cluster: a segment for each group.
//
// Only as many clusters run as the device holds, and each takes row after row. As a thread takes a chunk out, it asks
// for the next row's to take its place. So loads and stores mix evenly, where they would else come in bursts. A thread
// stages the very chunks that it reads later, and needs no barrier between the two.

#include "params.h"
#include "async_copy.h"
#include "tile.h"

#define MOST_WARPS (MAX_GROUP / GRAL_WARP)

GRAL_FN void cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Keeps the compiler from moving accesses to memory past it.
GRAL_FN void keep_order() { asm volatile("" ::: "memory"); }

// Memory would idle while a row is measured, which takes about as long as fetching a sixth of the next one. Its lines
// have the eviction hint of `load_chunk_hinted`.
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

GRAL_FN void load_values(const u8* first, u32 count, float* values) {
    FOR_EACH_CHUNK {
        float chunk[8];
        gral_unpack(gral_load_chunk(first, i * GRAL_WARP), TYPE, chunk);
        GRAL_UNROLL for (u32 j = 0; j < LANES; j++) values[i * LANES + j] = chunk[j];
    }
}

#define chunks_of(part) ((u32)(part).len / LANES)

// A thread's share of a row: chunks in shared memory, and perhaps an element of the unaligned head or tail.
struct held_values {
    u8* staged;
    Part part;
    float unaligned;

    // Calls `take(value, i)` for each, where `i` counts them modulo 4, and gives their number.
    template <typename Take> __device__ INLINED u32 each(Take take) const {
        u32 taken = has_unaligned(part);
        for_chunks(part, chunks_of(part), chunks_of(part), [&](u32 first, u32 count) INLINED {
            float values[VALUES];
            load_values(staged + 16 * first, count, values);
            FOR_EACH_HELD take(values[i], i % 4);
            taken += count * LANES;
        });
        if (has_unaligned(part)) take(unaligned, 0);
        return taken;
    }

    // Whether the row's element `index` is this thread's. If so it goes to `old`, and `value` takes its place.
    __device__ bool exchange(u64 index, float value, float* old) {
        if (has_unaligned(part) && unaligned_in_slice(part) == index) {
            *old = unaligned;
            unaligned = value;
            return true;
        }
        const u32 at = (u32)(index - part.begin), chunk = at / LANES;
        const u32 holder = (chunk / (GRAL_WARP * BLOCK) * GRAL_WARP + chunk % GRAL_WARP) & (part.width - 1);
        if (index - part.begin >= part.len || holder != part.lane) return false;
        *old = gral_load(staged, at, TYPE);
        gral_store(staged, at, TYPE, value);
        keep_order();
        return true;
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

// The strides are in elements, and a group's size is a power of two.
template <typename Op>
GRAL_FN void cluster_rows(u8* y, u64 y_stride, const u8* x, u64 x_stride, u8* staged, Part segment, Slices slices,
                          Op op) {
    // Rows take them in turn: a group may post for the next row while another still reads for this one.
    __shared__ decltype(op.nothing()) inboxes[2][CLUSTER_GROUPS * MOST_WARPS];
    const u32 step = gral_groups() / slices.segments;
    // Past the last row it is empty.
    auto part_of = [&](u64 row) {
        Part part = segment;
        part.len = row < slices.count ? (u32)part.len : 0;
        return trim_to_chunks(part, x, row * x_stride);
    };
    auto fetch_unaligned = [&](u64 row, Part part) {
        const u64 at = row * x_stride + unaligned_in_slice(part);
        return has_unaligned(part) ? (u32)gral_load_bits(x, at, GRAL_SIZE(TYPE)) : 0;
    };
    Part part = part_of(segment.slice);
    const u8* from = x + (segment.slice * x_stride + part.begin) * GRAL_SIZE(TYPE);
    for_chunks(part, 0, chunks_of(part),
               [&](u32 chunk, u32) { copy_chunk_async(staged + 16 * chunk, from + 16 * chunk); });
    u32 unaligned_bits = fetch_unaligned(segment.slice, part), turn = 0;
    // A group must be running before its shared memory is written.
    cluster_barrier();

    for (u64 row = segment.slice; row < slices.count; row += step, turn ^= 1) {
        op.open_row(row);
        await_copies();
        if (slices.evicts_last && row + step < slices.count) {
            prefetch_start(x + ((row + step) * x_stride + part.begin) * GRAL_SIZE(TYPE), part);
        }
        held_values held = {staged, part, gral_decode(unaligned_bits, TYPE)};
        op.conclude(merge_cluster(op, op.measure(held), part, slices.segments, inboxes[turn]));

        const Part next = part_of(row + step);
        const u32 chunks = chunks_of(part), next_chunks = chunks_of(next);
        const u32 in_both = row + step < slices.count ? GRAL_MIN(chunks, next_chunks) : chunks;
        u8* to = y + (row * y_stride + part.begin) * GRAL_SIZE(TYPE);
        from = x + ((row + step) * x_stride + next.begin) * GRAL_SIZE(TYPE);
        unaligned_bits = fetch_unaligned(row + step, next);
        for_chunks(part, in_both, GRAL_MAX(chunks, next_chunks), [&](u32 first, u32 count) INLINED {
            const bool is_held = count > 1 || first < chunks;
            float values[VALUES];
            u8* slot = staged + 16 * first;
            if (is_held) load_values(slot, count, values);
            if (first < next_chunks) {
                FOR_EACH_CHUNK copy_chunk_async(slot + 16 * GRAL_WARP * i, from + 16 * first + 16 * GRAL_WARP * i);
            }
            if (!is_held) return;
            FOR_EACH_HELD values[i] = op.finish(values[i]);
            FOR_EACH_CHUNK gral_store_chunk(to + 16 * first, i * GRAL_WARP, gral_pack(values + i * LANES, TYPE));
        });
        if (has_unaligned(part)) store_unaligned(y, row * y_stride, part, op.finish(held.unaligned));
        op.close_row(row, part, y + row * y_stride * GRAL_SIZE(TYPE));
        part = next;
    }
}
