/* The sums that follow each pair's correlation. `panes/pairs.py` is the same in NumPy, and says what they mean. */

#include "column.h"

/* A tile's sums must fit in the registers. Rows are a little longer than a chunk, so as not to share cache sets. */
enum { BLOCK = 32, CHUNK = 512, ROW = CHUNK + 16, TALL = 4, WIDE = LANES == 16 ? 4 : 2 };

typedef float Table[BLOCK][BLOCK];

typedef struct {
    /* `present` has a row only for each column with gaps, and `squares` is filled only if there is one. */
    float scores[BLOCK][ROW], squares[BLOCK][ROW], present[BLOCK][ROW];
    Table products, shared, complete;
} Work;

/* The dot products of the rows of `a` with those of `b`. If they are the same, only the upper triangle is filled. */
static void dots(float (*a)[ROW], int64_t height, float (*b)[ROW], int64_t width, int64_t rows, Table into) {
    for (int64_t top = 0; top < height; top += TALL)
        for (int64_t left = a == b ? top : 0; left < width; left += WIDE) {
            floats sums[TALL][WIDE] = {{{0}}};
            for (int64_t row = 0; row < rows; row += LANES)
                UNROLLED for (int i = 0; i < TALL; i++)
                    UNROLLED for (int j = 0; j < WIDE; j++)
                        sums[i][j] += load(a[top + i] + row) * load(b[left + j] + row);
            UNROLLED for (int i = 0; i < TALL; i++)
                UNROLLED for (int j = 0; j < WIDE; j++) into[top + i][left + j] = total(sums[i][j]);
        }
}

/* Fills a column's row of scores, with zero for a gap, and returns how many gaps there are. */
static int64_t score(const Column *column, const float *limits, int64_t start, int64_t rows, float *scores,
                     float *present) {
    int64_t padded = rounded_up(rows, LANES), missing = 0;
    floats low = all(limits[0]), high = all(limits[1]), mean = all(limits[2]), scale = all(limits[3]), check = {0};
    read_column(column, start, rows, scores);
    fetch_after(column, start, rows);
    for (int64_t row = rows; row < padded; row++) scores[row] = 0;
    for (int64_t row = 0; row < padded; row += LANES) {
        floats some = (clipped(load(scores + row), low, high) - mean) * scale;
        check += some;
        store(scores + row, some);
    }
    for (int64_t row = rows; row < padded; row++) scores[row] = 0;
    if (!isnan(total(check))) return 0;
    for (int64_t row = 0; row < padded; row += LANES) {
        floats some = load(scores + row);
        store(present + row, choose(some == some, all(1), all(0)));
        store(scores + row, choose(some == some, some, all(0)));
        missing += (int64_t)total(choose(some == some, all(0), all(1)));
    }
    for (int64_t row = rows; row < padded; row++) present[row] = 0;
    return missing;
}

static void add_chunk(Work *work, const Column *columns, const float *limits, int64_t count, int64_t start,
                      int64_t rows, const double *correlation, double *sums, double *complete) {
    int64_t padded = rounded_up(rows, LANES), gappy = 0, missing[BLOCK], slot[BLOCK];
    for (int64_t a = 0; a < count; a++) {
        missing[a] = score(columns + a, limits + 4 * a, start, rows, work->scores[a], work->present[gappy]);
        slot[a] = gappy;
        gappy += missing[a] > 0;
    }
    dots(work->scores, count, work->scores, count, padded, work->products);
    if (gappy) {
        for (int64_t a = 0; a < count; a++)
            for (int64_t row = 0; row < padded; row++)
                work->squares[a][row] = work->scores[a][row] * work->scores[a][row];
        dots(work->squares, count, work->present, gappy, padded, work->shared);
        dots(work->present, gappy, work->present, gappy, padded, work->complete);
    }
    for (int64_t a = 0, pair = 0; a < count; a++)
        for (int64_t b = a + 1; b < count; b++, pair++) {
            /* Each column's squares count only over the rows that the other has too. */
            double squares = missing[b] ? work->shared[a][slot[b]] : work->products[a][a];
            squares += missing[a] ? work->shared[b][slot[a]] : work->products[b][b];
            sums[pair] += work->products[a][b] - correlation[pair] / 2 * squares;
            complete[pair] +=
                missing[a] && missing[b] ? work->complete[slot[a]][slot[b]] : rows - missing[a] - missing[b];
        }
}

/* `limits` has the low, high, mean and scale of each column. */
int add_pairs(const Column *columns, int64_t count, const float *limits, const double *correlation, int64_t pairs,
              const int64_t *bounds, int64_t stretches, double *sums, int64_t width) {
    Work *work = allocate(sizeof(Work));
    if (!work) return NO_MEMORY;
    for (int64_t first = 0, done = 0; first < count - 1; first += BLOCK) {
        int64_t size = fewer(BLOCK, count - first);
        for (int64_t stretch = 0; stretch < stretches; stretch++) {
            double *into = sums + stretch * width + done;
            for (int64_t start = bounds[stretch], end = bounds[stretch + 1]; start < end; start += CHUNK)
                add_chunk(work, columns + first, limits + 4 * first, size, start, fewer(CHUNK, end - start),
                          correlation + done, into, into + pairs);
        }
        done += size * (size - 1) / 2;
    }
    free(work);
    return DONE;
}
