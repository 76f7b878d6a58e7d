/* `divergence` and `exactly` of `detection.breaks`, for one value. */

#pragma once

#include "vector.h"

#define TINY 1e-9

INLINE double exactly(double value) { return rint(value * 65536) / 65536; }

INLINE double within(double value, double low, double high) { return value < low ? low : value > high ? high : value; }

INLINE double xlog(double seen, double usual) { return seen ? seen * log((seen > TINY ? seen : TINY) / usual) : 0; }

INLINE double divergence(int share, int count, double seen, double usual) {
    if (!share && !count) return (seen - usual) * (seen - usual);
    double half;
    if (share) {
        seen = within(seen, 0, 1), usual = within(usual, TINY, 1 - TINY);
        half = xlog(seen, usual) + xlog(1 - seen, 1 - usual);
    } else {
        usual = usual < TINY ? TINY : usual;
        half = xlog(seen, usual) - seen + usual;
    }
    return half < 0 ? 0 : 2 * half;
}
