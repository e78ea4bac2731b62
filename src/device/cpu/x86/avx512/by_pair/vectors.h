/* The vectors of this folder hold one span of two rows: lanes 0 to 7 have the groups of the first row, and lanes 8 to
 * 15 those of the second. */
#pragma once

#include "base/numbers.h"
#include "device/cpu/simd/traits.h"

/* Where rows end in half a span, two such halves make one: its bytes from `split` on lie in `other_rows`. Only the
 * types with a scale for each group have such rows. */
struct row_pair {
    const uint8_t *rows[2], *other_rows[2];
    int split; /* 0 for a whole span */
};

/* A type fills in only the fields that it has. */
struct pair_span {
    vec_u32 codes[GROUP_WORDS];     /* plus the type's bias, in its value_order */
    vec_u32 sub_scales, sub_minima; /* an int16 for each half of a group */
    vec_f32 group_scales;
    uint16_t scales[2], minima[2]; /* f16, of the span in each row */
};

typedef void unpack_pair_fn(struct row_pair pair, struct pair_span *out);

#define BYTE_NUMBERS ((vec_u8)(LANE_NUMBERS * EACH_BYTE(4) + 0x03020100))
#define LANE_NUMBERS ((vec_u32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})

/* The lowest six bits of each index pick a byte of the table. */
INLINE vec_u32 permute_bytes(vec_u32 table, vec_u32 indices)
{
    return (vec_u32)_mm512_permutexvar_epi8((__m512i)indices, (__m512i)table);
}

/* Indices from 16 on pick from `second`. */
INLINE vec_u32 permute_words(vec_u32 first, vec_u32 second, vec_u32 indices)
{
    return (vec_u32)_mm512_permutex2var_epi32((__m512i)first, (__m512i)indices, (__m512i)second);
}

/* 16 bytes of each row. */
INLINE __m256i load_sixteens(struct row_pair pair, size_t offset)
{
    return _mm256_loadu2_m128i((const void *)(pair.rows[1] + offset), (const void *)(pair.rows[0] + offset));
}

/* 32 bytes of each row. */
INLINE vec_u32 load_halves(struct row_pair pair, size_t offset)
{
    return (vec_u32)_mm512_inserti64x4(
        _mm512_castsi256_si512(_mm256_loadu_si256((const void *)(pair.rows[0] + offset))),
        _mm256_loadu_si256((const void *)(pair.rows[1] + offset)), 1);
}

/* Each byte of a row's half gets the 8 bits from bit places[byte] on, of the row's 64 at `offset`. */
INLINE vec_u32 bits_from(struct row_pair pair, size_t offset, vec_u8 places)
{
    const __m512i first = _mm512_set1_epi64((long long)load_u64(pair.rows[0] + offset));
    const __m512i both = _mm512_mask_set1_epi64(first, 0xf0, (long long)load_u64(pair.rows[1] + offset));
    return (vec_u32)_mm512_multishift_epi64_epi8((__m512i)places, both);
}

/* For the blocks that begin with their scale. */
INLINE void set_scales(struct row_pair pair, vec_u32 sub_scales, struct pair_span *out)
{
    out->sub_scales = sub_scales;
    EACH (h, 2)
        out->scales[h] = load_u16(pair.rows[h]);
}
