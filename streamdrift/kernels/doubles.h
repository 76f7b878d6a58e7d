/* Vectors of doubles, as wide as those of `vector.h`. */

#pragma once

#include "vector.h"

enum { WIDE = LANES / 2 };
typedef double doubles __attribute__((vector_size(8 * WIDE), may_alias));
typedef int64_t longs __attribute__((vector_size(8 * WIDE), may_alias));

INLINE doubles either(longs where, doubles yes, doubles no) {
    return (doubles)((where & (longs)yes) | (~where & (longs)no));
}

/* The second, if either is NaN. */
INLINE doubles higher(doubles a, doubles b) { return either((longs)(a > b), a, b); }

INLINE doubles lower(doubles a, doubles b) { return either((longs)(a < b), a, b); }

INLINE int any(longs flags) {
#if LANES == 8
    return _mm256_movemask_pd((__m256d)flags) != 0;
#else
    int64_t found = 0;
    UNROLLED for (int lane = 0; lane < WIDE; lane++)
        found |= flags[lane];
    return found != 0;
#endif
}

/* Zero where a flag is not set, also for NaN. */
INLINE doubles only(longs where, doubles values) { return (doubles)(where & (longs)values); }

INLINE doubles roots(doubles values) {
    UNROLLED for (int lane = 0; lane < WIDE; lane++)
        values[lane] = sqrt(values[lane]);
    return values;
}

INLINE double sum_of(doubles values) {
    double sum = 0;
    UNROLLED for (int lane = 0; lane < WIDE; lane++)
        sum += values[lane];
    return sum;
}

/* Zeros follow the last of so many values. */
INLINE doubles load_some(const double *from, int64_t count) {
    doubles values = {0};
    if (count >= WIDE) memcpy(&values, from, sizeof values);
    else
        for (int lane = 0; lane < WIDE; lane++) values[lane] = lane < count ? from[lane] : 0;
    return values;
}

INLINE longs load_flags(const uint8_t *from, int64_t count) {
    longs flags = {0};
    for (int lane = 0; lane < fewer(count, WIDE); lane++) flags[lane] = -!!from[lane];
    return flags;
}
