/* The vectors of this folder hold one span of two rows: lanes 0 to 7 have the groups of the first row, and lanes 8 to
 * 15 those of the second. */
#pragma once

#include "base/numbers.h"
#include "device/cpu/simd/traits.h"

struct row_pair {
    const uint8_t *rows[2];
    int bytes; /* that each has of this span */
};

/* A type fills in only the fields that it has. */
struct pair_span {
    words codes[GROUP_WORDS]; /* plus the type's bias, in its value_order */
    words sub_scales;         /* an int16 for each half of a group */
    floats group_scales;
    uint16_t scales[2]; /* f16, of the span in each row */
};

typedef void unpack_pair_fn(struct row_pair pair, struct pair_span *out);

#define BYTE_NUMBERS ((octets)(LANE_NUMBERS * EACH_BYTE(4) + 0x03020100))
#define LANE_NUMBERS ((words){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})

/* The lowest six bits of each index pick a byte of the table. */
INLINE words permute_bytes(words table, words indices)
{
    return (words)_mm512_permutexvar_epi8((__m512i)indices, (__m512i)table);
}

/* Indices from 16 on pick from `second`. */
INLINE words permute_words(words first, words second, words indices)
{
    return (words)_mm512_permutex2var_epi32((__m512i)first, (__m512i)indices, (__m512i)second);
}
