/* Making and freeing a tree of JSON values, and its nodes as Arrow's buffers. */

#include "nodes.h"

/* As `objects.py` reads it. */
typedef struct {
    int64_t parent, is_items, slots, kinds, name, name_size, bytes, bytes_size;
} Description;

/* `made` gets the tree's address. */
int open_tree(int64_t most_nodes, int64_t most_slots, int64_t *made) {
    Tree *tree = calloc(1, sizeof *tree + most_nodes * sizeof(Node *));
    if (!tree) return NO_MEMORY;
    tree->most_nodes = most_nodes;
    tree->spare_slots = most_slots;
    if (!add_node(tree, NULL, (Text) "", 0)) return free(tree), NO_MEMORY;
    *made = (intptr_t)tree;
    return DONE;
}

int close_tree(Tree *tree) {
    while (tree->count) drop_last_node(tree);
    free(tree);
    return DONE;
}

/* `sizes` gets the number of records and that of nodes. */
int measure_tree(const Tree *tree, int64_t *sizes) {
    sizes[0] = tree->nodes[0]->count;
    sizes[1] = tree->count;
    return DONE;
}

/* The tags of the slots together. Integers among floats count as RAW if a float cannot hold them all. */
static int64_t kinds_of(const Node *node) {
    const int64_t exact = (int64_t)1 << DBL_MANT_DIG, slots = fewer(node->count, node->room);
    uint8_t kinds = 0;
    for (int64_t slot = 0; slot < slots; slot++) kinds |= node->tags[slot];
    for (int64_t slot = 0; kinds & INTEGER && kinds & FLOAT && slot < slots; slot++)
        if (node->tags[slot] == INTEGER && (node->cells[slot] > exact || node->cells[slot] < -exact)) kinds |= RAW;
    return kinds;
}

int describe_tree(Tree *tree, Description *found) {
    for (int64_t place = 0; place < tree->count; place++) {
        Node *node = tree->nodes[place];
        if (!counts_itself(node)) node->count = node->parent->count;
        found[place] = (Description){
            node->parent ? node->parent->place : -1, counts_itself(node), node->count, kinds_of(node),
            (intptr_t)node->name, node->name_size, (intptr_t)node->bytes.data, node->bytes.size};
    }
    return DONE;
}

/* A slot without one of these tags starts where the next does. `shift` picks the half of the cells. */
INLINE void write_offsets(const Node *node, uint8_t kinds, int shift, int32_t end, int32_t *restrict offsets) {
    offsets[node->count] = end;
    for (int64_t slot = node->count; slot--;)
        offsets[slot] = end = node->tags[slot] & kinds ? (int32_t)(node->cells[slot] >> shift) : end;
}

/* The slots of a described node that have one of the `kinds`, as an array of one type: a bit in `valid` for each, and
 * their values or offsets. A LIST with other kinds is its text. Bitmaps have room for a whole number of strides. */
int write_node(Tree *tree, int64_t place, int64_t kinds, uint8_t *restrict valid, void *restrict values) {
    Node *node = tree->nodes[place];
    const int64_t slots = node->count, room = rounded_up(slots, STRIDE);
    if (room > node->room && !resize(node, room)) return NO_MEMORY;
    const uint8_t *tags = node->tags, wanted = kinds;
    const int64_t *cells = node->cells;
    for (int64_t slot = 0; slot < slots; slot += STRIDE) {
        const uint32_t bits = bits_of((stride_at(tags + slot) & (signed char)wanted) != 0);
        valid[slot / 8] = bits;
        valid[slot / 8 + 1] = bits >> 8;
    }
    if (kinds == LIST) {
        write_offsets(node, LIST, 32, node->items->count, values);
    } else if (kinds & TEXTS) {
        write_offsets(node, TEXTS, 0, node->bytes.size, values);
    } else if (kinds == BOOLEAN) {
        memset(values, 0, room / 8);
        for (int64_t slot = 0; slot < slots; slot++)
            ((uint8_t *)values)[slot / 8] |= ((tags[slot] == BOOLEAN) & cells[slot]) << slot % 8;
    } else if (kinds & (INTEGER | FLOAT)) {
        for (int64_t slot = 0; slot < slots; slot++) ((int64_t *)values)[slot] = cells[slot] & -!!(tags[slot] & wanted);
        for (int64_t slot = 0; kinds == (INTEGER | FLOAT) && slot < slots; slot++)
            if (tags[slot] == INTEGER) memcpy((int64_t *)values + slot, &(double){cells[slot]}, sizeof(double));
    }
    return DONE;
}
