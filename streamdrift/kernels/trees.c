/* Gradient boosting of small trees on features of one byte, with the logistic loss (Friedman, 2001). Each tree takes
 * its best split first, and finds it from histograms (Ke et al., 2017). `diagnosis/boosting.py` is the same through
 * scikit-learn. Many splits tie, so sums are rounded as they are there, and of equal gains the first is taken.
 */

#include "vector.h"

enum { BINS = 256 };
/* A node of a tree, as `kernels/trees.py` keeps it. A leaf has no LEFT, and the right child follows the left. */
enum { FEATURE, THRESHOLD, LEFT, FIELDS };
/* The settings, in the order that they are given. */
enum { BASELINE, RATE, PENALTY, LEAST_CURVATURE };

/* Over some rows: the loss's slope and curvature, and the rows' number. */
typedef double sums __attribute__((vector_size(32), may_alias));
enum { SLOPE, CURVATURE, ROWS };

typedef struct {
    sums total, left;
    sums *histogram;
    int64_t start, stop, feature, bin;
    double value, gain;
} Node;

typedef struct {
    const uint8_t *bins, *drawn;
    const double *settings;
    int64_t features, fewest_rows;
    /* Where each feature begins in a histogram, which leaves out the bins above its highest. */
    int64_t *begins;
    int32_t *order, *spare;
    sums *losses;
} Grower;

/* Rounded before anything is added to it, or ties would break another way. Clang fuses the two despite any pragma. */
INLINE double product(double first, double second) {
    const volatile double rounded = first * second;
    return rounded;
}

/* GCC 12 drops a cast to float and back when it makes a vector of two. */
INLINE double single(double value) {
    const volatile float rounded = value;
    return rounded;
}

INLINE double best_value(const Grower *grower, double slope, double curvature) {
    return -slope / (curvature + grower->settings[PENALTY] + 1e-15);
}

static void count_rows(const Grower *grower, const Node *node) {
    const int64_t features = grower->features, *begins = grower->begins;
    sums *histogram = memset(node->histogram, 0, sizeof(sums) * begins[features]);
    for (int64_t at = node->start; at < node->stop; at++) {
        const uint8_t *row = grower->bins + grower->order[at] * features;
        const sums loss = grower->losses[grower->order[at]];
        for (int64_t feature = 0; feature < features; feature++) histogram[begins[feature] + row[feature]] += loss;
    }
}

/* Among the features of the next draw. A node that is too small uses no draw, and keeps a gain of zero. */
static void find_split(Grower *grower, Node *node) {
    const double fewest = grower->fewest_rows, least = grower->settings[LEAST_CURVATURE];
    if (node->total[ROWS] < 2 * fewest) return;
    const double whole = product(node->total[SLOPE], node->value);
    for (int64_t feature = 0; feature < grower->features; feature++) {
        if (!*grower->drawn++) continue;
        const sums *histogram = node->histogram + grower->begins[feature];
        sums left = {0};
        for (int64_t bin = 0; bin < grower->begins[feature + 1] - grower->begins[feature]; bin++) {
            left += histogram[bin];
            const sums right = node->total - left;
            if (left[ROWS] < fewest || left[CURVATURE] < least) continue;
            if (right[ROWS] < fewest || right[CURVATURE] < least) break;
            const double gain = whole - product(left[SLOPE], best_value(grower, left[SLOPE], left[CURVATURE]))
                                - product(right[SLOPE], best_value(grower, right[SLOPE], right[CURVATURE]));
            if (gain > node->gain) node->gain = gain, node->feature = feature, node->bin = bin, node->left = left;
        }
    }
}

/* Rows keep their order on each side. */
static void split(Grower *grower, Node *node, Node *children) {
    int64_t middle = node->start, moved = 0;
    for (int64_t at = node->start; at < node->stop; at++) {
        const int32_t row = grower->order[at];
        const int goes_left = grower->bins[row * grower->features + node->feature] <= node->bin;
        grower->order[middle] = grower->spare[moved] = row;
        middle += goes_left, moved += !goes_left;
    }
    memcpy(grower->order + middle, grower->spare, sizeof(int32_t) * moved);
    children[0] = (Node){.total = node->left, .start = node->start, .stop = middle};
    children[1] = (Node){.total = node->total - node->left, .start = middle, .stop = node->stop};
    for (Node *child = children; child < children + 2; child++)
        child->value = best_value(grower, child->total[SLOPE], child->total[CURVATURE]);
    node->gain = 0;
}

/* Returns the number of nodes. `histograms` has room for one to each leaf. */
static int64_t grow(Grower *grower, int64_t rows, int64_t leaves, sums *histograms, Node *nodes, int32_t *tree) {
    const int64_t width = grower->begins[grower->features];
    for (int64_t row = 0; row < rows; row++) grower->order[row] = row;
    nodes[0] = (Node){.histogram = histograms, .stop = rows};
    count_rows(grower, nodes);
    for (int64_t bin = 0; bin < grower->begins[1]; bin++) nodes[0].total += histograms[bin];
    if (nodes[0].total[CURVATURE] >= grower->settings[LEAST_CURVATURE]) find_split(grower, nodes);
    int64_t count = 1;
    for (int64_t grown = 2; grown <= leaves; grown++) {
        Node *best = nodes, *children = nodes + count;
        for (Node *node = nodes; node < children; node++) best = node->gain > best->gain ? node : best;
        if (!best->gain) break;
        int32_t *fields = tree + (best - nodes) * FIELDS;
        fields[FEATURE] = best->feature, fields[THRESHOLD] = best->bin, fields[LEFT] = count;
        split(grower, best, children);
        count += 2;
        if (grown == leaves) break;
        /* Only the smaller child is counted. The larger has what is left of its parent's. */
        Node *smaller = children + (children[0].total[ROWS] >= children[1].total[ROWS]);
        Node *larger = children + (smaller == children);
        smaller->histogram = histograms + (grown - 1) * width, larger->histogram = best->histogram;
        count_rows(grower, smaller);
        for (int64_t bin = 0; bin < width; bin++) larger->histogram[bin] -= smaller->histogram[bin];
        find_split(grower, children);
        find_split(grower, children + 1);
    }
    return count;
}

/* `bins` are (rows, features), and none exceeds its feature's `highest`. `drawn` marks the features that may be split
 * on, with a row for each of the rounds * (2 * leaves - 1) nodes. `trees` and `values` have that many too, and come
 * zeroed. A threshold is the highest bin that goes left.
 */
int grow_trees(const uint8_t *bins, int64_t rows, int64_t features, const uint8_t *highest, const uint8_t *labels,
               const double *weights, const uint8_t *drawn, int64_t rounds, int64_t leaves, int64_t fewest_rows,
               const double *settings, int32_t *trees, double *values) {
    const int64_t room = 2 * leaves - 1;
    Grower grower = {bins, drawn, settings, features, fewest_rows, allocate(sizeof(int64_t) * (features + 1)),
                     allocate(sizeof(int32_t) * rows), allocate(sizeof(int32_t) * rows), allocate(sizeof(sums) * rows)};
    sums *histograms = allocate(sizeof(sums) * leaves * features * BINS);
    Node *nodes = allocate(sizeof(Node) * room);
    double *logits = allocate(sizeof(double) * rows);
    const int ready = grower.begins && grower.order && grower.spare && grower.losses && histograms && nodes && logits;
    for (int64_t feature = 0; ready && feature < features; feature++)
        grower.begins[feature + 1] = grower.begins[feature] + highest[feature] + 1;
    for (int64_t row = 0; ready && row < rows; row++) logits[row] = settings[BASELINE];
    for (int64_t round = 0; ready && round < rounds; round++, trees += room * FIELDS, values += room) {
        for (int64_t row = 0; row < rows; row++) {
            const double odds = exp(-logits[row]), slope = (labels[row] ? -odds : 1) / (1 + odds);
            const double curvature = odds / ((1 + odds) * (1 + odds));
            grower.losses[row] = (sums){single(weights[row] * slope), single(weights[row] * curvature), 1};
        }
        const int64_t count = grow(&grower, rows, leaves, histograms, nodes, trees);
        for (int64_t node = 0; node < count; node++) {
            if (trees[node * FIELDS + LEFT]) continue;
            values[node] = product(nodes[node].value, settings[RATE]);
            for (int64_t at = nodes[node].start; at < nodes[node].stop; at++) logits[grower.order[at]] += values[node];
        }
    }
    free(grower.begins), free(grower.order), free(grower.spare), free(grower.losses);
    free(histograms), free(nodes), free(logits);
    return ready ? DONE : NO_MEMORY;
}

/* Adds each row's leaf of each tree to its logit. */
int add_leaves(const uint8_t *bins, int64_t rows, int64_t features, const int32_t *trees, const double *values,
               int64_t rounds, int64_t room, double *logits) {
    for (int64_t round = 0; round < rounds; round++, trees += room * FIELDS, values += room)
        for (int64_t row = 0; row < rows; row++) {
            int64_t node = 0;
            for (const int32_t *at; (at = trees + node * FIELDS)[LEFT];)
                node = at[LEFT] + (bins[row * features + at[FEATURE]] > at[THRESHOLD]);
            logits[row] += values[node];
        }
    return DONE;
}
