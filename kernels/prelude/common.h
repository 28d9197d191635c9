// The part of the dialect that is written once, over each backend's base. docs/kernel-dialect.md describes it.

#define GRAL_START()          \
    GRAL_LAUNCH_DEPENDENTS(); \
    GRAL_WAIT()

#define GRAL_INFINITY gral_bits_float(0x7F800000u)
#define GRAL_NAN gral_bits_float(0x7FC00000u)
#define GRAL_LOG2_E 1.4426950408889634f
#define GRAL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GRAL_MAX(a, b) ((a) > (b) ? (a) : (b))

#define gral_global_thread() ((u64)gral_group() * gral_group_size() + gral_thread())
#define gral_global_threads() ((u64)gral_groups() * gral_group_size())
#define GRAL_FOR_EACH(index, count) \
    for (u64 index = gral_global_thread(); index < (count); index += gral_global_threads())

// For `dividend` below 2^31.
GRAL_FN u32 gral_divide_small(u32 dividend, gral_divisor divisor) {
    return (gral_mul_hi(dividend, divisor.multiplier) + dividend) >> divisor.shift;
}
GRAL_FN u64 gral_divide(u64 dividend, gral_divisor divisor) {
    return dividend >> 31 ? dividend / divisor.value : gral_divide_small((u32)dividend, divisor);
}

// Element types. A `type` argument may be a constant, which costs nothing, or a kernel parameter. The codes,
// GRAL_SIZE and GRAL_IS_FLOAT are generated from the table in src/tables.rs.

#if GRAL_FLOAT_TYPES != 3
#error "the functions below, and the kernels' own branches on a type, take a float that is not f32 or f16 for bf16"
#endif
#define GRAL_LANES(type) (16 / GRAL_SIZE(type))

GRAL_FN float gral_bf16_to_float(u16 bits) { return gral_bits_float((u32)bits << 16); }

#ifdef GRAL_HAS_PAIR_ROUNDING
GRAL_FN u16 gral_float_to_bf16(float value) { return (u16)gral_floats_to_bf16x2(value, 0.0f); }
#else
GRAL_FN u16 gral_float_to_bf16(float value) {
    u32 bits = gral_float_bits(value);
    return value != value ? (u16)0x7FFF : (u16)((bits + 0x7FFFu + (bits >> 16 & 1)) >> 16);
}
GRAL_FN u32 gral_floats_to_f16x2(float low, float high) {
    return gral_float_to_f16(low) | (u32)gral_float_to_f16(high) << 16;
}
GRAL_FN u32 gral_floats_to_bf16x2(float low, float high) {
    return gral_float_to_bf16(low) | (u32)gral_float_to_bf16(high) << 16;
}
#endif

// The value of a float type's bits, and the bits of a value rounded to nearest even.
GRAL_FN float gral_decode(u32 bits, u32 type) {
    if (type == GRAL_F32) return gral_bits_float(bits);
    return type == GRAL_F16 ? gral_f16_to_float((u16)bits) : gral_bf16_to_float((u16)bits);
}
GRAL_FN u32 gral_encode(float value, u32 type) {
    if (type == GRAL_F32) return gral_float_bits(value);
    return type == GRAL_F16 ? gral_float_to_f16(value) : gral_float_to_bf16(value);
}

GRAL_FN float gral_load(const GRAL_GLOBAL u8* data, u64 index, u32 type) {
    if (type == GRAL_F32) return ((const GRAL_GLOBAL float*)data)[index];
    return gral_decode(((const GRAL_GLOBAL u16*)data)[index], type);
}
GRAL_FN void gral_store(GRAL_GLOBAL u8* data, u64 index, u32 type, float value) {
    if (type == GRAL_F32) ((GRAL_GLOBAL float*)data)[index] = value;
    else ((GRAL_GLOBAL u16*)data)[index] = (u16)gral_encode(value, type);
}

GRAL_FN u64 gral_load_bits(const GRAL_GLOBAL u8* data, u64 index, u32 size) {
    if (size == 4) return ((const GRAL_GLOBAL u32*)data)[index];
    if (size == 2) return ((const GRAL_GLOBAL u16*)data)[index];
    if (size == 8) return ((const GRAL_GLOBAL u64*)data)[index];
    return data[index];
}
GRAL_FN void gral_store_bits(GRAL_GLOBAL u8* data, u64 index, u32 size, u64 bits) {
    if (size == 4) ((GRAL_GLOBAL u32*)data)[index] = (u32)bits;
    else if (size == 2) ((GRAL_GLOBAL u16*)data)[index] = (u16)bits;
    else if (size == 8) ((GRAL_GLOBAL u64*)data)[index] = bits;
    else data[index] = (u8)bits;
}

GRAL_FN i64 gral_load_integer(const GRAL_GLOBAL u8* data, u64 index, u32 type) {
    if (type == GRAL_I32) return ((const GRAL_GLOBAL i32*)data)[index];
    if (type == GRAL_U32) return ((const GRAL_GLOBAL u32*)data)[index];
    if (type == GRAL_I64) return ((const GRAL_GLOBAL i64*)data)[index];
    return data[index];
}
GRAL_FN void gral_store_integer(GRAL_GLOBAL u8* data, u64 index, u32 type, i64 value) {
    gral_store_bits(data, index, GRAL_SIZE(type), (u64)value);
}

// Sixteen bytes, moved by one instruction. Their address must be a multiple of 16.
typedef struct {
    u32 words[4];
} gral_chunk;

GRAL_FN gral_chunk gral_chunk_of(gral_u32x4 vector) {
    gral_chunk chunk = {{vector.x, vector.y, vector.z, vector.w}};
    return chunk;
}
GRAL_FN gral_chunk gral_load_chunk(const GRAL_GLOBAL u8* data, u64 index) {
    return gral_chunk_of(((const GRAL_GLOBAL gral_u32x4*)data)[index]);
}
GRAL_FN gral_chunk gral_load_chunk_once(const GRAL_GLOBAL u8* data, u64 index) {
    return gral_chunk_of(gral_read_once((const GRAL_GLOBAL gral_u32x4*)data + index));
}
GRAL_FN void gral_store_chunk(GRAL_GLOBAL u8* data, u64 index, gral_chunk chunk) {
    gral_u32x4 vector;
    vector.x = chunk.words[0];
    vector.y = chunk.words[1];
    vector.z = chunk.words[2];
    vector.w = chunk.words[3];
    ((GRAL_GLOBAL gral_u32x4*)data)[index] = vector;
}

// Between a chunk and its GRAL_LANES(type) values, for the float types.
GRAL_FN void gral_unpack(gral_chunk chunk, u32 type, float* values) {
    if (type == GRAL_F32) {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) values[i] = gral_bits_float(chunk.words[i]);
    } else if (type == GRAL_F16) {
        GRAL_UNROLL for (u32 i = 0; i < 8; i++) values[i] = gral_f16_to_float((u16)(chunk.words[i / 2] >> i % 2 * 16));
    } else {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
            values[2 * i] = gral_bits_float(chunk.words[i] << 16);
            values[2 * i + 1] = gral_bits_float(chunk.words[i] & 0xFFFF0000u);
        }
    }
}
GRAL_FN gral_chunk gral_pack(const float* values, u32 type) {
    gral_chunk chunk;
    if (type == GRAL_F32) {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) chunk.words[i] = gral_float_bits(values[i]);
    } else if (type == GRAL_F16) {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) chunk.words[i] = gral_floats_to_f16x2(values[2 * i], values[2 * i + 1]);
    } else {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) chunk.words[i] = gral_floats_to_bf16x2(values[2 * i], values[2 * i + 1]);
    }
    return chunk;
}

// Reductions over a team of `width` neighbouring threads: a power of two that divides the group's size, or a whole
// group of whole warps. Every thread of the group calls with the same width, and gets its own team's result. The order
// is fixed, so the bits are too.

#define gral_team_lane(width) ((width) == gral_group_size() ? gral_thread() : gral_thread() & ((width) - 1))

#if GRAL_HAS_SHUFFLES

#define GRAL_REDUCE_SCRATCH(name, max_group) GRAL_SHARED(u64, name, ((max_group) + GRAL_WARP - 1) / GRAL_WARP)
#define GRAL_DEFINE_TEAM_REDUCE(name, type, combine)                                              \
    GRAL_FN type name(type value, u32 width, GRAL_LOCAL u64* scratch) {                           \
        GRAL_UNROLL for (u32 mask = 1; mask < GRAL_WARP; mask *= 2) {                             \
            if (mask < width) value = combine(value, gral_shuffle_xor(value, mask));              \
        }                                                                                         \
        if (width <= GRAL_WARP) return value;                                                     \
        GRAL_LOCAL type* slots = (GRAL_LOCAL type*)scratch;                                       \
        u32 lane = gral_thread() % GRAL_WARP, warps = width / GRAL_WARP;                          \
        if (lane == 0) slots[gral_thread() / GRAL_WARP] = value;                                  \
        gral_barrier();                                                                           \
        if (lane < warps) value = slots[(gral_thread() - gral_team_lane(width)) / GRAL_WARP + lane]; \
        gral_barrier();                                                                           \
        GRAL_UNROLL for (u32 mask = 1; mask < 1024 / GRAL_WARP; mask *= 2) {                      \
            type other = gral_shuffle_xor(value, mask);                                           \
            if ((lane ^ mask) < warps) value = combine(value, other);                             \
        }                                                                                         \
        return gral_shuffle(value, 0);                                                            \
    }

#else

// No barrier is under a condition or in a loop, which CPU implementations compile slowly.
#define GRAL_REDUCE_SCRATCH(name, max_group) GRAL_SHARED(u64, name, max_group)
#define GRAL_DEFINE_TEAM_REDUCE(name, type, combine)                                              \
    GRAL_FN type name(type value, u32 width, GRAL_LOCAL u64* scratch) {                           \
        u32 lane = gral_team_lane(width), leaders = GRAL_MIN(width, 8u);                          \
        GRAL_LOCAL type* slots = (GRAL_LOCAL type*)scratch + (gral_thread() - lane);              \
        slots[lane] = value;                                                                      \
        gral_barrier();                                                                           \
        if (lane < leaders) {                                                                     \
            for (u32 i = lane + leaders; i < width; i += leaders) value = combine(value, slots[i]); \
            slots[lane] = value;                                                                  \
        }                                                                                         \
        gral_barrier();                                                                           \
        value = slots[0];                                                                         \
        GRAL_UNROLL for (u32 i = 1; i < 8; i++) {                                                 \
            if (i < leaders) value = combine(value, slots[i]);                                    \
        }                                                                                         \
        gral_barrier();                                                                           \
        return value;                                                                             \
    }

#endif

GRAL_FN float gral_add(float a, float b) { return a + b; }
GRAL_DEFINE_TEAM_REDUCE(gral_team_sum, float, gral_add)
// Skips NaN, as `fmaxf` does.
GRAL_DEFINE_TEAM_REDUCE(gral_team_max, float, fmaxf)

#define gral_group_sum(value, scratch) gral_team_sum(value, gral_group_size(), scratch)
#define gral_group_max(value, scratch) gral_team_max(value, gral_group_size(), scratch)
