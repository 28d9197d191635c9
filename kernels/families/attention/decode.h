// Attention for few queries on tensor cores, over a cache of type CACHE: decoding, and checking draft tokens. It also
// prepares q and appends the new tokens, so that a decoder's step is one launch.
//
// The cache's bytes bound it. So each warp has keys of its own, and asks for the next as soon as it has used them. The
// order of a sum is free, and so is that of the output's columns: each lane copies the very octets that it will hand to
// the tensor cores, so that the loop needs no barrier, and q and the results are arranged to match. The warps merge their
// results in shared memory, and the last group of a tile to finish merges the parts.

#include "async_copy.h"
#include "heads.h"
#include "running.h"

// A warp's keys and values, on their way through shared memory. Plain loads would all wait for each other.
// WIDTH is that of a slab of values, and of a piece of the keys.
template <u32 WIDTH> struct InFlight {
    static constexpr u32 OCTET = 8 * GRAL_SIZE(CACHE), KEYS = GRAL_MIN(DECODE_BLOCK_BYTES / (WIDTH / 8 * OCTET), GRAL_WARP);
    // The lane's first octet of the block of values. A block for each piece of the keys follows that.
    u8* slots;

    METHOD u8* slot(u32 block, u32 number) const { return slots + block * DECODE_BLOCK_BYTES + number * GRAL_WARP * OCTET; }
    METHOD gral_chunk read(u32 block, u32 number) const { return widen_octet(load_quad(slot(block, number), 0, OCTET / 4)); }

    // Lane l knows the `place` of key l. A lane takes key lane / 4 of each 8, and of that every fourth octet.
    METHOD void fetch_keys(const u8* data, u32 place, u32 octets, u32 pieces) const {
        const u32 lane = gral_thread() % GRAL_WARP;
        GRAL_UNROLL for (u32 n = 0; n < KEYS / 8; n++) {
            const u32 own = gral_shuffle(place, 8 * n + lane / 4), real = own == NO_OCTET ? 0 : octets;
            const u8* row = data + (u64)(real ? own : 0) * OCTET;
            GRAL_NO_UNROLL for (u32 piece = 0, octet = lane % 4; piece < pieces; piece++, octet += WIDTH / 8) {
                GRAL_UNROLL for (u32 i = 0; i < WIDTH / 32; i++) {
                    copy_or_clear_async<OCTET>(slot(1 + piece, n * WIDTH / 32 + i), row + octet * OCTET + 4 * i * OCTET, octet + 4 * i < real);
                }
            }
        }
        commit_copies();
    }

    // It takes values 2 * (lane % 4) and the next of each 8, and of those every eighth octet.
    METHOD void fetch_values(const u8* data, u32 place, u32 octets) const {
        const u32 lane = gral_thread() % GRAL_WARP;
        GRAL_UNROLL for (u32 n = 0; n < KEYS / 4; n++) {
            const u32 own = gral_shuffle(place, n / 2 * 8 + 2 * (lane % 4) + n % 2), real = own == NO_OCTET ? 0 : octets;
            const u8* row = data + lane / 4 * OCTET + (u64)(real ? own : 0) * OCTET;
            GRAL_UNROLL for (u32 i = 0; i < WIDTH / 64; i++) {
                copy_or_clear_async<OCTET>(slot(0, n * WIDTH / 64 + i), row + 8 * i * OCTET, 8 * i + lane / 4 < real);
            }
        }
        commit_copies();
    }

    // `queries` is the lane's first octet of the piece in its first row, and rows are `pitch` bytes apart.
    METHOD void score(u32 piece, const u8* queries, u32 pitch, Fragment (&scores)[KEYS / 8]) const {
        GRAL_UNROLL for (u32 i = 0; i < WIDTH / 32; i++) {
            const gral_chunk upper = gral_load_chunk(queries, 4 * i), lower = gral_load_chunk(queries + 8 * pitch, 4 * i);
            GRAL_UNROLL for (u32 n = 0; n < KEYS / 8; n++) {
                const gral_chunk key = read(1 + piece, n * WIDTH / 32 + i);
                GRAL_UNROLL for (u32 word = 0; word < 4; word += 2) {
                    const u32 left[4] = {upper.words[word], lower.words[word], upper.words[word + 1], lower.words[word + 1]};
                    multiply<MMA_TYPE>(scores[n].values, left, key.words + word);
                }
            }
        }
    }

    // Column c of fragment 8 * i + j of the sums is column 8 * (8 * i + c) + j of the slab.
    METHOD void weigh(const Fragment (&weights)[KEYS / 8], Fragment (&sums)[WIDTH / 8]) const {
        GRAL_UNROLL for (u32 step = 0; step < KEYS / 16; step++) {
            u32 left[4];
            to_left_side<MMA_TYPE>(weights + 2 * step, left);
            GRAL_UNROLL for (u32 i = 0; i < WIDTH / 64; i++) {
                gral_chunk four[4];
                GRAL_UNROLL for (u32 n = 0; n < 4; n++) four[n] = read(0, (4 * step + n) * WIDTH / 64 + i);
                GRAL_UNROLL for (u32 j = 0; j < 8; j++) {
                    const u32 right[2] = {pair_halves(four[0].words[j / 2], four[1].words[j / 2], j % 2),
                                          pair_halves(four[2].words[j / 2], four[3].words[j / 2], j % 2)};
                    multiply<MMA_TYPE>(sums[8 * i + j].values, left, right);
                }
            }
        }
    }
};

// A warp takes a head: the tile's queries, and then the keys and values of the new tokens that the task reads. Tasks
// that read the same token each write it, with the same bits.
GRAL_FN void prepare_heads(const Tensors& t, const Attention& op, const Preparation& how, const Task& task, u8* queries,
                           u32 pitch, float* factors) {
    const Index first_new = GRAL_MAX(task.keys.begin, position_of(&task, 0)), kinds = how.v_in_k ? 1 : 2;
    const Index heads = task.rows + (op.appends ? kinds * GRAL_MAX(task.keys.end - first_new, 0) : 0);
    GRAL_NO_UNROLL for (Index number = gral_thread() / GRAL_WARP; number < heads; number += gral_group_size() / GRAL_WARP) {
        const Index later = number - task.rows;
        const u32 kind = later < 0 ? QUERY : how.v_in_k || later % 2 == 0 ? KEY : VALUE;
        Row row = row_of(&op, &task, number);
        if (kind != QUERY) row = {first_new + (how.v_in_k ? later : later / 2) - position_of(&task, 0), task.kv_head};
        Head head = find_head(&t, &op, &how, kind, task.sequence, task.start + row.token, row.head, position_of(&task, row.token));
        if (kind == QUERY) head.to = queries + number * pitch;
        const float factor = prepare_head(&t, &op, &how, head, GRAL_WARP, 0);
        if (kind == QUERY && gral_thread() % GRAL_WARP == 0) factors[number] = factor;
    }
}

template <u32 WIDTH> GRAL_FN void decode(const Tensors& t, const Attention& op, const Preparation& how, const Schedule& schedule) {
    GRAL_LAUNCH_DEPENDENTS();
    constexpr u32 KEYS = InFlight<WIDTH>::KEYS, SIZE = GRAL_SIZE(CACHE), PARTIAL = WIDTH + PARTIAL_EXTRAS;
    // It holds the queries and each warp's blocks, and later each warp's results.
    GRAL_DYNAMIC_SHARED(u8, shared);
    GRAL_SHARED(float, factors, DECODE_ROWS);
    GRAL_SHARED(u32, arrival, 1);
    const u32 lane = gral_thread() % GRAL_WARP, warps = gral_group_size() / GRAL_WARP;
    // The shuffle tells the compiler that whatever follows from this is the same for every lane.
    const u32 warp = gral_shuffle(gral_thread() / GRAL_WARP, 0);
    const u32 pieces = ((u32)op.dim + WIDTH - 1) / WIDTH, pitch = 2 * WIDTH * pieces + DECODE_PADDING;
    for (u32 chunk = gral_thread(); chunk < DECODE_ROWS * pitch / 16; chunk += gral_group_size()) {
        gral_store_chunk(shared, chunk, zero_chunk());
    }
    gral_barrier();
    GRAL_WAIT();

    const Task task = find_task(&t, &op, &schedule, gral_group());
    if (!task.parts) return;
    const u8* values = t.v + task.column * SIZE;
    const u32 key_octets = (u32)op.dim / 8, value_octets = columns_of(&op, &schedule, &task) / 8;
    const InFlight<WIDTH> held = {shared + DECODE_ROWS * pitch + warp * (1 + pieces) * DECODE_BLOCK_BYTES + lane * 8 * SIZE};
    auto place_of = [&](Index first) {
        const Index key = first + lane % KEYS;
        return find_octets(t, op, task.sequence, task.kv_head, key, key < task.keys.end);
    };
    Index first = task.keys.begin + warp * KEYS;
    auto open = [&] {
        const Places places = place_of(first);
        held.fetch_keys(t.k, places.k, key_octets, pieces);
        held.fetch_values(values, places.v, value_octets);
    };
    // A block with a new token must be read again, and then comes from the L2 cache.
    GRAL_NO_UNROLL for (u32 turn = 0;; turn++) {
        if (first < task.keys.end) open();
        if (turn) break;
        prepare_heads(t, op, how, task, shared, pitch, factors);
        gral_barrier();
        if (!op.appends || first + (Index)KEYS <= position_of(&task, 0)) break;
        await_copies();
    }

    Running running;
    running.start(t, op, task, 0);
    FOR_EACH_OWN_ROW running.factors[own] = factors[GRAL_MIN((Index)fragment_row(own), task.rows - 1)];
    Fragment sums[WIDTH / 8] = {};
    GRAL_NO_UNROLL for (; first < task.keys.end; first += warps * KEYS) {
        const Places next = place_of(first + warps * KEYS);
        Fragment scores[KEYS / 8] = {};
        await_all_but_last_batch();
        GRAL_NO_UNROLL for (u32 piece = 0; piece < pieces; piece++) {
            held.score(piece, shared + lane / 4 * pitch + 2 * WIDTH * piece + 16 * (lane % 4), pitch, scores);
        }
        const bool is_last = first + (Index)(warps * KEYS) >= task.keys.end;
        if (is_last) commit_copies();
        else held.fetch_keys(t.k, next.k, key_octets, pieces);
        float fades[FRAGMENT_ROWS];
        running.add<true>(t, op, task, 0, first, scores, fades);
        fade_sums(sums, fades);
        await_all_but_last_batch();
        held.weigh(scores, sums);
        if (!is_last) held.fetch_values(values, next.v, value_octets);
    }

    gral_barrier();
    float* partials = (float*)shared;
    const u32 busy = GRAL_MIN(warps, GRAL_MAX((u32)(task.keys.end - task.keys.begin + KEYS - 1) / KEYS, 1u));
    FOR_EACH_OWN_ROW {
        const Partial result = running.result(t, op, own);
        if ((Index)fragment_row(own) >= task.rows || warp >= busy) continue;
        float* partial = partials + (fragment_row(own) * warps + warp) * PARTIAL;
        FOR_EACH_OWN_VALUE(WIDTH / 8) partial[8 * (n / 8 * 8 + fragment_column(i)) + n % 8] = sums[n].at(own, i);
        if (fragment_column(0) == 0) partial[WIDTH] = result.top, partial[WIDTH + 1] = result.total;
    }
    gral_barrier();
    constexpr u32 ACROSS = WIDTH / PARTIAL_COLUMNS;
    GRAL_NO_UNROLL for (u32 item = gral_thread(); item < task.rows * ACROSS; item += gral_group_size()) {
        const Partial merged = merge_partials(partials + item / ACROSS * warps * PARTIAL, busy, PARTIAL, WIDTH, item % ACROSS);
        emit(&t, &op, &schedule, &task, item / ACROSS, item % ACROSS, ACROSS, merged, task.parts == 1);
    }
    if (task.parts == 1) return;

    // A tile that is split has two slots or more, and a byte of a counter.
    const u32 byte = task.slot / 2 * (u32)schedule.groups.value + task.place, shift = byte % 4 * 8;
    u32* counter = t.counters + byte / 4;
    gral_barrier();
    if (gral_thread() == 0) {
        gral_fence();
        *arrival = gral_atomic_add(counter, 1 << shift) >> shift & 0xFF;
        gral_fence();
    }
    gral_barrier();
    if (*arrival != task.parts - 1) return;
    if (gral_thread() == 0) gral_atomic_add(counter, -((u32)task.parts << shift));
    merge_parts(&t, &op, &schedule, &task, WIDTH, 0, 1);
}

GRAL_KERNEL_RESIDENT(decode_64, 32 * DECODE_WARPS, 1)(const Tensors t, const Attention op, const Preparation how, const Schedule schedule) {
    decode<64>(t, op, how, schedule);
}
GRAL_KERNEL_RESIDENT(decode_128, 32 * DECODE_WARPS, 1)(const Tensors t, const Attention op, const Preparation how, const Schedule schedule) {
    decode<128>(t, op, how, schedule);
}
