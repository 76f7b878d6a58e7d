/* The sums of a tick's sketch. `kernels/measures.py` says which NumPy function each repeats.
 *
 * Arrays of values are (columns, records). Tick i has the records from `bounds[i]` to below `bounds[i + 1]`, and `weights`
 * has one for each record. `sums` are (ticks, 2, probes), in which each `..._at` is the first probe of a measure.
 */

#include "deviance.h"

#define LARGEST 1e150
#define PAIR_DEVIATION 0.5
#define MOST_SCATTER 4.0
#define DIGITS 6
#define LEAST_POWER -160
#define JEFFREYS 0.5f
#define FORGOTTEN 0x1p-6f
#define CELLS 4096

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

/* The power of ten of each last digit, plus LEAST_POWER's size so that 0 can stand for none. `powers` descend. */
static void find_precisions(const double *values, int64_t count, const double *powers, int32_t *restrict found,
                            uint32_t *restrict digits) {
    for (int64_t at = 0; at < count; at++) {
        const int known = fabs(values[at]) > 1 / LARGEST;
        const double size = known ? fabs(values[at]) < LARGEST ? fabs(values[at]) : LARGEST : 1;
        int64_t bits;
        memcpy(&bits, &size, sizeof bits);
        /* The binary exponent times log10(2) gives the first digit's place, or one less. */
        int64_t first = ((((bits >> 52) - 1023) * 78913) >> 18) - LEAST_POWER;
        /* NumPy adds 1e-9 to the logarithm. */
        first += size * powers[first + 1] >= 1 - 1e-9 * M_LN10;
        digits[at] = (int64_t)(size * powers[first - (DIGITS - 1)] + 0.5);
        found[at] = known ? first - (DIGITS - 1) : 0;
    }
    for (int64_t at = 0; at < count; at++) found[at] += found[at] ? trailing_zeros(digits[at]) : 0;
}

/* `pairs` and `lines` are (pair_count, 2). */
int add_numbers(const double *values, const double *sizes, int64_t columns, int64_t records, const double *weights,
                const int64_t *bounds, int64_t ticks, const double *size_deviations, const double *precision_deviations,
                const int64_t *pairs, const double *lines, int64_t pair_count, const double *powers,
                double *restrict sums, int64_t probes, int64_t size_at, int64_t scatter_at, int64_t precision_at,
                int64_t outside_at, int64_t pair_at) {
    int32_t *precisions = malloc(2 * sizeof(int32_t) * (records + 1));
    if (!precisions) return NO_MEMORY;
    for (int64_t column = 0; column < columns; column++) {
        const double *sized = sizes + column * records, deviation = size_deviations[column];
        find_precisions(values + column * records, records, powers, precisions, (uint32_t *)precisions + records);
        for (int64_t tick = 0; tick < ticks; tick++) {
            double present = 0, size = 0, sized_ones = 0, scatter = 0, scattered = 0, places = 0, placed = 0, last = NAN;
            for (int64_t at = bounds[tick]; at < bounds[tick + 1]; at++) {
                const double weight = weights[at];
                /* Zero over zero is NaN. */
                const double standard = sized[at] / only_if(sized[at] != 0, deviation), apart = fabs(standard - last);
                present += only_if(sized[at] == sized[at], weight);
                size += only_if(standard == standard, standard * weight);
                sized_ones += only_if(standard == standard, weight);
                scatter += only_if(apart == apart, (apart < MOST_SCATTER ? apart : MOST_SCATTER) * weight);
                scattered += only_if(apart == apart, weight);
                const double counted = only_if(precisions[at] != 0, weight);
                places += (precisions[at] + LEAST_POWER) * counted, placed += counted;
                last = standard;
            }
            put(sums, probes, tick, outside_at + column, 0, present);
            put(sums, probes, tick, size_at + column, size, sized_ones);
            put(sums, probes, tick, scatter_at + column, scatter, scattered);
            put(sums, probes, tick, precision_at + column, places / precision_deviations[column], placed);
        }
    }
    for (int64_t pair = 0; pair < pair_count; pair++) {
        const double *first = sizes + pairs[2 * pair] * records, *second = sizes + pairs[2 * pair + 1] * records;
        const double slope = lines[2 * pair], unit = fmax(lines[2 * pair + 1], 1 / LARGEST);
        for (int64_t tick = 0; tick < ticks; tick++) {
            /* The logarithms of a run of equal weights add up to that of their product. */
            double distance = 0, paired = 0, product = 1, weight = 0, last = NAN;
            for (int64_t at = bounds[tick]; at < bounds[tick + 1]; at++) {
                const double residual = first[at] - slope * second[at], apart = fabs(residual - last) / unit;
                const double scaled = only_if(apart == apart, apart < LARGEST ? apart : LARGEST);
                if (weights[at] != weight || product > LARGEST)
                    distance += weight * log(product), product = 1, weight = weights[at];
                product *= scaled + sqrt(scaled * scaled + 1);
                paired += only_if(apart == apart, weight);
                last = residual;
            }
            put(sums, probes, tick, pair_at + pair, (distance + weight * log(product)) / PAIR_DEVIATION, paired);
        }
    }
    free(precisions);
    return DONE;
}

/* `equal` and `others` have `earlier` more records at their start. `judged` has the values that are not void. */
int add_ties(const uint32_t *hashes, const int32_t *equal, const int32_t *others, int64_t earlier, const uint8_t *judged,
             int64_t columns, int64_t records, const double *weights, const int64_t *bounds, int64_t ticks,
             float *restrict tied, double *restrict sums, int64_t probes, int64_t ties_at, int64_t surprise_at,
             int64_t new_at, int64_t alone_at) {
    int32_t *restrict lacking = calloc(records + 1, sizeof(int32_t));
    if (!lacking) return NO_MEMORY;
    for (int64_t column = 0; column < columns; column++)
        for (int64_t at = 0; at < records; at++)
            lacking[at] += !hashes[column * records + at] & judged[column * records + at];
    for (int64_t column = 0; column < columns; column++) {
        const int64_t own = column * records, near = own + (column + 1) * earlier;
        for (int64_t at = 0; at < records; at++) tied[own + at] = (float)equal[near + at] / (float)(others[near + at] + 1);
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

/* `counts` are (columns, CELLS). `excess` is (columns, the records of these ticks): by what factor each value is more often
 * tied than is usual, and 1 at the least.
 */
int add_unfamiliar(const uint32_t *hashes, const float *tied, int64_t columns, const double *sizes, int64_t numbers,
                   int64_t records, const double *weights, const int64_t *bounds, int64_t ticks, const float *counts,
                   const float *totals, const double *ranges, float *restrict excess,
                   double *restrict sums, int64_t probes, int64_t outside_at, int64_t new_at) {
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
