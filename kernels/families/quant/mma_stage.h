// The launch before a product on tensor cores, for tokens of X_TYPE. Its latency counts more than its work, so all formats
// share it.

#include "mma_tokens.h"
#include "prefetch.h"
#include "range.h"

// Eight floats as they were loaded. Nothing waits for them until they are unpacked.
struct Octet {
    static constexpr u32 CHUNKS = GRAL_SIZE(X_TYPE) / 2;
    gral_chunk chunks[CHUNKS] = {};

    __device__ void fetch(const u8* data, u32 octet) {
        GRAL_UNROLL for (u32 i = 0; i < CHUNKS; i++) chunks[i] = gral_load_chunk(data, CHUNKS * octet + i);
    }

    __device__ void unpack(float* values) const {
        GRAL_UNROLL for (u32 i = 0; i < CHUNKS; i++) gral_unpack(chunks[i], X_TYPE, values + 4 * i);
    }
};

// Calls `use(item, values)` with each of the thread's octets of a token, times the norm's weight. Past the token's end
// they are zeros, and all lanes of a warp make the same calls. Gives the sum of the token's own squares.
template <typename Use>
GRAL_FN float each_octet(const Matmul& args, Format format, const u8* x, u32 first, u32 stride, u32 items, Use use) {
    const u32 of_lane = 4 * GROUPS_OF(format);
    float squares = 0.0f;
    GRAL_NO_UNROLL for (; first / 32 * 32 < items; first += STAGE_AT_ONCE * stride) {
        Octet own[STAGE_AT_ONCE], weights[STAGE_AT_ONCE];
        GRAL_UNROLL for (u32 i = 0; i < STAGE_AT_ONCE; i++) {
            // A lane has whole groups of numbers, but every fourth chunk of plain weights.
            const u32 item = first + i * stride, within = item & (4 * of_lane - 1);
            const u32 octet = QUANT_IS_PLAIN(format) ? item : item - within + item % 4 * of_lane + within / 4;
            if (octet >= (u32)args.layout.cols / 8) continue;
            own[i].fetch(x, octet);
            if (args.norm) weights[i].fetch(args.norm, octet);
        }
        GRAL_UNROLL for (u32 i = 0; i < STAGE_AT_ONCE; i++) {
            float values[8], factors[8];
            own[i].unpack(values);
            if (args.norm) {
                weights[i].unpack(factors);
                GRAL_UNROLL for (u32 j = 0; j < 8; j++) squares += values[j] * values[j], values[j] *= factors[j];
            }
            use(first + i * stride, values);
        }
    }
    return squares;
}

// Rounding must not make a finite value infinite. And it may change the sign of a weight near 0, so an infinity that
// meets quantized weights becomes a NaN.
GRAL_FN float within_bf16(float value, Format format) {
    const float most = gral_bits_float(0x7F7F0000u);
    const float within = fminf(fmaxf(value, -most), most);
    return fabsf(value) < GRAL_INFINITY ? within : QUANT_IS_PLAIN(format) ? value : GRAL_NAN;
}

// Rounds the tokens for a matrix in `format`. `factors` gets what each one's product must be multiplied by.
//
// A team of a warp or of the whole group takes a token. The grid's y shares it out further, unless it has a norm or
// goes to f16.
GRAL_KERNEL(stage, STAGE_GROUP)(const Matmul args, const Passes passes, Format format, Arrangement arrangement, u32 team) {
    GRAL_LAUNCH_DEPENDENTS();
    if (args.norm && gral_group() == 0 && gral_thread() == 0) {
        prefetch_run(args.norm, (u32)args.layout.cols * GRAL_SIZE(X_TYPE));
    }
    GRAL_WAIT();
    GRAL_REDUCE_SCRATCH(scratch, STAGE_GROUP);
    const u32 first = gral_group_y() * team + (gral_thread() & (team - 1)), stride = gral_groups_y() * team;
    const u32 place = team > 32 ? gral_group() : gral_group() * (gral_group_size() / 32) + gral_thread() / 32;
    const Pass pass = pass_of(args, passes, place / passes.height);
    const u32 token = place - pass.first, items = 16 * GROUPS_OF(format) * steps_of(args, format);
    if (token >= pass.count) return;
    const u8* x = args.x + pass.row_of_y(token) / passes.choices_per_input * args.x_stride * GRAL_SIZE(X_TYPE);

    Range range = {1.0f, 1.0f};
    if (MMA_TYPE_OF(format) == GRAL_F16) {
        float largest = 0.0f;
        each_octet(args, format, x, first, stride, items, [&](u32, const float* values) {
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) largest = fmaxf(largest, fabsf(values[i]));
        });
        range = range_for(gral_team_max(largest, team, scratch), GRAL_F16);
    }
    const bool is_panels = arrangement == ARRANGEMENT_PANELS;
    u8* staged = staged_from(args, passes, format, pass.first + (is_panels ? 0 : token));
    const float squares = each_octet(args, format, x, first, stride, items, [&](u32 item, float* values) {
        gral_chunk chunk;
        if (MMA_TYPE_OF(format) == GRAL_F16) {
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) values[i] *= range.shrink;
            chunk = gral_pack(values, GRAL_F16);
        } else {
            // Numbers go in the order of `decoder::pair`.
            float paired[8];
            GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
                const float swapped = values[i / 4 * 4 + i % 2 * 2 + i / 2 % 2];
                paired[i] = within_bf16(QUANT_IS_PLAIN(format) ? values[i] : swapped, format);
            }
            chunk = gral_pack(paired, GRAL_BF16);
        }
        if (is_panels) chunk = transposed(chunk);
        const u64 to = is_panels ? 8 * ((u64)(item / 8) * panel_tokens(pass.count) + token) + (item ^ token) % 8
                       : arrangement == ARRANGEMENT_TILES ? 32 * (u64)(item / 4) + token % 8 * 4 + item % 4
                                                          : (u64)(token % 8) * items + item;
        if (item < items) gral_store_chunk(staged, to, chunk);
    });
    const float cols = (float)(u32)args.layout.cols;
    const float factor = args.norm ? rsqrtf(gral_team_sum(squares, team, scratch) / cols + args.eps) : 1.0f;
    // An expert that does not exist gives zeros, even for a token whose factor is NaN.
    if (first == 0) pass.factors[token] = pass.has_weights ? factor * range.grow / unit_of(format) : 0.0f;
}
