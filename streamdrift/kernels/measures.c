/* The sums of a tick's sketch. `kernels/measures.py` says which NumPy function each repeats.
 *
 * Arrays of values are (columns, records). Tick i has the records from `bounds[i]` to below `bounds[i + 1]`, and
 * `weights` has one for each record. `sums` are (ticks, 2, probes), in which each `..._at` is the first probe of a
 * measure.
 */

#include "deviance.h"
#include "doubles.h"

#define LARGEST 1e150
#define PAIR_DEVIATION 0.5
#define MOST_SCATTER 4.0
#define DIGITS 6
#define LEAST_POWER -160
#define JEFFREYS 0.5f
#define FORGOTTEN 0x1p-6f
#define CELLS 4096
#define BLOCK 256

INLINE void put(double *sums, int64_t probes, int64_t tick, int64_t probe, double above, double below) {
    sums[2 * tick * probes + probe] = exactly(above), sums[(2 * tick + 1) * probes + probe] = exactly(below);
}

/* `value` if it `holds`, and else zero, also for NaN. Gaps come at random, so a branch would be mispredicted. */
INLINE double only_if(int holds, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= -(uint64_t)holds;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/* A multiple of 5 ** k, times the inverse of 5 ** k modulo 2 ** 32, is small (Granlund and Montgomery 1994). */
INLINE int trailing_zeros(uint32_t digits) {
    int zeros = 0;
    uint32_t inverse = 1, power = 1;
    UNROLLED for (int place = 1; place <= DIGITS; place++) {
        inverse *= 0xCCCCCCCD, power *= 5;
        zeros += (digits * inverse <= UINT32_MAX / power) & !(digits & ((1 << place) - 1));
    }
    return zeros;
}

/* The power of ten of each last digit, and NaN for none, of up to BLOCK values. `powers` descend. */
static void find_precisions(const double *values, int64_t count, const double *powers, double *restrict found) {
    double sizes[BLOCK];
    int32_t firsts[BLOCK], digits[BLOCK];
    for (int64_t at = 0; at < count; at++) {
        const double size = fabs(values[at]), kept = size > 1 / LARGEST ? size : 1 / LARGEST;
        sizes[at] = kept < LARGEST ? kept : LARGEST;
    }
    for (int64_t at = 0; at < count; at++) {
        int64_t bits;
        memcpy(&bits, sizes + at, sizeof bits);
        /* The binary exponent times log10(2) gives the first digit's place, or one less. */
        int64_t first = ((((bits >> 52) - 1023) * 78913) >> 18) - LEAST_POWER;
        /* NumPy adds 1e-9 to the logarithm. */
        first += sizes[at] * powers[first + 1] >= 1 - 1e-9 * M_LN10;
        firsts[at] = first, found[at] = powers[first - (DIGITS - 1)];
    }
    for (int64_t at = 0; at < count; at++) digits[at] = sizes[at] * found[at] + 0.5;
    for (int64_t at = 0; at < count; at++) firsts[at] += LEAST_POWER - (DIGITS - 1) + trailing_zeros(digits[at]);
    for (int64_t at = 0; at < count; at++) found[at] = firsts[at] + (sizes[at] > 1 / LARGEST ? 0.0 : NAN);
}

/* Of finite values from 1 up, or NaN: 2 artanh((m - 1) / (m + 1)) for a mantissa m within a factor of root 2 from 1.
 * The terms of its series that are left out are below the rounding of a double.
 */
INLINE doubles logarithms(doubles values) {
    /* Those are the bits of root 1/2, and of 2 ** 52, whose mantissa then holds the exponent. */
    const longs exponent = ((longs)values - 0x3FE6A09E667F3BCD) >> 52;
    const doubles mantissa = (doubles)((longs)values - (exponent << 52)), ratio = (mantissa - 1) / (mantissa + 1);
    doubles series = {0};
    UNROLLED for (int odd = 21; odd > 1; odd -= 2)
        series = (series + 2.0 / odd) * (ratio * ratio);
    const doubles whole = (doubles)(exponent | 0x4330000000000000) - 0x1p52;
    return either((longs)(values == values), whole * M_LN2 + (2 * ratio + ratio * series), values);
}

/* In place, of values from 0 up that are padded. */
static void find_arcsinhs(double *values, int64_t count) {
    for (int64_t at = 0; at < count; at += WIDE) {
        const doubles scaled = lower((doubles){0} + LARGEST, load_some(values + at, WIDE));
        const doubles size = logarithms(scaled + roots(scaled * scaled + 1));
        memcpy(values + at, &size, sizeof size);
    }
}

/* `units` has one for each column, and `sizes` room for WIDE more values. */
int find_sizes(const double *values, int64_t columns, int64_t records, const double *units, double *restrict sizes) {
    for (int64_t column = 0; column < columns; column++) {
        const double unit = fmax(units[column], 1 / LARGEST);
        for (int64_t at = column * records; at < (column + 1) * records; at++) sizes[at] = fabs(values[at]) / unit;
    }
    memset(sizes + columns * records, 0, sizeof(doubles));
    find_arcsinhs(sizes, columns * records);
    for (int64_t at = 0; at < columns * records; at++) sizes[at] = copysign(sizes[at], values[at]);
    return DONE;
}

/* For each tick, the weighted sum of the `values` that are not NaN, and their weights, but for the records that are
 * `skipped` at its start. Both arrays are padded.
 */
static void put_known(const double *values, const double *weights, const int64_t *bounds, int64_t ticks,
                      int64_t skipped, double scale, double *restrict sums, int64_t probes, int64_t probe) {
    longs lanes;
    for (int lane = 0; lane < WIDE; lane++) lanes[lane] = lane;
    for (int64_t tick = 0; tick < ticks; tick++) {
        doubles above = {0}, below = {0};
        for (int64_t at = bounds[tick] + skipped; at < bounds[tick + 1]; at += WIDE) {
            const doubles own = load_some(values + at, WIDE), weight = load_some(weights + at, WIDE);
            const longs known = (longs)(own == own) & (longs)(lanes < bounds[tick + 1] - at);
            above += only(known, own * weight), below += only(known, weight);
        }
        put(sums, probes, tick, probe, sum_of(above) * scale, sum_of(below));
    }
}

/* `pairs` and `lines` are (pair_count, 2). */
int add_numbers(const double *values, const double *sizes, int64_t columns, int64_t records, const double *own_weights,
                const int64_t *bounds, int64_t ticks, const double *size_deviations, const double *precision_deviations,
                const int64_t *pairs, const double *lines, int64_t pair_count, const double *powers,
                double *restrict sums, int64_t probes, int64_t size_at, int64_t scatter_at, int64_t precision_at,
                int64_t outside_at, int64_t pair_at) {
    double *weights = allocate(sizeof(double) * 3 * (records + WIDE));
    if (!weights) return NO_MEMORY;
    double *restrict own = weights + records + WIDE, *restrict other = own + records + WIDE;
    memcpy(weights, own_weights, sizeof(double) * records);
    for (int64_t column = 0; column < columns; column++) {
        const double *sized = sizes + column * records, deviation = size_deviations[column];
        put_known(memcpy(other, sized, sizeof(double) * records), weights, bounds, ticks, 0, 0, sums, probes,
                  outside_at + column);
        for (int64_t at = 0; at < records; at++) own[at] = sized[at] / deviation + (sized[at] != 0 ? 0.0 : NAN);
        put_known(own, weights, bounds, ticks, 0, 1, sums, probes, size_at + column);
        for (int64_t at = 1; at < records; at++) {
            const double apart = fabs(own[at] - own[at - 1]);
            other[at] = apart > MOST_SCATTER ? MOST_SCATTER : apart;
        }
        put_known(other, weights, bounds, ticks, 1, 1, sums, probes, scatter_at + column);
        for (int64_t at = 0; at < records; at += BLOCK)
            find_precisions(values + column * records + at, fewer(BLOCK, records - at), powers, own + at);
        put_known(own, weights, bounds, ticks, 0, 1 / precision_deviations[column], sums, probes,
                  precision_at + column);
    }
    for (int64_t pair = 0; pair < pair_count; pair++) {
        const double *first = sizes + pairs[2 * pair] * records, *second = sizes + pairs[2 * pair + 1] * records;
        const double slope = lines[2 * pair], unit = fmax(lines[2 * pair + 1], 1 / LARGEST);
        for (int64_t at = 0; at < records; at++) own[at] = first[at] - slope * second[at];
        for (int64_t at = 1; at < records; at++) other[at] = fabs(own[at] - own[at - 1]) / unit;
        find_arcsinhs(other, records);
        put_known(other, weights, bounds, ticks, 1, 1 / PAIR_DEVIATION, sums, probes, pair_at + pair);
    }
    free(weights);
    return DONE;
}

/* `equal` and `others` have `earlier` more records at their start. `judged` has the values that are not void. */
int add_ties(const uint32_t *hashes, const int32_t *equal, const int32_t *others, int64_t earlier,
             const uint8_t *judged, int64_t columns, int64_t records, const double *weights, const int64_t *bounds,
             int64_t ticks, float *restrict tied, double *restrict sums, int64_t probes, int64_t ties_at,
             int64_t surprise_at, int64_t new_at, int64_t alone_at) {
    int32_t *restrict lacking = calloc(records + 1, sizeof(int32_t));
    if (!lacking) return NO_MEMORY;
    for (int64_t column = 0; column < columns; column++)
        for (int64_t at = 0; at < records; at++)
            lacking[at] += (hashes[column * records + at] == 0) & judged[column * records + at];
    for (int64_t column = 0; column < columns; column++) {
        const int64_t own = column * records, near = own + (column + 1) * earlier;
        for (int64_t at = 0; at < records; at++)
            tied[own + at] = (float)equal[near + at] / (float)(others[near + at] + 1);
        for (int64_t tick = 0; tick < ticks; tick++) {
            double ties = 0, compared = 0, present = 0, alone = 0, asked = 0;
            for (int64_t at = bounds[tick]; at < bounds[tick + 1]; at++) {
                const double weight = weights[at], held = only_if(judged[own + at], weight);
                ties += tied[own + at] * weight, compared += only_if(others[near + at] > 0, weight);
                present += only_if(hashes[own + at] != 0, weight);
                alone += only_if(!hashes[own + at] & (lacking[at] == 1), held), asked += held;
            }
            put(sums, probes, tick, ties_at + column, ties, compared);
            put(sums, probes, tick, surprise_at + column, 0, compared);
            put(sums, probes, tick, new_at + column, 0, present);
            put(sums, probes, tick, alone_at + column, alone, asked);
        }
    }
    free(lacking);
    return DONE;
}

/* `counts` are (columns, CELLS). `excess` is (columns, the records of these ticks): by what factor each value is more
 * often tied than is usual, and 1 at the least.
 */
int add_unfamiliar(const uint32_t *hashes, const float *tied, int64_t columns, const double *sizes, int64_t numbers,
                   int64_t records, const double *weights, const int64_t *bounds, int64_t ticks, const float *counts,
                   const float *totals, const double *ranges, float *restrict excess, double *restrict sums,
                   int64_t probes, int64_t outside_at, int64_t new_at) {
    const int64_t first = bounds[0], count = bounds[ticks] - first;
    const double *low = ranges, *high = ranges + numbers;
    for (int64_t column = 0; column < columns; column++, excess += count) {
        const uint32_t *own = hashes + column * records;
        const double *sized = sizes + column * records;
        int novel = 0, beyond = 0;
        for (int64_t at = 0; at < count; at++) excess[at] = counts[column * CELLS + own[first + at] % CELLS];
        for (int64_t at = 0; at < count; at++) novel |= (excess[at] < FORGOTTEN) & (own[first + at] != 0);
        for (int64_t at = first; column < numbers && at < first + count; at++)
            beyond += (sized[at] < low[column]) | (sized[at] > high[column]);
        for (int64_t tick = 0; novel && tick < ticks; tick++) {
            double sum = 0;
            for (int64_t at = bounds[tick]; at < bounds[tick + 1]; at++)
                sum += only_if((excess[at - first] < FORGOTTEN) & (own[at] != 0), weights[at]);
            sums[2 * tick * probes + new_at + column] = exactly(sum);
        }
        for (int64_t tick = 0; beyond && tick < ticks; tick++) {
            double sum = 0;
            for (int64_t at = bounds[tick]; at < bounds[tick + 1]; at++)
                sum += only_if((sized[at] < low[column]) | (sized[at] > high[column]), weights[at]);
            sums[2 * tick * probes + outside_at + column] = exactly(sum);
        }
        for (int64_t at = 0; at < count; at++) {
            const float usual = (excess[at] + JEFFREYS) / (totals[column] + 2 * JEFFREYS);
            const float factor = tied[column * records + first + at] / usual;
            excess[at] = factor > 1 ? factor : 1;
        }
    }
    return DONE;
}

/* `logs` are those of the `excess`. */
int add_surprise(const float *tied, float *restrict logs, int64_t columns, int64_t records, const double *weights,
                 const int64_t *bounds, int64_t ticks, double *restrict sums, int64_t probes, int64_t surprise_at) {
    const int64_t first = bounds[0], count = bounds[ticks] - first;
    for (int64_t column = 0; column < columns; column++, logs += count) {
        for (int64_t at = 0; at < count; at++) logs[at] *= sqrtf(tied[column * records + first + at]);
        for (int64_t tick = 0; tick < ticks; tick++) {
            double sum = 0;
            for (int64_t at = bounds[tick]; at < bounds[tick + 1]; at++) sum += logs[at - first] * weights[at];
            sums[2 * tick * probes + surprise_at + column] = exactly(sum);
        }
    }
    return DONE;
}

/* `words` and `present` become `hashes`, by `schema.fingerprints.scrambled`. */
int finish_hashes(const uint64_t *words, const uint8_t *present, int64_t count, uint32_t *restrict hashes) {
    for (int64_t at = 0; at < count; at++) {
        uint64_t word = (words[at] ^ words[at] >> 30) * 0xBF58476D1CE4E5B9;
        word = (word ^ word >> 27) * 0x94D049BB133111EB;
        hashes[at] = ((word ^ word >> 31) | 1u << 31) & -(uint32_t)present[at];
    }
    return DONE;
}
