/* The values of JSON records, held by their place in the records: a tree with a node for each key, and one for the
 * items of each key's lists. */

#pragma once

#include "quoted.h"

/* What a slot holds, as `objects.py` numbers it, or 0 if its key is absent. The cell of an INTEGER, a FLOAT or a BOOLEAN
 * is its value. For the others that have one, the lower half says where their text starts among the node's bytes, and
 * the upper half where the items of a LIST start. RAW is a value that no Arrow type holds as it is, and its text is its
 * JSON. So is that of a LIST that lies in no other.
 */
enum { NOTHING = 1, INTEGER = 2, FLOAT = 4, BOOLEAN = 8, STRING = 16, LIST = 32, OBJECT = 64, RAW = 128 };
enum { TEXTS = STRING | LIST | RAW };

enum { MOST_LEAD = 4 * STRIDE, BUCKET_BITS = 12, MOST_GROWTH = 32 };

typedef struct Node Node;

/* The key that came at this point last time, and the bytes that led from here to its value. */
typedef struct {
    Node *node;
    int64_t size;
    unsigned char lead[MOST_LEAD];
} Guess;

/* A key has a slot for each slot of its parent. The root, and the items of lists, `count` their own. */
struct Node {
    uint8_t *tags;
    int64_t *cells;
    int64_t room;
    Bytes bytes;
    Guess next, first;
    Node *parent, *items, *same_bucket;
    int64_t count, reached, place, bucket, listed, name_size;
    unsigned char name[];
};

/* A parent comes before its children in `nodes`, and keys are in the order in which they were first met. */
typedef struct {
    int64_t count, most_nodes, spare_slots;
    /* About how many records there will be. */
    int64_t expected;
    Node *buckets[1 << BUCKET_BITS], *nodes[];
} Tree;

INLINE int counts_itself(const Node *node) { return !node->parent || node->parent->items == node; }

/* NULL if the tree is full. */
static Node *add_node(Tree *tree, Node *parent, Text name, int64_t name_size) {
    Node *node = tree->count < tree->most_nodes ? calloc(1, sizeof *node + name_size) : NULL;
    if (!node) return NULL;
    *node = (Node){.parent = parent, .place = tree->count, .listed = parent && parent->listed, .name_size = name_size};
    memcpy(node->name, name, name_size);
    return tree->nodes[tree->count++] = node;
}

static void drop_last_node(Tree *tree) {
    Node *node = tree->nodes[--tree->count];
    if (!counts_itself(node))
        tree->buckets[node->bucket] = node->same_bucket;
    else if (node->parent)
        node->parent->items = NULL;
    tree->spare_slots += node->room;
    free(node->tags);
    free(node->cells);
    free(node->bytes.data);
    free(node);
}

/* The node of a key, which is added if it is new. Eight bytes after the name can be read. */
static Node *member_of(Tree *tree, Node *parent, Text name, int64_t size) {
    /* Two to the 64th over the golden ratio: Knuth's multiplicative hashing. */
    const uint64_t spread = 0x9E3779B97F4A7C15;
    uint64_t hash = (parent->place + 1) * spread;
    for (int64_t done = 0; done < size; done += 8)
        hash = (hash ^ hash >> 32 ^ word_at(name + done) << 8 * (8 - fewer(8, size - done))) * spread;
    const int64_t bucket = hash >> (64 - BUCKET_BITS);
    Node *node = tree->buckets[bucket];
    for (; node; node = node->same_bucket)
        if (node->parent == parent && node->name_size == size && !memcmp(node->name, name, size)) return node;
    if (!(node = add_node(tree, parent, name, size))) return NULL;
    node->bucket = bucket;
    node->same_bucket = tree->buckets[bucket];
    return tree->buckets[bucket] = node;
}

static Node *items_of(Tree *tree, Node *parent) {
    if (!parent->items && (parent->items = add_node(tree, parent, (Text) "", 0))) parent->items->listed = 1;
    return parent->items;
}

/* To this many slots, of which the new ones are empty. False if there is no memory. */
static int resize(Node *node, int64_t room) {
    uint8_t *tags = realloc(node->tags, room);
    if (tags) node->tags = tags;
    int64_t *cells = tags ? realloc(node->cells, room * sizeof *cells) : NULL;
    if (!cells) return 0;
    memset(tags + node->room, 0, room - node->room);
    node->cells = cells;
    node->room = room;
    return 1;
}

/* For this slot and those that are likely to follow. False if the tree is full. */
static int make_room(Tree *tree, Node *node, int64_t slot) {
    /* The records so far show how many more will come, but only roughly. */
    const int64_t likely = node->listed ? 2 * slot : fewer(MOST_GROWTH * slot, tree->expected + tree->expected / 16);
    /* Columns that are a power of two apart would push each other out of the processor's cache. */
    const int64_t room = (likely > slot + slot / 4 ? likely : slot + slot / 4) + 72, more = room - node->room;
    if (more > tree->spare_slots || !resize(node, room)) return 0;
    tree->spare_slots -= more;
    return 1;
}

/* Undo a record that was read in part, before which there were `nodes` nodes. The root has not counted it. */
static void take_back(Tree *tree, int64_t nodes) {
    tree->nodes[0]->reached = tree->nodes[0]->count + 1;
    for (int64_t place = 0; place < nodes; place++) {
        Node *node = tree->nodes[place];
        if (!counts_itself(node)) {
            node->count = node->parent->count;
            node->reached = node->parent->reached;
        }
        if (node->items) node->items->reached = node->items->count;
        /* Backwards, so that what stays is where the record's first text and first list began. */
        for (int64_t slot = fewer(node->room, node->reached); slot-- > node->count;) {
            if (node->tags[slot] & TEXTS) node->bytes.size = (uint32_t)node->cells[slot];
            if (node->tags[slot] == LIST) node->items->count = node->cells[slot] >> 32;
            node->tags[slot] = 0;
        }
        if (node->first.node && node->first.node->place >= nodes) node->first = (Guess){0};
        if (node->next.node && node->next.node->place >= nodes) node->next = (Guess){0};
    }
    while (tree->count > nodes) drop_last_node(tree);
}
