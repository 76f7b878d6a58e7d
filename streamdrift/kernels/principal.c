/* A table's columns, standardised and then projected on their principal components, in one pass.
 *
 * `Scalars.read` and `Principal` in `encoders/` are the same in NumPy. Every lane takes the same steps in the same
 * order, so a record that repeats is rounded in the same way wherever it stands.
 */

#include "column.h"

enum { CHUNK = 256, ROW = CHUNK + 16, ABREAST = 2, STRIP = ABREAST * LANES, TALL = LANES == 16 ? 8 : 4 };

/* As `principal.py` lays it out. */
typedef struct {
    const int32_t *codes;
    int32_t level;
    float weight;
} Indicator;

/* TALL rows of the product of a matrix with a strip of records. `panel` holds those rows of it, column by column. */
INLINE void product(const float *panel, int64_t depth, const float *strip, int64_t stride, floats sums[TALL][ABREAST]) {
    UNROLLED for (int i = 0; i < TALL; i++)
        UNROLLED for (int j = 0; j < ABREAST; j++) sums[i][j] = all(0);
    for (int64_t k = 0; k < depth; k++)
        UNROLLED for (int i = 0; i < TALL; i++)
            UNROLLED for (int j = 0; j < ABREAST; j++)
                sums[i][j] += panel[k * TALL + i] * load(strip + k * stride + j * LANES);
}

/* Cuts a matrix into panels, the last one filled up with zeros. */
static void pack(const float *matrix, int64_t height, int64_t depth, int64_t down, int64_t across, float *panels) {
    for (int64_t i = 0; i < height; i++)
        for (int64_t k = 0; k < depth; k++)
            panels[i / TALL * TALL * depth + k * TALL + i % TALL] = matrix[i * down + k * across];
}

static void standardise(const Column *column, float factor, float clip, float mean, int64_t start, int64_t rows,
                        float *into) {
    read_column(column, start, rows, into);
    fetch_after(column, start, rows);
    for (int64_t row = 0; row < rows; row += LANES) {
        floats some = clipped(load(into + row) * factor, all(-clip), all(clip));
        store(into + row, choose(some == some, some, all(0)) - mean);
    }
}

static void indicate(const Indicator *of, float mean, int64_t start, int64_t rows, float *restrict into) {
    const float yes = of->weight - mean, no = 0 - mean;
    for (int64_t row = 0; row < rows; row++) into[row] = of->codes[start + row] == of->level ? yes : no;
}

/* `axes` is (tested, width) and `weights` are the inverse variances along them. The rows of `output` are `stride`
 * apart, a multiple of 32 of at least `rows`: the components, the Mahalanobis distance, and the residual in units
 * whose square is `unit`, if tested < width.
 */
int project(const Column *columns, const float *factors, int64_t numbers, float clip, const Indicator *indicators,
            int64_t width, const float *mean, const float *axes, const float *weights, int64_t tested, float unit,
            int64_t rows, float *output, int64_t stride) {
    const int64_t inputs = rounded_up(width, TALL), components = rounded_up(tested, TALL);
    float *block = allocate(sizeof(float) * (inputs * ROW + components * STRIP + 2 * inputs * components));
    if (!block) return NO_MEMORY;
    float *points = block + inputs * ROW, *forth = points + components * STRIP, *back = forth + inputs * components;
    pack(axes, tested, width, width, 1, forth);
    pack(axes, width, tested, 1, width, back);
    for (int64_t start = 0; start < rows; start += CHUNK) {
        int64_t some = fewer(CHUNK, rows - start);
        for (int64_t input = 0; input < numbers; input++)
            standardise(columns + input, factors[input], clip, mean[input], start, some, block + input * ROW);
        for (int64_t input = numbers; input < width; input++)
            indicate(indicators + input - numbers, mean[input], start, some, block + input * ROW);
        for (int64_t row = 0; row < some; row += STRIP) {
            floats sums[TALL][ABREAST], beyond[ABREAST] = {{0}};
            for (int64_t top = 0; top < tested; top += TALL) {
                product(forth + top * width, width, block + row, ROW, sums);
                UNROLLED for (int i = 0; i < TALL; i++)
                    UNROLLED for (int j = 0; j < ABREAST; j++)
                        store(points + (top + i) * STRIP + j * LANES, sums[i][j]);
            }
            for (int64_t top = 0; tested < width && top < width; top += TALL) {
                product(back + top * tested, tested, points, STRIP, sums);
                UNROLLED for (int i = 0; i < TALL; i++)
                    UNROLLED for (int j = 0; j < ABREAST; j++) {
                        floats left = load(block + (top + i) * ROW + row + j * LANES) - sums[i][j];
                        beyond[j] += left * left;
                    }
            }
            for (int j = 0; j < ABREAST; j++) {
                float *into = output + start + row + j * LANES;
                floats mahalanobis = {0}, inside = {0};
                for (int64_t component = 0; component < tested; component++) {
                    floats point = load(points + component * STRIP + j * LANES), square = point * point;
                    store(into + component * stride, point);
                    mahalanobis += weights[component] * square;
                    inside += square;
                }
                store(into + tested * stride, root(mahalanobis));
                /* What is left outside the components by rounding alone counts as zero. */
                if (tested < width)
                    store(into + (tested + 1) * stride, root(larger(beyond[j] - 1e-6f * inside, all(0)) / unit));
            }
        }
    }
    free(block);
    return DONE;
}
