/* Windows against their band, and ties. `kernels/steps.py` says which NumPy function each repeats. */

#include "deviance.h"

enum { ABOVE, BELOW, LOW, HIGH, TERMS };
#define FEWEST_RECORDS 2
/* Keeps a bound above what rounding makes of a deviance. */
#define SLACK 1.001

enum { WIDE = LANES / 2 };
typedef double doubles __attribute__((vector_size(8 * WIDE), may_alias));
typedef int64_t longs __attribute__((vector_size(8 * WIDE), may_alias));

INLINE doubles either(longs where, doubles yes, doubles no) { return (doubles)((where & (longs)yes) | (~where & (longs)no)); }

/* The second, if either is NaN. */
INLINE doubles higher(doubles a, doubles b) { return either((longs)(a > b), a, b); }

INLINE doubles lower(doubles a, doubles b) { return either((longs)(a < b), a, b); }

INLINE int any(longs flags) {
#if LANES == 8
    return _mm256_movemask_pd((__m256d)flags);
#else
    int64_t found = 0;
    UNROLLED for (int lane = 0; lane < WIDE; lane++) found |= flags[lane];
    return found != 0;
#endif
}

INLINE doubles roots(doubles values) {
    UNROLLED for (int lane = 0; lane < WIDE; lane++) values[lane] = sqrt(values[lane]);
    return values;
}

/* Zeros follow the last of so many values. */
INLINE doubles load_some(const double *from, int64_t count) {
    doubles values = {0};
    if (count >= WIDE) memcpy(&values, from, sizeof values);
    else UNROLLED for (int lane = 0; lane < WIDE; lane++) values[lane] = lane < count ? from[lane] : 0;
    return values;
}

INLINE longs load_flags(const uint8_t *from, int64_t count) {
    longs flags = {0};
    for (int lane = 0; lane < fewer(count, WIDE); lane++) flags[lane] = -!!from[lane];
    return flags;
}

/* `sums` and `edges` are (ticks, 2, probes), and `terms` (ticks, TERMS, probes). */
int make_terms(const double *sums, const double *edges, int64_t ticks, int64_t probes, double *restrict terms) {
    for (int64_t tick = 0; tick < ticks; tick++, sums += 2 * probes, edges += 2 * probes, terms += TERMS * probes) {
        memcpy(terms, sums, sizeof(double) * 2 * probes);
        for (int64_t probe = 0; probe < probes; probe++) {
            terms[LOW * probes + probe] = exactly(edges[probe] * sums[probes + probe]);
            terms[HIGH * probes + probe] = exactly(edges[probes + probe] * sums[probes + probe]);
        }
        for (int64_t probe = 0; probe < probes; probe++)
            for (int term = 0; isnan(edges[probe]) && term < TERMS; term++) terms[term * probes + probe] = 0;
    }
    return DONE;
}

/* `terms` are (2 * longest - 1 + looks, TERMS, probes), and the looks are numbered from `first`. `levels` and `peaks` are
 * (2, window_count, probes), and `ignored` is (looks, probes) or null. Each high step is written as a row of `places`
 * (look, window, probe) and of `figures` (seen, edge, records, distance, beyond). Their number goes to `found`.
 *
 * A vector of probes is taken through all looks. Most steps of a share are neither a peak nor high even by a bound on
 * their deviance, and need no logarithm.
 */
int scan_windows(const double *terms, int64_t looks, int64_t first, int64_t probes, const int64_t *windows,
                 int64_t window_count, const uint8_t *shares, const uint8_t *counts, const uint8_t *upward,
                 const int64_t *clear_from, const double *usual_records, const double *levels, const uint8_t *ignored,
                 float *restrict peaks, int64_t *restrict places, double *restrict figures, int64_t *found) {
    const int64_t longest = windows[window_count - 1], reach = 2 * longest;
    doubles *running = allocate(sizeof(doubles) * (reach + looks) * TERMS);
    if (!running) return NO_MEMORY;
    const doubles zero = {0}, one = zero + 1, tiny = zero + TINY;
    int64_t count = 0;
    for (int64_t at = 0; at < probes; at += WIDE) {
        const int64_t left = probes - at;
        for (int64_t row = 0; row < (reach + looks - 1) * TERMS; row++)
            running[row + TERMS] = running[row] + load_some(terms + row * probes + at, left);
        const longs of_shares = load_flags(shares + at, left), of_counts = load_flags(counts + at, left);
        const longs falls = ~load_flags(upward + at, left), of_means = ~of_shares & ~of_counts;
        const int some_share = any(of_shares), some_count = any(of_counts);
        longs cleared = {0};
        for (int lane = 0; lane < fewer(left, WIDE); lane++) cleared[lane] = clear_from[at + lane];
        for (int64_t window = 0; window < window_count; window++) {
            const int64_t length = windows[window], sides[] = {window * probes + at, (window_count + window) * probes + at};
            const doubles usual = load_some(usual_records + at, left) * (double)length;
            const doubles level[] = {higher(load_some(levels + sides[0], left), tiny), higher(load_some(levels + sides[1], left), tiny)};
            doubles peak[] = {zero, zero};
            for (int64_t look = 0; look < looks; look++) {
                const doubles *end = running + (reach + look) * TERMS, *start = end - length * TERMS;
                const doubles *contexts[] = {start - longest * TERMS, start - length * TERMS};
                const doubles above = end[ABOVE] - start[ABOVE], least = end[LOW] - start[LOW], most = end[HIGH] - start[HIGH];
                const longs up = (longs)(above > most);
                longs stepped = (up | ((longs)(above < least) & falls)) & (longs)(cleared < first + look + 1 - length);
                if (ignored) stepped &= ~load_flags(ignored + look * probes + at, left);
                if (!any(stepped)) continue;
                doubles records = end[BELOW] - start[BELOW], edge = either(up, most, least) / records, shift = zero;
                const doubles sign = either(up, one, -one), seen = above / records;
                UNROLLED for (int context = 0; context < 2; context++) {
                    const doubles *from = contexts[context];
                    const doubles before = start[ABOVE] - from[ABOVE], among = start[BELOW] - from[BELOW];
                    const doubles expected = either(up, start[HIGH] - from[HIGH], start[LOW] - from[LOW]);
                    doubles moved = higher(sign * (before - expected), sign * (before - edge * among)) / higher(among, tiny);
                    if (some_count) moved = either(of_counts, sign * ((before + 1) / (expected + 1) - 1) * edge, moved);
                    shift = higher(moved, shift);
                }
                if (some_count) edge += either(of_counts & up, 1 / records, zero);
                edge += sign * shift;
                const doubles gap = sign * (seen - edge), per_tick = either(of_counts, higher(edge, tiny), one);
                records *= per_tick;
                stepped &= (longs)(gap > tiny) & (longs)(records >= FEWEST_RECORDS);
                const doubles shrinkage = roots(records / (records + usual)), own_level = either(up, level[1], level[0]);
                const doubles height = gap * shrinkage;
                longs exact = stepped & ((of_means & (longs)(height >= own_level)) | of_counts);
                if (some_share) {
                    /* The deviance is under the squared gap over the least variance on the way, and under twice Pearson's. */
                    const doubles share = lower(higher(seen, zero), one), chance = lower(higher(edge, tiny), 1 - tiny);
                    const doubles variance = chance * (1 - chance), apart = (share - chance) * shrinkage;
                    const doubles sought = lower(either(up, peak[1], peak[0]), own_level);
                    const doubles least_variance = higher(lower(variance, share * (1 - share)), variance / 2);
                    exact |= stepped & of_shares & (longs)(apart * apart * SLACK >= sought * sought * least_variance);
                }
                peak[0] = either(stepped & of_means & ~up, higher(height, peak[0]), peak[0]);
                peak[1] = either(stepped & of_means & up, higher(height, peak[1]), peak[1]);
                if (!any(exact)) continue;
                for (int lane = 0; lane < WIDE; lane++) {
                    if (!exact[lane]) continue;
                    const double deviance = divergence(shares[at + lane], counts[at + lane], seen[lane], edge[lane]);
                    const double distance = sqrt(deviance / per_tick[lane]), own = distance * shrinkage[lane];
                    if (own > peak[-up[lane]][lane]) peak[-up[lane]][lane] = own;
                    if (!(own >= own_level[lane])) continue;
                    int64_t *place = places + 3 * count;
                    double *figure = figures + 5 * count++;
                    place[0] = first + look, place[1] = window, place[2] = at + lane;
                    figure[0] = seen[lane], figure[1] = edge[lane], figure[2] = records[lane];
                    figure[3] = distance, figure[4] = own / own_level[lane];
                }
            }
            for (int lane = 0; lane < fewer(left, WIDE); lane++)
                peaks[sides[0] + lane] = peak[0][lane], peaks[sides[1] + lane] = peak[1][lane];
        }
    }
    free(running);
    *found = count;
    return DONE;
}

/* The table has so many entries for each record that it takes, and takes so many times the most that are near each other. */
enum { SPARSENESS = 4, REFILLS = 4 };

typedef struct {
    uint32_t hash;
    int32_t count;
} Entry;

/* An entry keeps its hash when its count has gone back to zero, so that those behind it are still found. */
INLINE Entry *entry_of(Entry *table, uint32_t mask, uint32_t hash) {
    uint32_t at = hash & mask;
    /* One branch, since whether a value is new cannot be predicted. */
    while ((uint64_t)table[at].hash * (table[at].hash ^ hash)) at = (at + 1) & mask;
    table[at].hash = hash;
    return table + at;
}

/* `hashes`, `equal` and `others` are (columns, records), and `ticks` ascend. Absent values get zeros. */
int count_ties(const uint32_t *hashes, int64_t columns, int64_t records, const int64_t *ticks, int64_t near,
               int32_t *equal, int32_t *others) {
    int64_t most = 0, size = 4;
    for (int64_t oldest = 0, at = 0; at < records; at++) {
        while (ticks[oldest] < ticks[at] - near) oldest++;
        most = at + 1 - oldest > most ? at + 1 - oldest : most;
    }
    /* A sparse table seldom collides, and one that is begun again when it fills up stays in the cache. */
    while (size < SPARSENESS * fewer(most * REFILLS, records)) size *= 2;
    Entry *table = malloc(sizeof(Entry) * size), **entries = malloc(sizeof(Entry *) * (records + 1));
    for (int64_t column = 0; table && entries && column < columns; column++) {
        const uint32_t *own = hashes + column * records;
        int32_t present = 0;
        for (int64_t oldest = 0, start = 0, end = 0, full_at = 0; start < records; start = end) {
            for (; ticks[oldest] < ticks[start] - near; oldest++)
                if (own[oldest]) entries[oldest]->count--, present--;
            while (end < records && ticks[end] == ticks[start]) end++;
            int64_t at = start;
            if (end > full_at) memset(table, 0, sizeof(Entry) * size), at = oldest, present = 0, full_at = oldest + size / SPARSENESS;
            for (; at < end; at++)
                if (own[at]) (entries[at] = entry_of(table, size - 1, own[at]))->count++, present++;
            for (at = start; at < end; at++) {
                equal[column * records + at] = own[at] ? entries[at]->count - 1 : 0;
                others[column * records + at] = own[at] ? present - 1 : 0;
            }
        }
    }
    int done = table && entries ? DONE : NO_MEMORY;
    free(table);
    free(entries);
    return done;
}
