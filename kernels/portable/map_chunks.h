// Float functions of one or two inputs, 16 bytes an access. Needs TYPE, CHUNKS and RESIDENT.
//
// A thread loads CHUNKS chunks of each input before it uses any, which is what keeps memory busy. An input is read in
// chunks, or is one element for a whole chunk (it is broadcast along the fastest axis), or is a number.

enum { IN_CHUNKS, REPEATED, NUMBER };

typedef struct {
    u32 a_form, b_form, is_passing;
    Function function;
    Layout layout;
} Chunks;

GRAL_FN gral_chunk fetch(const GRAL_GLOBAL u8* data, u32 offset, u32 form, u32 is_passing) {
    if (form == IN_CHUNKS) return load_chunk_passing(data, offset, is_passing);
    gral_chunk chunk = zero_chunk();
    if (form == REPEATED) chunk.words[0] = (u32)gral_load_bits(data, offset, GRAL_SIZE(TYPE));
    return chunk;
}

GRAL_FN void expand(gral_chunk chunk, u32 form, float number, float* values) {
    if (form == IN_CHUNKS) {
        gral_unpack(chunk, TYPE, values);
    } else {
        float value = form == REPEATED ? gral_decode(chunk.words[0], TYPE) : number;
        GRAL_UNROLL for (u32 i = 0; i < WIDTH; i++) values[i] = value;
    }
}

GRAL_KERNEL_RESIDENT(map_chunks, 256, RESIDENT)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u8, a), GRAL_BUFFER(const u8, b),
                                                Chunks op) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u8, a);
    GRAL_BIND(const u8, b);
    Function function = op.function;
    Layout layout = op.layout;
    u32 a_form = op.a_form, b_form = op.b_form, first = first_item(CHUNKS);
    Offsets offsets[CHUNKS];
    LOCATE_EACH(CHUNKS, offsets, layout, first, gral_group_size());
    gral_chunk a_chunks[CHUNKS], b_chunks[CHUNKS];
    GRAL_UNROLL for (u32 i = 0; i < CHUNKS; i++) {
        a_chunks[i] = fetch(a, offsets[i].of[1], ITEM_IS_LIVE ? a_form : NUMBER, op.is_passing);
        b_chunks[i] = fetch(b, offsets[i].of[2], ITEM_IS_LIVE ? b_form : NUMBER, op.is_passing);
    }

    // The chunks rotate through one copy of the functions.
    GRAL_NO_UNROLL for (u32 i = 0; i < CHUNKS && ITEM_IS_LIVE; i++) {
        float left[8], right[8];
        expand(a_chunks[0], a_form, function.a, left);
        expand(b_chunks[0], b_form, function.b, right);
        apply(function, left, right);
        gral_store_chunk(y, offsets[0].of[0], gral_pack(left, TYPE));
        GRAL_UNROLL for (u32 next = 1; next < CHUNKS; next++) {
            a_chunks[next - 1] = a_chunks[next];
            b_chunks[next - 1] = b_chunks[next];
            offsets[next - 1] = offsets[next];
        }
    }
}
