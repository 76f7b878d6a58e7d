/* Hashes of text and numbers. `schema/fingerprints.py` is the same in NumPy. */

#include "vector.h"

static const uint64_t ODD = 0x9E3779B97F4A7C15;

INLINE uint64_t scrambled(uint64_t word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

/* The next eight bytes with the first as the lowest, or as many as are `left`. */
INLINE uint64_t word_at(const uint8_t *bytes, int64_t left) {
    uint64_t word = 0;
    if (left >= 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        memcpy(&word, bytes, 8);
    else
        for (int64_t at = 0; at < fewer(left, 8); at++) word |= (uint64_t)bytes[at] << 8 * at;
    return word;
}

int hash_text(const uint8_t *content, const int64_t *edges, int64_t rows, uint64_t *hashes) {
    const int64_t size = edges[rows];
    for (int64_t row = 0; row < rows; row++) {
        int64_t at = edges[row], end = edges[row + 1];
        uint64_t sum = 0, salt = ODD;
        for (; end - at >= 8; at += 8, salt += ODD) sum += scrambled(word_at(content + at, 8) + salt);
        uint64_t stop = (uint64_t)1 << 8 * (end - at);
        hashes[row] = sum + scrambled(((word_at(content + at, size - at) & (stop - 1)) | stop) + salt);
    }
    return DONE;
}

/* Takes a column of numbers into the hashes of its records. `absent` is read only if it has `gaps`. */
int hash_numbers(const void *values, int64_t single, const uint8_t *absent, int64_t gaps, int64_t rows,
                 uint64_t *restrict hashes) {
    for (int64_t row = 0; row < rows; row++) {
        uint64_t word;
        /* Adding zero makes the two zeros one. */
        if (single) {
            float value = ((const float *)values)[row] + 0.0f;
            uint32_t bits;
            memcpy(&bits, &value, sizeof bits);
            word = bits;
        } else {
            double value = ((const double *)values)[row] + 0.0;
            memcpy(&word, &value, sizeof word);
            word ^= word >> 32;
        }
        hashes[row] = hashes[row] * ODD + (gaps && absent[row] ? ODD : word);
    }
    return DONE;
}
