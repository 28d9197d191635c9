// What the portable products share: which lines and rows a group takes, and what becomes of a finished sum.
//
// Rows go in pairs, half the matrix apart, as SwiGLU takes them. A tile's lines come in one of three ways:
//
// - With no `choices`, they are neighbouring tokens.
// - With `choices` alone, those are the op's experts, and a tile is one choice.
// - With `tiles` too, `choices` is the order that `group_choices` made.
//
// Rows, lines, groups and a row's bytes are each at most 2^30, since a short row costs little more than its indices do.

#include "portable_params.h"
#include "access.h"
#include "choices.h"
#include "octets.h"

// Binds the buffers that all the kernels take.
#define BIND_PRODUCT()                 \
    GRAL_BIND(const u8, weights);      \
    GRAL_BIND(const u8, x);            \
    GRAL_BIND(const u8, norm);         \
    GRAL_BIND(const u8, bias);         \
    GRAL_BIND(const u8, residual);     \
    GRAL_BIND(u8, y);                  \
    GRAL_BIND(const u32, choices);     \
    GRAL_BIND(const ExpertTile, tiles); \
    GRAL_BIND(u32, fault)

typedef struct {
    // Which of the matrix's blocks of pairs, and the byte where the matrix starts.
    u32 block;
    u64 matrix;
    u32 first, len;
    // Not for an expert that does not exist.
    u32 has_weights;
    u32 is_grouped;
} Task;

GRAL_FN u32 pairs_in(PortableProduct args) { return ((u32)args.layout.rows + 1) / 2; }

// Neighbouring groups take the same rows for different tiles, so that the cache serves all but the first.
GRAL_FN Task find_task(PortableProduct args, u32 height, const GRAL_GLOBAL u32* choices,
                       const GRAL_GLOBAL ExpertTile* tiles, GRAL_GLOBAL u32* fault) {
    Task task;
    task.block = gral_divide_small((u32)flat_group(), args.tiles);
    const u32 tile = (u32)flat_group() - task.block * (u32)args.tiles.value;
    u32 expert = 0;
    task.is_grouped = tiles != 0;
    if (tiles) {
        expert = tiles[tile].expert;
        task.first = tiles[tile].first;
        task.len = tiles[tile].len;
    } else {
        task.first = tile * height;
        task.len = GRAL_MIN((u32)args.lines - task.first, height);
        if (choices) expert = expert_of(choices, args.index_words, tile, args.count);
        if (expert == args.count && gral_thread() == 0) *fault = 1;
    }
    task.matrix = (u64)expert * (u32)args.layout.rows * (u32)args.layout.row_bytes;
    task.has_weights = task.len > 0 && expert < args.count;
    return task;
}

// Past the tile's last line it is the first.
GRAL_FN u32 line_of(Task task, const GRAL_GLOBAL u32* choices, u32 place) {
    const u32 at = task.first + (place < task.len ? place : 0);
    return task.is_grouped ? choices[at] : at;
}

GRAL_FN u64 input_offset(PortableProduct args, u32 line) { return gral_divide_small(line, args.sharing) * args.x_stride; }

// Past the last row it is the last row.
GRAL_FN u64 row_offset(PortableProduct args, Task task, u32 pair, u32 second) {
    const u32 row = GRAL_MIN(pair + second * pairs_in(args), (u32)args.layout.rows - 1);
    return task.matrix + (u64)row * (u32)args.layout.row_bytes;
}

// An octet of a token, times any norm's weight. It gives the sum of the squares of the token's own values.
GRAL_FN float load_input(const GRAL_GLOBAL u8* token, const GRAL_GLOBAL u8* norm, u32 type, u32 octet, float* values) {
    float squares = 0.0f, weights[8];
    quant_load_floats(token, octet, type, values);
    if (norm) {
        quant_load_floats(norm, octet, type, weights);
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) {
            squares += values[i] * values[i];
            values[i] *= weights[i];
        }
    }
    return squares;
}

// Up to 4 octets from the `first` on, with one branch on their type before all the loads. `count` is a constant.
GRAL_FN void load_octets_of_floats(const GRAL_GLOBAL u8* data, u64 first, u32 count, u32 type, float* values) {
#define LOAD_OCTETS(type) \
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) if (i < count) quant_load_floats(data, first + i, type, values + 8 * i)
    if (type == GRAL_F32) {
        LOAD_OCTETS(GRAL_F32);
    } else if (type == GRAL_F16) {
        LOAD_OCTETS(GRAL_F16);
    } else {
        LOAD_OCTETS(GRAL_BF16);
    }
}

GRAL_FN float norm_factor(float squares, u64 cols, float eps) { return rsqrtf(squares / (float)cols + eps); }

// One group of a quantized row, as it was loaded.
typedef struct {
    gral_chunk numbers[2];
    quant_side side;
} WeightGroup;

// Of group `group + further`, as for `quant_load_side`. `is_streamed` says that no other group reads the row.
GRAL_FN WeightGroup load_weight_group(const GRAL_GLOBAL u8* row, Planes layout, Format format, u32 group, u32 further,
                                      u32 is_streamed) {
    WeightGroup loaded = {{{{0, 0, 0, 0}}, {{0, 0, 0, 0}}}, {0, 0, {0, 0}}};
    const GRAL_GLOBAL u8* numbers = row + layout.numbers;
    if (QUANT_HAS_BIT_PAIRS(format)) {
        gral_u32x2 words = ((const GRAL_GLOBAL gral_u32x2*)(numbers + 8 * group))[further];
        loaded.numbers[0].words[0] = words.x;
        loaded.numbers[0].words[1] = words.y;
    } else if (QUANT_HAS_NIBBLES(format)) {
        numbers += 16 * group;
        loaded.numbers[0] = is_streamed ? gral_load_chunk_once(numbers, further) : gral_load_chunk(numbers, further);
    } else {
        loaded.numbers[0] = gral_load_chunk(numbers + 32 * group, 2 * further);
        loaded.numbers[1] = gral_load_chunk(numbers + 32 * group, 2 * further + 1);
    }
    loaded.side = quant_load_side(row, layout, format, group, further);
    return loaded;
}

// The numbers of a quad, which is a constant, as bytes.
GRAL_FN u32 weight_quad(WeightGroup group, Format format, u32 quad) {
    if (!QUANT_HAS_NIBBLES(format)) return group.numbers[quad / 4].words[quad % 4];
    // A choice between the two places would keep the words in memory where the format is not a constant.
    const u32 of_pairs = group.numbers[0].words[quad / 4], of_nibbles = group.numbers[0].words[quad / 2];
    return quant_decode_quad(QUANT_HAS_BIT_PAIRS(format) ? of_pairs : of_nibbles, group.side, format, quad);
}

// The sum of a team's `width` slots, which is a power of two.
GRAL_FN float sum_slots(const GRAL_LOCAL u32* slots, u32 width) {
    if (width < 4) return gral_bits_float(slots[0]) + (width == 2 ? gral_bits_float(slots[1]) : 0.0f);
    float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    _Pragma("unroll 4") for (u32 at = 0; at < width / 4; at++) {
        gral_chunk four = gral_chunk_of(((const GRAL_LOCAL gral_u32x4*)slots)[at]);
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) sums[i] += gral_bits_float(four.words[i]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Ends the products of a line with a pair of rows. With no weights they are zeros, even if the line's `factor` is NaN.
GRAL_FN void finish_pair(PortableProduct args, Task task, const GRAL_GLOBAL u8* bias, const GRAL_GLOBAL u8* residual,
                         GRAL_GLOBAL u8* y, u32 line, u32 pair, float factor, float first, float second) {
    const u32 other = pair + pairs_in(args);
    first = task.has_weights ? first * factor : 0.0f;
    second = task.has_weights ? second * factor : 0.0f;
    if (bias) first += gral_load(bias, pair, args.bias_type);
    if (bias && other < args.layout.rows) second += gral_load(bias, other, args.bias_type);
    if (args.swiglu) first = quant_swiglu(first, second);
    const u32 has_second = !args.swiglu && other < args.layout.rows;
    if (residual) first += gral_load(residual, line * args.residual_stride + pair, args.y_type);
    if (residual && has_second) second += gral_load(residual, line * args.residual_stride + other, args.y_type);
    gral_store(y, line * args.y_stride + pair, args.y_type, first);
    if (has_second) gral_store(y, line * args.y_stride + other, args.y_type, second);
}
