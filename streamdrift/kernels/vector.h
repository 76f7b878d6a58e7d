/* Vectors as wide as the instruction set that this copy is compiled for, in the dialect that GCC and Clang share. */

#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#if LANES > 4
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

/* What a kernel returns. */
enum { DONE, NO_MEMORY };

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES), may_alias));

INLINE floats load(const float *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store(float *into, floats values) { memcpy(into, &values, sizeof values); }

INLINE floats all(float value) { return value - (floats){0}; }

INLINE int64_t fewer(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int64_t rounded_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

/* Zeroed, and aligned for any vector. */
INLINE void *allocate(int64_t bytes) {
    size_t size = rounded_up(bytes + 1, 64);
    void *memory = aligned_alloc(64, size);
    return memory ? memset(memory, 0, size) : NULL;
}

/* `where` is the result of a comparison. */
INLINE floats choose(ints where, floats yes, floats no) { return (floats)((where & (ints)yes) | (~where & (ints)no)); }

INLINE floats absolute(floats values) { return (floats)((ints)values & INT32_MAX); }

INLINE floats with_sign(floats size, floats sign) { return (floats)((ints)absolute(size) | ((ints)sign & INT32_MIN)); }

/* `smaller` and `larger` give their second argument if either is NaN. */
#if LANES == 16
INLINE floats smaller(floats a, floats b) { return _mm512_min_ps(a, b); }
INLINE floats larger(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE floats root(floats values) { return _mm512_sqrt_ps(values); }
INLINE float total(floats values) { return _mm512_reduce_add_ps(values); }
#elif LANES == 8
INLINE floats smaller(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE floats larger(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE floats root(floats values) { return _mm256_sqrt_ps(values); }
INLINE float total(floats values) {
    __m128 half = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
#else
INLINE floats smaller(floats a, floats b) { return choose(a < b, a, b); }
INLINE floats larger(floats a, floats b) { return choose(a > b, a, b); }
INLINE floats root(floats v) { return (floats){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])}; }
INLINE float total(floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }
#endif

/* NaN stays NaN. */
INLINE floats clipped(floats values, floats low, floats high) { return smaller(high, larger(low, values)); }
