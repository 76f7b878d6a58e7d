/* The loops over the cells of segments. `kernels/cells.py` says which NumPy function each repeats. */

#include "deviance.h"

enum { WEIGHT, GAP, LEVEL, TERMS };

/* `sums` are (cells, 2, probes), `records` and `peers` (cells, probes), `totals` (TERMS, room, probes), and the norms
 * (room, probes). `common` and `said` are (probes), and come in as zeros.
 */
int add_contrasts(const int64_t *seats, int64_t cells, int64_t room, int64_t probes, const double *sums,
                  const double *records, const uint8_t *peers, const double *level, const float *dispersion,
                  const double *doubt, const uint8_t *means, float *restrict totals, double *restrict common,
                  double *restrict said) {
    double *ratios = malloc(sizeof(double) * 2 * cells * probes), *says = ratios + cells * probes;
    if (!ratios) return NO_MEMORY;
    for (int64_t cell = 0; cell < cells; cell++)
        for (int64_t probe = 0; probe < probes; probe++) {
            const int64_t at = cell * probes + probe, own = seats[cell] * probes + probe;
            const double below = sums[(2 * cell + 1) * probes + probe];
            ratios[at] = sums[2 * cell * probes + probe] / (below > TINY ? below : TINY);
            says[at] = peers[at] * records[at] / (dispersion[own] + records[at] * doubt[own]);
            said[probe] += says[at], common[probe] += says[at] * (ratios[at] - level[own]);
        }
    for (int64_t probe = 0; probe < probes; probe++) common[probe] /= said[probe] > TINY ? said[probe] : TINY;
    for (int64_t cell = 0; cell < cells; cell++)
        for (int64_t probe = 0; probe < probes; probe++) {
            const int64_t at = cell * probes + probe, own = seats[cell] * probes + probe;
            const double rest = said[probe] - says[at], others = rest > 0 ? rest : 0;
            const double gap = (ratios[at] - level[own] - common[probe]) * said[probe] / (others > TINY ? others : TINY);
            const double weight = records[at] * others / (others + records[at] / dispersion[own] + TINY);
            totals[WEIGHT * room * probes + own] += weight;
            totals[GAP * room * probes + own] += weight * gap;
            totals[LEVEL * room * probes + own] += weight * (ratios[at] - common[probe] * means[probe]);
        }
    free(ratios);
    return DONE;
}

/* Of so many `windows` of one length, from the `starts` to the `ends` of the `ring` (places, TERMS, room, probes), where
 * they are `sound` (windows, probes). `sums` are (2, room, probes) and `peaks` (2, 2, room, probes), and come in as zeros.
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
