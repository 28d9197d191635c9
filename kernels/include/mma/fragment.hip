// A warp's matrix products, on AMD's matrix cores, for 16-bit floats.
//
// `multiply` adds left * right^T to a fragment. Each `Side` is 16 lines of a depth of 16. A lane brings FRAGMENT_COLUMNS
// values of one line to `side_of`: of `fragment_row(0)` on the left, and of `right_line()` on the right. The instructions
// give a lane a part of a column, so they get the sides swapped. A lane then has neighbouring columns of one row, as on
// NVIDIA's cards, and these are its share of the left side of a further product.

#include "mma/mfma.hip"
#include "mma/wmma.hip"

#define FRAGMENT_HEIGHT 16
#define FRAGMENT_WIDTH 16
#define FRAGMENT_ROWS 1
// The lanes that share a line, and the words that each has of it.
#define LINE_LANES (GRAL_WARP / 16)
#define SIDE_WORDS (FRAGMENT_COLUMNS / 2)

struct Fragment {
    float values[FRAGMENT_COLUMNS];

    __device__ float& at(u32, u32 column) { return values[column]; }
};

// Which of the lanes that share its line the caller is.
GRAL_FN u32 line_lane() { return gral_thread() % GRAL_WARP / 16; }
GRAL_FN u32 fragment_row(u32) { return gral_thread() % 16; }
GRAL_FN u32 fragment_column(u32 own) { return line_lane() * FRAGMENT_COLUMNS + own; }

template <typename Combine> GRAL_FN float along_row(float value, Combine combine) {
    GRAL_UNROLL for (u32 mask = 16; mask < GRAL_WARP; mask *= 2) value = combine(value, gral_shuffle_xor(value, mask));
    return value;
}

GRAL_FN void sync_warp() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// No instruction moves across it. Left alone, the compiler starts so many steps at once that registers spill.
GRAL_FN void end_step() { __builtin_amdgcn_sched_barrier(0); }

GRAL_FN u32 shuffle_within(u32 value, u32 lane, u32 width) { return __shfl(value, (int)lane, (int)width); }

template <u32 TYPE> GRAL_FN u32 round_pair(float low, float high) {
    return TYPE == GRAL_F16 ? gral_floats_to_f16x2(low, high) : gral_floats_to_bf16x2(low, high);
}

GRAL_FN u32 pair_halves(u32 first, u32 second, u32 is_high) {
    return __builtin_amdgcn_perm(second, first, is_high ? 0x07060302 : 0x05040100);
}

// Eight values of a lane's line. The order of a sum is free, so any eight will do if both sides take the same.
struct Octet {
    Side sides[4 / SIDE_WORDS];
};

GRAL_FN Octet octet_of(gral_chunk chunk) {
    Octet octet;
    GRAL_UNROLL for (u32 i = 0; i < 4 / SIDE_WORDS; i++) octet.sides[i] = side_of(chunk.words + i * SIDE_WORDS);
    return octet;
}

template <u32 TYPE, bool NEEDS_SUBNORMALS = false>
GRAL_FN void multiply(float* c, const Octet& left, const Octet& right) {
    GRAL_UNROLL for (u32 i = 0; i < 4 / SIDE_WORDS; i++) multiply<TYPE, NEEDS_SUBNORMALS>(c, left.sides[i], right.sides[i]);
}

// sums += weights * b, for STACK fragments one below the other. `quad(row, panel)` gives columns 4 * right_line() and
// the next three of a panel of 64 columns of b, in row `fragment_column(0) + row`.
//
// Those four go to four fragments, so that no read is of a lone value: column c of fragment 4 * p + i of the sums is
// column 64 * p + 4 * c + i.
template <u32 TYPE, u32 STACK, u32 ACROSS, u32 COUNT, typename Quad>
GRAL_FN void weigh_rows(Fragment (*sums)[ACROSS], const Fragment (*weights)[COUNT], Quad quad) {
    GRAL_UNROLL for (u32 step = 0; step < COUNT; step++) {
        Side left[STACK];
        u32 words[SIDE_WORDS];
        GRAL_UNROLL for (u32 level = 0; level < STACK; level++) {
            const float* values = weights[level][step].values;
            GRAL_UNROLL for (u32 i = 0; i < SIDE_WORDS; i++) words[i] = round_pair<TYPE>(values[2 * i], values[2 * i + 1]);
            left[level] = side_of(words);
        }
        GRAL_UNROLL for (u32 panel = 0; panel < ACROSS / 4; panel++) {
            gral_chunk rows[FRAGMENT_COLUMNS];
            GRAL_UNROLL for (u32 i = 0; i < FRAGMENT_COLUMNS; i++) rows[i] = quad(16 * step + i, panel);
            GRAL_UNROLL for (u32 n = 0; n < 4; n++) {
                GRAL_UNROLL for (u32 i = 0; i < SIDE_WORDS; i++) {
                    words[i] = pair_halves(rows[2 * i].words[n / 2], rows[2 * i + 1].words[n / 2], n % 2);
                }
                const Side right = side_of(words);
                GRAL_UNROLL for (u32 level = 0; level < STACK; level++) {
                    multiply<TYPE>(sums[level][4 * panel + n].values, left[level], right);
                }
            }
            end_step();
        }
    }
}

// Writes the first `columns`, a multiple of 8, of the lane's row of the sums of `weigh_rows`, to memory that is aligned
// to 8 bytes. Each goes through `ending` on its way.
template <u32 TYPE, u32 COUNT, typename Ending>
GRAL_FN void store_row(u8* row, Fragment (&fragments)[COUNT], u32, u32 columns, Ending ending) {
    GRAL_UNROLL for (u32 n = 0; n < COUNT; n += 4) GRAL_UNROLL for (u32 i = 0; i < FRAGMENT_COLUMNS; i++) {
        const u32 quad = 4 * n + fragment_column(i);
        if (4 * quad >= columns) continue;
        float four[8] = {};
        GRAL_UNROLL for (u32 j = 0; j < 4; j++) four[j] = ending(fragments[n + j].values[i]);
        const gral_chunk chunk = gral_pack(four, TYPE);
        gral_u32x2* to = (gral_u32x2*)row + quad * (GRAL_SIZE(TYPE) / 2);
        to[0] = {chunk.words[0], chunk.words[1]};
        if (TYPE == GRAL_F32) to[1] = {chunk.words[2], chunk.words[3]};
    }
}

template <u32 TYPE, u32 COUNT> GRAL_FN void store_row(u8* row, Fragment (&fragments)[COUNT], u32 own, u32 columns) {
    store_row<TYPE>(row, fragments, own, columns, [](float sum) { return sum; });
}
