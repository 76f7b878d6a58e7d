/* A string in JSON's grammar, as UTF-8. */

#pragma once

#include "decimal.h"

/* Text is looked at this many bytes at a time. */
enum { STRIDE = 16 };

typedef signed char stride __attribute__((vector_size(STRIDE)));

typedef struct {
    unsigned char *data;
    int64_t size, room;
} Bytes;

INLINE stride stride_at(const void *at) {
    stride bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes;
}

/* A bit for each byte of a comparison's result, the first of them lowest. */
INLINE uint32_t bits_of(stride marks) {
#if LANES > 4
    return _mm_movemask_epi8((__m128i)marks);
#else
    const uint64_t ones = 0x0101010101010101, gather = 0x0102040810204080;
    return (word_at((Text)&marks) & ones) * gather >> 56 | (word_at((Text)&marks + 8) & ones) * gather >> 56 << 8;
#endif
}

/* STRIDE if none is marked. */
INLINE int first_marked(stride marks) { return __builtin_ctz(bits_of(marks) | 1 << STRIDE); }

static int widen(Bytes *bytes, int64_t more) {
    const int64_t room = 2 * (bytes->size + more);
    unsigned char *data = room <= INT32_MAX ? realloc(bytes->data, room) : NULL;
    if (data) *bytes = (Bytes){data, bytes->size, room};
    return data != NULL;
}

/* False if there is no memory, or Arrow's offsets could not count the bytes. */
INLINE int reserve(Bytes *bytes, int64_t more) { return bytes->size + more <= bytes->room || widen(bytes, more); }

INLINE Text past_word(Text at, const char *word) {
    while (*word)
        if (*at++ != *word++) return NULL;
    return at;
}

/* Four digits. Which of them are letters cannot be foreseen, so this does not branch on it. */
INLINE Text read_hex(Text at, uint32_t *unit) {
    int valid = 1;
    *unit = 0;
    for (int place = 0; place < 4; place++) {
        valid &= is_digit(at[place]) | ((unsigned char)((at[place] | 0x20) - 'a') < 6);
        *unit = *unit << 4 | ((at[place] & 15) + 9 * (at[place] >> 6));
    }
    return valid ? at + 4 : NULL;
}

/* From after a backslash. A surrogate is joined with its partner, if it has one. */
static Text read_escape(Text at, uint32_t *point) {
    static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
    if (*at != 'u') {
        const char *found = memchr(written, *at, sizeof written - 1);
        *point = found ? meant[found - written] : 0;
        return found ? at + 1 : NULL;
    }
    if (!(at = read_hex(at + 1, point)) || *point >> 10 != 0xD800 >> 10) return at;
    uint32_t low;
    Text after = past_word(at, "\\u");
    if (!after || !(after = read_hex(after, &low)) || low >> 10 != 0xDC00 >> 10) return at;
    *point = 0x10000 + ((*point & 0x3FF) << 10 | (low & 0x3FF));
    return after;
}

static int write_utf8(unsigned char *into, uint32_t point) {
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    const int size = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *into++ = leads[size - 1] | point >> 6 * (size - 1);
    for (int more = size - 1; more--;) *into++ = 0x80 | (point >> 6 * more & 0x3F);
    return size;
}

/* The size of a letter beyond ASCII, or 0 unless it is well-formed by table 3-7 of the Unicode Standard. */
INLINE int letter_size(Text at) {
    const unsigned char lead = at[0], second = at[1];
    if (lead < 0xC2 || lead > 0xF4 || second >> 6 != 2) return 0;
    if (lead < 0xE0) return 2;
    if (at[2] >> 6 != 2 || (lead == 0xE0 && second < 0xA0) || (lead == 0xED && second > 0x9F)) return 0;
    if (lead < 0xF0) return 3;
    return at[3] >> 6 != 2 || (lead == 0xF0 && second < 0x90) || (lead == 0xF4 && second > 0x8F) ? 0 : 4;
}

/* Escapes and letters beyond ASCII, until they have made a stride of bytes. There is room for two. */
static Text read_special(Text at, Bytes *into, int *lone) {
    unsigned char *const first = into->data + into->size, *to = first;
    for (int size; to - first < STRIDE; to += size) {
        uint32_t point;
        if (*at == '\\') {
            if (!(at = read_escape(at + 1, &point))) return NULL;
            *lone |= point >> 11 == 0xD800 >> 11;
            size = write_utf8(to, point);
        } else if ((size = letter_size(at))) {
            memcpy(to, at, 4);
            at += size;
        } else {
            break;
        }
    }
    into->size += to - first;
    return to > first ? at : NULL;
}

/* From the opening quote, to the end of `into`. `lone` is set by half a surrogate pair, which UTF-8 cannot hold. */
INLINE Text read_string(Text at, Bytes *into, int *lone) {
    for (at++; at && reserve(into, 3 * STRIDE);) {
        const stride bytes = stride_at(at);
        /* The bytes are signed, so those beyond ASCII are less than a space too. */
        const int plain = first_marked((bytes == '"') | (bytes == '\\') | (bytes < ' '));
        const int64_t size = into->size;
        memcpy(into->data + size, &bytes, STRIDE);
        into->size = size + plain;
        if (*(at += plain) == '"') return at + 1;
        if (plain < STRIDE) at = read_special(at, into, lone);
    }
    return NULL;
}
