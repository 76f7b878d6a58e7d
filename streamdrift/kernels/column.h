/* Reading a stretch of a column where NumPy holds it. */

#pragma once

#include "vector.h"

/* As `columns.py` lays it out. `kind` also says in which precision the centre is taken off. */
typedef struct {
    const char *values;
    int64_t kind;
    double centre;
} Column;

enum { SINGLE, SINGLE_AS_DOUBLE, DOUBLE };

/* Asks for the bytes that follow a stretch. The processor itself follows too few columns at once. */
INLINE void fetch_next(const void *stretch, int64_t bytes) {
    for (int64_t at = bytes; at < 2 * bytes; at += 64)
        __builtin_prefetch((const void *)((uintptr_t)stretch + at), 0, 2);
}

/* `rows` values from `start` on, less the centre. */
INLINE void read_column(const Column *column, int64_t start, int64_t rows, float *restrict into) {
    const double centre = column->centre;
    if (column->kind == DOUBLE) {
        const double *from = (const double *)column->values + start;
        for (int64_t row = 0; row < rows; row++) into[row] = (float)(from[row] - centre);
        return;
    }
    const float *from = (const float *)column->values + start;
    if (column->kind == SINGLE_AS_DOUBLE)
        for (int64_t row = 0; row < rows; row++) into[row] = (float)(from[row] - centre);
    else
        for (int64_t row = 0; row < rows; row++) into[row] = from[row] - (float)centre;
}

INLINE void fetch_after(const Column *column, int64_t start, int64_t rows) {
    int64_t size = column->kind == DOUBLE ? 8 : 4;
    fetch_next(column->values + size * start, size * rows);
}
