/* Times as services write them. Arrow's cast and `schema/dates.py` read them too, and every other form. */

#include "vector.h"

/* As `text.py` has them. */
enum { UNREAD, ZONED, WALL };

/* The lengths of 2024-03-11T09, of 2024-03-11T09:00:00, and of +01:00. */
enum { TO_HOUR = 13, TO_SECOND = 19, OFFSET = 6, MOST_DECIMALS = 9 };

INLINE int is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

/* The number that two digits spell, or -1 if they spell none up to `most`. */
INLINE int two(const uint8_t *text, int most) {
    int number = (text[0] - '0') * 10 + text[1] - '0';
    return is_digit(text[0]) && is_digit(text[1]) && number <= most ? number : -1;
}

/* Finds the hours since 1970, by `days_from_civil` of Hinnant's "chrono-Compatible Low-Level Date Algorithms". */
static int read_hour(const uint8_t *text, int64_t *hours) {
    static const int LENGTHS[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int century = two(text, 99), year = two(text + 2, 99), month = two(text + 5, 12), day = two(text + 8, 31);
    int hour = two(text + 11, 23);
    if (century < 1 || year < 0 || month < 1 || day < 1 || hour < 0) return 0;
    if (text[4] != '-' || text[7] != '-' || (text[10] != 'T' && text[10] != ' ')) return 0;
    int leap = (year ? year : century) % 4 == 0;
    if (day > LENGTHS[month - 1] + (month == 2 && leap)) return 0;
    /* These years begin in March, and 719,468 days lie between the first of them and 1970. */
    int64_t years = century * 100 + year - (month < 3), within = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    *hours = (years * 365 + years / 4 - years / 100 + years / 400 + within - 719468) * 24 + hour;
    return 1;
}

/* Finds the microseconds from the start of the hour in UTC, or on the wall clock, and returns which. */
INLINE int read_rest(const uint8_t *text, int64_t length, int64_t *micros) {
    static const int64_t SCALES[] = {1000000, 100000, 10000, 1000, 100, 10, 1};
    int minute = two(text + 14, 59), second = two(text + 17, 59);
    if (minute < 0 || second < 0 || text[13] != ':' || text[16] != ':') return UNREAD;
    int64_t at = TO_SECOND, fraction = 0, decimals = 0;
    if (at < length && text[at] == '.') {
        for (at++; at < length && is_digit(text[at]); at++, decimals++)
            if (decimals < 6) fraction = fraction * 10 + text[at] - '0';
        if (!decimals || decimals > MOST_DECIMALS) return UNREAD;
    }
    *micros = (minute * 60 + second) * SCALES[0] + fraction * SCALES[fewer(decimals, 6)];
    if (at == length) return WALL;
    if (at + 1 == length && text[at] == 'Z') return ZONED;
    if (at + OFFSET != length || (text[at] != '+' && text[at] != '-') || text[at + 3] != ':') return UNREAD;
    int hours = two(text + at + 1, 14), minutes = two(text + at + 4, 59);
    *micros += (text[at] == '-' ? 60 : -60) * (hours * 60 + minutes) * SCALES[0];
    return hours < 0 || minutes < 0 ? UNREAD : ZONED;
}

int read_times(const uint8_t *content, const int64_t *edges, int64_t rows, int64_t *restrict times,
               uint8_t *restrict forms) {
    /* Most records share their hour with the one before. */
    const uint8_t *known = NULL;
    int64_t hours = 0;
    for (int64_t row = 0; row < rows; row++) {
        const uint8_t *text = content + edges[row];
        int64_t length = edges[row + 1] - edges[row], micros = 0;
        int form = UNREAD;
        if (length >= TO_SECOND && ((known && !memcmp(text, known, TO_HOUR)) || read_hour(text, &hours))) {
            known = text;
            form = read_rest(text, length, &micros);
        }
        forms[row] = (uint8_t)form;
        times[row] = form == UNREAD ? 0 : hours * 3600 * 1000000 + micros;
    }
    return DONE;
}
