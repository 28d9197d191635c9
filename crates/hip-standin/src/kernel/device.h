// HIP's device language, for the host's C++ compiler. It includes nothing, which keeps compiling quick.

#define __HIP__ 1
#define __HIPCC__ 1
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define __HIP_PLATFORM_AMD__ 1
#define __AMDGCN__ 1

// rewrite.rs acts on these three.
#define __global__ STANDIN_KERNEL
#define __launch_bounds__(...) STANDIN_BOUNDS(__VA_ARGS__)
#define __shared__ STANDIN_SHARED

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef __SIZE_TYPE__ size_t;

#define STANDIN_VECTORS(name, T)                                                        \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                    \
  struct name##3 { T x, y, z; };                                                        \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                              \
  static inline name##2 make_##name##2(T x, T y) { return {x, y}; }                     \
  static inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }             \
  static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(char, signed char)
STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(short, short)
STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(longlong, long long)
STANDIN_VECTORS(ulonglong, unsigned long long)
STANDIN_VECTORS(float, float)

namespace standin {
typedef unsigned long long u64;

// The next three structs are mirrored in Rust.
struct Registers {
  uint3 thread, block, block_size, grid_size;
  int warp_size, lane;
  u64 active;
  u64 values[64];
  void* dynamic_shared;
  void (*barrier)(Registers*);
  void (*exchange)(Registers*, u64 value, int width);
  void (*pause)(Registers*);
  void (*share)(Registers*, const volatile void* start, size_t bytes);
};
struct Parameter {
  unsigned bytes;
  bool is_pointer;
};
struct Kernel {
  void (*run)(Registers*, const void* const* arguments);
  const Parameter* parameters;
  unsigned parameter_count, max_threads;
};

static Registers* now;

// rewrite.rs calls this after each static shared variable, so that the runtime can keep a copy for each block.
template <class T> static inline void share(T& variable) { now->share(now, &variable, sizeof(T)); }

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;

template <class To, class From> __attribute__((always_inline)) inline To bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// One for each signature and not for each kernel, since most kernels of a module share theirs.
template <class... T> struct Signature {
  static constexpr Parameter parameters[sizeof...(T) + 1] = {{sizeof(T), is_pointer<T>}...};
  template <size_t... index> static void call(void (*kernel)(T...), const void* const* arguments) {
    kernel(*static_cast<const T*>(arguments[index])...);
  }
};

template <auto kernel> struct Entry;
template <class... T, void (*kernel)(T...)> struct Entry<kernel> {
  static void run(Registers* registers, const void* const* arguments) {
    now = registers;
    Signature<T...>::template call<__integer_pack(sizeof...(T))...>(kernel, arguments);
  }
  static constexpr Kernel describe(unsigned max_threads = 1024, unsigned = 0) {
    return {run, Signature<T...>::parameters, sizeof...(T), max_threads};
  }
};

// A lane that takes no part gives all ones, which is a NaN.
template <class T> __attribute__((always_inline)) static inline T shuffle(T value, int lane, int width) {
  now->exchange(now, bits<u64>(value), width);
  return bits<T>(now->active >> lane & 1 ? now->values[lane] : ~0ull);
}
}  // namespace standin

#define threadIdx (standin::now->thread)
#define blockIdx (standin::now->block)
#define blockDim (standin::now->block_size)
#define gridDim (standin::now->grid_size)
// No constant, as in ROCm 7.
#define warpSize (standin::now->warp_size)
#define __builtin_amdgcn_wavefrontsize() unsigned(warpSize)
#define __lane_id() unsigned(standin::now->lane)

static inline void __syncthreads() { standin::now->barrier(standin::now); }
static inline void __builtin_amdgcn_wave_barrier() { standin::now->exchange(standin::now, 0, warpSize); }
#define __builtin_amdgcn_fence(...) ((void)0)
static inline void __threadfence() { standin::now->pause(standin::now); }
static inline void __threadfence_block() {}

template <class T> static inline T __shfl(T value, int source, int width = warpSize) {
  return standin::shuffle(value, (standin::now->lane & -width) + (source & (width - 1)), width);
}
template <class T> static inline T __shfl_xor(T value, int mask, int width = warpSize) {
  int self = standin::now->lane, source = self ^ mask;
  return standin::shuffle(value, source >= ((self + width) & -width) ? self : source, width);
}
template <class T> static inline T __shfl_down(T value, unsigned delta, int width = warpSize) {
  int self = standin::now->lane;
  return standin::shuffle(value, (self & (width - 1)) + int(delta) >= width ? self : self + delta, width);
}
template <class T> static inline T __shfl_up(T value, unsigned delta, int width = warpSize) {
  int self = standin::now->lane;
  return standin::shuffle(value, self - int(delta) < (self & -width) ? self : self - delta, width);
}
static inline unsigned long long __ballot(int predicate) {
  standin::now->exchange(standin::now, predicate != 0, warpSize);
  unsigned long long votes = 0;
  for (int lane = 0; lane < warpSize; lane++) votes |= standin::now->values[lane] << lane;
  return votes & standin::now->active;
}
static inline int __any(int predicate) { return __ballot(predicate) != 0; }
static inline int __all(int predicate) { return __ballot(!predicate) == 0; }

// One thread runs at a time, so plain code is atomic. Other blocks may run first.
#define STANDIN_ATOMIC(name, result)                                    \
  template <class T, class U> static inline T name(T* at, U operand) {  \
    standin::now->pause(standin::now);                                  \
    T old = *at, value = operand;                                       \
    *at = result;                                                       \
    return old;                                                         \
  }
STANDIN_ATOMIC(atomicAdd, old + value)
STANDIN_ATOMIC(atomicSub, old - value)
STANDIN_ATOMIC(atomicOr, old | value)
STANDIN_ATOMIC(atomicAnd, old & value)
STANDIN_ATOMIC(atomicMin, old < value ? old : value)
STANDIN_ATOMIC(atomicMax, old > value ? old : value)
STANDIN_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
STANDIN_ATOMIC(atomicExch, value)
template <class T, class U> static inline T atomicCAS(T* at, U expected, U value) {
  standin::now->pause(standin::now);
  T old = *at;
  if (old == T(expected)) *at = value;
  return old;
}

#define __ldg(pointer) (*(pointer))
#define __builtin_nontemporal_load(pointer) (*(pointer))
#define __builtin_nontemporal_store(value, pointer) (void)(*(pointer) = (value))

#define STANDIN_UNARY(name)                                                 \
  static inline float name##f(float x) { return __builtin_##name##f(x); }   \
  static inline float name(float x) { return __builtin_##name##f(x); }      \
  static inline double name(double x) { return __builtin_##name(x); }
#define STANDIN_BINARY(name)                                                            \
  static inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }   \
  static inline float name(float x, float y) { return __builtin_##name##f(x, y); }      \
  static inline double name(double x, double y) { return __builtin_##name(x, y); }
// In a namespace, or the compiler's own calls of the C library would come back to these.
namespace standin_math {
STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(expm1) STANDIN_UNARY(log) STANDIN_UNARY(log2)
STANDIN_UNARY(log1p) STANDIN_UNARY(sqrt) STANDIN_UNARY(sin) STANDIN_UNARY(cos) STANDIN_UNARY(tanh)
STANDIN_UNARY(erf) STANDIN_UNARY(erfc) STANDIN_UNARY(fabs) STANDIN_UNARY(floor) STANDIN_UNARY(ceil)
STANDIN_UNARY(rint) STANDIN_UNARY(round) STANDIN_UNARY(trunc) STANDIN_UNARY(nearbyint)
STANDIN_BINARY(pow) STANDIN_BINARY(fmax) STANDIN_BINARY(fmin) STANDIN_BINARY(fmod) STANDIN_BINARY(copysign)
static inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
static inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
static inline float ldexpf(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
static inline float rsqrtf(float x) { return 1 / sqrtf(x); }
static inline float rsqrt(float x) { return 1 / sqrtf(x); }
static inline float sinpif(float x) { return __builtin_sin(3.141592653589793 * x); }
static inline float cospif(float x) { return __builtin_cos(3.141592653589793 * x); }
static inline float __expf(float x) { return expf(x); }
static inline float __logf(float x) { return logf(x); }
static inline float __fdividef(float x, float y) { return x / y; }
static inline float __frcp_rn(float x) { return 1 / x; }
static inline bool isnan(float x) { return x != x; }
static inline bool isinf(float x) { return __builtin_isinf(x); }
static inline bool isfinite(float x) { return __builtin_isfinite(x); }
static inline bool signbit(float x) { return __builtin_signbit(x); }
static inline int abs(int x) { return x < 0 ? -x : x; }
template <class T> static inline T min(T x, T y) { return y < x ? y : x; }
template <class T> static inline T max(T x, T y) { return y > x ? y : x; }
static inline float min(float x, float y) { return fminf(x, y); }
static inline float max(float x, float y) { return fmaxf(x, y); }
}  // namespace standin_math
using namespace standin_math;

#define __float_as_uint(x) standin::bits<unsigned, float>(x)
#define __float_as_int(x) standin::bits<int, float>(x)
#define __uint_as_float(x) standin::bits<float, unsigned>(x)
#define __int_as_float(x) standin::bits<float, int>(x)
static inline int __float2int_rn(float x) { return int(rintf(x)); }
static inline int __popc(unsigned x) { return __builtin_popcount(x); }
static inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline int __ffs(int x) { return __builtin_ffs(x); }
static inline unsigned __umulhi(unsigned x, unsigned y) { return standin::u64(x) * y >> 32; }
static inline standin::u64 __umul64hi(standin::u64 x, standin::u64 y) { return (unsigned __int128)x * y >> 64; }
static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= ((standin::u64(high) << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

static inline int __builtin_amdgcn_sudot4(bool a_signed, int a, bool b_signed, int b, int sum, bool) {
  for (int shift = 0; shift < 32; shift += 8) {
    int x = a_signed ? (signed char)(a >> shift) : a >> shift & 0xFF;
    sum += x * (b_signed ? (signed char)(b >> shift) : b >> shift & 0xFF);
  }
  return sum;
}
#define __builtin_amdgcn_sdot4(a, b, sum, clamp) __builtin_amdgcn_sudot4(true, a, true, b, sum, clamp)

typedef _Float16 __half;
static inline float __half2float(__half x) { return x; }
static inline __half __float2half(float x) { return x; }
static inline __half __float2half_rn(float x) { return x; }
#define __half_as_ushort(x) standin::bits<unsigned short, __half>(x)
#define __ushort_as_half(x) standin::bits<__half, unsigned short>(x)
