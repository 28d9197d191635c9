// The matrix cores of CDNA 2 and later, for warps of 64. fragment.hip explains the terms.

#ifdef __GFX9__

#define FRAGMENT_COLUMNS 4

struct Side {
    u32 words[2];
};

GRAL_FN Side side_of(const u32* words) { return {{words[0], words[1]}}; }
GRAL_FN u32 right_line() { return gral_thread() % 16; }

// The 16-bit instructions of gfx90a take subnormal inputs for 0.
#ifdef __gfx90a__
#define FLUSHES_SUBNORMALS true
#else
#define FLUSHES_SUBNORMALS false
#endif

template <u32 TYPE, bool NEEDS_SUBNORMALS = false> GRAL_FN void multiply(float* c, Side left, Side right) {
    typedef float Sums __attribute__((vector_size(16)));
    typedef short Shorts __attribute__((vector_size(8)));
    typedef _Float16 Halves __attribute__((vector_size(8)));
    Sums sums = {c[0], c[1], c[2], c[3]};
    // An f16 is subnormal below 6e-5, as gradients and the weights of a softmax often are.
    if constexpr (FLUSHES_SUBNORMALS && (NEEDS_SUBNORMALS || TYPE == GRAL_F16)) {
        GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
            auto value = [&](Side side) { return gral_decode(side.words[i / 2] >> i % 2 * 16, TYPE); };
            sums = __builtin_amdgcn_mfma_f32_16x16x4f32(value(right), value(left), sums, 0, 0, 0);
        }
    } else if constexpr (TYPE == GRAL_BF16) {
        const Shorts a = __builtin_bit_cast(Shorts, right), b = __builtin_bit_cast(Shorts, left);
        sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, sums, 0, 0, 0);
    } else {
        const Halves a = __builtin_bit_cast(Halves, right), b = __builtin_bit_cast(Halves, left);
        sums = __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, sums, 0, 0, 0);
    }
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) c[i] = sums[i];
}

#endif
