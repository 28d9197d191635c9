// How slices that are too short for a team to read well get into shared memory, and out again.
//
// A group copies a block of slices, with neighbouring threads at neighbouring bytes, whatever slices those belong to.
// A block is a number of runs of contiguous bytes. A run is a slice, or with `is_columns` one entry of each slice.

#include "staged_params.h"
#include "access.h"

typedef struct {
    // Its first slice among all, and the offset of that in a tensor of columns.
    u64 first, column_origin;
    // Its slices, the bytes up to the end of its last run without head and tail, and a run's bytes in use.
    u32 slices, bytes, run, size, moves;
    // The bytes of its unaligned head, and of head and tail. Its other bytes are numbered from the end of the head.
    u32 head, unaligned;
} Block;

GRAL_FN Block find_block(Blocks blocks) {
    u64 outer = blocks.is_columns ? gral_divide(flat_group(), blocks.blocks) : 0;
    u64 first = (flat_group() - outer * blocks.blocks.value) * blocks.block_slices;
    Block block;
    block.size = blocks.type == GRAL_F32 ? 4 : 2;
    block.first = outer * blocks.slices + first;
    block.column_origin = outer * blocks.slices * blocks.len + first;
    block.slices = (u32)GRAL_MIN(blocks.slices - first, (u64)blocks.block_slices);
    if (flat_group() >= blocks.outer * blocks.blocks.value) block.slices = 0;
    block.bytes = blocks.run * (blocks.is_columns ? blocks.len : block.slices);
    block.run = blocks.is_columns ? block.slices * block.size : blocks.run;
    block.moves = blocks.moves;
    block.head = block.moves == FLAT ? GRAL_MIN(-((u32)first * blocks.run) % 16, block.bytes) : 0;
    block.unaligned = block.moves == FLAT ? block.head + (block.bytes - block.head) % 16 : 0;
    block.bytes -= block.unaligned;
    return block;
}

// These take the number of a byte in the block. Where runs are `apart` bytes apart, it is at PLACE(apart).
#define PLACE(byte, apart) \
    (block.moves == FLAT ? (byte) : (byte) + gral_mul_hi(2 * (byte), blocks.reciprocal) * ((apart) - blocks.run))
#define IS_LIVE(byte) (((byte) < block.bytes) & (block.moves == FLAT || PLACE(byte, 0) < block.run))

#define OWN_BYTE (gral_thread() * block.size)
#define HAS_UNALIGNED (OWN_BYTE < block.unaligned)
#define UNALIGNED_BYTE ((i32)(OWN_BYTE - block.head + (OWN_BYTE < block.head ? 0 : block.bytes)))

// Runs `statement` for the first `byte` of each of the thread's chunks, if the block moves in chunks. The test of how
// it moves is made once, since that saves a flat block three quarters of the instructions.
#define FOR_EACH_LIVE_CHUNK(statement)                           \
    GRAL_UNROLL for (u32 i = 0; i < STAGED_CHUNKS; i++) {        \
        u32 byte = 16 * (gral_thread() + i * gral_group_size()); \
        if (IS_LIVE(byte)) {                                     \
            statement;                                           \
        }                                                        \
    }
#define FOR_EACH_CHUNK(statement)                           \
    if (block.moves == FLAT) FOR_EACH_LIVE_CHUNK(statement) \
    else if (block.moves == RUNS) FOR_EACH_LIVE_CHUNK(statement)

#define ELEMENT_BYTE (first + i * gral_group_size() * block.size)
#define BATCH 8
// The first byte of each of the thread's batches of `count` elements.
#define FOR_EACH_BATCH(first, count) \
    GRAL_NO_UNROLL for (u32 first = OWN_BYTE; first < block.bytes; first += (count) * gral_group_size() * block.size)

// A pitch that is no multiple of 16 leaves chunks aligned only to words.
#define STAGES_WORDS (block.moves == RUNS && !blocks.is_columns)

// In bytes: where the block starts in a tensor, and how far apart its runs are.
#define ORIGIN ((blocks.is_columns ? block.column_origin : block.first * blocks.len) * block.size + block.head)
#define STRIDE ((blocks.is_columns ? (u32)blocks.slices : blocks.len) * block.size)

// Of an element in either kind of memory.
#define ELEMENT_AT(space, place, size) ((size) == 4 ? *(const space u32*)(place) : *(const space u16*)(place))
#define SET_ELEMENT(space, place, size, bits)       \
    if ((size) == 4) *(space u32*)(place) = (bits); \
    else *(space u16*)(place) = (u16)(bits)

GRAL_FN void stage_chunk(GRAL_LOCAL u8* place, gral_u32x4 chunk, u32 by_words) {
    if (by_words) {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) ((GRAL_LOCAL u32*)place)[i] = gral_chunk_of(chunk).words[i];
    } else {
        *(GRAL_LOCAL gral_u32x4*)place = chunk;
    }
}

GRAL_FN gral_chunk staged_chunk(const GRAL_LOCAL u8* place, u32 by_words) {
    if (!by_words) return gral_chunk_of(*(const GRAL_LOCAL gral_u32x4*)place);
    gral_chunk chunk;
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) chunk.words[i] = ((const GRAL_LOCAL u32*)place)[i];
    return chunk;
}

// All of the loads start before the first chunk is staged, so that the thread waits once.
GRAL_FN void stage_in(GRAL_LOCAL u8* staged, const GRAL_GLOBAL u8* data, Blocks blocks, Block block) {
    data += ORIGIN;
    gral_u32x4 chunks[STAGED_CHUNKS];
    u32 stride = STRIDE, unaligned = 0;
    FOR_EACH_CHUNK(chunks[i] = *(const GRAL_GLOBAL gral_u32x4*)(data + PLACE(byte, stride)))
    if (HAS_UNALIGNED) unaligned = ELEMENT_AT(GRAL_GLOBAL, data + UNALIGNED_BYTE, block.size);
    FOR_EACH_CHUNK(stage_chunk(staged + PLACE(byte, blocks.pitch), chunks[i], STAGES_WORDS))
    else FOR_EACH_BATCH(first, BATCH) {
        u32 bits[BATCH];
        GRAL_UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (!IS_LIVE(ELEMENT_BYTE)) continue;
            bits[i] = ELEMENT_AT(GRAL_GLOBAL, data + PLACE(ELEMENT_BYTE, stride), block.size);
        }
        GRAL_UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (!IS_LIVE(ELEMENT_BYTE)) continue;
            SET_ELEMENT(GRAL_LOCAL, staged + PLACE(ELEMENT_BYTE, blocks.pitch), block.size, bits[i]);
        }
    }
    if (!HAS_UNALIGNED) return;
    SET_ELEMENT(GRAL_LOCAL, staged + UNALIGNED_BYTE, block.size, unaligned);
}

GRAL_FN void unstage_element(GRAL_GLOBAL u8* to, const GRAL_LOCAL u8* from, u32 size) {
    u32 bits = ELEMENT_AT(GRAL_LOCAL, from, size);
    SET_ELEMENT(GRAL_GLOBAL, to, size, bits);
}

GRAL_FN void stage_out(GRAL_GLOBAL u8* data, const GRAL_LOCAL u8* staged, Blocks blocks, Block block) {
    data += ORIGIN;
    u32 stride = STRIDE;
    FOR_EACH_CHUNK(
        gral_store_chunk(data + PLACE(byte, stride), 0, staged_chunk(staged + PLACE(byte, blocks.pitch), STAGES_WORDS)))
    else FOR_EACH_BATCH(byte, 1) {
        if (IS_LIVE(byte)) unstage_element(data + PLACE(byte, stride), staged + PLACE(byte, blocks.pitch), block.size);
    }
    if (HAS_UNALIGNED) unstage_element(data + UNALIGNED_BYTE, staged + UNALIGNED_BYTE, block.size);
}

// Shared memory for a block, with room before it for its unaligned head.
#define STAGING(name)                                                     \
    GRAL_SHARED(u8, name##_room, 16 + STAGED_GROUP * STAGED_CHUNKS * 16); \
    GRAL_LOCAL u8* name = name##_room + 16
