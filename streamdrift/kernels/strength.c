/* From the sums over windows to the strength of each probe.
 *
 * `Thresholds.strength` in `detection/drift/rules.py` is the same in NumPy. It and `deviations.py` there give the
 * reason for each step. Here the steps are rearranged to divide less.
 */

#include "vector.h"

/* The rows of `constants`, which hold for every window, and of each window's `limits`. `strength.py` lists them too. */
enum { SHARE, ERROR, FLOOR, CONTINUITY, UNIT, SKEW, TOLERANCE, DOUBLING, LOWEST, HIGHEST };
enum { BETWEEN, USUAL_ROWS, PLAIN_UP, PLAIN_DOWN, UP, DOWN, LIMITS };
enum { GAP, EXPECTED, ROWS, SOME, OTHERS, SIZE, SQUARES, Z, EFFECT, WORKING };

#define TINY 1e-30f

/* The log of a / b, which are positive and normal, and `rise` apart. With a / b = m 2^e and m near 1, log m is twice
 * the series of atanh((m - 1) / (m + 1)). That takes one division, and with e = 0 it loses no digit of a small `rise`.
 */
INLINE floats log_ratio(floats a, floats b, floats rise) {
    ints exponent = ((ints)a - (ints)b + (1 << 22)) >> 23;
    floats scaled = (floats)((ints)b + exponent * (1 << 23));
    floats s = choose(exponent == 0, rise, a - scaled) / (a + scaled), q = s * s;
    floats series = s * ((2 + q * (2 / 3.f)) + q * q * (2 / 5.f + q * (2 / 7.f) + q * q * (2 / 9.f)));
    return __builtin_convertvector(exponent, floats) * 0.69314718f + series;
}

/* One of the two terms of a deviance. */
INLINE floats deviance_of(floats expected, floats gap) {
    return (expected + gap) * log_ratio(larger(expected + gap, expected * 1e-7f), expected, gap);
}

#define AT(table, row) load((table) + (row) * stride + at)
#define PUT(row, values) store(work + (row) * stride + at, values)
#define EACH for (int64_t at = 0; at < probes; at += LANES)

INLINE void subtract(const double *restrict end, const double *restrict start, int64_t probes, float *restrict work,
                     int64_t stride) {
    for (int64_t at = 0; at < probes; at++) {
        double expected = end[2 * probes + at] - start[2 * probes + at];
        work[GAP * stride + at] = (float)(end[at] - start[at] - expected);
        work[EXPECTED * stride + at] = (float)expected;
        work[ROWS * stride + at] = (float)(end[probes + at] - start[probes + at]);
    }
}

/* These steps are loops of their own, which are short enough for the processor to overlap their rounds. */
INLINE void bound(const float *constants, float *work, int64_t stride, int64_t at) {
    floats rows = AT(work, ROWS), n = larger(rows, all(1e-3f)), gap = choose(rows > 1e-3f, AT(work, GAP), all(0));
    floats size = gap / n * AT(constants, UNIT), distance = absolute(size);
    floats least = larger(n * AT(constants, FLOOR), all(TINY)), expected = AT(work, EXPECTED);
    floats some = larger(expected, least), others = larger(n - expected, least);
    PUT(SIZE, size);
    PUT(SQUARES, n * size * size / (1 + AT(constants, SKEW) * distance));
    PUT(EFFECT, 0.4f * distance);
    PUT(SOME, some);
    PUT(OTHERS, others);
    PUT(GAP, clipped(gap, -some, others));
}

INLINE void size_shares(const float *constants, float *work, int64_t stride, int64_t at) {
    ints share = AT(constants, SHARE) > 0;
    floats gap = AT(work, GAP), some = AT(work, SOME), others = AT(work, OTHERS);
    floats above = (some + gap + 0.5f) * (others + 0.5f), below = (others - gap + 0.5f) * (some + 0.5f);
    floats effect = absolute(gap) / root((2 * some + gap) * (2 * others - gap) + TINY);
    PUT(SIZE, choose(share, log_ratio(above, below, gap * (some + others + 1)), AT(work, SIZE)));
    PUT(EFFECT, choose(share, effect, AT(work, EFFECT)));
}

INLINE void square_shares(const float *constants, float *work, int64_t stride, int64_t at) {
    floats continuity = AT(constants, CONTINUITY), gap = AT(work, GAP);
    gap -= clipped(gap, -continuity, continuity);
    floats deviance = deviance_of(AT(work, SOME), gap) + deviance_of(AT(work, OTHERS), -gap);
    PUT(SQUARES, choose(AT(constants, SHARE) > 0, 2 * larger(deviance, all(0)), AT(work, SQUARES)));
}

INLINE void score(const float *constants, float *work, int64_t stride, int64_t at) {
    floats squares = AT(work, SQUARES) / (1 + larger(AT(work, ROWS), all(1e-3f)) * AT(constants, ERROR));
    PUT(SQUARES, squares);
    PUT(Z, with_sign(root(squares), AT(work, SIZE)));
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

/* The tolerance takes the same part from a size and from its score. */
INLINE void adjust(const float *constants, const float *limits, float *work, int64_t stride, int64_t at) {
    floats size = absolute(AT(work, SIZE)), per_size = AT(work, Z) / (size + 1e-12f);
    floats spread = AT(limits, BETWEEN) * larger(AT(limits, USUAL_ROWS) / larger(AT(work, ROWS), all(1)), all(1));
    size = larger(size - AT(constants, TOLERANCE), all(0));
    PUT(SIZE, size);
    PUT(Z, per_size * size);
    PUT(SQUARES, 1 + spread * (per_size * per_size));
}

INLINE floats weigh(const float *constants, const float *limits, const float *work, float min_effect, int64_t stride,
                    int64_t at) {
    floats size = AT(work, SIZE), z = AT(work, Z), adjusted = z / root(AT(work, SQUARES));
    floats plain = larger(z * AT(limits, PLAIN_UP), z * AT(limits, PLAIN_DOWN));
    floats strength = smaller(plain, larger(adjusted * AT(limits, UP), -adjusted * AT(limits, DOWN)));
    if (min_effect) {
        floats worth = larger(AT(work, EFFECT) * (1 / min_effect), size * AT(constants, DOUBLING));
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
        EACH bound(constants, work, stride, at);
        EACH size_shares(constants, work, stride, at);
        EACH square_shares(constants, work, stride, at);
        EACH score(constants, work, stride, at);
        for (const double *each = pools; each < pools + 3 * pool_count; each += 3)
            pool(constants, work, stride, (int64_t)each[0], (int64_t)each[1], each[2]);
        const float *own_limits = limits + done % windows * LIMITS * stride;
        EACH adjust(constants, own_limits, work, stride, at);
        EACH PUT(SQUARES, weigh(constants, own_limits, work, min_effect, stride, at));
        memcpy(output + done * probes, work + SQUARES * stride, sizeof(float) * probes);
    }
    free(work);
    return DONE;
}
