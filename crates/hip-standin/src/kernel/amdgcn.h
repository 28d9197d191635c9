// The builtins of AMD's compiler that move values between lanes, and those of the matrix cores. It follows device.h.
//
// Each is defined only for the architectures that have it. They follow AMD's manuals of the instruction sets, and share
// nothing with gral's kernels, so that a kernel which takes a layout wrongly gives wrong numbers.

#define __builtin_amdgcn_exp2f(x) standin::flushed(exp2f(x))
#define __builtin_amdgcn_rcpf(x) standin::flushed(1 / standin::flushed(x))
#define __builtin_amdgcn_sched_barrier(mask) ((void)0)
#define __builtin_amdgcn_readlane(value, lane) standin::shuffle<int>(value, lane, warpSize)

static inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
  unsigned result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    unsigned selector = selectors >> shift & 0xFF;
    if (selector >= 8 && selector != 12) __builtin_trap();
    if (selector < 8) result |= ((standin::u64(high) << 32 | low) >> 8 * selector & 0xFF) << shift;
  }
  return result;
}

// With all rows and banks enabled, and only the controls under which every lane has a source.
static inline int __builtin_amdgcn_mov_dpp(int value, int control, int rows, int banks, bool) {
  int lane = standin::now->lane, row = lane & -16, source;
  if (rows != 15 || banks != 15) __builtin_trap();
  if (control <= 0xFF) source = (lane & -4) + (control >> 2 * (lane & 3) & 3);         // quad_perm
  else if (control > 0x120 && control <= 0x12F) source = row + (lane - control & 15);  // row_ror
  else if (control == 0x141) source = (lane & -8) + 7 - (lane & 7);                    // row_half_mirror
  else __builtin_trap();
  return standin::shuffle(value, source, warpSize);
}

#ifndef __GFX9__
static inline unsigned __builtin_amdgcn_permlanex16(unsigned, unsigned value, unsigned low, unsigned high, bool, bool) {
  int lane = standin::now->lane, other_row = (lane & -16) ^ 16;
  return standin::shuffle(value, other_row + ((standin::u64(high) << 32 | low) >> 4 * (lane & 15) & 15), warpSize);
}
#endif

namespace standin {
static inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

enum Input { F16, BF16, F32 };

// D = A B + C, for a D of 16 x 16. Lane l has row l % 16 of A, and column l % 16 of B, C and D.
struct MatrixLayout {
  // Item i of its `inputs` has k = i + l / 16 * depth_step. With a step of 0 the lanes of a row must agree.
  int depth, inputs, depth_step;
  // Item r of its results has the row r * item_step + l / 16 * lane_step.
  int item_step, lane_step;
  bool flushes_subnormals;
};
struct MatrixOperands {
  const void *a, *b;
  float* sums;
};

// The lowest lane runs first after the exchange, and does the work of all while their operands are still on their stacks.
__attribute__((optimize("O3"), noinline)) static void multiply_matrices(MatrixLayout layout, Input type) {
  const int lanes = now->warp_size;
  if (now->active != ~0ull >> (64 - lanes)) __builtin_trap();
  float a[16][16], b[16][16], d[16][16] = {};
  for (int lane = 0; lane < lanes; lane++) {
    const MatrixOperands& own = *(const MatrixOperands*)now->values[lane];
    for (int side = 0; side < 2; side++) {
      const void* items = side ? own.b : own.a;
      for (int i = 0; i < layout.inputs; i++) {
        float value = type == F32   ? ((const float*)items)[i]
                      : type == F16 ? float(((const _Float16*)items)[i])
                                    : __builtin_bit_cast(float, unsigned(((const unsigned short*)items)[i]) << 16);
        if (layout.flushes_subnormals && __builtin_fabsf(value) < (type == F16 ? 0x1p-14f : 0x1p-126f)) value = 0;
        float& place = (side ? b : a)[i + lane / 16 * layout.depth_step][lane % 16];
        place = lane >= 16 && !layout.depth_step && place != value ? __builtin_nanf("") : value;
      }
    }
  }
  for (int i = 0; i < 16; i++)
    for (int k = 0; k < layout.depth; k++)
      for (int j = 0; j < 16; j++) d[i][j] += a[k][i] * b[k][j];
  for (int lane = 0; lane < lanes; lane++) {
    float* sums = ((const MatrixOperands*)now->values[lane])->sums;
    for (int r = 0; r < 256 / lanes; r++) sums[r] += d[r * layout.item_step + lane / 16 * layout.lane_step][lane % 16];
  }
}

template <Input type, class Inputs, class Sums>
__attribute__((noinline)) static Sums matrix(MatrixLayout layout, const Inputs& a, const Inputs& b, Sums sums) {
  if (sizeof a != layout.inputs * (type == F32 ? 4 : 2) || sizeof sums * now->warp_size != 1024) __builtin_trap();
  MatrixOperands operands = {&a, &b, (float*)&sums};
  now->exchange(now, u64(&operands), now->warp_size);
  if (now->lane == __builtin_ctzll(now->active)) multiply_matrices(layout, type);
  return sums;
}

#ifdef __gfx90a__
constexpr MatrixLayout MFMA = {16, 4, 4, 1, 4, true};
#else
constexpr MatrixLayout MFMA = {16, 4, 4, 1, 4, false};
#endif
constexpr MatrixLayout MFMA_F32 = {4, 1, 1, 1, 4, false};
constexpr MatrixLayout WMMA_GFX11 = {16, 16, 0, 2, 1, false};
constexpr MatrixLayout WMMA_GFX12 = {16, 8, 8, 1, 8, false};
}  // namespace standin

#define STANDIN_MATRIX(type, layout, a, b, sums, ...) standin::matrix<standin::type>(standin::layout, a, b, sums)
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(...) STANDIN_MATRIX(F16, MFMA, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(...) STANDIN_MATRIX(BF16, MFMA, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x4f32(...) STANDIN_MATRIX(F32, MFMA_F32, __VA_ARGS__)
#elif defined(__GFX11__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(...) STANDIN_MATRIX(F16, WMMA_GFX11, __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(...) STANDIN_MATRIX(BF16, WMMA_GFX11, __VA_ARGS__)
#elif defined(__GFX12__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(...) STANDIN_MATRIX(F16, WMMA_GFX12, __VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(...) STANDIN_MATRIX(BF16, WMMA_GFX12, __VA_ARGS__)
#endif
