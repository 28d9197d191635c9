// Float functions of 16-bit rows that are no whole chunks, where the output is dense and an input is broadcast:
// a bias over BERT's vocabulary of 30,522, or a mask over ViT's 197 tokens.
//
// Chunks run across the rows' ends. A thread loads MAP_CHUNKS chunks of each dense input at once, and then gathers the
// elements of a broadcast one, which the cache holds. The layout counts elements, and has a whole number of chunks.

#include "functions.h"
#include "layout.h"

GRAL_FN void load_input(const GRAL_GLOBAL u8* data, u32 is_dense, gral_chunk chunk, const Offsets* offsets, u32 operand,
                        float number, u32 type, float* values) {
    u32 bits[WIDTH];
    GRAL_UNROLL for (u32 i = 0; i < WIDTH; i++) values[i] = number;
    if (!data) return;
    if (is_dense) {
        GRAL_UNROLL for (u32 i = 0; i < WIDTH; i++) bits[i] = chunk.words[i / 2] >> i % 2 * 16;
    } else {
        GRAL_UNROLL for (u32 i = 0; i < WIDTH; i++) bits[i] = (u32)gral_load_bits(data, offsets[i].of[operand], 2);
    }
    DECODE_EACH(WIDTH, values, bits, type)
}

GRAL_KERNEL(map_gathered, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b), u32 a_is_dense,
                               u32 b_is_dense, gral_float_type y_type, Function function, WideLayout layout) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, a);
    GRAL_BIND(const u8, b);
    u32 item = first_item(MAP_CHUNKS), count = layout.count / WIDTH, type = y_type == GRAL_F16 ? GRAL_F16 : GRAL_BF16;
    gral_chunk a_chunks[MAP_CHUNKS], b_chunks[MAP_CHUNKS];
    GRAL_UNROLL for (u32 i = 0; i < MAP_CHUNKS; i++) {
        u32 at = item + i * gral_group_size();
        a_chunks[i] = b_chunks[i] = zero_chunk();
        if (a_is_dense && at < count) a_chunks[i] = gral_load_chunk(a, at);
        if (b_is_dense && at < count) b_chunks[i] = gral_load_chunk(b, at);
    }

    GRAL_NO_UNROLL for (u32 turn = 0; turn < MAP_CHUNKS && item < count; turn++, item += gral_group_size()) {
        Offsets offsets[WIDTH];
        LOCATE_EACH(WIDTH, offsets, layout, item * WIDTH, 1);
        float left[WIDTH], right[WIDTH];
        load_input(a, a_is_dense, a_chunks[0], offsets, 1, function.a, type, left);
        load_input(b, b_is_dense, b_chunks[0], offsets, 2, function.b, type, right);
        apply(function, left, right);
        gral_store_chunk(y, item, gral_pack(left, type));
        GRAL_UNROLL for (u32 next = 1; next < MAP_CHUNKS; next++) {
            a_chunks[next - 1] = a_chunks[next];
            b_chunks[next - 1] = b_chunks[next];
        }
    }
}
