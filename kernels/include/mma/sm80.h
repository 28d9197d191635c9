// NVIDIA's tensor cores from compute capability 8.0 on, for 16-bit floats. In a 16 x 8 fragment a lane has rows
// lane / 4 and 8 more, and columns 2 * (lane % 4) and the next.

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

// Four 8 x 8 matrices of shared memory. Lane l names row l % 8 of matrix l / 8.
template <bool TRANSPOSED> GRAL_FN void load_matrices(u32* words, const u16* row) {
    u32 address = (u32)__cvta_generic_to_shared(row);
#define LOAD_MATRICES(suffix)                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];"    \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory")
    if (TRANSPOSED) LOAD_MATRICES(".trans");
    else LOAD_MATRICES("");
}
