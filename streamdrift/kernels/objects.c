/* JSON objects as the nodes of a tree. A record that Python might read otherwise is declined, and left to Python.
 *
 * No step passes a zero byte, nor a line break where records are lines, and none looks more than MOST_LEAD bytes ahead.
 * The text ends with such a byte and MOST_LEAD more can be read, which keeps every read in bounds. A step returns where
 * it stopped, or NULL to decline the record.
 */

#include "nodes.h"

typedef struct {
    Tree *tree;
    /* A bit for each byte that counts as white space. */
    uint64_t spaces;
    /* Whether the record has something that only Python's own parser reads: NaN, Infinity or half a surrogate pair. */
    int lenient;
    Bytes key;
} Reader;

#define BIT(byte) ((uint64_t)1 << (byte))
#define BLANKS (BIT(' ') | BIT('\t'))
#define BREAKS (BIT('\n') | BIT('\r'))

INLINE int is_among(unsigned char byte, uint64_t bits) { return byte <= ' ' && bits >> byte & 1; }

INLINE Text past_spaces(const Reader *reader, Text at) {
    while (is_among(*at, reader->spaces)) at++;
    return at;
}

static Text read_object(Reader *reader, Text at, Node *node, int64_t slot, int64_t depth);
static Text read_list(Reader *reader, Text at, Node *node, int64_t slot, int64_t depth);

/* The JSON of the slot's value, in place of any text that it has. */
static Text keep_json(Text from, Text to, Node *node, int64_t slot) {
    node->bytes.size = (uint32_t)node->cells[slot];
    if (!reserve(&node->bytes, to - from)) return NULL;
    memcpy(node->bytes.data + node->bytes.size, from, to - from);
    node->bytes.size += to - from;
    return to;
}

INLINE void put(Node *node, int64_t slot, uint8_t tag, int64_t cell) {
    node->cells[slot] = cell;
    node->tags[slot] = tag;
}

INLINE void put_float(Node *node, int64_t slot, double size, int negative) {
    uint64_t bits;
    memcpy(&bits, &size, sizeof bits);
    put(node, slot, FLOAT, (int64_t)(bits | (uint64_t)negative << 63));
}

INLINE void put_number(Node *node, int64_t slot, const Decimal *number) {
    if (number->integer)
        put(node, slot, INTEGER, (int64_t)(number->negative ? -number->digits : number->digits));
    else
        put_float(node, slot, size_of(number), number->negative);
}

static Text read_any_number(Reader *reader, Text at, Node *node, int64_t slot) {
    Decimal number;
    Text end = read_decimal(at, &number);
    if (!end) {
        const int negative = *at == '-';
        reader->lenient = 1;
        put_float(node, slot, *at == 'N' ? NAN : INFINITY, negative);
        return past_word(at + negative, *at == 'N' ? "NaN" : "Infinity");
    }
    if (number.integer && (number.count > WHOLE_DIGITS || number.digits > (uint64_t)INT64_MAX + number.negative)) {
        put(node, slot, RAW, node->bytes.size);
        return keep_json(at, end, node, slot);
    }
    put_number(node, slot, &number);
    /* Only Python's own parser reads a number that overflows, as infinite. */
    reader->lenient |= number.exponent + number.count > DBL_MAX_10_EXP;
    return end;
}

/* `depth` is how many more lists and objects may be opened. A slot that is full means a repeated key. */
INLINE Text read_value(Reader *reader, Text at, Node *node, int64_t slot, int64_t depth) {
    if ((slot >= node->room && !make_room(reader->tree, node, slot)) || node->tags[slot]) return NULL;
    at = past_spaces(reader, at);
    Decimal number;
    Text end;
    if (*at == '"') {
        int lone = 0;
        put(node, slot, STRING, node->bytes.size);
        if (!(end = read_string(at, &node->bytes, &lone)) || !lone) return end;
        reader->lenient = 1;
        node->tags[slot] = RAW;
        return keep_json(at, end, node, slot);
    }
    if (*at < '[') {
        if (!(end = read_short_decimal(at, &number))) return read_any_number(reader, at, node, slot);
        put_number(node, slot, &number);
        return end;
    }
    if (*at == '{') return read_object(reader, at, node, slot, depth);
    if (*at == '[') return read_list(reader, at, node, slot, depth);
    if (!memcmp(at, "null", 4)) {
        node->tags[slot] = NOTHING;
        return at + 4;
    }
    const int truth = !memcmp(at, "true", 4), falsehood = !memcmp(at, "fals", 4) & (at[4] == 'e');
    put(node, slot, BOOLEAN, truth);
    return truth | falsehood ? at + 5 - truth : NULL;
}

static Text read_list(Reader *reader, Text at, Node *node, int64_t slot, int64_t depth) {
    Node *items = depth ? items_of(reader->tree, node) : NULL;
    if (!items) return NULL;
    put(node, slot, LIST, items->count << 32 | node->bytes.size);
    Text from = at;
    if (*(at = past_spaces(reader, at + 1)) != ']') {
        for (;; at++) {
            if (!(at = read_value(reader, at, items, items->count++, depth - 1))) return NULL;
            if (*(at = past_spaces(reader, at)) != ',') break;
        }
        if (*at != ']') return NULL;
    }
    return node->listed ? at + 1 : keep_json(from, at + 1, node, slot);
}

INLINE int is_as_guessed(Text at, const Guess *guess) {
    for (int64_t done = 0;; done += STRIDE) {
        const int same = first_marked(stride_at(at + done) != stride_at(guess->lead + done));
        if (done + same >= guess->size) return guess->size > 0;
        if (same < STRIDE) return 0;
    }
}

/* From the opening quote to the value. `from` is where the value before it ended, or else the object's brace. */
static Text read_key(Reader *reader, Text from, Text at, Node *parent, Guess *guess) {
    int lone = 0;
    reader->key.size = 0;
    if (*at != '"' || !(at = read_string(at, &reader->key, &lone)) || lone) return NULL;
    if (*(at = past_spaces(reader, at)) != ':') return NULL;
    at = past_spaces(reader, at + 1);
    guess->node = member_of(reader->tree, parent, reader->key.data, reader->key.size);
    guess->size = guess->node && at - from <= MOST_LEAD ? at - from : 0;
    memcpy(guess->lead, from, MOST_LEAD);
    return guess->node ? at : NULL;
}

static Text read_object(Reader *reader, Text at, Node *node, int64_t slot, int64_t depth) {
    if (!depth) return NULL;
    node->tags[slot] = OBJECT;
    for (Guess *guess = &node->first; at; guess = &guess->node->next) {
        if (is_as_guessed(at, guess)) {
            at += guess->size;
        } else {
            const int first = guess == &node->first;
            Text mark = past_spaces(reader, at + first);
            if (*mark == '}') return mark + 1;
            if (!first && *mark++ != ',') return NULL;
            if (!(at = read_key(reader, at, past_spaces(reader, mark), node, guess))) return NULL;
        }
        at = read_value(reader, at, guess->node, slot, depth - 1);
    }
    return NULL;
}

static int is_ascii(Text at, Text end) {
    unsigned char seen = 0;
    while (at < end) seen |= *at++;
    return seen < 0x80;
}

/* With the white space around it. Before its own parser, Python would have chardet choose the record's encoding. */
INLINE Text read_record(Reader *reader, Text from, int64_t most_bytes, int64_t depth) {
    Node *root = reader->tree->nodes[0];
    Text at = past_spaces(reader, from);
    reader->lenient = 0;
    if (*at != '{' || (root->count >= root->room && !make_room(reader->tree, root, root->count))) return NULL;
    if (!(at = read_object(reader, at, root, root->count, depth))) return NULL;
    at = past_spaces(reader, at);
    return at - from <= most_bytes && (!reader->lenient || is_ascii(from, at)) ? at : NULL;
}

/* Adds lines from the byte `*place` of the text on, and passes blank ones. `*place` is left at the first that is
 * declined, or at `size`. */
int read_lines(Tree *tree, Text text, int64_t size, int64_t most_bytes, int64_t depth, int64_t *place) {
    Reader reader = {.tree = tree, .spaces = BLANKS};
    Text line = text + *place;
    for (Text at, end = text + size;; line = at + 1, tree->nodes[0]->count++) {
        while (line < end && is_among(*line, BLANKS | BREAKS)) line++;
        if (line == end) break;
        const int64_t nodes = tree->count, records = tree->nodes[0]->count;
        if (records >= tree->nodes[0]->room && line > text) tree->expected = records * size / (line - text);
        if (!(at = read_record(&reader, line, most_bytes, depth)) || !is_among(*at, BREAKS)) {
            take_back(tree, nodes);
            break;
        }
    }
    *place = line - text;
    free(reader.key.data);
    return DONE;
}

/* Adds messages from number `*place` on, which is left at the first that is declined, or at `count`. Message n starts at
 * `starts[n]`, and a zero byte lies between it and the next start. */
int read_messages(Tree *tree, Text text, const int64_t *starts, int64_t count, int64_t most_bytes, int64_t depth,
                  int64_t *place) {
    Reader reader = {.tree = tree, .spaces = BLANKS | BREAKS};
    tree->expected = count;
    for (; *place < count; ++*place, tree->nodes[0]->count++) {
        const int64_t nodes = tree->count;
        if (read_record(&reader, text + starts[*place], most_bytes, depth) != text + starts[*place + 1] - 1) {
            take_back(tree, nodes);
            break;
        }
    }
    free(reader.key.data);
    return DONE;
}
