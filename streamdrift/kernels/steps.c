/* Windows against their band, and ties. `kernels/steps.py` says which NumPy function each repeats. */

#include "deviance.h"
#include "doubles.h"

enum { ABOVE, BELOW, LOW, HIGH, TERMS };
#define FEWEST_RECORDS 2
/* Keeps a bound above what rounding makes of a deviance. */
#define SLACK 1.001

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

/* Of a vector of probes. */
typedef struct {
    longs shares, counts, falls, cleared;
} Kinds;

/* One window of those at one look. `most` is the square of its height, and for a share a bound on that. */
typedef struct {
    doubles seen, edge, records, shrinkage, most;
    longs stepped, up;
} Step;

/* Of the window that ends with these running sums. */
INLINE longs is_outside(const doubles *end, int64_t length, Kinds kinds) {
    const doubles *start = end - length * TERMS, above = end[ABOVE] - start[ABOVE];
    return (longs)(above > end[HIGH] - start[HIGH]) | ((longs)(above < end[LOW] - start[LOW]) & kinds.falls);
}

/* Gives the least that the square of its height can be. */
INLINE doubles measure_step(const doubles *end, int64_t length, int64_t longest, Kinds kinds, doubles usual,
                            Step *step) {
    const doubles zero = {0}, one = zero + 1, tiny = zero + TINY, *start = end - length * TERMS;
    const doubles above = end[ABOVE] - start[ABOVE], high = end[HIGH] - start[HIGH], below = end[BELOW] - start[BELOW];
    const longs up = (longs)(above > high);
    const doubles sign = either(up, one, -one), seen = above / below;
    doubles edge = either(up, high, end[LOW] - start[LOW]) / below, shift = zero;
    UNROLLED for (int context = 0; context < 2; context++) {
        const doubles *from = start - (context ? length : longest) * TERMS;
        const doubles before = start[ABOVE] - from[ABOVE], among = start[BELOW] - from[BELOW];
        const doubles expected = either(up, start[HIGH] - from[HIGH], start[LOW] - from[LOW]);
        doubles moved = higher(sign * (before - expected), sign * (before - edge * among)) / higher(among, tiny);
        if (any(kinds.counts)) moved = either(kinds.counts, sign * ((before + 1) / (expected + 1) - 1) * edge, moved);
        shift = higher(moved, shift);
    }
    if (any(kinds.counts)) edge += either(kinds.counts & up, 1 / below, zero);
    edge += sign * shift;
    const doubles gap = sign * (seen - edge), records = below * either(kinds.counts, higher(edge, tiny), one);
    const doubles shrinkage = records / (records + usual);
    const longs stepped = step->stepped & (longs)(gap > tiny) & (longs)(records >= FEWEST_RECORDS);
    doubles most = either(kinds.counts, zero + INFINITY, gap * gap * shrinkage),
            least = either(kinds.counts, zero, most);
    if (any(kinds.shares)) {
        /* The deviance is the squared gap over some variance between the two shares, and under twice Pearson's. */
        const doubles share = lower(higher(seen, zero), one), chance = lower(higher(edge, tiny), 1 - tiny);
        const doubles square = (share - chance) * (share - chance) * shrinkage, variance = chance * (1 - chance);
        const doubles middle = lower(higher(zero + 0.5, lower(share, chance)), higher(share, chance));
        most = either(kinds.shares, square / higher(lower(variance, share * (1 - share)), variance / 2), most);
        least = either(kinds.shares, square / (middle * (1 - middle)), least);
    }
    *step = (Step){seen, edge, records, shrinkage, most, stepped, up};
    return either(stepped, least, zero);
}

/* `terms` are (2 * longest - 1 + looks, TERMS, probes), and the looks are numbered from `first`. `levels` and `peaks`
 * are (2, window_count, probes), and `ignored` is (looks, probes) or null. Each high step is written as a row of
 * `places` (look, window, probe) and of `figures` (seen, edge, records, distance, beyond). Their number goes to
 * `found`.
 *
 * A vector of probes is taken through all looks. By the bounds on their heights, most steps are neither a peak nor
 * high, and need no logarithm or root.
 */
int scan_windows(const double *terms, int64_t looks, int64_t first, int64_t probes, const int64_t *windows,
                 int64_t window_count, const uint8_t *shares, const uint8_t *counts, const uint8_t *upward,
                 const int64_t *clear_from, const double *usual_records, const double *levels, const uint8_t *ignored,
                 float *restrict peaks, int64_t *restrict places, double *restrict figures, int64_t *found) {
    const int64_t longest = windows[window_count - 1], reach = 2 * longest, rows = (reach + looks) * TERMS;
    doubles *running = allocate(sizeof(doubles) * rows + (sizeof(Step) + sizeof(int64_t) * (1 + WIDE)) * (looks + 1));
    if (!running) return NO_MEMORY;
    Step *steps = (Step *)(running + rows);
    int64_t *outside = (int64_t *)(steps + looks + 1), *hopeful = outside + looks + 1, count = 0;
    const doubles zero = {0};
    memset(peaks, 0, sizeof(float) * 2 * window_count * probes);
    for (int64_t at = 0; at < probes; at += WIDE) {
        const int64_t left = probes - at;
        for (int64_t row = 0; row < rows - TERMS; row++)
            running[row + TERMS] = running[row] + load_some(terms + row * probes + at, left);
        Kinds kinds = {load_flags(shares + at, left), load_flags(counts + at, left), ~load_flags(upward + at, left)};
        for (int lane = 0; lane < fewer(left, WIDE); lane++) kinds.cleared[lane] = clear_from[at + lane];
        for (int64_t window = 0; window < window_count; window++) {
            const int64_t length = windows[window],
                          sides[] = {window * probes + at, (window_count + window) * probes + at};
            int64_t listed = 0, hopes = 0;
            for (int64_t look = 0; look < looks; look++) {
                longs stepped = is_outside(running + (reach + look) * TERMS, length, kinds);
                stepped &= (longs)(kinds.cleared < first + look + 1 - length);
                if (ignored) stepped &= ~load_flags(ignored + look * probes + at, left);
                steps[listed].stepped = stepped, outside[listed] = look;
                listed += any(stepped);
            }
            if (!listed) continue;
            const doubles usual = load_some(usual_records + at, left) * (double)length;
            doubles sought[] = {zero, zero};
            for (int64_t each = 0; each < listed; each++) {
                const doubles least = measure_step(running + (reach + outside[each]) * TERMS, length, longest, kinds,
                                                   usual, steps + each);
                sought[0] = higher(either(steps[each].up, zero, least), sought[0]);
                sought[1] = higher(either(steps[each].up, least, zero), sought[1]);
            }
            for (int side = 0; side < 2; side++) {
                const doubles level = higher(load_some(levels + sides[side], left), zero);
                sought[side] = lower(sought[side], level * level) / SLACK;
            }
            for (int64_t each = 0; each < listed; each++) {
                const Step *step = steps + each;
                const longs hope = step->stepped & (longs)(step->most >= either(step->up, sought[1], sought[0]));
                UNROLLED for (int lane = 0; lane < WIDE; lane++)
                    hopeful[hopes] = each * WIDE + lane, hopes -= hope[lane];
            }
            for (int64_t each = 0; each < hopes; each++) {
                const Step *step = steps + hopeful[each] / WIDE;
                const int64_t lane = hopeful[each] % WIDE, probe = at + lane, own = sides[-step->up[lane]] + lane;
                const double seen = step->seen[lane], edge = step->edge[lane],
                             per_tick = !counts[probe] ? 1
                                        : edge > TINY  ? edge
                                                       : TINY;
                const double distance = sqrt(divergence(shares[probe], counts[probe], seen, edge) / per_tick);
                const double height = distance * sqrt(step->shrinkage[lane]),
                             level = levels[own] > TINY ? levels[own] : TINY;
                peaks[own] = (float)height > peaks[own] ? (float)height : peaks[own];
                if (!(height >= level)) continue;
                int64_t *place = places + 3 * count;
                double *figure = figures + 5 * count++;
                place[0] = first + outside[hopeful[each] / WIDE], place[1] = window, place[2] = probe;
                figure[0] = seen, figure[1] = edge, figure[2] = step->records[lane], figure[3] = distance,
                figure[4] = height / level;
            }
        }
    }
    free(running);
    *found = count;
    return DONE;
}

/* The table has so many entries for each record that it takes, and takes so many times the most that are near each
 * other. */
enum { SPARSENESS = 4, REFILLS = 4 };

typedef struct {
    uint32_t hash;
    int32_t count;
} Entry;

/* An entry keeps its hash when its count has gone back to zero, so that those behind it are still found. */
INLINE Entry *entry_of(Entry *table, uint32_t mask, uint32_t hash) {
    uint32_t at = hash & mask;
    /* One branch, since whether a value is new cannot be predicted. */
    while ((uint64_t)table[at].hash * (table[at].hash ^ hash) != 0) at = (at + 1) & mask;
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
            if (end > full_at)
                memset(table, 0, sizeof(Entry) * size), at = oldest, present = 0, full_at = oldest + size / SPARSENESS;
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
