/* Lines of flat JSON objects with known keys, as columns. It gives up at anything else, and a full parser takes over.
 *
 * No step passes a line break or looks more than seven bytes ahead. The text ends with one, and seven more bytes can be
 * read, which keeps every read in bounds. A step returns where it stopped, or NULL to give up.
 */

#include "decimal.h"

/* As `objects.py` numbers them. */
enum { NUMBER, INTEGER, STRING, BOOLEAN, NOTHING };

/* Where the C library has to read more of the numbers than this, a full parser is quicker. */
enum { SLOW_FREELY = 64, BYTES_A_SLOW = 512 };

/* Key n is names[bounds[n]] up to names[bounds[n + 1]], with its closing quote. They are sorted, and
 * seven more bytes can be read. */
typedef struct {
    Text names;
    const int64_t *bounds;
    int64_t count;
} Keys;

/* The strings of all columns, end to end. None is longer than it was in the text. */
typedef struct {
    unsigned char *bytes;
    int32_t *bounds;
    int64_t count;
} Strings;

INLINE Text past_spaces(Text at) {
    while (*at == ' ' || *at == '\t') at++;
    return at;
}

INLINE Text past_word(Text at, const char *word) {
    while (*word)
        if (*at++ != *word++) return NULL;
    return at;
}

/* Zero if the key stands at `at`, and else the side on which the text sorts. No key holds a line break. */
INLINE int against_key(Text at, const Keys *keys, int64_t key) {
    for (Text name = keys->names + keys->bounds[key], end = keys->names + keys->bounds[key + 1]; name < end;)
        if (*at++ != *name++) return at[-1] - name[-1];
    return 0;
}

INLINE int is_key(Text at, const Keys *keys, int64_t key) {
    Text name = keys->names + keys->bounds[key];
    int64_t left = keys->bounds[key + 1] - keys->bounds[key];
    for (; left > 8; left -= 8, at += 8, name += 8)
        if (word_at(at) != word_at(name)) return 0;
    return !((word_at(at) ^ word_at(name)) << (64 - 8 * left));
}

static int64_t find_key(Text at, const Keys *keys) {
    for (int64_t low = 0, high = keys->count; low < high;) {
        int64_t middle = (low + high) / 2;
        int side = against_key(at, keys, middle);
        if (!side) return middle;
        if (side < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

static Text read_hex(Text at, uint32_t *unit) {
    *unit = 0;
    for (Text end = at + 4; at < end; at++) {
        unsigned char letter = (*at | 0x20) - 'a';
        if (!is_digit(*at) && letter >= 6) return NULL;
        *unit = *unit << 4 | (is_digit(*at) ? *at - '0' : letter + 10);
    }
    return at;
}

/* From after a backslash. A surrogate has to come with its partner. */
static Text read_escape(Text at, uint32_t *point) {
    static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
    const char *found = memchr(written, *at, sizeof written - 1);
    if (found) {
        *point = meant[found - written];
        return at + 1;
    }
    if (*at != 'u' || !(at = read_hex(at + 1, point))) return NULL;
    if (*point >> 11 != 0xD800 >> 11) return at;
    uint32_t low;
    if (*point >= 0xDC00 || !(at = past_word(at, "\\u")) || !(at = read_hex(at, &low))) return NULL;
    *point = 0x10000 + ((*point & 0x3FF) << 10 | (low & 0x3FF));
    return low >> 10 == 0xDC00 >> 10 ? at : NULL;
}

static unsigned char *write_utf8(unsigned char *into, uint32_t point) {
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *into++ = leads[more] | point >> 6 * more;
    while (more--) *into++ = 0x80 | (point >> 6 * more & 0x3F);
    return into;
}

/* Whether the bytes are valid UTF-8 is left to the caller. */
INLINE Text read_string(Text at, Strings *strings) {
    unsigned char *into = strings->bytes + strings->bounds[strings->count];
    if (*at++ != '"') return NULL;
    while (*at != '"') {
        uint32_t point;
        if (*at < ' ') return NULL;
        if (*at != '\\')
            *into++ = *at++;
        else if ((at = read_escape(at + 1, &point)))
            into = write_utf8(into, point);
        else
            return NULL;
    }
    strings->bounds[++strings->count] = (int32_t)(into - strings->bytes);
    return at + 1;
}

/* The cell gets the bits of a double, an integer, a string's number, or 0 or 1. */
INLINE Text read_value(Text at, int64_t kind, int64_t *cell, Strings *strings, int64_t *slow) {
    Decimal number;
    switch (kind) {
    case NUMBER: {
        if (!(at = read_decimal(at, &number))) return NULL;
        /* Parsers differ on the sign of "-0". */
        if (number.integer && !number.count && number.negative) return NULL;
        double size = size_of(&number, slow);
        uint64_t bits;
        memcpy(&bits, &size, sizeof size);
        *cell = (int64_t)(bits | (uint64_t)number.negative << 63);
        return isinf(size) ? NULL : at;
    }
    case INTEGER:
        if (!(at = read_decimal(at, &number)) || !number.integer || number.count > WHOLE_DIGITS) return NULL;
        *cell = (int64_t)(number.negative ? -number.digits : number.digits);
        return number.digits <= (uint64_t)INT64_MAX + number.negative ? at : NULL;
    case STRING: *cell = strings->count; return read_string(at, strings);
    case BOOLEAN: *cell = *at == 't'; return past_word(at, *cell ? "true" : "false");
    default: return NULL;
    }
}

typedef struct {
    /* The key that followed this one last time, and so is tried first. */
    int64_t next;
    /* Counting from 1. */
    int64_t last_row;
} Seen;

/* `cells` and `present` have a row of `step` entries for each key, and `seen` has one more entry, for the start. */
INLINE Text read_object(Text at, const Keys *keys, const int64_t *kinds, Seen *seen, int64_t row, int64_t step,
                        int64_t *cells, uint8_t *present, Strings *strings, int64_t *slow) {
    if (*at++ != '{') return NULL;
    if (*(at = past_spaces(at)) == '}') return at + 1;
    for (int64_t before = keys->count, key;; before = key) {
        if (*at++ != '"') return NULL;
        if (!is_key(at, keys, key = seen[before].next)) {
            if ((key = find_key(at, keys)) < 0) return NULL;
            seen[before].next = key;
        }
        if (seen[key].last_row > row) return NULL;
        seen[key].last_row = row + 1;
        if (*(at = past_spaces(at + keys->bounds[key + 1] - keys->bounds[key])) != ':') return NULL;
        at = past_spaces(at + 1);
        int null = *at == 'n';
        present[key * step + row] = !null;
        at = null ? past_word(at, "null") : read_value(at, kinds[key], cells + key * step + row, strings, slow);
        if (!at) return NULL;
        if (*(at = past_spaces(at)) != ',') return *at == '}' ? at + 1 : NULL;
        at = past_spaces(at + 1);
    }
}

/* `found` gets the number of strings, or -1 unless the text is `rows` such lines of at most `most_bytes` each. */
int read_objects(Text text, int64_t size, int64_t rows, int64_t most_bytes, Text names, const int64_t *name_bounds,
                 const int64_t *kinds, int64_t key_count, int64_t step, int64_t *cells, uint8_t *present,
                 unsigned char *string_bytes, int32_t *string_bounds, int64_t *found) {
    const Keys keys = {names, name_bounds, key_count};
    Strings strings = {string_bytes, string_bounds, 0};
    Seen *seen = allocate((key_count + 1) * sizeof *seen);
    if (!seen) return NO_MEMORY;
    Text line = text, end = text + size;
    int64_t row = 0, slow = 0;
    for (; row < rows && line < end && slow < SLOW_FREELY + (line - text) / BYTES_A_SLOW; row++) {
        Text at = read_object(line, &keys, kinds, seen, row, step, cells, present, &strings, &slow);
        if (!at || *(at += *at == '\r') != '\n' || at - line > most_bytes) break;
        line = at + 1;
    }
    free(seen);
    *found = row == rows && line == end ? strings.count : -1;
    return DONE;
}
