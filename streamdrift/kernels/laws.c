/* How likely some numbers are. `NumberLaw` in `diagnosis/causes/` is the same in NumPy, and explains the parts. */

#include "vector.h"

enum { KNOTS = 561, FIXED = 4, GRIDS = 12, SPREADS = 6, NOVELTIES = 3, TEXTURES = 4, URNS = 5 };
/* So many bits of a double's fraction leave at most one knot in a bucket. The knots end below two to the 20th. */
enum { FINE_BITS = 5, BUCKETS = 21 << FINE_BITS };
/* A product of so many weights of an urn does not overflow. */
enum { FACTORS = 32 };

typedef struct {
    double centre, scale, table[KNOTS];
} Shape;

/* As `laws.py` lays it out. */
typedef struct {
    double least, unit, knots[KNOTS];
    Shape shape;
    double anywhere[KNOTS], specials[FIXED], fixed[FIXED], grids[GRIDS], weights[GRIDS + 1];
    double spreads[SPREADS], novelties[NOVELTIES], concentrations[URNS], count, sorted[];
} Law;

/* A table to interpolate in. `before` has for each bucket the last knot that lies below it. */
typedef struct {
    double knots[KNOTS + 1], slopes[KNOTS];
    const double *table;
    int16_t before[2 * BUCKETS];
} Curve;

/* What `NumberLaw._parts` gives, with the ends of each cell and of its room as sizes, and some space to work in. */
typedef struct {
    int64_t count;
    double free, *fixed, *seen, *part, *low, *high, *room_low, *room_high, *from, *to, *spare;
} Cells;

INLINE uint64_t bits_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE double of_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Of a positive number, in steps that the compiler can take for several at once. NaN stays NaN. */
INLINE double logarithm(double value) {
    /* It is a power of two times a `rest` within a factor of root two of 1, whose logarithm is 2 artanh(s). */
    const uint64_t power = (bits_of(value) + bits_of(1) - bits_of(M_SQRT1_2)) >> 52;
    const double rest = of_bits(bits_of(value) + bits_of(1) - (power << 52)), s = (rest - 1) / (rest + 1);
    double series = 0;
    UNROLLED for (int odd = 17; odd > 0; odd -= 2) series = series * (s * s) + 2.0 / odd;
    return (of_bits(bits_of(0x1p52) | power) - (0x1p52 + 1023)) * M_LN2 + s * series + (value - value);
}

static double dot(const double *first, const double *second, int64_t count) {
    double sums[4] = {0};
    int64_t at = 0;
    for (; at + 4 <= count; at += 4)
        UNROLLED for (int lane = 0; lane < 4; lane++) sums[lane] += first[at + lane] * second[at + lane];
    for (; at < count; at++) sums[0] += first[at] * second[at];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE int64_t bucket_of(double place) {
    const int64_t far = fewer((bits_of(1 + fabs(place)) - bits_of(1)) >> (52 - FINE_BITS), BUCKETS - 1);
    return BUCKETS + (place < 0 ? ~far : far);
}

static void trace(Curve *curve, const double *knots, const double *table) {
    memcpy(curve->knots, knots, sizeof(double) * KNOTS);
    for (int at = 0; at < KNOTS - 1; at++)
        curve->slopes[at] = (table[at + 1] - table[at]) / (knots[at + 1] - knots[at]);
    curve->knots[KNOTS] = NAN, curve->slopes[KNOTS - 1] = 0, curve->table = table;
    int64_t bucket = 0;
    for (int at = 0; at <= KNOTS; at++)
        for (int64_t last = at < KNOTS ? bucket_of(knots[at]) : 2 * BUCKETS - 1; bucket <= last; bucket++)
            curve->before[bucket] = at ? at - 1 : 0;
}

/* For a place between the first knot and the last. */
INLINE double height(const Curve *curve, double place) {
    int64_t at = curve->before[bucket_of(place)];
    at += curve->knots[at + 1] <= place;
    return curve->slopes[at] * (place - curve->knots[at]) + curve->table[at];
}

INLINE double within(double value, double least, double most) {
    value = value > least ? value : least;
    return value < most ? value : most;
}

/* `_Shape.mass` between ends that are first moved and spread. */
static void masses(const Curve *curve, double scale, const Cells *cells, const double *low, const double *high,
                   double shift, double spread, double *restrict into) {
    double *restrict from = cells->from, *restrict to = cells->to;
    const double least = curve->knots[0], most = curve->knots[KNOTS - 1];
    const int64_t count = cells->count;
    for (int64_t at = 0; at < count; at++) {
        const double first = (low[at] - shift) / spread, last = (high[at] - shift) / spread;
        const double middle = (first + last) * (0.5 / scale), half = (last - first) * (0.5 / scale);
        const double near = 0.02 * (1 + fabs(middle)), reach = half > near ? half : near;
        from[at] = within(middle - reach, least, most), to[at] = within(middle + reach, least, most);
        into[at] = half / reach;
    }
    for (int64_t at = 0; at < count; at++) into[at] *= height(curve, to[at]) - height(curve, from[at]);
}

/* How many of the usual values are below this one, or with `equal` are not above it. */
INLINE int64_t rank_of(const Law *law, double value, int equal) {
    int64_t first = 0, left = (int64_t)law->count;
    if (!left) return 0;
    for (; left > 1; left -= left / 2) {
        const double probe = law->sorted[first + left / 2];
        first += (equal ? probe <= value : probe < value) * (left / 2);
    }
    return first + (equal ? law->sorted[first] <= value : law->sorted[first] < value);
}

INLINE double size_at(const Law *law, double value) { return asinh(value / law->unit) - law->shape.centre; }

/* Free `fixed` afterwards, which is NULL if there was no memory. Only what is asked for is worked out. */
static Cells measure(const Law *law, const double *low, const double *high, int64_t count, int rooms, int ends) {
    Cells cells = {.count = count, .free = 1};
    double **arrays[] = {&cells.fixed, &cells.seen, &cells.part, &cells.low, &cells.high,
                         &cells.room_low, &cells.room_high, &cells.from, &cells.to, &cells.spare};
    const int parts = sizeof arrays / sizeof *arrays;
    double *memory = allocate(sizeof(double) * parts * count);
    if (!memory) return cells;
    for (int part = 0; part < parts; part++) *arrays[part] = memory + part * count;
    for (int special = 0; special < FIXED; special++) {
        const double value = law->specials[special], share = law->fixed[special];
        for (int64_t at = 0; at < count; at++) cells.fixed[at] += low[at] <= value && high[at] >= value ? share : 0;
        cells.free -= share;
    }
    for (int64_t at = 0; at < count; at++) {
        if (ends) cells.low[at] = size_at(law, low[at]), cells.high[at] = size_at(law, high[at]);
        if (!rooms) continue;
        const double width = high[at] - low[at];
        double room = width * law->weights[GRIDS];
        for (int grid = 0; grid < GRIDS; grid++) {
            const double step = law->grids[grid], points = floor(high[at] / step) - ceil(low[at] / step) + 1;
            room += (points > 0 ? points : 0) * step * law->weights[grid];
        }
        room *= width > 0;
        const double more = room > 1.001 * width ? (room - width) / 2 : 0;
        const double part = room / (width > law->least ? width : law->least);
        cells.part[at] = part > 1 ? 1 : part;
        cells.seen[at] = (rank_of(law, high[at], 1) - rank_of(law, low[at], 0)) / (law->count ? law->count : 1);
        cells.room_low[at] = ends && !more ? cells.low[at] : size_at(law, low[at] - more);
        cells.room_high[at] = ends && !more ? cells.high[at] : size_at(law, high[at] + more);
    }
    return cells;
}

/* `ends` are (2, count). */
int number_chances(const Law *law, const double *ends, int64_t count, int64_t lattice, double *restrict into) {
    const Cells cells = measure(law, ends, ends + count, count, lattice, !lattice);
    if (!cells.fixed) return NO_MEMORY;
    Curve curve;
    trace(&curve, law->knots, law->anywhere);
    const double *low = lattice ? cells.room_low : cells.low, *high = lattice ? cells.room_high : cells.high;
    masses(&curve, law->shape.scale, &cells, low, high, 0, 1, into);
    if (lattice)
        for (int64_t at = 0; at < count; at++) into[at] = (cells.seen[at] + into[at] * cells.part[at]) / 2;
    for (int64_t at = 0; at < count; at++) into[at] = logarithm(cells.fixed[at] + cells.free * into[at] + law->least);
    free(cells.fixed);
    return DONE;
}

/* The sum of the cells' log chances by these `weights`, under a texture of the smooth law with this `mass`.
 * The chances themselves are left in `spare`.
 */
static double score_of(const Law *law, const Cells *cells, const double *mass, int texture, const double *weights) {
    const double novelty = texture < NOVELTIES ? law->novelties[texture] : 1, least = law->least, free = cells->free;
    const double *fixed = cells->fixed, *seen = cells->seen;
    double *restrict chances = cells->spare, *restrict logarithms = cells->from;
    const int64_t count = cells->count;
    for (int64_t at = 0; at < count; at++)
        chances[at] = fixed[at] + free * ((1 - novelty) * seen[at] + novelty * mass[at]) + least;
    for (int64_t at = 0; at < count; at++) logarithms[at] = logarithm(chances[at]);
    return dot(logarithms, weights, count);
}

/* Where the masses of a textured law begin. Those of the rooms come first, and the last texture has the cells' own. */
INLINE int64_t row_of(int64_t each, int64_t laws) { return each % laws + (each / laws == NOVELTIES) * laws; }

/* Adds to each urn's log likelihood that of the repeats, as products where NumPy takes ratios of gamma functions. */
static void add_repeats(const Law *law, const double *chances, const int64_t *counts, int64_t count, double *into) {
    double products[URNS];
    int factors = 0;
    for (int urn = 0; urn < URNS; urn++) products[urn] = 1;
    for (int64_t at = 0; at < count; at++)
        for (int64_t earlier = 1; earlier < counts[at]; earlier++) {
            UNROLLED for (int urn = 0; urn < URNS; urn++)
                products[urn] *= law->concentrations[urn] * chances[at] + earlier;
            if (++factors % FACTORS) continue;
            UNROLLED for (int urn = 0; urn < URNS; urn++) into[urn] += log(products[urn]), products[urn] = 1;
        }
    for (int urn = 0; urn < URNS; urn++) into[urn] += log(products[urn]);
}

/* The smooth laws are each of the `shifts` with each spread, and last the `own` shape. `priors` are (TEXTURES, laws).
 * Writes (kept, URNS): the log likelihood and prior of the `kept` likeliest, less the terms that all laws share.
 */
int number_likelihoods(const Law *law, const double *ends, const int64_t *counts, int64_t count, const double *shifts,
                       int64_t shift_count, const Shape *own, const double *priors, int64_t kept, double *into) {
    const int64_t laws = shift_count * SPREADS + 1;
    const Cells cells = measure(law, ends, ends + count, count, 1, 1);
    double *mass = malloc(sizeof(double) * ((2 * laws + 1) * count + kept + 1));
    int64_t *order = malloc(sizeof(int64_t) * (kept + 1)), ranked = 0;
    if (!cells.fixed || !mass || !order) return free(cells.fixed), free(mass), free(order), NO_MEMORY;
    double *weights = mass + 2 * laws * count, *scores = weights + count;
    const int other_digits = priors[NOVELTIES * laws] > -INFINITY;
    Curve curve;
    trace(&curve, law->knots, law->shape.table);
    for (int64_t smooth = 0; smooth < laws; smooth++) {
        const int last = smooth == laws - 1;
        const double scale = last ? own->scale : law->shape.scale, spread = last ? 1 : law->spreads[smooth % SPREADS];
        const double shift = last ? own->centre : shifts[smooth / SPREADS];
        if (last) {
            trace(&curve, law->knots, own->table);
            double *sizes[] = {cells.low, cells.high, cells.room_low, cells.room_high};
            for (int end = 0; end < 4; end++)
                for (int64_t at = 0; at < count; at++) sizes[end][at] += law->shape.centre;
        }
        double *spaced = mass + smooth * count;
        masses(&curve, scale, &cells, cells.room_low, cells.room_high, shift, spread, spaced);
        for (int64_t at = 0; at < count; at++) spaced[at] *= cells.part[at];
        if (other_digits) masses(&curve, scale, &cells, cells.low, cells.high, shift, spread, spaced + laws * count);
    }
    for (int64_t at = 0; at < count; at++) weights[at] = 1 + log((double)counts[at]);
    for (int64_t each = 0; each < (NOVELTIES + other_digits) * laws; each++) {
        const double *its = mass + row_of(each, laws) * count;
        const double score = score_of(law, &cells, its, each / laws, weights) + priors[each];
        int64_t place = ranked;
        for (; place && scores[place - 1] < score; place--)
            scores[place] = scores[place - 1], order[place] = order[place - 1];
        scores[place] = score, order[place] = each, ranked = fewer(ranked + 1, kept);
    }
    for (int64_t at = 0; at < count; at++) weights[at] = 1;
    for (int64_t place = 0; place < kept; place++, into += URNS) {
        const int64_t each = order[place];
        const double firsts = score_of(law, &cells, mass + row_of(each, laws) * count, each / laws, weights);
        for (int urn = 0; urn < URNS; urn++) into[urn] = firsts + priors[each];
        add_repeats(law, cells.spare, counts, count, into);
    }
    free(cells.fixed), free(mass), free(order);
    return DONE;
}
