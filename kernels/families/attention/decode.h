// Attention for few queries over a cache of type CACHE, optionally with the rope and the append of one new token.
//
// A team of lanes takes a key, 8 values a lane, and keeps a running softmax of its own. A query's key head has a fixed
// number of groups, since the length is known only on the device, and they share the work out by that length. A short
// cache is bound by latency, so each head gets a group. A long one is bound by its bytes, so a group takes up to four
// heads that share a key head, over a part of the keys, and the last group to finish merges the parts.

#include "lengths.h"

constexpr u32 WARPS = DECODE_GROUP / GRAL_WARP;
// Chunks in a lane's 8 values.
constexpr u32 CHUNKS = GRAL_SIZE(CACHE) / 2;

// The query and the key head that a group works for.
struct decode_place {
    u32 unit, slot, batch, token, kv_head, sharing;
    // The keys to read from the cache. An appended key comes right after them.
    u32 keys;
    bool appends;
};

// A partial result of one head is its `dim` weighted sums, then the maximum score, then the sum of the weights.
// Merges value `column` of `count` of them that lie `stride` floats apart.
template <typename Float>
GRAL_FN void merge_partials(Float* partials, u32 count, u32 stride, u32 dim, u32 column, float* merged) {
    float top = ATTENTION_LOWEST, sum = 0.0f, total = 0.0f;
    for (u32 first = 0; first < count; first += 8) {
        float sums[8], tops[8], totals[8];
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            Float* partial = partials + GRAL_MIN(first + i, count - 1) * stride;
            sums[i] = partial[column];
            tops[i] = partial[dim];
            totals[i] = partial[dim + 1];
        }
        float old_top = top;
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) top = fmaxf(top, tops[i]);
        sum *= attention_exp(old_top - top);
        total *= attention_exp(old_top - top);
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            float weight = first + i < count ? attention_exp(tops[i] - top) : 0.0f;
            sum += weight * sums[i];
            total += weight * totals[i];
        }
    }
    merged[0] = sum;
    merged[1] = top;
    merged[2] = total;
}

// Value `column` of a head, after the rope if there is one.
GRAL_FN float load_turned(const Decode& args, const u8* data, u64 start, u32 column, u32 half, u32 position) {
    float value = gral_load(data, start + column, args.layout.type);
    if (column >= 2 * half) return value;
    if (position >= args.table_rows) return 0.0f;
    bool second = args.adjacent ? column % 2 : column >= half;
    u32 pair = args.adjacent ? column / 2 : second ? column - half : column;
    u32 distance = args.adjacent ? 1 : half;
    float other = gral_load(data, start + (second ? column - distance : column + distance), args.layout.type);
    float cos = args.cos[position * args.cos_stride + pair], sin = args.sin[position * args.sin_stride + pair];
    return value * cos + (second ? other : -other) * sin;
}

// Puts `heads` queries in shared memory, then the new key and value as the cache holds them.
GRAL_FN void stage_heads(const Decode& args, const decode_place& place, u32 first_head, u32 heads, bool writes,
                         float* staged) {
    const Attention& layout = args.layout;
    const u32 dim = (u32)layout.dim, half = place.appends ? args.turning : 0;
    for (u32 item = gral_thread(); item < (heads + 2 * place.appends) * dim; item += DECODE_GROUP) {
        u32 row = item / dim, column = item % dim;
        bool is_query = row < heads, is_key = row == heads;
        const u8* data = is_query ? args.q : is_key ? args.new_k : args.new_v;
        HeadStrides strides = is_query ? layout.q : is_key ? args.new_k_strides : args.new_v_strides;
        u64 start = attention_offset(strides, place.batch, place.token, is_query ? first_head + row : place.kv_head);
        float value = load_turned(args, data, start, column, row <= heads ? half : 0, place.keys);
        value = gral_decode(gral_encode(value, is_query ? layout.type : CACHE), is_query ? layout.type : CACHE);
        staged[item] = value;
        if (!is_query && writes) {
            u64 at = attention_offset(is_key ? layout.k : layout.v, place.batch, place.keys, place.kv_head);
            gral_store(is_key ? args.k : args.v, at + column, CACHE, value);
        }
    }
}

GRAL_FN void unpack_octet(const gral_chunk* chunks, float* values) {
    GRAL_UNROLL for (u32 i = 0; i < CHUNKS; i++) gral_unpack(chunks[i], CACHE, values + 4 * i);
}

// A team's running softmax of HEADS queries. Each lane has 8 columns.
template <u32 HEADS> struct running_softmax {
    float queries[HEADS][8], sums[HEADS][8], tops[HEADS], totals[HEADS];

    // Takes in KEYS keys and values. `bias(key, head)` is added to the score, or is minus infinity for no key.
    template <u32 KEYS, typename Bias>
    __device__ __attribute__((always_inline)) void add(const gral_chunk (*keys)[CHUNKS], const gral_chunk (*values)[CHUNKS],
                                                       u32 width, float scale, Bias bias) {
        float scores[KEYS][HEADS] = {}, octet[8];
        GRAL_UNROLL for (u32 key = 0; key < KEYS; key++) {
            unpack_octet(keys[key], octet);
            GRAL_UNROLL for (u32 i = 0; i < 8 * HEADS; i++) scores[key][i / 8] += queries[i / 8][i % 8] * octet[i % 8];
        }
        for (u32 mask = 1; mask < width; mask *= 2) {
            GRAL_UNROLL for (u32 i = 0; i < KEYS * HEADS; i++) {
                scores[i / HEADS][i % HEADS] += gral_shuffle_xor(scores[i / HEADS][i % HEADS], mask);
            }
        }
        GRAL_UNROLL for (u32 head = 0; head < HEADS; head++) {
            float top = tops[head];
            GRAL_UNROLL for (u32 key = 0; key < KEYS; key++) {
                scores[key][head] = scores[key][head] * scale + bias(key, head);
                top = fmaxf(top, scores[key][head]);
            }
            rebase(head, top);
        }
        GRAL_UNROLL for (u32 key = 0; key < KEYS; key++) {
            unpack_octet(values[key], octet);
            GRAL_UNROLL for (u32 head = 0; head < HEADS; head++) {
                float weight = attention_exp(scores[key][head] - tops[head]);
                totals[head] += weight;
                GRAL_UNROLL for (u32 i = 0; i < 8; i++) sums[head][i] += weight * octet[i];
            }
        }
    }

    __device__ __attribute__((always_inline)) void rebase(u32 head, float top) {
        float fade = attention_exp(tops[head] - top);
        tops[head] = top;
        totals[head] *= fade;
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) sums[head][i] *= fade;
    }

    // Afterwards every team of the warp has the whole warp's result.
    __device__ __attribute__((always_inline)) void merge_teams(u32 width) {
        for (u32 mask = width; mask < GRAL_WARP; mask *= 2) {
            GRAL_UNROLL for (u32 head = 0; head < HEADS; head++) {
                rebase(head, fmaxf(tops[head], gral_shuffle_xor(tops[head], mask)));
                totals[head] += gral_shuffle_xor(totals[head], mask);
                GRAL_UNROLL for (u32 i = 0; i < 8; i++) sums[head][i] += gral_shuffle_xor(sums[head][i], mask);
            }
        }
    }
};

template <u32 HEADS>
GRAL_FN void attend(const Decode& args, const decode_place& place, float* staged, float* partials, u32* arrival) {
    constexpr u32 KEYS = (HEADS == 1 ? 8 : 4) / CHUNKS;
    const Attention& layout = args.layout;
    const u32 dim = (u32)layout.dim, bundles = (place.sharing + HEADS - 1) / HEADS;
    const u32 wanted_parts = place.keys <= DECODE_SHORT ? 1 : place.keys / DECODE_MIN_KEYS;
    const u32 parts = GRAL_MIN(wanted_parts, args.max_parts), bundle = place.slot % bundles, part = place.slot / bundles;
    if (part >= parts) return;
    const u32 first_head = place.kv_head * place.sharing + bundle * HEADS;
    const u32 heads = GRAL_MIN(HEADS, place.sharing - bundle * HEADS);

    u32 shift = 0;
    while (8u << shift < dim) shift++;
    const u32 width = 1 << shift, teams = DECODE_GROUP >> shift, team = gral_thread() >> shift;
    const u32 column = 8 * (gral_thread() & (width - 1));
    const u32 share = (place.keys + parts - 1) / parts, begin = part * share, end = GRAL_MIN(begin + share, place.keys);
    const u8* k = args.k + (attention_offset(layout.k, place.batch, 0, place.kv_head) + column) * GRAL_SIZE(CACHE);
    const u8* v = args.v + (attention_offset(layout.v, place.batch, 0, place.kv_head) + column) * GRAL_SIZE(CACHE);

    gral_chunk keys[KEYS][CHUNKS], values[KEYS][CHUNKS];
    auto fetch = [&](u32 first) {
        GRAL_UNROLL for (u32 i = 0; i < KEYS; i++) {
            u32 key = first + i * teams + team, ahead = key + KEYS * teams;
            bool inside = key < end && column < dim;
            GRAL_UNROLL for (u32 c = 0; c < CHUNKS; c++) {
                keys[i][c] = inside ? gral_load_chunk(k + key * layout.k.token * GRAL_SIZE(CACHE), c) : gral_chunk{};
                values[i][c] = inside ? gral_load_chunk(v + key * layout.v.token * GRAL_SIZE(CACHE), c) : gral_chunk{};
            }
            if (ahead < end && column < dim) {
                gral_prefetch(k + ahead * layout.k.token * GRAL_SIZE(CACHE));
                gral_prefetch(v + ahead * layout.v.token * GRAL_SIZE(CACHE));
            }
        }
    };
    fetch(begin);
    stage_heads(args, place, first_head, heads, place.slot == 0, staged);
    gral_barrier();

    running_softmax<HEADS> state;
    GRAL_UNROLL for (u32 head = 0; head < HEADS; head++) {
        state.tops[head] = ATTENTION_LOWEST;
        state.totals[head] = 0.0f;
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            state.queries[head][i] = head < heads && column < dim ? staged[head * dim + column + i] : 0.0f;
            state.sums[head][i] = 0.0f;
        }
    }
    GRAL_NO_UNROLL for (u32 first = begin; first < end; first += KEYS * teams) {
        state.template add<KEYS>(keys, values, width, layout.scale, [&](u32 i, u32 head) {
            u32 key = first + i * teams + team;
            if (key >= end) return -GRAL_INFINITY;
            if (!layout.masked || head >= heads) return 0.0f;
            u64 at = attention_offset(layout.mask, place.batch, place.token, first_head + head) + key * layout.mask_key;
            return gral_load(args.mask, at, layout.mask_type);
        });
        if (first + KEYS * teams < end) fetch(first + KEYS * teams);
    }
    // The last team has the fewest keys, so it takes the new one.
    if (place.appends && part == 0 && gral_thread() / GRAL_WARP == WARPS - 1) {
        GRAL_UNROLL for (u32 c = 0; c < CHUNKS; c++) {
            const float* new_key = staged + heads * dim + column + 4 * c;
            keys[0][c] = column < dim ? gral_pack(new_key, CACHE) : gral_chunk{};
            values[0][c] = column < dim ? gral_pack(new_key + dim, CACHE) : gral_chunk{};
        }
        state.template add<1>(keys, values, width, layout.scale, [&](u32, u32) {
            return team == teams - 1 ? 0.0f : -GRAL_INFINITY;
        });
    }

    state.merge_teams(width);
    const u32 partial_size = dim + PARTIAL_EXTRAS;
    if (gral_thread() % GRAL_WARP < width && column < dim) {
        GRAL_UNROLL for (u32 head = 0; head < HEADS; head++) {
            float* partial = partials + (head * WARPS + gral_thread() / GRAL_WARP) * partial_size;
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) partial[column + i] = state.sums[head][i];
            if (column == 0) partial[dim] = state.tops[head], partial[dim + 1] = state.totals[head];
        }
    }
    gral_barrier();

    const u32 counter = place.unit * bundles + bundle;
    // `parts` differs from one query to the next, so each has room for the most that any has.
    auto part_of = [&](u32 head, u32 index) {
        return args.parts + ((counter * HEADS + head) * args.max_parts + index) * partial_size;
    };
    auto store = [&](u32 head, u32 at, const float* merged) {
        u64 start = attention_offset(layout.y, place.batch, place.token, first_head + head);
        gral_store(args.y, start + at, layout.type, merged[2] == 0.0f ? 0.0f : merged[0] / merged[2]);
    };
    float merged[3];
    for (u32 item = gral_thread(); item < heads * dim; item += DECODE_GROUP) {
        u32 head = item / dim, at = item % dim;
        merge_partials(partials + head * WARPS * partial_size, WARPS, partial_size, dim, at, merged);
        if (parts == 1) {
            store(head, at, merged);
        } else {
            float* partial = part_of(head, part);
            partial[at] = merged[0];
            if (at == 0) partial[dim] = merged[1], partial[dim + 1] = merged[2];
        }
    }
    if (parts == 1) return;

    gral_fence();
    gral_barrier();
    if (gral_thread() == 0) *arrival = gral_atomic_add(args.counters + counter, 1);
    gral_barrier();
    if (*arrival != parts - 1) return;
    gral_fence();
    if (gral_thread() == 0) args.counters[counter] = 0;
    for (u32 item = gral_thread(); item < heads * dim; item += DECODE_GROUP) {
        // Volatile, since other groups wrote them and this multiprocessor's cache knows nothing of that.
        merge_partials((volatile float*)part_of(item / dim, 0), parts, partial_size, dim, item % dim, merged);
        store(item / dim, item % dim, merged);
    }
}

GRAL_KERNEL_RESIDENT(decode, DECODE_GROUP, 2)(const Decode args) {
    GRAL_LAUNCH_DEPENDENTS();
    GRAL_SHARED(float, staged, (DECODE_HEADS + 2) * DECODE_MAX_DIM);
    GRAL_SHARED(float, partials, DECODE_HEADS * WARPS * (DECODE_MAX_DIM + PARTIAL_EXTRAS));
    GRAL_SHARED(u32, arrival, 1);
    const Attention& layout = args.layout;
    decode_place place;
    place.unit = gral_group() / args.slots;
    place.slot = gral_group() % args.slots;
    place.kv_head = place.unit % (u32)layout.kv_heads;
    place.batch = place.unit / (u32)layout.kv_heads / (u32)layout.tokens;
    // Late tokens see the most keys, so they start first.
    place.token = (u32)layout.tokens - 1 - place.unit / (u32)layout.kv_heads % (u32)layout.tokens;
    place.sharing = (u32)layout.heads / (u32)layout.kv_heads;
    GRAL_WAIT();

    u64 length = attention_length(layout, args.lengths, place.batch);
    u32 visible = (u32)attention_visible(layout, length, place.token);
    place.appends = args.new_k && visible > 0;
    place.keys = visible - place.appends;
    bool misplaced = args.new_k && (visible == 0 || (args.turning > 0 && place.keys >= args.table_rows));
    if ((length > layout.capacity || misplaced) && place.slot == 0 && gral_thread() == 0) *args.fault = 1;

    if (place.sharing == 1 || (place.keys <= DECODE_SHORT && args.slots >= place.sharing)) {
        attend<1>(args, place, staged, partials, arrival);
    } else {
        attend<DECODE_HEADS>(args, place, staged, partials, arrival);
    }
}
