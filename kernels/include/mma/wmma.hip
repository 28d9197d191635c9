// The matrix cores of RDNA 3 and RDNA 4, for warps of 32. fragment.hip explains the terms.

#if defined(__GFX11__) || defined(__GFX12__)

#define FRAGMENT_COLUMNS 8

#ifdef __GFX11__

// Both lanes of a line must have all of its depth.
struct Side {
    u32 words[8];
};

GRAL_FN Side side_of(const u32* words) {
    Side side;
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
        const u32 other = gral_shuffle_xor(words[i], 16);
        side.words[i] = gral_thread() & 16 ? other : words[i];
        side.words[4 + i] = gral_thread() & 16 ? words[i] : other;
    }
    return side;
}

// A lane gets the results of every other line, so these are dealt out in turns to make its columns neighbours.
GRAL_FN u32 right_line() { return gral_thread() % 2 * 8 + gral_thread() % 16 / 2; }

#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32

#else

struct Side {
    u32 words[4];
};

GRAL_FN Side side_of(const u32* words) { return {{words[0], words[1], words[2], words[3]}}; }
GRAL_FN u32 right_line() { return gral_thread() % 16; }

#define WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12

#endif

template <u32 TYPE, bool NEEDS_SUBNORMALS = false> GRAL_FN void multiply(float* c, Side left, Side right) {
    typedef float Sums __attribute__((vector_size(32)));
    typedef short Shorts __attribute__((vector_size(sizeof(Side))));
    typedef _Float16 Halves __attribute__((vector_size(sizeof(Side))));
    Sums sums = {c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]};
    if constexpr (TYPE == GRAL_BF16) {
        sums = WMMA(bf16)(__builtin_bit_cast(Shorts, right), __builtin_bit_cast(Shorts, left), sums);
    } else {
        sums = WMMA(f16)(__builtin_bit_cast(Halves, right), __builtin_bit_cast(Halves, left), sums);
    }
#ifdef __clang__
    // Or AMD's compiler would put off all of a loop's products until its end, and keep their sides until then.
    asm volatile("" ::"v"(sums));
#endif
    GRAL_UNROLL for (u32 i = 0; i < 8; i++) c[i] = sums[i];
}

#endif
