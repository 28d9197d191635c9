// A weight matrix of any format times many lines, on any device, in f32. Prompts use it, and arithmetic bounds it.
//
// A group takes TILES_LINES lines and TILES_PAIRS pairs of rows, 32 columns at a time. In a step each thread turns one
// row's group and half of one line's into floats in shared memory, and then adds to its own 8 lines by 4 pairs.

#include "portable.h"

#define TILE_ROWS (2 * TILES_PAIRS)
// A thread's lines and its rows.
#define SIDE 8
// The threads that have the same lines.
#define ACROSS (TILE_ROWS / SIDE)

// Group `group` of a row, or zeros where the row has ended.
GRAL_FN void load_weights(const GRAL_GLOBAL u8* row, Planes layout, Format format, u32 group, float* values) {
    if (!QUANT_IS_PLAIN(format)) {
        const WeightGroup loaded = load_weight_group(row, layout, format, group, 0, 0);
        const quant_factors factors = quant_decode_factors(loaded.side, format);
        GRAL_UNROLL for (u32 quad = 0; quad < 8; quad++) {
            const u32 bytes = weight_quad(loaded, format, quad);
            GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
                values[4 * quad + i] = factors.scales[quad / 4] * quant_number(bytes, i) + factors.biases[quad / 4];
            }
        }
    } else if ((u64)(group + 1) * GROUP_VALUES <= layout.cols) {
        load_octets_of_floats(row, 4 * (u64)group, 4, format.plain_type, values);
    } else {
        GRAL_UNROLL for (u32 i = 0; i < GROUP_VALUES; i++) values[i] = 0.0f;
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
            const u64 octet = 4 * (u64)group + i;
            if (8 * octet < layout.cols) quant_load_floats(row, octet, format.plain_type, values + 8 * i);
        }
    }
}

GRAL_FN void load_four(const GRAL_LOCAL u32* from, float* values) {
    gral_unpack(gral_chunk_of(*(const GRAL_LOCAL gral_u32x4*)from), GRAL_F32, values);
}

GRAL_KERNEL(tiled, TILES_GROUP)(GRAL_BUFFER(const u8, weights), GRAL_BUFFER(const u8, x), GRAL_BUFFER(const u8, norm),
                                GRAL_BUFFER(const u8, bias), GRAL_BUFFER(const u8, residual), GRAL_BUFFER(u8, y),
                                GRAL_BUFFER(const u32, choices), GRAL_BUFFER(const ExpertTile, tiles),
                                GRAL_BUFFER(u32, fault), PortableProduct args) {
    GRAL_START();
    BIND_PRODUCT();
    // For each column of a step: the first rows of the pairs and then the second ones, or the lines.
    GRAL_SHARED(u32, staged_rows, GROUP_VALUES * TILE_ROWS);
    GRAL_SHARED(u32, staged_lines, GROUP_VALUES * TILES_LINES);
    GRAL_SHARED(float, squares, TILES_GROUP);
    const Task task = find_task(args, TILES_LINES, choices, tiles, fault);
    const u32 thread = gral_thread(), place = thread % TILES_LINES, part = thread / TILES_LINES;
    const u32 own_lines = thread / ACROSS * SIDE, own_pairs = thread % ACROSS * (SIDE / 2);
    const u32 first_pair = task.block * TILES_PAIRS;
    const GRAL_GLOBAL u8* row = weights + row_offset(args, task, first_pair + thread % TILES_PAIRS, thread / TILES_PAIRS);
    const GRAL_GLOBAL u8* token = x + input_offset(args, line_of(task, choices, place));
    const u32 steps = task.has_weights && first_pair < pairs_in(args) ? (u32)((args.layout.cols + 31) / GROUP_VALUES) : 0;

    float sums[SIDE * SIDE], own_squares = 0.0f;
    GRAL_UNROLL for (u32 i = 0; i < SIDE * SIDE; i++) sums[i] = 0.0f;
    GRAL_NO_UNROLL for (u32 step = 0; step < steps; step++) {
        float values[GROUP_VALUES];
        load_weights(row, args.layout, args.format, step, values);
        GRAL_UNROLL for (u32 i = 0; i < GROUP_VALUES; i++) staged_rows[i * TILE_ROWS + thread] = gral_float_bits(values[i]);
        GRAL_UNROLL for (u32 i = 0; i < 16; i++) values[i] = 0.0f;
        GRAL_UNROLL for (u32 i = 0; i < 2; i++) {
            const u32 octet = 4 * step + 2 * part + i;
            if (8 * (u64)octet < args.layout.cols) own_squares += load_input(token, norm, args.x_type, octet, values + 8 * i);
        }
        GRAL_UNROLL for (u32 i = 0; i < 16; i++) staged_lines[(16 * part + i) * TILES_LINES + place] = gral_float_bits(values[i]);
        gral_barrier();

        // An expert's last tile is often nearly empty.
        if (own_lines < task.len) {
            _Pragma("unroll 8") for (u32 column = 0; column < GROUP_VALUES; column++) {
                float of_rows[SIDE], of_lines[SIDE];
                GRAL_UNROLL for (u32 i = 0; i < 2; i++) {
                    load_four(staged_rows + column * TILE_ROWS + i * TILES_PAIRS + own_pairs, of_rows + 4 * i);
                    load_four(staged_lines + column * TILES_LINES + own_lines + 4 * i, of_lines + 4 * i);
                }
                GRAL_UNROLL for (u32 i = 0; i < SIDE * SIDE; i++) sums[i] += of_lines[i / SIDE] * of_rows[i % SIDE];
            }
        }
        gral_barrier();
    }

    // The sums pass through shared memory, half of each thread's lines at a time, so that one short loop ends them.
    squares[thread] = own_squares;
    GRAL_NO_UNROLL for (u32 turn = 0; turn < 2; turn++) {
        GRAL_UNROLL for (u32 i = 0; i < SIDE * SIDE / 2; i++) {
            const u32 at = (own_lines / 2 + i / SIDE) * TILE_ROWS + i % SIDE / 4 * TILES_PAIRS + own_pairs + i % 4;
            staged_rows[at] = gral_float_bits(sums[i]);
            sums[i] = sums[SIDE * SIDE / 2 + i];
        }
        gral_barrier();
        const u32 pair = thread % TILES_PAIRS;
        GRAL_NO_UNROLL for (u32 slot = thread / TILES_PAIRS; slot < TILES_LINES / 2; slot += TILES_GROUP / TILES_PAIRS) {
            const u32 at = slot / 4 * SIDE + turn * 4 + slot % 4;
            if (at >= task.len || first_pair + pair >= pairs_in(args)) break;
            const float factor = norm ? norm_factor(squares[at] + squares[TILES_LINES + at], args.layout.cols, args.eps) : 1.0f;
            const float first = gral_bits_float(staged_rows[slot * TILE_ROWS + pair]);
            const float second = gral_bits_float(staged_rows[slot * TILE_ROWS + TILES_PAIRS + pair]);
            finish_pair(args, task, bias, residual, y, line_of(task, choices, at), first_pair + pair, factor, first, second);
        }
        gral_barrier();
    }
}
