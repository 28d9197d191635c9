// Loads and stores that the memory-bound families share.

// The group's number under `Launch::flat`.
#define flat_group() ((u64)gral_group_y() * gral_groups() + gral_group())

// A kernel that knows its type only at run time branches once for all of a thread's values, never between a load and
// the next: the loads must all be in flight before the first value is used.

// bits[i] = data[offset] where `live`, else 0, for elements of 1, 2 or 4 bytes. `offset` and `live` may use `i`.
#define LOAD_EACH(count, bits, data, size, offset, live)                                                      \
    if ((size) == 4) {                                                                                        \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) bits[i] = (live) ? (u32)gral_load_bits(data, offset, 4) : 0; \
    } else if ((size) == 2) {                                                                                 \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) bits[i] = (live) ? (u32)gral_load_bits(data, offset, 2) : 0; \
    } else {                                                                                                  \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) bits[i] = (live) ? (u32)gral_load_bits(data, offset, 1) : 0; \
    }

#define STORE_EACH(count, bits, data, size, offset, live)                                             \
    if ((size) == 4) {                                                                                \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) if (live) gral_store_bits(data, offset, 4, bits[i]); \
    } else if ((size) == 2) {                                                                         \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) if (live) gral_store_bits(data, offset, 2, bits[i]); \
    } else {                                                                                          \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) if (live) gral_store_bits(data, offset, 1, bits[i]); \
    }

// The same for elements of 8 bytes too, as u64.
#define LOAD_EACH_WIDE(count, bits, data, size, offset, live)                                              \
    if ((size) == 8) {                                                                                     \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) bits[i] = (live) ? gral_load_bits(data, offset, 8) : 0; \
    } else LOAD_EACH(count, bits, data, size, offset, live)

#define STORE_EACH_WIDE(count, bits, data, size, offset, live)                                        \
    if ((size) == 8) {                                                                                \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) if (live) gral_store_bits(data, offset, 8, bits[i]); \
    } else STORE_EACH(count, bits, data, size, offset, live)

#define FOR_FLOAT_TYPE(type, count, to, convert, from)                                       \
    if ((type) == GRAL_F32) {                                                                \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) to[i] = convert(from[i], GRAL_F32);    \
    } else if ((type) == GRAL_F16) {                                                         \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) to[i] = convert(from[i], GRAL_F16);    \
    } else {                                                                                 \
        GRAL_UNROLL for (u32 i = 0; i < (count); i++) to[i] = convert(from[i], GRAL_BF16);   \
    }
#define DECODE_EACH(count, values, bits, type) FOR_FLOAT_TYPE(type, count, values, gral_decode, bits)
#define ENCODE_EACH(count, bits, values, type) FOR_FLOAT_TYPE(type, count, bits, gral_encode, values)

#if defined(GRAL_CUDA) && __CUDA_ARCH__ >= 900
GRAL_FN u64 evict_last() {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}
#endif

// A load that, with `evicts_last`, asks the L2 cache to evict its line last. On an H200 that is 3% faster for a kernel
// that reads and writes more than the cache holds. It is not for smaller data, which would go on taking up room.
GRAL_FN gral_chunk load_chunk_hinted(const GRAL_GLOBAL u8* data, u64 index, u32 evicts_last) {
#if defined(GRAL_CUDA) && __CUDA_ARCH__ >= 900
    if (evicts_last) {
        gral_chunk chunk;
        asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                     : "=r"(chunk.words[0]), "=r"(chunk.words[1]), "=r"(chunk.words[2]), "=r"(chunk.words[3])
                     : "l"(data + 16 * index), "l"(evict_last())
                     : "memory");
        return chunk;
    }
#endif
    return gral_load_chunk(data, index);
}

// The same for a word, which always has the hint.
GRAL_FN u32 load_word_evicting_last(const GRAL_GLOBAL u8* data, u32 index) {
#if defined(GRAL_CUDA) && __CUDA_ARCH__ >= 900
    u32 word;
    asm volatile("ld.global.L2::cache_hint.u32 %0, [%1], %2;"
                 : "=r"(word)
                 : "l"((const u32*)data + index), "l"(evict_last())
                 : "memory");
    return word;
#else
    return (u32)gral_load_bits(data, index, 4);
#endif
}

// A quad is four neighbouring elements, aligned to their joint size, in the low words of a chunk.

GRAL_FN gral_chunk zero_chunk() {
    gral_chunk chunk = {{0, 0, 0, 0}};
    return chunk;
}

GRAL_FN gral_chunk load_quad(const GRAL_GLOBAL u8* data, u64 index, u32 size) {
    if (size == 4) return gral_load_chunk(data, index);
    gral_chunk quad = zero_chunk();
    if (size == 2) {
        gral_u32x2 words = ((const GRAL_GLOBAL gral_u32x2*)data)[index];
        quad.words[0] = words.x;
        quad.words[1] = words.y;
    } else {
        quad.words[0] = ((const GRAL_GLOBAL u32*)data)[index];
    }
    return quad;
}

GRAL_FN void unpack_quad(gral_chunk quad, u32 type, float* values) {
    float all[8];
    gral_unpack(quad, type, all);
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) values[i] = all[i];
}

GRAL_FN void store_quad(GRAL_GLOBAL u8* data, u64 index, u32 type, const float* values) {
    float all[8] = {values[0], values[1], values[2], values[3], 0, 0, 0, 0};
    gral_chunk quad = gral_pack(all, type);
    if (type == GRAL_F32) {
        gral_store_chunk(data, index, quad);
    } else {
        gral_u32x2 words;
        words.x = quad.words[0];
        words.y = quad.words[1];
        ((GRAL_GLOBAL gral_u32x2*)data)[index] = words;
    }
}
