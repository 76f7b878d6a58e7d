/* What reads every pixel. Single-precision steps come in NumPy's order, since a reference may hold cuts among values
   that differ only by rounding, as the brightness of normalised images does. No product here feeds a single-precision
   sum unless it is exact, so fusing the two changes nothing. */

#include "pairwise.h"
#include "vector.h"

#define EACH(index, count) for (int64_t index = 0; index < (count); index++)

/* ---- schema.fingerprints.of_arrays ---- */

/* So many weights stay in the first cache while every row passes them. */
enum { WEIGHTS_AT_ONCE = 2048 };

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A byte as a float has 15 bits above 16 zeros, so 48 bits of its weight count, and lanes of 32 bits can hold the sum. */
int hash_bytes(const uint8_t *values, int64_t rows, int64_t width, const uint64_t *weights, uint64_t *words) {
    uint32_t low[WEIGHTS_AT_ONCE], high[WEIGHTS_AT_ONCE];
    for (int64_t start = 0; start < width; start += WEIGHTS_AT_ONCE) {
        int64_t count = fewer(WEIGHTS_AT_ONCE, width - start);
        EACH(i, count) low[i] = weights[start + i] & 0xFFFF, high[i] = weights[start + i] >> 16;
        EACH(row, rows) {
            const uint8_t *from = values + row * width + start;
            /* The next row lies too far on for the processor to guess it. */
            if (row + 1 < rows) EACH(line, count / 64) __builtin_prefetch(from + width + 64 * line);
            uint32_t wrapped = 0, carried = 0, upper = 0;
            EACH(i, count) {
                uint32_t bits = bits_of(from[i]) >> 16, product = bits * low[i];
                wrapped += product, carried += product >> 16, upper += bits * high[i];
            }
            words[row] += ((uint64_t)(upper + carried) << 32) + ((uint64_t)(wrapped - (carried << 16)) << 16);
        }
    }
    return DONE;
}

int hash_floats(const uint32_t *values, int64_t rows, int64_t width, const uint64_t *weights, uint64_t *words) {
    for (int64_t start = 0; start < width; start += WEIGHTS_AT_ONCE)
        EACH(row, rows) {
            uint64_t word = 0;
            EACH(i, fewer(WEIGHTS_AT_ONCE, width - start)) word += values[row * width + start + i] * weights[start + i];
            words[row] += word;
        }
    return DONE;
}

/* ---- encoders.pixels.Pixels ---- */

/* The sums of blocks of `down` by `across` pixels, `bands` by `blocks` of them to an image. */
int add_blocks(const uint8_t *images, int64_t rows, int64_t height, int64_t width, int64_t channels, int64_t bands,
               int64_t blocks, float *sums) {
    int64_t down = height / bands, across = width / blocks, line = width * channels;
    int32_t *restrict band = allocate(4 * line), *restrict run = allocate(4 * line);
    if (band && run) EACH(row, rows) EACH(y, bands) {
        const uint8_t *from = images + (row * height + y * down) * line;
        memset(band, 0, 4 * line), memset(run, 0, 4 * line);
        EACH(k, down) EACH(i, line) band[i] += from[k * line + i];
        /* A block that starts at every pixel is more sums than are needed, but they are whole vectors. */
        EACH(k, across) EACH(i, line - k * channels) run[i] += band[i + k * channels];
        EACH(c, channels) EACH(x, blocks) sums[x * channels + c] = run[x * across * channels + c];
        sums += blocks * channels;
    }
    int outcome = band && run ? DONE : NO_MEMORY;
    free(band), free(run);
    return outcome;
}

/* ---- encoders.pixels.Quality ---- */

static float mean_of(const float *values, int64_t count) { return count ? pairwise(values, count) / (double)count : 0; }

INLINE void split(const float *restrict image, int64_t area, int64_t channels, float unit, float *restrict planes) {
    EACH(i, area) EACH(c, channels) planes[c * area + i] = image[i * channels + c] / unit;
}

/* (channels, area) in that `unit`. The compiler makes vectors of the loop if it knows the number of channels. */
static void to_planes(const float *restrict image, int64_t area, int64_t channels, float unit, float *restrict planes) {
    if (channels == 1) split(image, area, 1, unit, planes);
    else if (channels == 3) split(image, area, 3, unit, planes);
    else split(image, area, channels, unit, planes);
}

static void measure(const float *restrict planes, int64_t height, int64_t width, int64_t channels, float *restrict work,
                    float *restrict into) {
    int64_t area = height * width, size = area * channels, short_line = width - 1, below = area - width;
    EACH(c, channels) *into++ = mean_of(planes + c * area, area);
    float mean = mean_of(planes, size);
    EACH(i, size) work[i] = (planes[i] - mean) * (planes[i] - mean);
    *into++ = sqrtf(mean_of(work, size));
    EACH(y, channels * height) EACH(x, short_line)
        work[y * short_line + x] = fabsf(planes[y * width + x + 1] - planes[y * width + x]);
    *into++ = mean_of(work, channels * height * short_line);
    EACH(c, channels) EACH(i, below) work[c * below + i] = fabsf(planes[c * area + i + width] - planes[c * area + i]);
    *into++ = mean_of(work, channels * below);
    EACH(c, channels) EACH(y, height - 1) {
        const float *top = planes + c * area + y * width, *bottom = top + width;
        float *line = work + (c * (height - 1) + y) * short_line;
        /* The last vector runs over into the next line, which is written after it. */
        for (int64_t x = 0; x < short_line; x += LANES)
            store(line + x, root(absolute((load(bottom + x + 1) - load(bottom + x)) - (load(top + x + 1) - load(top + x)))));
    }
    *into++ = mean_of(work, channels * (height - 1) * short_line);
    floats lows = all(planes[0]), highs = lows;
    int64_t i = 0;
    for (; i + LANES <= size; i += LANES) lows = smaller(load(planes + i), lows), highs = larger(load(planes + i), highs);
    float low = lows[0], high = highs[0];
    EACH(lane, LANES) low = lows[lane] < low ? lows[lane] : low, high = highs[lane] > high ? highs[lane] : high;
    for (; i < size; i++) low = planes[i] < low ? planes[i] : low, high = planes[i] > high ? planes[i] : high;
    uint32_t darkest = 0, brightest = 0;
    EACH(k, size) darkest += planes[k] == low, brightest += planes[k] == high;
    into[0] = (float)darkest / size, into[1] = (float)brightest / size;
}

/* `images` are bytes or floats, and `measures` are (rows, channels + 6). */
int measure_quality(const void *images, int64_t are_bytes, int64_t rows, int64_t height, int64_t width, int64_t channels,
                    float white, float *measures) {
    int64_t size = height * width * channels, room = rounded_up(size, 16) + 2 * LANES;
    float *planes = allocate(8 * room);
    if (!planes) return NO_MEMORY;
    float *restrict work = planes + room;
    EACH(row, rows) {
        if (are_bytes) EACH(i, size) work[i] = ((const uint8_t *)images)[row * size + i];
        to_planes(are_bytes ? work : (const float *)images + row * size, height * width, channels, white, planes);
        measure(planes, height, width, channels, work, measures + row * (channels + 6));
    }
    free(planes);
    return DONE;
}

/* ---- encoders.edges.Edges ---- */

/* A row of windows has room for whole vectors, with zeros beyond its cells. */
enum { CELLS = 6, WINDOW_ROW = 16 };

typedef double wide __attribute__((vector_size(4 * LANES), aligned(8), may_alias));

/* into[cell][x] is the sum over k of factors[k * step + cell * stride] * lines[k][x], for the first `count` of x. */
INLINE void weigh(const double *factors, int64_t step, int64_t stride, const double *lines, int64_t depth, int64_t line,
                  int64_t count, double *into) {
    for (int64_t x = 0; x < count; x += LANES) {
        wide sums[CELLS][2] = {0};
        EACH(k, depth) {
            const wide *values = (const wide *)(lines + k * line + x);
            UNROLLED EACH(cell, CELLS) {
                double factor = factors[k * step + cell * stride];
                sums[cell][0] += factor * values[0], sums[cell][1] += factor * values[1];
            }
        }
        UNROLLED EACH(cell, CELLS) {
            wide *place = (wide *)(into + cell * line + x);
            place[0] = sums[cell][0], place[1] = sums[cell][1];
        }
    }
}

/* `plane` is (height, line), with room after it for CELLS lines. `windows` are those down, and then those across. */
static double *pool(double *plane, int64_t height, int64_t width, int64_t line, const double *windows, int64_t cells,
                    double *into) {
    double *bands = plane + height * line, pooled[CELLS][WINDOW_ROW];
    weigh(windows, WINDOW_ROW, 1, plane, height, line, width, bands);
    weigh(bands, 1, line, windows + height * WINDOW_ROW, width, WINDOW_ROW, CELLS, pooled[0]);
    EACH(y, fewer(cells, height)) EACH(x, fewer(cells, width)) *into++ = pooled[y][x];
    return into;
}

/* Each of `x` and `y` is (height, line). `padded` has room for a border around that. */
static void sobel(const float *restrict grey, int64_t height, int64_t width, int64_t line, float *restrict padded,
                  float *restrict x, float *restrict y) {
    int64_t step = width + 2;
    EACH(row, height) {
        float *into = padded + (row + 1) * step;
        EACH(i, width) into[i + 1] = grey[row * width + i] / 8;
        into[0] = into[1], into[width + 1] = into[width];
    }
    memcpy(padded, padded + step, 4 * step), memcpy(padded + (height + 1) * step, padded + height * step, 4 * step);
    EACH(row, height) {
        const float *a = padded + row * step, *b = a + step, *c = b + step;
        EACH(i, width) {
            x[row * line + i] = (c[i + 2] - c[i]) + (a[i + 2] - a[i]) + 2 * (b[i + 2] - b[i]);
            y[row * line + i] = (c[i + 2] - a[i + 2]) + (c[i] - a[i]) + 2 * (c[i + 1] - a[i + 1]);
        }
    }
}

/* The positive part of each gradient along the first axis, or along the diagonal after it. `count` is whole vectors. */
INLINE void share(const float *x, const float *y, int64_t count, int diagonal, float *restrict part, double *restrict into) {
    for (int64_t i = 0; i < count; i += LANES) {
        floats along = diagonal ? smaller(load(x + i), load(y + i)) * (float)M_SQRT2 : load(x + i) - absolute(load(y + i));
        store(part + i, larger(all(0), along));
    }
    EACH(i, count) into[i] = part[i];
}

/* For each image: the eight directions and the grey pooled by `fine`, and then any colours by `coarse`. */
int pool_edges(const float *images, int64_t rows, int64_t height, int64_t width, int64_t channels, float contrast,
               const double *fine, int64_t fine_cells, const double *coarse, int64_t coarse_cells, double *into) {
    int64_t area = height * width, line = rounded_up(width, LANES), room = (height + 2) * (line + 2);
    float *planes = allocate(4 * room * (channels + 4));
    double *restrict plane = allocate(8 * (height + CELLS) * line);
    if (planes && plane) EACH(row, rows) {
        float *grey = planes + channels * room, *x = grey + room, *y = x + room, *spare = y + room;
        to_planes(images + row * area * channels, area, channels, contrast, planes);
        memcpy(grey, planes, 4 * area);
        for (int64_t c = 1; c < channels; c++) EACH(i, area) grey[i] += planes[c * area + i];
        EACH(i, area) grey[i] /= (float)channels;
        sobel(grey, height, width, line, spare, x, y);
        EACH(quarter, 4) {
            EACH(diagonal, 2) {
                share(x, y, height * line, diagonal, spare, plane);
                into = pool(plane, height, width, line, fine, fine_cells, into);
            }
            EACH(i, height * line) x[i] = -x[i];
            float *turned = x;
            x = y, y = turned;
        }
        EACH(k, height) EACH(i, width) plane[k * line + i] = grey[k * width + i];
        into = pool(plane, height, width, line, fine, fine_cells, into);
        if (channels > 1) EACH(c, channels) {
            EACH(k, height) EACH(i, width) plane[k * line + i] = planes[c * area + k * width + i] - grey[k * width + i];
            into = pool(plane, height, width, line, coarse, coarse_cells, into);
        }
    }
    int outcome = planes && plane ? DONE : NO_MEMORY;
    free(planes), free(plane);
    return outcome;
}
