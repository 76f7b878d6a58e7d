/* Counting on the reference's grid. `panes/grid.py` is the same in NumPy. */

#include "column.h"

enum { LEVELS = 6, CELLS = 1 << LEVELS, CUTS = CELLS - 1, CHUNK = 256, TALLIES = 4, GROUP = LANES == 4 ? 16 : LANES };

/* `find_cells` gives the number of cuts below each of a GROUP of values, or CELLS for NaN. The cuts stand as a search
 * tree whose level n starts at tree[2 ** n]. Short vectors have no quick way to look a node up, and try every one.
 */
#if LANES == 4
INLINE void find_cells(const float *values, const float *tree, int32_t *cells) {
    ints found[GROUP / LANES];
    UNROLLED for (int at = 0; at < GROUP; at += LANES)
        found[at / LANES] = (load(values + at) != load(values + at)) & CELLS;
    for (int node = 1; node < CELLS; node++)
        UNROLLED for (int at = 0; at < GROUP; at += LANES) found[at / LANES] -= tree[node] < load(values + at);
    memcpy(cells, found, sizeof found);
}
#else
/* The entry of `table`, which has `size` of them and room for a vector more, that each lane names. */
INLINE floats look_up(const float *table, int size, ints places) {
    if (size == 1) return all(table[0]);
#if LANES == 16
    if (size <= 16) return _mm512_permutexvar_ps((__m512i)places, load(table));
    return _mm512_permutex2var_ps(load(table), (__m512i)places, load(table + 16));
#else
    floats eights[4];
    UNROLLED for (int at = 0; at < size; at += 8)
        eights[at / 8] = _mm256_permutevar8x32_ps(load(table + at), (__m256i)places);
    if (size <= 8) return eights[0];
    floats first = _mm256_blendv_ps(eights[0], eights[1], (floats)(places << 28));
    if (size == 16) return first;
    floats second = _mm256_blendv_ps(eights[2], eights[3], (floats)(places << 28));
    return _mm256_blendv_ps(first, second, (floats)(places << 27));
#endif
}

INLINE void find_cells(const float *values, const float *tree, int32_t *cells) {
    floats some = load(values);
    ints found = {0};
    UNROLLED for (int level = 0; level < LEVELS; level++)
        found = found + found - (look_up(tree + (1 << level), 1 << level, found) < some);
    *(ints *)cells = found | ((some != some) & CELLS);
}
#endif

static void count_stretch(const Column *column, const float *tree, int64_t start, int64_t end, double *counts,
                          float *low, float *high) {
    /* Neighbours often share a cell, and an increment would wait for the one before it if they shared a tally. */
    uint32_t tallies[TALLIES][CELLS + 1] = {{0}};
    _Alignas(64) float values[CHUNK];
    _Alignas(64) int32_t cells[CHUNK];
    floats least = all(INFINITY), most = all(-INFINITY);
    for (; start < end; start += CHUNK) {
        int64_t rows = fewer(CHUNK, end - start), padded = rounded_up(rows, GROUP);
        read_column(column, start, rows, values);
        fetch_after(column, start, rows);
        for (int64_t row = rows; row < padded; row++) values[row] = NAN;
        for (int64_t row = 0; row < padded; row += LANES) {
            least = smaller(load(values + row), least);
            most = larger(load(values + row), most);
        }
        for (int64_t row = 0; row < padded; row += GROUP) find_cells(values + row, tree, cells + row);
        for (int64_t row = 0; row < padded; row += TALLIES)
            UNROLLED for (int tally = 0; tally < TALLIES; tally++) tallies[tally][cells[row + tally]]++;
    }
    int64_t below = 0;
    for (int cell = 0; cell < CELLS; cell++) {
        UNROLLED for (int tally = 0; tally < TALLIES; tally++) below += tallies[tally][cell];
        counts[cell] = (double)below;
    }
    float lowest = least[0], highest = most[0];
    for (int lane = 1; lane < LANES; lane++) {
        lowest = least[lane] < lowest ? least[lane] : lowest;
        highest = most[lane] > highest ? most[lane] : highest;
    }
    *low = below ? lowest : NAN;
    *high = below ? highest : NAN;
}

int count_grid(const Column *columns, int64_t dimensions, const float *cuts, const int64_t *bounds, int64_t stretches,
               double *sums, int64_t width, float *low, float *high) {
    float tree[CELLS + LANES] = {0};
    for (int64_t dimension = 0; dimension < dimensions; dimension++) {
        for (int size = 1; size < CELLS; size *= 2)
            for (int node = 0; node < size; node++)
                tree[size + node] = cuts[dimension * CUTS + (2 * node + 1) * (CELLS / 2 / size) - 1];
        for (int64_t stretch = 0; stretch < stretches; stretch++) {
            int64_t at = stretch * dimensions + dimension;
            count_stretch(columns + dimension, tree, bounds[stretch], bounds[stretch + 1],
                          sums + stretch * width + dimension * CELLS, low + at, high + at);
        }
    }
    return DONE;
}
