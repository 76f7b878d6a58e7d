/* What breaks learn from the past, once in an epoch. `kernels/past.py` says which NumPy function each repeats. */

/* References hold these sums. Rounded as NumPy rounds them, they are the same on every processor. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif

#include "pairwise.h"
#include "vector.h"

enum { ABOVE, BELOW, LOW, HIGH, TERMS };
enum { DAYS = 29, RECENT_DAYS = 14, WEEK = 7, NO_ERA = -1 };
#define NO_DAY (-(1LL << 62))

INLINE int64_t floored(int64_t value, int64_t step) { return value / step - (value % step < 0); }

INLINE int64_t remainder_of(int64_t value, int64_t step) { return value - floored(value, step) * step; }

INLINE int is_weekend(int64_t day) { return remainder_of(day + 3, WEEK) >= 5; }

/* `held` is (slots, DAYS, 2, probes) and `owners` (slots, DAYS, subjects). The ticks have `sums` (ticks, 2, probes) and
 * `eras` (ticks, subjects).
 */
int add_slots(const int64_t *slot_of, const double *sums, const int32_t *eras, int64_t ticks, int64_t slots,
              int64_t probes, int64_t subjects, const int64_t *subject_of, const int32_t *era, float *restrict held,
              int32_t *restrict owners) {
    double *run = malloc(sizeof(double) * 2 * probes);
    if (!run) return NO_MEMORY;
    for (int64_t start = 0, end, latest = INT64_MIN; start < ticks; start = end) {
        const int64_t slot = slot_of[start];
        const int32_t *own = eras + start * subjects;
        memcpy(run, sums + start * 2 * probes, sizeof(double) * 2 * probes);
        for (end = start + 1; end < ticks && slot_of[end] == slot; end++) {
            if (memcmp(eras + end * subjects, own, sizeof(int32_t) * subjects)) break;
            for (int64_t at = 0; at < 2 * probes; at++) run[at] += sums[end * 2 * probes + at];
        }
        const int64_t place = remainder_of(slot, slots) * DAYS + remainder_of(floored(slot, slots), DAYS);
        float *into = held + place * 2 * probes;
        int32_t *owner = owners + place * subjects;
        if (owner[0] == NO_ERA && slot > latest) {
            for (int64_t at = 0; at < 2 * probes; at++) into[at] = run[at];
            memcpy(owner, own, sizeof(int32_t) * subjects);
        } else {
            for (int64_t probe = 0; probe < probes; probe++) {
                const int64_t of = subject_of[probe];
                if (owner[of] != own[of] && own[of] != era[of]) continue;
                for (int64_t at = probe; at < 2 * probes; at += probes)
                    into[at] = (owner[of] == own[of] ? into[at] : 0) + run[at];
            }
            for (int64_t of = 0; of < subjects; of++) owner[of] = own[of] == era[of] ? own[of] : owner[of];
        }
        latest = slot > latest ? slot : latest;
    }
    free(run);
    return DONE;
}

/* `own` is as `held`, and `daily` (DAYS, 2, probes). */
int refresh_days(const int64_t *rows, int64_t count, int64_t slots, int64_t probes, int64_t subjects,
                 const int64_t *subject_of, const int32_t *era, const float *held, const int32_t *owners,
                 float *restrict own, double *restrict daily, uint8_t *restrict mixed) {
    for (int64_t each = 0; each < count; each++) {
        const int64_t row = remainder_of(rows[each], DAYS);
        double *total = memset(daily + row * 2 * probes, 0, sizeof(double) * 2 * probes);
        mixed[row] = 0;
        for (int64_t place = row; place < slots * DAYS; place += DAYS) {
            const int32_t *owner = owners + place * subjects;
            float *into = memcpy(own + place * 2 * probes, held + place * 2 * probes, sizeof(float) * 2 * probes);
            int foreign = 0;
            for (int64_t of = 0; of < subjects; of++) foreign |= (owner[of] != era[of]) & (owner[of] != NO_ERA);
            for (int64_t probe = 0; foreign && probe < probes; probe++)
                if (owner[subject_of[probe]] != era[subject_of[probe]] && owner[subject_of[probe]] != NO_ERA)
                    into[probe] = into[probes + probe] = 0;
            for (int64_t at = 0; at < 2 * probes; at++) total[at] += into[at];
            mixed[row] |= foreign;
        }
    }
    return DONE;
}

/* Of the `sums` (DAYS, 2, probes) of one hour, over the days whose age is a multiple of `step` from `least` to `most`.
 * `means` needs room for twice the probes.
 */
static void find_means(const float *sums, const int64_t *days, int64_t day, int64_t least, int64_t most, int64_t step,
                       int64_t probes, float *restrict means) {
    memset(means, 0, sizeof(float) * 2 * probes);
    for (int64_t row = 0; row < DAYS; row++)
        if (day - days[row] >= least && day - days[row] <= most && (day - days[row]) % step == 0)
            for (int64_t at = 0; at < 2 * probes; at++) means[at] += sums[row * 2 * probes + at];
    for (int64_t probe = 0; probe < probes; probe++)
        means[probes + probe] = means[probes + probe] > 0 ? means[probes + probe] : NAN;
    for (int64_t probe = 0; probe < probes; probe++) means[probe] /= means[probes + probe];
}

/* As `fmin` and `fmax`, which the compiler would call for each value. */
#define LESSER(a, b) (((a) < (b)) | ((b) != (b)) ? (a) : (b))
#define GREATER(a, b) (((a) > (b)) | ((b) != (b)) ? (a) : (b))

/* `band` is (count, 2, probes), for the slots from `first` on. */
int find_band(int64_t first, int64_t count, int64_t slots, int64_t seasonal, int64_t probes, const int64_t *days,
              const float *own, const float *held, const double *daily, const uint8_t *mixed, const int32_t *era,
              const int64_t *subject_of, const uint8_t *shares, const uint8_t *counts, const double *prior,
              double *restrict band) {
    const int64_t reach = slots > 1, wanted = count + 2 * reach, width = 2 * probes;
    double *overall = allocate((sizeof(double) * 2 + sizeof(float) * (wanted + 3)) * width);
    if (!overall) return NO_MEMORY;
    double *seen = overall + width, *always = seen + probes;
    float *recent = (float *)(overall + 2 * width), *weekly = recent + width, *broken = weekly + width,
          *edges = broken + width;
    int64_t filled = 0, any_mixed = 0;
    for (int64_t row = 0; row < DAYS; row++) {
        filled += days[row] != NO_DAY, any_mixed |= mixed[row];
        for (int64_t probe = 0; probe < probes; probe++) seen[probe] += daily[row * width + probes + probe] != 0;
        if (days[row] > floored(first + count - 1 + reach, slots) - DAYS)
            for (int64_t at = 0; at < width; at++) overall[at] += daily[row * width + at];
    }
    for (int64_t probe = 0; probe < probes; probe++) {
        const double above = overall[probe], below = overall[probes + probe];
        overall[probe] = below > 0 ? above / below : NAN;
        always[probe] = seen[probe] < WEEK && !counts[probe] ? overall[probe] : NAN;
        if (shares[probe] && below > 0) always[probe] = (above + prior[probe]) / (below + 2 * prior[probe]);
    }
    for (int64_t at = 0; at < wanted; at++) {
        const int64_t day = floored(first - reach + at, slots),
                      hour = remainder_of(first - reach + at, slots) * DAYS * width;
        float *restrict low = edges + at * width, *restrict high = low + probes;
        find_means(own + hour, days, day, 0, RECENT_DAYS, 1, probes, recent);
        find_means(own + hour, days, day, 1, seasonal ? DAYS - 1 : 0, WEEK, probes, weekly);
        for (int64_t probe = 0; probe < probes; probe++)
            if (recent[probe] != recent[probe]) recent[probe] = overall[probe];
        for (int64_t probe = 0; probe < probes; probe++)
            low[probe] = LESSER(recent[probe], weekly[probe]), high[probe] = GREATER(recent[probe], weekly[probe]);
        if (seasonal && any_mixed && filled <= RECENT_DAYS + 1) {
            find_means(held + hour, days, day, 1, DAYS - 1, WEEK, probes, broken);
            for (int64_t probe = 0; probe < probes; probe++)
                if (isnan(weekly[probe]) && era[subject_of[probe]] == 0)
                    low[probe] = LESSER(low[probe], broken[probe]), high[probe] = GREATER(high[probe], broken[probe]);
        }
        if (seasonal && isnan(weekly[probes - 1]) && is_weekend(day))
            for (int64_t row = 0; row < DAYS; row++)
                if (day >= days[row] && day - days[row] <= RECENT_DAYS && !is_weekend(days[row]) &&
                    own[hour + (row + 1) * width - 1])
                    low[probes - 1] = 0;
    }
    for (int64_t at = 0; at < count; at++) {
        const float *before = edges + at * width, *now = before + reach * width, *after = now + reach * width;
        for (int64_t probe = 0; probe < probes; probe++) {
            const float next = LESSER(before[probe], after[probe]), around = LESSER(next, now[probe]);
            recent[probe] = around;
        }
        for (int64_t probe = probes; probe < width; probe++) {
            const float next = GREATER(before[probe], after[probe]), around = GREATER(next, now[probe]);
            recent[probe] = around;
        }
        double *restrict low = band + at * width, *restrict high = low + probes;
        for (int64_t probe = 0; probe < probes; probe++) {
            const double least = recent[probe], most = recent[probes + probe];
            low[probe] = LESSER(least, always[probe]), high[probe] = GREATER(most, always[probe]);
        }
    }
    free(overall);
    return DONE;
}

/* `terms` are (ticks, TERMS, probes), and `sound` (ticks, probes). `sums` are (1 + window_count, pools), and come in as
 * zeros.
 */
int square_residuals(const double *terms, const uint8_t *sound, int64_t ticks, int64_t probes, const int64_t *gauges,
                     int64_t gauge_count, const uint8_t *shares, const int64_t *pool_of, int64_t pools,
                     const int64_t *windows, int64_t window_count, double *restrict sums) {
    /* The residuals are exact, and so are differences of their running sums. */
    double *running = calloc(ticks + 1, sizeof(double));
    if (!running) return NO_MEMORY;
    for (int64_t gauge = 0; gauge < gauge_count; gauge++) {
        const int64_t probe = gauges[gauge];
        double variance = 0;
        for (int64_t tick = 0; tick < ticks; tick++) {
            const double *own = terms + tick * TERMS * probes + probe, below = own[BELOW * probes];
            const double expected = (own[LOW * probes] + own[HIGH * probes]) / 2;
            running[tick + 1] = running[tick];
            if (!sound[tick * probes + probe]) continue;
            variance += shares[probe] ? expected * (1 - expected / (below > 1 ? below : 1)) : below;
            running[tick + 1] += own[ABOVE * probes] - expected;
        }
        sums[pool_of[probe]] += variance;
        for (int64_t window = 0; window < window_count; window++) {
            double squares = 0;
            for (int64_t tick = 0; tick < ticks; tick += windows[window]) {
                const double residual = running[fewer(tick + windows[window], ticks)] - running[tick];
                squares += residual * residual;
            }
            sums[(1 + window) * pools + pool_of[probe]] += squares;
        }
    }
    free(running);
    return DONE;
}

/* `terms` and `sound` are as above, and `sums` (ticks, 2, probes). `exposure` is (2, probes), and comes in as zeros. */
int count_exposure(const double *terms, const double *sums, const uint8_t *sound, int64_t ticks, int64_t probes,
                   int64_t timed, double *restrict exposure, int64_t *scored) {
    for (int64_t tick = 0; tick < ticks; tick++, terms += TERMS * probes, sums += 2 * probes, sound += probes) {
        int64_t some = 0;
        for (int64_t probe = 0; probe < probes; probe++) {
            const int32_t tested = (terms[BELOW * probes + probe] > 0) & sound[probe];
            some |= tested, exposure[probe] += tested, exposure[probes + probe] += tested * sums[probes + probe];
        }
        /* The records of the volume stand above its line. */
        if (timed && terms[2 * probes - 1] > 0 && sound[probes - 1])
            exposure[2 * probes - 1] += sums[probes - 1] - sums[2 * probes - 1];
        *scored += some;
    }
    return DONE;
}

enum { CELLS = 4096, RANGE_DAYS = 28 };

/* `hashes` and `kept` are (columns, records), `counts` (columns, CELLS), and `extremes` (RANGE_DAYS, 2, numbers): minus
 * the lowest size, and the highest. `ranges` are (2, numbers).
 */
int count_values(const uint32_t *hashes, int64_t columns, const double *sizes, int64_t numbers, int64_t records,
                 const uint8_t *kept, float fading, int64_t day, float *restrict counts, float *restrict extremes,
                 float *restrict totals, double *restrict ranges) {
    for (int64_t column = 0; column < columns; column++, hashes += records, kept += records, counts += CELLS) {
        if (fading != 1)
            for (int64_t cell = 0; cell < CELLS; cell++) counts[cell] *= fading;
        for (int64_t at = 0; at < records; at++) counts[hashes[at] % CELLS] += kept[at] & (hashes[at] != 0);
        totals[column] = pairwise(counts, CELLS);
        if (column >= numbers) continue;
        double low = INFINITY, high = -INFINITY, edges[2];
        for (int64_t at = 0; at < records; at++)
            if (kept[at]) {
                const double size = sizes[column * records + at];
                low = size < low ? size : low, high = size > high ? size : high;
            }
        for (int side = 0; side < 2; side++) {
            float *own = extremes + side * numbers + column, *today = own + remainder_of(day, RANGE_DAYS) * 2 * numbers;
            float first = -INFINITY, second = -INFINITY;
            *today = fmax(*today, side ? high : -low);
            for (int row = 0; row < RANGE_DAYS; row++) {
                const float extreme = own[row * 2 * numbers], lesser = extreme < first ? extreme : first;
                second = lesser > second ? lesser : second, first = extreme > first ? extreme : first;
            }
            edges[side] = isfinite(second) ? second : isfinite(first) ? first : INFINITY;
        }
        for (int side = 0; side < 2; side++)
            ranges[side * numbers + column] =
                (side ? 1 : -1) * (edges[side] + fmin(edges[0] + edges[1], M_LN2) + 1e-6 * fabs(edges[side]));
    }
    return DONE;
}

enum { PEAKS = 7, EPOCH = 24, FEW_EPOCHS = 5 };
#define ANCHOR_RANK 2.5
#define RECORD_MARGIN 1.25f

/* `held` and `days` are (PEAKS, size), and `peaks` (count, size). */
int keep_peaks(const float *peaks, int64_t count, int64_t size, int64_t day, int64_t expired, float *restrict held,
               int32_t *restrict days) {
    float *restrict least = malloc(sizeof(float) * size);
    if (!least) return NO_MEMORY;
    const int32_t last = expired < INT32_MIN ? INT32_MIN : fewer(expired, INT32_MAX);
    for (int64_t at = 0; at < PEAKS * size; at++) {
        const float peak = held[at];
        held[at] = days[at] > last ? peak : 0;
    }
    for (; count > 0; count--, peaks += size) {
        for (int64_t at = 0; at < size; at++) {
            float lowest = held[at];
            UNROLLED for (int rank = 1; rank < PEAKS; rank++)
                lowest = held[rank * size + at] < lowest ? held[rank * size + at] : lowest;
            least[at] = lowest;
        }
        for (int64_t at = 0; at < size; at++) {
            if (!(peaks[at] > least[at])) continue;
            int64_t place = at;
            while (held[place] != least[at] && place < (PEAKS - 1) * size) place += size;
            held[place] = peaks[at], days[place] = day;
        }
    }
    free(least);
    return DONE;
}

/* `peaks` are (PEAKS, 2, window_count, probes), `levels` the same without the first, and `noise` without both. */
int find_levels(const float *peaks, int64_t window_count, int64_t probes, const float *noise, const double *exposure,
                const double *rarity, const uint8_t *natural, const double *inflation, double *restrict levels) {
    const int64_t size = 2 * window_count * probes;
    double *few = malloc(sizeof(double) * 4 * probes + sizeof(float) * PEAKS * size);
    if (!few) return NO_MEMORY;
    double *stormy = few + probes, *scales = stormy + probes, *rarer = scales + probes;
    float *sorted = (float *)(rarer + probes);
    memcpy(sorted, peaks, sizeof(float) * PEAKS * size);
    for (int rank = 1; rank < PEAKS; rank++)
        for (int place = rank; place > 0; place--) {
            float *restrict upper = sorted + (place - 1) * size, *restrict lower = upper + size;
            for (int64_t at = 0; at < size; at++) {
                const float one = upper[at], other = lower[at];
                upper[at] = one > other ? one : other, lower[at] = one < other ? one : other;
            }
        }
    for (int64_t probe = 0; probe < probes; probe++) {
        const double ticks = exposure[probe] > 1 ? exposure[probe] : 1;
        few[probe] = ticks < FEW_EPOCHS * EPOCH, stormy[probe] = natural[probe];
        scales[probe] = log(ticks / (few[probe] ? 1 : ANCHOR_RANK) + M_E),
        rarer[probe] = rarity[probe] - log(ticks / PEAKS);
    }
    const double factor = *inflation;
    for (int64_t row = 0; row < 2 * window_count; row++, levels += probes) {
        const float *own_noise = noise + row % window_count * probes;
        float *restrict own = sorted + row * probes;
        for (int rank = 0; rank < PEAKS; rank++)
            for (int64_t probe = 0; probe < probes; probe++) {
                const float peak = own[rank * size + probe] - own_noise[probe];
                own[rank * size + probe] = peak > 0 ? peak : 0;
            }
        for (int64_t probe = 0; probe < probes; probe++) {
            const float highest = own[probe], lowest = own[(PEAKS - 1) * size + probe];
            float excess = 0;
            UNROLLED for (int rank = 1; rank < PEAKS - 1; rank++)
                excess += own[rank * size + probe] - lowest;
            const double anchor =
                few[probe] * highest + (1 - few[probe]) * ((own[size + probe] + own[2 * size + probe]) / 2);
            const double level = anchor * rarity[probe] / scales[probe], record = RECORD_MARGIN * highest;
            const double tail = lowest + excess / (PEAKS - 2) * rarer[probe],
                         storm = stormy[probe] * (tail > record ? tail : record);
            levels[probe] = own_noise[probe] + factor * (level > storm ? level : storm);
        }
    }
    free(few);
    return DONE;
}
