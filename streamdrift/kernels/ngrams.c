/* encoders.ngrams.Ngrams.sums */

#include "vector.h"

/* Text `row` is characters[edges[row]] up to characters[edges[row + 1]]. `sums` are (rows, 2^width_bits) and zero, and
   `rarities` get each text's mean. The multiplier comes as int64_t. */
int add_ngrams(const uint32_t *characters, const int64_t *edges, int64_t rows, const int64_t *lengths, int64_t kinds,
               uint64_t multiplier, const double *rarity, int64_t bucket_bits, int64_t width_bits, double *sums,
               double *rarities) {
    int64_t width = (int64_t)1 << width_bits;
    for (int64_t row = 0; row < rows; row++, sums += width) {
        const uint32_t *text = characters + edges[row];
        int64_t size = edges[row + 1] - edges[row], count = 0;
        double sum = 0;
        for (int64_t kind = 0; kind < kinds; kind++) {
            /* The hash rolls: a character leaves it with the power that it has reached by then. */
            int64_t length = lengths[kind];
            uint64_t hash = 0, power = 1;
            for (int64_t i = 0; i < length; i++) power *= multiplier;
            for (int64_t i = 0; i < size; i++) {
                hash = (hash + text[i] + 1) * multiplier;
                if (i + 1 < length) continue;
                int64_t bucket = hash >> (64 - bucket_bits);
                sums[bucket & (width - 1)] += rarity[bucket] * (2 * (bucket >> width_bits & 1) - 1);
                sum += rarity[bucket], count++;
                hash -= (text[i + 1 - length] + (uint64_t)1) * power;
            }
        }
        rarities[row] = count ? sum / count : 0;
    }
    return DONE;
}
