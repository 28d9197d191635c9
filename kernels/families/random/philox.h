// Philox 4x32-10, of Salmon, Moraes, Dror and Shaw. A thread makes the four values of one counter.

#include "access.h"

GRAL_FN void philox(u64 counter, u64 seed, u32* words) {
    u32 a = (u32)counter, b = (u32)(counter >> 32), c = 0, d = 0, low_key = (u32)seed, high_key = (u32)(seed >> 32);
    GRAL_UNROLL for (u32 step = 0; step < 10; step++) {
        u64 first = (u64)0xD2511F53u * a, second = (u64)0xCD9E8D57u * c;
        a = (u32)(second >> 32) ^ b ^ low_key;
        b = (u32)second;
        c = (u32)(first >> 32) ^ d ^ high_key;
        d = (u32)first;
        low_key += 0x9E3779B9u;
        high_key += 0xBB67AE85u;
    }
    words[0] = a;
    words[1] = b;
    words[2] = c;
    words[3] = d;
}

// A word's top `bits` bits, as a fraction.
GRAL_FN float fraction(u32 word, u32 bits) {
    return (float)(word >> (32 - bits)) * gral_bits_float((127 - bits) << 23);
}

GRAL_KERNEL(draw, 256)(GRAL_BUFFER(u8, y), GRAL_BUFFER(const u64, offset), u64 seed, u64 count,
                       gral_float_type type, u32 is_normal, u32 is_aligned) {
    GRAL_START();
    GRAL_BIND(u8, y);
    GRAL_BIND(const u64, offset);
    u64 first = *offset;
    GRAL_FOR_EACH(quad, (count + 3) / 4) {
        u32 words[4];
        float values[4];
        philox(first + quad, seed, words);
        if (is_normal) {
            GRAL_UNROLL for (u32 i = 0; i < 4; i += 2) {
                float radius = sqrtf(-2 * logf(fraction(words[i], 24) + 1.0f / (1 << 24)));
                float half_turns = 2 * fraction(words[i + 1], 24);
                values[i] = radius * cospif(half_turns);
                values[i + 1] = radius * sinpif(half_turns);
            }
        } else {
            u32 bits = type == GRAL_F32 ? 24 : type == GRAL_F16 ? 11 : 8;
            GRAL_UNROLL for (u32 i = 0; i < 4; i++) values[i] = fraction(words[i], bits);
        }
        if (is_aligned && 4 * quad + 4 <= count) {
            store_quad(y, quad, type, values);
        } else {
            GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
                if (4 * quad + i < count) gral_store(y, 4 * quad + i, type, values[i]);
            }
        }
    }
}
