// The dialect's base for CUDA. It includes no header, so NVRTC needs no toolkit beside it.

#define GRAL_CUDA 1
#define GRAL_WARP 32
#define GRAL_HAS_SHUFFLES 1

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;

#define GRAL_KERNEL(name, max_group) extern "C" __global__ void __launch_bounds__(max_group) name
#define GRAL_KERNEL_RESIDENT(name, max_group, groups) \
    extern "C" __global__ void __launch_bounds__(max_group, groups) name
#define GRAL_FN static __device__ __forceinline__
#define GRAL_GLOBAL
#define GRAL_LOCAL
#define GRAL_CONSTANT static __constant__ const
#define GRAL_UNROLL _Pragma("unroll")
#define GRAL_NO_UNROLL _Pragma("unroll 1")

// Pointers are never `__restrict__`: outputs may be inputs, and a non-coherent load may move above GRAL_WAIT().
#define GRAL_BUFFER(type, name) type* name
#define GRAL_BIND(type, name) (void)name
#define GRAL_SHARED(type, name, count) __shared__ __align__(16) type name[count]
#define GRAL_DYNAMIC_SHARED_PARAMETER
// An async copy to a place that is aligned to less makes three requests of the L2 cache for each line.
#define GRAL_DYNAMIC_SHARED(type, name)                       \
    extern __shared__ __align__(128) u8 gral_dynamic_bytes[]; \
    type* name = (type*)gral_dynamic_bytes

#if __CUDA_ARCH__ >= 900
#define GRAL_LAUNCH_DEPENDENTS() asm volatile("griddepcontrol.launch_dependents;")
#define GRAL_WAIT() asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define GRAL_LAUNCH_DEPENDENTS() (void)0
#define GRAL_WAIT() (void)0
#endif

GRAL_FN u32 gral_thread() { return threadIdx.x; }
GRAL_FN u32 gral_group_size() { return blockDim.x; }
GRAL_FN u32 gral_group() { return blockIdx.x; }
GRAL_FN u32 gral_group_y() { return blockIdx.y; }
GRAL_FN u32 gral_group_z() { return blockIdx.z; }
GRAL_FN u32 gral_groups() { return gridDim.x; }
GRAL_FN u32 gral_groups_y() { return gridDim.y; }
GRAL_FN u32 gral_groups_z() { return gridDim.z; }
GRAL_FN void gral_barrier() { __syncthreads(); }
GRAL_FN void gral_fence() { __threadfence(); }
GRAL_FN u32 gral_atomic_add(u32* word, u32 value) { return atomicAdd(word, value); }

template <typename Value> GRAL_FN Value gral_shuffle_xor(Value value, u32 mask) {
    return __shfl_xor_sync(0xFFFFFFFFu, value, mask);
}
template <typename Value> GRAL_FN Value gral_shuffle(Value value, u32 lane) {
    return __shfl_sync(0xFFFFFFFFu, value, lane);
}

GRAL_FN u32 gral_float_bits(float value) { return __float_as_uint(value); }
GRAL_FN float gral_bits_float(u32 bits) { return __uint_as_float(bits); }
GRAL_FN u32 gral_mul_hi(u32 a, u32 b) { return __umulhi(a, b); }
// Without the toolkit's headers NVRTC 12.2 declares `__dp4a` but does not define it.
GRAL_FN i32 gral_dot4(u32 a, u32 b, i32 sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
GRAL_FN float gral_fast_divide(float a, float b) { return __fdividef(a, b); }
GRAL_FN float gral_fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

GRAL_FN float gral_f16_to_float(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
GRAL_FN u16 gral_float_to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#if __CUDA_ARCH__ >= 800
#define GRAL_HAS_PAIR_ROUNDING 1
GRAL_FN u32 gral_floats_to_f16x2(float low, float high) {
    u32 bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}
GRAL_FN u32 gral_floats_to_bf16x2(float low, float high) {
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}
#endif

typedef uint4 gral_u32x4;
typedef uint2 gral_u32x2;

GRAL_FN gral_u32x4 gral_read_once(const gral_u32x4* address) { return __ldcs(address); }
GRAL_FN void gral_prefetch(const u8* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
