/* A number in JSON's grammar, and the double that is nearest to it. */

#pragma once

#include <float.h>
#include <stdio.h>

#include "vector.h"

/* A double holds any 15 digits and ten to the 22nd, and 64 bits hold any 19 and five to the 27th. */
enum { EXACT_DIGITS = 15, EXACT_TENS = 22, WHOLE_DIGITS = 19, MOST_PLACES = 27 };
enum { MOST_DIGITS = 64, MOST_EXPONENT = 9999 };

typedef const unsigned char *Text;

/* Its size is the `count` digits from `first` on, without their point, times ten to the `exponent`. */
typedef struct {
    Text first;
    int64_t count, exponent;
    /* Those digits as one number, which has wrapped around if there are more than WHOLE_DIGITS. */
    uint64_t digits;
    int negative, integer;
} Decimal;

INLINE int is_digit(unsigned char byte) { return (unsigned char)(byte - '0') < 10; }

/* Eight bytes, the first of them lowest. */
INLINE uint64_t word_at(Text at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? word : __builtin_bswap64(word);
}

/* Eight bytes less '0', so that a digit is its own value. */
INLINE uint64_t digits_at(Text at) { return word_at(at) ^ 0x3030303030303030; }

/* The top bit of each of those that is no digit. */
INLINE uint64_t others_in(uint64_t word) {
    const uint64_t ones = 0x0101010101010101;
    return (word | ((word & 127 * ones) + (128 - 10) * ones)) & 128 * ones;
}

/* The first `count` of them as one number. */
INLINE uint32_t joined(uint64_t word, int count) {
    word = word << (32 - 4 * count) << (32 - 4 * count);
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
    return (uint32_t)(word * 10000 + (word >> 32));
}

/* The processor cannot foresee where the digits end, so this takes eight at a time and does not branch on it. */
INLINE Text read_digits(Text at, uint64_t *digits) {
    static const uint32_t tens[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    for (int count = 8; count == 8; at += count) {
        const uint64_t word = digits_at(at), others = others_in(word);
        count = others ? __builtin_ctzll(others) / 8 : 8;
        *digits = *digits * tens[count] + joined(word, count);
    }
    return at;
}

/* Most numbers fit in eight bytes with the byte that ends them, sign aside, and have no exponent. NULL for the rest. */
INLINE Text read_short_decimal(Text at, Decimal *number) {
    const int negative = *at == '-';
    uint64_t word = digits_at(at += negative), others = others_in(word);
    if (!others) return NULL;
    const int whole = __builtin_ctzll(others) / 8;
    int size = whole, places = 0;
    if (at[whole] == '.') {
        if (!(others &= others - 1)) return NULL;
        size = __builtin_ctzll(others) / 8;
        if (!(places = size - whole - 1)) return NULL;
        const uint64_t before = ((uint64_t)1 << 8 * whole) - 1;
        word = (word & before) | (word >> 8 & ~before);
    }
    if ((whole == 0) | ((*at == '0') & (whole > 1)) | ((at[size] | 0x20) == 'e')) return NULL;
    *number = (Decimal){at, whole + places, -places, joined(word, whole + places), negative, !places};
    return at + size;
}

/* Where the number ends, or NULL if there is none. Some other byte must follow, and seven more be readable. */
INLINE Text read_decimal(Text at, Decimal *number) {
    *number = (Decimal){.negative = *at == '-', .integer = 1};
    number->first = at += number->negative;
    if (!is_digit(*at)) return NULL;
    int zero = *at == '0';
    at = read_digits(at, &number->digits);
    /* A leading zero is not counted, and must stand alone. */
    if (at - number->first > 1 && zero) return NULL;
    number->first += zero;
    number->count = at - number->first;
    if (*at == '.') {
        Text fraction = at + 1;
        if ((at = read_digits(fraction, &number->digits)) == fraction) return NULL;
        number->count += at - fraction;
        number->exponent = fraction - at;
        for (; number->count > WHOLE_DIGITS && (*number->first == '.' || *number->first == '0'); number->first++)
            number->count -= *number->first == '0';
        number->integer = 0;
    }
    if ((*at | 0x20) == 'e') {
        int64_t sign = *++at == '-' ? -1 : 1, power = 0;
        at += *at == '-' || *at == '+';
        if (!is_digit(*at)) return NULL;
        for (; is_digit(*at); at++)
            if ((power = power * 10 + (*at - '0')) > MOST_EXPONENT) return NULL;
        number->exponent += sign * power;
        number->integer = 0;
    }
    return number->count <= MOST_DIGITS ? at : NULL;
}

/* The C library reads the digits without their point, since which point it expects depends on the locale. */
static double size_by_library(Text at, int64_t count, int64_t exponent) {
    char text[MOST_DIGITS + 16] = "0";
    for (int64_t place = 1; place <= count; at++)
        if (*at != '.') text[place++] = (char)*at;
    snprintf(text + 1 + count, sizeof text - 1 - count, "e%d", (int)exponent);
    return strtod(text, NULL);
}

#ifdef __SIZEOF_INT128__
static const double TENS[EXACT_TENS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                            1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
static const uint64_t FIVES[MOST_PLACES + 1] = {
    1, 5, 25, 125, 625, 3125, 15625, 78125, 390625, 1953125, 9765625, 48828125, 244140625, 1220703125, 6103515625,
    30517578125, 152587890625, 762939453125, 3814697265625, 19073486328125, 95367431640625, 476837158203125,
    2384185791015625, 11920928955078125, 59604644775390625, 298023223876953125, 1490116119384765625,
    7450580596923828125};

/* `digits` over ten to the `places`. The quotient has 63 or 64 bits, and its last says whether anything was left over,
 * so converting it rounds as the exact fraction would.
 */
INLINE double long_division(uint64_t digits, int64_t places) {
    const uint64_t fives = FIVES[places];
    int shift = 63 + __builtin_clzll(digits) - __builtin_clzll(fives);
    unsigned __int128 scaled = (unsigned __int128)digits << shift;
    uint64_t quotient = (uint64_t)(scaled / fives), power = (uint64_t)(1023 - shift - places) << 52;
    double scale;
    memcpy(&scale, &power, sizeof scale);
    return (double)(quotient | (quotient * fives != (uint64_t)scaled)) * scale;
}
#endif

/* Without its sign. It is infinite if the number is too large. */
INLINE double size_of(const Decimal *number) {
#ifdef __SIZEOF_INT128__
    const int64_t places = -number->exponent;
    if (number->count <= WHOLE_DIGITS && places >= 0) {
        /* Both sides of this division are exact, so it rounds once. */
        if (number->count <= EXACT_DIGITS && places <= EXACT_TENS)
            return (double)(int64_t)number->digits / TENS[places];
        if (number->digits && places <= MOST_PLACES) return long_division(number->digits, places);
    } else if (number->count <= EXACT_DIGITS && number->exponent <= EXACT_TENS)
        return (double)(int64_t)number->digits * TENS[number->exponent];
#endif
    return size_by_library(number->first, number->count, number->exponent);
}
