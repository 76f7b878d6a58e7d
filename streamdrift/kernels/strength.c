/* From the sums over windows to the strength of each probe.
 *
 * `BudgetRule.strength` in `detection/drift/rules.py` is the same in NumPy. It and `deviations.py` there give the
 * reason for each step, under the same names.
 */

#include "vector.h"

/* The rows of `constants`, which hold for every window, and of each window's `limits`. `strength.py` lists them too. */
enum { SHARE, ERROR, FLOOR, CONTINUITY, UNIT, SKEW, TOLERANCE, DOUBLING, LOWEST, HIGHEST };
enum { BETWEEN, USUAL_ROWS, PLAIN_UP, PLAIN_DOWN, UP, DOWN, LIMITS };
enum { GAP, EXPECTED, ROWS, SIZE, SQUARES, Z, EFFECT, WORKING };

#define TINY 1e-30f

/* Of positive normal numbers. With x = m 2^e and m near 1, log m is twice the series of atanh((m - 1) / (m + 1)). */
INLINE floats logarithm(floats x) {
    ints exponent = ((ints)x - (ints)all(0.70710678f)) >> 23;
    floats m = (floats)((ints)x - exponent * (1 << 23)), s = (m - 1) / (m + 1), q = s * s;
    floats series = s * (2 + q * (2 / 3.f + q * (2 / 5.f + q * (2 / 7.f + q * (2 / 9.f)))));
    return __builtin_convertvector(exponent, floats) * 0.69314718f + series;
}

/* The second term gives back what rounding took from 1 + x. */
INLINE floats logarithm_1p(floats x) {
    floats sum = 1 + x;
    return logarithm(sum) + (x - (sum - 1)) / sum;
}

#define AT(table, row) load((table) + (row) * stride + at)

INLINE void subtract(const double *restrict end, const double *restrict start, int64_t probes, float *restrict work,
                     int64_t stride) {
    for (int64_t at = 0; at < probes; at++) {
        double expected = end[2 * probes + at] - start[2 * probes + at];
        work[GAP * stride + at] = (float)(end[at] - start[at] - expected);
        work[EXPECTED * stride + at] = (float)expected;
        work[ROWS * stride + at] = (float)(end[probes + at] - start[probes + at]);
    }
}

INLINE void deviate(const float *constants, float *work, int64_t stride, int64_t at) {
    floats rows = AT(work, ROWS), n = larger(rows, all(1e-3f)), gap = choose(rows > 1e-3f, AT(work, GAP), all(0));
    floats size = gap / n * AT(constants, UNIT), distance = absolute(size);
    floats squares = n * size * size / (1 + AT(constants, SKEW) * distance), effect = 0.4f * distance;
    if (total(AT(constants, SHARE)) > 0) {
        ints share = AT(constants, SHARE) > 0;
        floats least = n * AT(constants, FLOOR), expected = AT(work, EXPECTED), continuity = AT(constants, CONTINUITY);
        floats some = larger(expected, least), others = larger(n - expected, least);
        gap = clipped(gap, -some, others);
        floats odds = (1 + gap / (some + 0.5f)) / larger(1 - gap / (others + 0.5f), all(1e-9f));
        size = choose(share, logarithm(odds + 1e-9f), size);
        effect = choose(share, absolute(gap) / root((2 * some + gap) * (2 * others - gap) + TINY), effect);
        gap -= clipped(gap, -continuity, continuity);
        floats deviance = (some + gap) * logarithm_1p(larger(gap / some, all(-0.9999999f)));
        deviance += (others - gap) * logarithm_1p(larger(-gap / others, all(-0.9999999f)));
        squares = choose(share, 2 * larger(deviance, all(0)), squares);
    }
    squares /= 1 + n * AT(constants, ERROR);
    store(work + SIZE * stride + at, size);
    store(work + SQUARES * stride + at, squares);
    store(work + Z * stride + at, with_sign(root(squares), size));
    store(work + EFFECT * stride + at, effect);
}

static void pool(const float *constants, float *work, int64_t stride, int64_t at, int64_t members, double freedom) {
    double ratio = 0, n = fmax(work[ROWS * stride + at], 1e-3), inflation = 1 + n * constants[ERROR * stride + at];
    for (int64_t member = at - members; member < at; member++) ratio += work[SQUARES * stride + member];
    ratio /= members;
    double size = fmax(cbrt(ratio) - 1 + 2 / (9 * freedom), 0);
    size /= sqrt(1 + constants[SKEW * stride + at] * sqrt(4.5 * freedom) / n * size);
    work[SIZE * stride + at] = (float)size;
    work[Z * stride + at] = (float)(size * sqrt(4.5 * freedom));
    work[EFFECT * stride + at] = (float)(0.4 * sqrt(fmax(ratio - 1, 0) * freedom * inflation / n));
}

INLINE floats weigh(const float *constants, const float *limits, const float *work, float min_effect, int64_t stride,
                    int64_t at) {
    floats size = absolute(AT(work, SIZE)), kept = larger(1 - AT(constants, TOLERANCE) / (size + TINY), all(0));
    floats z = AT(work, Z) * kept;
    size *= kept;
    floats spread = AT(limits, BETWEEN) * larger(AT(limits, USUAL_ROWS) / larger(AT(work, ROWS), all(1)), all(1));
    floats per_size = z / (size + 1e-12f), adjusted = z / root(1 + spread * (per_size * per_size));
    floats plain = larger(z * AT(limits, PLAIN_UP), z * AT(limits, PLAIN_DOWN));
    floats strength = smaller(plain, larger(adjusted * AT(limits, UP), -adjusted * AT(limits, DOWN)));
    if (min_effect) {
        floats worth = larger(AT(work, EFFECT) / min_effect, size * AT(constants, DOUBLING));
        strength = smaller(strength, worth * larger(worth, all(1)));
    }
    return clipped(with_sign(strength, z), AT(constants, LOWEST), AT(constants, HIGHEST));
}

/* `running` is (any, 3, probes). `rows` (looks, 1 + windows) has a look's end in it, and then the start of each window.
 * `output` is (looks, windows, probes). The rows of `constants` and `limits` are `stride` apart, a multiple of 16.
 * `pools` has the place, the number of members and the freedom of each.
 */
int score_windows(const double *running, const int64_t *rows, int64_t looks, int64_t windows, int64_t probes,
                  const float *constants, const float *limits, int64_t stride, const double *pools, int64_t pool_count,
                  float min_effect, float *output) {
    float *work = allocate(sizeof(float) * WORKING * stride);
    if (!work) return NO_MEMORY;
    for (int64_t done = 0; done < looks * windows; done++) {
        const int64_t *own = rows + done / windows * (1 + windows);
        subtract(running + own[0] * 3 * probes, running + own[1 + done % windows] * 3 * probes, probes, work, stride);
        for (int64_t at = 0; at < probes; at += LANES) deviate(constants, work, stride, at);
        for (const double *each = pools; each < pools + 3 * pool_count; each += 3)
            pool(constants, work, stride, (int64_t)each[0], (int64_t)each[1], each[2]);
        const float *own_limits = limits + done % windows * LIMITS * stride;
        for (int64_t at = 0; at < probes; at += LANES)
            store(work + SQUARES * stride + at, weigh(constants, own_limits, work, min_effect, stride, at));
        memcpy(output + done * probes, work + SQUARES * stride, sizeof(float) * probes);
    }
    free(work);
    return DONE;
}
