/* Counting on the reference's grid, and in its cells. `panes/grid.py` is the same in NumPy. */

#include "column.h"

enum { LEVELS = 6, CELLS = 1 << LEVELS, CUTS = CELLS - 1, GROUP = LANES == 4 ? 16 : LANES };

/* Counts are gathered in bytes, so a chunk has fewer than 256 rows. */
enum { CHUNK = 240, BYTES = LANES == 4 ? 16 : 32, PARTS = CELLS / BYTES };
typedef uint8_t bytes __attribute__((vector_size(BYTES), may_alias));

/* What a value adds to the counts, by its cell: 1 from that cell on, and nothing for NaN. */
typedef bytes Steps[CELLS + 1][PARTS];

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

static void count_stretch(const Column *column, const float *tree, Steps steps, int64_t start, int64_t end,
                          double *counts, float *low, float *high) {
    uint32_t below[CELLS] = {0};
    _Alignas(64) float values[CHUNK];
    _Alignas(64) int32_t cells[CHUNK];
    floats least = all(INFINITY), most = all(-INFINITY);
    for (; start < end; start += CHUNK) {
        int64_t rows = fewer(CHUNK, end - start), padded = rounded_up(rows, GROUP);
        for (int64_t row = padded - GROUP; row < padded; row += LANES) store(values + row, all(NAN));
        read_column(column, start, rows, values);
        fetch_after(column, start, rows);
        for (int64_t row = 0; row < padded; row += LANES) {
            least = smaller(load(values + row), least);
            most = larger(load(values + row), most);
        }
        for (int64_t row = 0; row < padded; row += GROUP) find_cells(values + row, tree, cells + row);
        bytes sums[PARTS] = {{0}};
        for (int64_t row = 0; row < padded; row += GROUP)
            UNROLLED for (int at = 0; at < GROUP; at++)
                UNROLLED for (int part = 0; part < PARTS; part++) sums[part] += steps[cells[row + at]][part];
        uint8_t gathered[CELLS];
        memcpy(gathered, sums, CELLS);
        for (int cell = 0; cell < CELLS; cell++) below[cell] += gathered[cell];
    }
    for (int cell = 0; cell < CELLS; cell++) counts[cell] = below[cell];
    float lowest = least[0], highest = most[0];
    for (int lane = 1; lane < LANES; lane++) {
        lowest = least[lane] < lowest ? least[lane] : lowest;
        highest = most[lane] > highest ? most[lane] : highest;
    }
    *low = below[CUTS] ? lowest : NAN;
    *high = below[CUTS] ? highest : NAN;
}

int count_grid(const Column *columns, int64_t dimensions, const float *cuts, const int64_t *bounds, int64_t stretches,
               double *sums, int64_t width, float *low, float *high) {
    float tree[CELLS + LANES] = {0};
    Steps steps;
    for (int cell = 0; cell <= CELLS; cell++)
        for (int at = 0; at < CELLS; at++) ((uint8_t *)steps[cell])[at] = at >= cell;
    for (int64_t dimension = 0; dimension < dimensions; dimension++) {
        for (int size = 1; size < CELLS; size *= 2)
            for (int node = 0; node < size; node++)
                tree[size + node] = cuts[dimension * CUTS + (2 * node + 1) * (CELLS / 2 / size) - 1];
        for (int64_t stretch = 0; stretch < stretches; stretch++) {
            int64_t at = stretch * dimensions + dimension;
            count_stretch(columns + dimension, tree, steps, bounds[stretch], bounds[stretch + 1],
                          sums + stretch * width + dimension * CELLS, low + at, high + at);
        }
    }
    return DONE;
}

/* As `counting.py` lays it out. `cells` has the cell of each of `levels` codes, or `size` for none. */
typedef struct {
    const int32_t *codes;
    const int64_t *cells;
    int64_t levels, size, at;
} Coded;

/* Neighbours often share a cell, and an increment would wait for the one before it if they shared a tally. */
enum { TALLIES = 4 };

INLINE int64_t cell_of(Coded column, int64_t first, int64_t row) {
    uint64_t level = (uint64_t)(column.codes[row] - first);
    return level < (uint64_t)column.levels ? column.cells[level] : column.size;
}

int count_cells(const Coded *columns, int64_t count, int64_t first, const int64_t *bounds, int64_t stretches,
                double *sums, int64_t width) {
    for (int64_t place = 0; place < count; place++) {
        const Coded column = columns[place];
        uint32_t(*tallies)[TALLIES] = allocate((column.size + 1) * sizeof *tallies);
        if (!tallies) return NO_MEMORY;
        for (int64_t stretch = 0; stretch < stretches; stretch++) {
            int64_t row = bounds[stretch], end = bounds[stretch + 1], counted = 0;
            for (; row + TALLIES <= end; row += TALLIES)
                UNROLLED for (int at = 0; at < TALLIES; at++) tallies[cell_of(column, first, row + at)][at]++;
            for (; row < end; row++) tallies[cell_of(column, first, row)][0]++;
            double *into = sums + stretch * width + column.at;
            for (int64_t cell = 0; cell < column.size; cell++) {
                int64_t found = 0;
                UNROLLED for (int at = 0; at < TALLIES; at++) found += tallies[cell][at];
                into[cell] = (double)found;
                counted += found;
            }
            into[column.size] = (double)counted;
            memset(tallies, 0, (column.size + 1) * sizeof *tallies);
        }
        free(tallies);
    }
    return DONE;
}
