/* Adding single floats in the order that NumPy does. */

#pragma once

#include <stdint.h>

typedef float four __attribute__((vector_size(16), aligned(4), may_alias));

/* NumPy's pairwise sum: eight running sums over at most 128 values, and halves beyond that. */
static float pairwise(const float *values, int64_t count) {
    if (count > 128) {
        int64_t half = count / 16 * 8;
        return pairwise(values, half) + pairwise(values + half, count - half);
    }
    four first = {0}, second = {0};
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) first += *(const four *)(values + i), second += *(const four *)(values + i + 4);
    float sum = ((first[0] + first[1]) + (first[2] + first[3])) + ((second[0] + second[1]) + (second[2] + second[3]));
    for (; i < count; i++) sum += values[i];
    return sum;
}
