#ifndef NARROWCAST_PRELUDE_1
#define NARROWCAST_PRELUDE_1

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || __FINITE_MATH_ONLY__ + 0 || __FLT_EVAL_METHOD__ + 0 == 2
#error "these functions need IEEE arithmetic in f32: compile them without -ffast-math and its parts, and on x86 with SSE2"
#endif

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
#ifndef UINT64_MAX
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#endif
#else
#include <math.h>
#include <stdint.h>
#endif

#if defined(__HIP__) || defined(__CUDA__)
#define NARROWCAST_FUNCTION static inline __attribute__((host, device, always_inline))
#elif defined(__CUDACC__)
#define NARROWCAST_FUNCTION __host__ __device__ __forceinline__
#else
#define NARROWCAST_FUNCTION static inline
#endif

// Unrolled loops let a GPU keep a block's arrays in registers.
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define NARROWCAST_UNROLL _Pragma("unroll")
#else
#define NARROWCAST_UNROLL
#endif

NARROWCAST_FUNCTION uint32_t narrowcast_bits(float value) {
    union { float value; uint32_t bits; } both;
    both.value = value;
    return both.bits;
}

NARROWCAST_FUNCTION float narrowcast_float(uint32_t bits) {
    union { float value; uint32_t bits; } both;
    both.bits = bits;
    return both.value;
}

// The same value, but a compiler cannot see where it came from. So it cannot fuse a product with a sum, which would
// round once instead of twice.
NARROWCAST_FUNCTION float narrowcast_rounded(float value) {
#if defined(__HIP_DEVICE_COMPILE__) && defined(__AMDGCN__)
    __asm__("" : "+v"(value));
#elif defined(__GNUC__) && defined(__x86_64__) && !defined(__CUDA_ARCH__)
    __asm__("" : "+x"(value));
#elif defined(__GNUC__) && defined(__aarch64__) && !defined(__CUDA_ARCH__)
    __asm__("" : "+w"(value));
#else
    volatile float stored = value;
    value = stored;
#endif
    return value;
}

NARROWCAST_FUNCTION float narrowcast_add(float a, float b) {
#ifdef __CUDA_ARCH__
    asm("add.rn.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
    return a;
#else
    return narrowcast_rounded(a) + narrowcast_rounded(b);
#endif
}

NARROWCAST_FUNCTION float narrowcast_sub(float a, float b) {
    return narrowcast_add(a, -b);
}

NARROWCAST_FUNCTION float narrowcast_div(float a, float b) {
#ifdef __CUDA_ARCH__
    asm("div.rn.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
    return a;
#else
    return a / narrowcast_rounded(b);
#endif
}

NARROWCAST_FUNCTION float narrowcast_sqrt(float a) {
#ifdef __CUDA_ARCH__
    asm("sqrt.rn.f32 %0, %1;" : "=f"(a) : "f"(a));
    return a;
#elif defined(__GNUC__)
    return __builtin_sqrtf(a);
#else
    return sqrtf(a);
#endif
}

// An entry of a table of 16 bytes, which two words hold from their lowest bits on, or 0 past its end.
NARROWCAST_FUNCTION uint8_t narrowcast_look_up(uint8_t index, uint64_t low, uint64_t high) {
    const uint64_t word = index < 8 ? low : index < 16 ? high : 0;
    return (uint8_t)(word >> (index & 7) * 8);
}

NARROWCAST_FUNCTION float narrowcast_fma(float a, float b, float c) {
#if defined(__HIP__) || defined(__CUDA__)
    return __builtin_fmaf(a, b, c);
#else
    return fmaf(a, b, c);
#endif
}

#endif
