/* The loops over the cells of segments. `kernels/cells.py` says which NumPy function each repeats. */

#include "deviance.h"

enum { WEIGHT, GAP, LEVEL, TERMS };
enum { SEEN = 2, DAILY };
/* So many windows are screened at once. */
enum { STRETCH = 32 };

/* `sums` are (cells, 2, probes), `most` (room), `heard` (probes), `totals` (TERMS, room, probes), and the norms and
 * `apart`, which may be null, (room, probes). `common` is (probes).
 */
int add_contrasts(const int64_t *seats, int64_t cells, int64_t room, int64_t probes, const double *sums,
                  const double *most, const uint8_t *heard, const uint8_t *apart, const double *level,
                  const float *dispersion, const double *doubt, const uint8_t *means, float *restrict totals,
                  double *restrict common) {
    double *ratios = malloc(sizeof(double) * (3 * cells + 1) * probes);
    if (!ratios) return NO_MEMORY;
    double *says = ratios + cells * probes, *records = says + cells * probes, *said = records + cells * probes;
    for (int64_t probe = 0; probe < probes; probe++) common[probe] = said[probe] = 0;
    for (int64_t cell = 0; cell < cells; cell++)
        for (int64_t probe = 0; probe < probes; probe++) {
            const int64_t at = cell * probes + probe, own = seats[cell] * probes + probe;
            const double below = sums[(2 * cell + 1) * probes + probe];
            ratios[at] = sums[2 * cell * probes + probe] / (below > TINY ? below : TINY);
            records[at] = (below < most[seats[cell]] ? below : most[seats[cell]]) * heard[probe];
            says[at] = !(apart && apart[own]) * records[at] / (dispersion[own] + records[at] * doubt[own]);
            said[probe] += says[at], common[probe] += says[at] * (ratios[at] - level[own]);
        }
    for (int64_t probe = 0; probe < probes; probe++) common[probe] /= said[probe] > TINY ? said[probe] : TINY;
    for (int64_t cell = 0; cell < cells; cell++)
        for (int64_t probe = 0; probe < probes; probe++) {
            const int64_t at = cell * probes + probe, own = seats[cell] * probes + probe;
            const double rest = said[probe] - says[at], others = rest > 0 ? rest : 0;
            const double gap =
                (ratios[at] - level[own] - common[probe]) * said[probe] / (others > TINY ? others : TINY);
            const double weight = records[at] * others / (others + records[at] / dispersion[own] + TINY);
            totals[WEIGHT * room * probes + own] += weight;
            totals[GAP * room * probes + own] += weight * gap;
            totals[LEVEL * room * probes + own] += weight * (ratios[at] - common[probe] * means[probe]);
        }
    for (int64_t probe = 0; probe < probes; probe++) common[probe] = said[probe] > 0 ? common[probe] : NAN;
    free(ratios);
    return DONE;
}

/* The place in a ring of so many `places` that lies so many `ticks` before the `newest`. */
INLINE int64_t before(int64_t newest, int64_t ticks, int64_t places) {
    return ((newest - ticks) % places + places) % places;
}

/* `ring` is (places, TERMS, room, probes), `bounds` and `dispersion` (window_count, room, probes), and `least` (2,
 * window_count, probes). `reached` gets their number, and then their places among the bounds.
 */
int screen_contrasts(const float *ring, int64_t places, int64_t newest, int64_t room, int64_t probes,
                     const int64_t *windows, int64_t window_count, const float *bounds, const double *least, float part,
                     const uint8_t *means, const double *floor, const double *level, const float *dispersion,
                     const double *doubt, int64_t *restrict reached) {
    const int64_t size = room * probes;
    const float *end = ring + before(newest, 0, places) * TERMS * size;
    int64_t count = 0;
    for (int64_t window = 0; window < window_count; window++, bounds += size, dispersion += size) {
        const float *start = ring + before(newest, windows[window], places) * TERMS * size;
        for (int64_t first = 0; first < size; first += STRETCH) {
            const int64_t length = fewer(STRETCH, size - first);
            int32_t passed[STRETCH], some = 0;
            for (int64_t each = 0, at = first; each < length; each++, at++) {
                const float gap = end[GAP * size + at] - start[GAP * size + at];
                some |= passed[each] = gap * gap > (end[at] - start[at]) * (part * part * bounds[at]);
            }
            for (int64_t each = 0; some && each < length; each++) {
                if (!passed[each]) continue;
                const int64_t at = first + each, probe = at % probes;
                const double weight = end[at] - start[at];
                if (!(weight > TINY)) continue;
                double seen = (end[GAP * size + at] - start[GAP * size + at]) / weight, edge = 0;
                if (!means[probe]) {
                    const double share = (end[LEVEL * size + at] - start[LEVEL * size + at]) / weight;
                    const double expected = within(share - seen, floor[probe], 1 - floor[probe]);
                    seen = within(share, 0, 1);
                    edge = expected < level[at] ? within(seen, expected, level[at]) : within(seen, level[at], expected);
                }
                const double z = sqrt(divergence(!means[probe], 0, seen, edge) / (dispersion[at] / weight + doubt[at]));
                if (z >= part * least[((seen > edge) * window_count + window) * probes + probe])
                    reached[++count] = window * size + at;
            }
        }
    }
    reached[0] = count;
    return DONE;
}

/* `ring` is (places, channels, room), `least` (window_count) and `dispersion` (window_count, room). */
int suspect_traffic(const double *ring, int64_t places, int64_t newest, int64_t channels, int64_t room,
                    const int64_t *windows, int64_t window_count, const double *least, const float *dispersion,
                    float loss, uint8_t *suspect) {
    const double *end = ring + before(newest, 0, places) * channels * room;
    for (int64_t window = 0; window < window_count; window++) {
        const double *start = ring + before(newest, windows[window], places) * channels * room;
        for (int64_t seat = 1; seat < room; seat++) {
            double due = INFINITY;
            for (int64_t at = DAILY * room + seat; at < channels * room; at += room)
                due = end[at] - start[at] < due ? end[at] - start[at] : due;
            const double seen = end[SEEN * room + seat] - start[SEEN * room + seat];
            *suspect |=
                seen * loss <= due && 2 * due >= least[window] * least[window] * dispersion[window * room + seat];
        }
    }
    return DONE;
}

/* Of the single ticks from the `starts` to the `ends` of the `ring`. `sums` are (2, room, probes), and `sound` and
 * `weighed` (ticks, probes), which comes in as zeros.
 */
int add_levels(const float *ring, int64_t room, int64_t probes, const int64_t *starts, const int64_t *ends,
               int64_t ticks, const uint8_t *sound, double *restrict sums, uint8_t *restrict weighed) {
    const int64_t size = room * probes;
    for (int64_t seat = 0; seat < room; seat++)
        for (int64_t tick = 0; tick < ticks; tick++) {
            const float *start = ring + starts[tick] * TERMS * size + seat * probes,
                        *end = ring + ends[tick] * TERMS * size + seat * probes;
            double *restrict above = sums + seat * probes, *restrict below = above + size;
            for (int64_t probe = 0; probe < probes; probe++) {
                const float weight = end[probe] - start[probe], counts = sound[tick * probes + probe];
                above[probe] += (end[LEVEL * size + probe] - start[LEVEL * size + probe]) * counts,
                    below[probe] += weight * counts;
                weighed[tick * probes + probe] |= weight * counts != 0;
            }
        }
    return DONE;
}

/* Of so many `windows` of one length, from the `starts` to the `ends` of the `ring` (places, TERMS, room, probes),
 * where they are `sound` (windows, probes). `sums` are (2, room, probes) and `peaks` (2, 2, room, probes), and come in
 * as zeros.
 */
int learn_contrasts(const float *ring, int64_t room, int64_t probes, const int64_t *starts, const int64_t *ends,
                    int64_t windows, const uint8_t *sound, const uint8_t *means, const double *least,
                    const double *level, const float *dispersion, const double *doubt, const float *cap,
                    double *restrict sums, double *restrict peaks) {
    const int64_t size = room * probes;
    for (int64_t seat = 0; seat < room; seat++)
        for (int64_t window = 0; window < windows; window++) {
            const float *start = ring + starts[window] * TERMS * size, *end = ring + ends[window] * TERMS * size;
            for (int64_t probe = 0, at = seat * probes; probe < probes; probe++, at++) {
                const double weight = end[at] - start[at];
                if (!(weight > TINY) || !sound[window * probes + probe]) continue;
                const double doubted = weight * doubt[at], sure = dispersion[at] / (dispersion[at] + doubted);
                double gap = end[GAP * size + at] - start[GAP * size + at], deviance;
                sums[size + at] += sure * sure;
                if (means[probe]) {
                    deviance = gap * gap / weight;
                } else {
                    const double above = end[LEVEL * size + at] - start[LEVEL * size + at], own = level[at];
                    if (above <= 0 && gap >= -1) continue;
                    const double expected = within((above - gap) / weight, least[probe], 1 - least[probe]);
                    const double seen = within(above / weight, 0, 1);
                    const double edge = expected < own ? within(seen, expected, own) : within(seen, own, expected);
                    if (!(gap = seen - edge)) continue;
                    deviance = 2 * weight * (xlog(seen, edge) + xlog(1 - seen, 1 - edge));
                }
                sums[at] += (deviance * sure < cap[at] ? deviance * sure : cap[at]) * sure * sure;
                double *peak = peaks + (gap > 0) * size + at;
                if (deviance * (dispersion[at] + peak[2 * size]) > peak[0] * (dispersion[at] + doubted))
                    peak[0] = deviance, peak[2 * size] = doubted;
            }
        }
    return DONE;
}
