/* The two loops of breaks. `steps.beyond_band` and `measures.ties` in `detection/breaks/` are the same in NumPy. */

#include "vector.h"

enum { ABOVE, BELOW, LOW, HIGH, TERMS };
/* What a probe's flags say. */
enum { UPWARD = 1, COUNTS = 2 };
#define TINY 1e-9

/* `terms` are (2 * longest - 1 + looks, TERMS, probes). Each step is written as a column of `places` (3, room) and of
 * `figures` (3, room). Their number goes to `found`.
 */
int find_steps(const double *terms, int64_t looks, int64_t probes, const int64_t *windows, int64_t window_count,
               const int64_t *flags, int64_t room, int64_t *places, double *figures, int64_t *found) {
    const int64_t longest = windows[window_count - 1], reach = 2 * longest, width = TERMS * probes;
    double *running = malloc(sizeof(double) * (reach + looks) * width);
    if (!running) return NO_MEMORY;
    memset(running, 0, sizeof(double) * width);
    for (int64_t at = 0; at < (reach + looks - 1) * width; at++) running[at + width] = running[at] + terms[at];
    int64_t count = 0;
    for (int64_t look = 0; look < looks; look++)
        for (int64_t window = 0; window < window_count; window++) {
            const double *end = running + (reach + look) * width, *start = end - windows[window] * width;
            const double *contexts[] = {start - longest * width, start - windows[window] * width};
            for (int side = 0; side < 2; side++) {
                const int64_t edges = (LOW + side) * probes;
                const double sign = side ? 1 : -1;
                for (int64_t probe = 0; probe < probes; probe++) {
                    const double above = end[probe] - start[probe], usual = end[edges + probe] - start[edges + probe];
                    if (!(sign * (above - usual) > 0) || (!side && flags[probe] & UPWARD)) continue;
                    const int64_t below = BELOW * probes + probe;
                    const double records = end[below] - start[below], seen = above / records;
                    double edge = usual / records, shift = 0;
                    for (int context = 0; context < 2; context++) {
                        const double *from = contexts[context];
                        const double before = start[probe] - from[probe];
                        const double expected = start[edges + probe] - from[edges + probe];
                        const double among = start[below] - from[below];
                        const double band = sign * (before - expected), level = sign * (before - edge * among);
                        double moved = (band > level ? band : level) / (among > TINY ? among : TINY);
                        if (flags[probe] & COUNTS) moved = sign * ((before + 1) / (expected + 1) - 1) * edge;
                        shift = moved > shift ? moved : shift;
                    }
                    if (flags[probe] & COUNTS) edge += side / records;
                    edge += sign * shift;
                    if (!(sign * (seen - edge) > TINY)) continue;
                    places[count] = look, places[room + count] = window, places[2 * room + count] = probe;
                    figures[count] = seen, figures[room + count] = edge, figures[2 * room + count] = records;
                    count++;
                }
            }
        }
    free(running);
    *found = count;
    return DONE;
}

typedef struct {
    uint32_t hash;
    int32_t count;
} Entry;

/* An entry keeps its hash when its count has gone back to zero, so that those behind it are still found. */
INLINE Entry *entry_of(Entry *table, uint32_t mask, uint32_t hash) {
    uint32_t at = hash & mask;
    while (table[at].hash && table[at].hash != hash) at = (at + 1) & mask;
    table[at].hash = hash;
    return table + at;
}

/* `hashes`, `equal` and `others` are (columns, records), and `ticks` ascend. Absent values get zeros. */
int count_ties(const uint32_t *hashes, int64_t columns, int64_t records, const int64_t *ticks, int64_t near,
               int32_t *equal, int32_t *others) {
    int64_t size = 4;
    while (size < 2 * records) size *= 2;
    Entry *table = malloc(sizeof(Entry) * size), **entries = malloc(sizeof(Entry *) * (records + 1));
    for (int64_t column = 0; table && entries && column < columns; column++) {
        const uint32_t *own = hashes + column * records;
        memset(table, 0, sizeof(Entry) * size);
        int32_t present = 0;
        for (int64_t oldest = 0, start = 0, end = 0; start < records; start = end) {
            for (; ticks[oldest] < ticks[start] - near; oldest++)
                if (own[oldest]) entries[oldest]->count--, present--;
            for (; end < records && ticks[end] == ticks[start]; end++)
                if (own[end]) (entries[end] = entry_of(table, size - 1, own[end]))->count++, present++;
            for (int64_t at = start; at < end; at++) {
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
