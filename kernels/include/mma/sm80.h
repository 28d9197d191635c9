// NVIDIA's tensor cores from compute capability 8.0 on, for 16-bit floats.

#ifdef GRAL_CUDA

#define FRAGMENT_HEIGHT 16
#define FRAGMENT_WIDTH 8
// The rows that a lane has of a fragment, and its neighbouring columns in each.
#define FRAGMENT_ROWS 2
#define FRAGMENT_COLUMNS 2

// A warp's sums.
struct Fragment {
    float values[FRAGMENT_ROWS * FRAGMENT_COLUMNS];

    __device__ float& at(u32 row, u32 column) { return values[row * FRAGMENT_COLUMNS + column]; }
};

// Where in the fragment a lane's own rows and columns are.
GRAL_FN u32 fragment_row(u32 own) { return gral_thread() % 32 / 4 + 8 * own; }
GRAL_FN u32 fragment_column(u32 own) { return gral_thread() % 4 * 2 + own; }

// Combines a value of each lane that has a part of one row.
template <typename Combine> GRAL_FN float along_row(float value, Combine combine) {
    value = combine(value, gral_shuffle_xor(value, 1));
    return combine(value, gral_shuffle_xor(value, 2));
}

template <u32 TYPE> GRAL_FN u32 round_pair(float low, float high) {
    return TYPE == GRAL_F16 ? gral_floats_to_f16x2(low, high) : gral_floats_to_bf16x2(low, high);
}

// The low halves of two words, or the high ones.
GRAL_FN u32 pair_halves(u32 first, u32 second, u32 is_high) {
    return __byte_perm(first, second, is_high ? 0x7632 : 0x5410);
}

// Rounds two fragments that lie side by side into the left side of a product.
template <u32 TYPE> GRAL_FN void to_left_side(const Fragment* two, u32* left) {
    GRAL_UNROLL for (u32 i = 0; i < 4; i++) {
        left[i] = round_pair<TYPE>(two[i / 2].values[i % 2 * 2], two[i / 2].values[i % 2 * 2 + 1]);
    }
}

// Writes the first `columns`, a multiple of 8, of one of the lane's rows to memory that is aligned to 8 bytes. The
// whole warp calls it. For 16-bit floats neighbouring lanes trade pairs, so that a row's lanes write a whole sector at
// once.
template <u32 TYPE, u32 COUNT> GRAL_FN void store_row(u8* row, Fragment (&fragments)[COUNT], u32 own, u32 columns) {
    const u32 lane = gral_thread() % 4, is_odd = lane % 2;
    GRAL_UNROLL for (u32 n = 0; TYPE == GRAL_F32 && n < COUNT; n++) {
        const gral_u32x2 pair = {gral_float_bits(fragments[n].at(own, 0)), gral_float_bits(fragments[n].at(own, 1))};
        if (8 * n < columns) ((gral_u32x2*)row + lane)[4 * n] = pair;
    }
    GRAL_UNROLL for (u32 n = 0; TYPE != GRAL_F32 && n < COUNT; n += 2) {
        const u32 first = round_pair<TYPE>(fragments[n].at(own, 0), fragments[n].at(own, 1));
        const u32 second = round_pair<TYPE>(fragments[n + 1].at(own, 0), fragments[n + 1].at(own, 1));
        const u32 traded = gral_shuffle_xor(is_odd ? first : second, 1);
        const gral_u32x2 quad = {is_odd ? traded : first, is_odd ? second : traded};
        if (8 * (n + is_odd) < columns) ((gral_u32x2*)row + 2 * is_odd + lane / 2)[2 * n] = quad;
    }
}

// c += a * b, for a of 16 x 16 and b of 16 x 8.
template <u32 TYPE> GRAL_FN void multiply(float* c, const u32* a, const u32* b) {
#define MULTIPLY(type)                                                                \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32"                 \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                              \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if (TYPE == GRAL_F16) MULTIPLY("f16");
    else MULTIPLY("bf16");
}

// Four 8 x 8 matrices of shared memory. Lane l has the `shared_address` of row l % 8 of matrix l / 8.
template <bool TRANSPOSED> GRAL_FN void load_matrices(u32* words, u32 address) {
#define LOAD_MATRICES(suffix)                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];"    \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory")
    if (TRANSPOSED) LOAD_MATRICES(".trans");
    else LOAD_MATRICES("");
}

#endif
