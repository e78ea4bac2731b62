/* An unpack_pair_fn for the types with a codebook. A vector holds a byte for each of 64 entries. */
#pragma once

#include "device/cpu/x86/avx512/by_pair/vectors.h"
#include "format/codebooks.h"

/* A stored n means 2n + 1. `doubled` has the `count` bits of n from bit 1 of each int16 on. */
INLINE vec_u32 odd_scales(vec_u32 doubled, int count)
{
    return (doubled & 0x10001 * ((2 << count) - 2)) | 0x10001;
}

/* Pairs of ranks from `planes`, with their two signs above them, pick from the tables of the first and the second. */
INLINE void decode_ranks(const vec_u32 planes[2], vec_u32 signs, const vec_u32 tables[2], vec_u32 codes[GROUP_WORDS])
{
    EACH (k, 4) {
        const vec_u32 choices = (vec_u32)_mm512_ternarylogic_epi32(
            _mm512_set1_epi8(0x0f), (__m512i)(planes[k / 2] >> k % 2 * 4), (__m512i)move_bits(signs, 2 * k, 4), 0xca);
        EACH (i, 2)
            codes[2 * k + i] = permute_bytes(tables[i], choices);
    }
}

INLINE void decode_iq2(const uint64_t *table, int entries, vec_u32 low, vec_u32 high, vec_u32 signs,
                       vec_u32 codes[GROUP_WORDS])
{
    vec_u32 planes[2], tables[2];
    EACH (i, 2) {
        const vec_u8 rank = BYTE_NUMBERS >> 2 * i & 3, negative = (vec_u8)((BYTE_NUMBERS & (uint8_t)(16 << i)) != 0);
        const vec_u8 magnitude = 8 + rank * 17 + (rank >> 1);
        tables[i] = (vec_u32)((magnitude ^ negative) - negative + GRID_BIAS);
    }
    look_up_planes(table, entries, low, high, planes);
    decode_ranks(planes, signs, tables, codes);
}

/* IQ2_XS and IQ2_S have a nibble for each half. */
INLINE vec_u32 nibble_sub_scales(struct row_pair pair, size_t offset)
{
    return odd_scales(bits_from(pair, offset, BYTE_NUMBERS * 2 - 1), 4);
}

INLINE void unpack_iq2_s(struct row_pair pair, struct pair_span *out)
{
    decode_iq2(iq2_s_planes, COUNT_OF(iq2_s_grid), load_halves(pair, offsetof(struct block_iq2_s, indices)),
               bits_from(pair, offsetof(struct block_iq2_s, high_bits), BYTE_NUMBERS * 2),
               load_halves(pair, offsetof(struct block_iq2_s, signs)), out->codes);
    set_scales(pair, nibble_sub_scales(pair, offsetof(struct block_iq2_s, sub_scales)), out);
}

/* Of 64 bytes of each row, those at `places` of the first and of the second. */
INLINE vec_u32 pick_from_rows(struct row_pair pair, size_t offset, vec_u8 places)
{
    return (vec_u32)_mm512_permutex2var_epi8(_mm512_loadu_si512(pair.rows[0] + offset), (__m512i)places,
                                             _mm512_loadu_si512(pair.rows[1] + offset));
}

INLINE vec_u32 alternate_words(struct row_pair pair, size_t offset, int first)
{
    return permute_words((vec_u32)load_floats(pair.rows[0] + offset), (vec_u32)load_floats(pair.rows[1] + offset),
                         LANE_NUMBERS * 2 + first);
}

/* Seven signs from bit `first` of each byte, and an eighth that makes the count of negatives even. */
INLINE vec_u32 complete_signs(vec_u32 bytes, int first)
{
    return map_bits(bytes, 0x010204081020407fULL << first);
}

INLINE void unpack_iq2_xs(struct row_pair pair, struct pair_span *out)
{
    const size_t entries = offsetof(struct block_iq2_xs, entries);
    const vec_u32 rest = pick_from_rows(pair, entries, BYTE_NUMBERS * 2 + 1);
    decode_iq2(iq2_xs_planes, COUNT_OF(iq2_xs_grid), pick_from_rows(pair, entries, BYTE_NUMBERS * 2), rest,
               complete_signs(rest, 1), out->codes);
    set_scales(pair, nibble_sub_scales(pair, offsetof(struct block_iq2_xs, sub_scales)), out);
}

/* IQ2_XXS and IQ3_XXS have a word for each group: 4 x 7 signs, then a sub-scale. */
INLINE vec_u32 top_sub_scales(vec_u32 packed)
{
    return odd_scales(bytes_from_bits(packed, 27, 0), 4);
}

INLINE void unpack_iq2_xxs(struct row_pair pair, struct pair_span *out)
{
    const size_t groups = offsetof(struct block_iq2_xxs, groups);
    const vec_u32 packed = alternate_words(pair, groups, 1);
    decode_iq2(iq2_xxs_planes, COUNT_OF(iq2_xxs_grid), alternate_words(pair, groups, 0), splat(0),
               complete_signs(bytes_from_bits(packed, 0, 7), 0), out->codes);
    set_scales(pair, top_sub_scales(packed), out);
}

/* Makes half h of each group. A byte of a plane has two ranks of three bits, and room for a sign above each. */
INLINE void decode_iq3(const uint64_t *table, int entries, vec_u32 low, vec_u32 high, vec_u32 signs, int h,
                       vec_u32 codes[GROUP_WORDS])
{
    const bool is_xxs = entries == COUNT_OF(iq3_xxs_grid);
    const vec_u8 rank = BYTE_NUMBERS & 7, negative = (vec_u8)((BYTE_NUMBERS & 8) != 0);
    const vec_u8 magnitude = is_xxs ? rank * 8 + 4 + ((vec_u8)(rank == 7) & 2) : rank * 2 + 1;
    const vec_u32 levels = (vec_u32)((magnitude ^ negative) - negative + (uint8_t)(is_xxs ? GRID_BIAS : IQ3_S_BIAS));
    vec_u32 planes[2];
    look_up_planes(table, entries, low, high, planes);
    EACH (p, 2) {
        const vec_u32 choices = planes[p] | map_bits(bytes_from_bits(signs, 16 * h, 4), 0x0000000100000002ULL << 2 * p);
        EACH (i, 2)
            codes[4 * h + 2 * p + i] = permute_bytes(levels, choices >> 4 * i);
    }
}

INLINE void unpack_iq3_xxs(struct row_pair pair, struct pair_span *out)
{
    const vec_u32 packed = load_halves(pair, offsetof(struct block_iq3_xxs, signs));
    const vec_u32 signs = complete_signs(bytes_from_bits(packed, 0, 7), 0);
    EACH (h, 2)
        decode_iq3(iq3_xxs_planes, COUNT_OF(iq3_xxs_grid),
                   alternate_words(pair, offsetof(struct block_iq3_xxs, indices), h), splat(0), signs, h, out->codes);
    set_scales(pair, top_sub_scales(packed), out);
}

INLINE void unpack_iq3_s(struct row_pair pair, struct pair_span *out)
{
    const vec_u8 groups = BYTE_NUMBERS >> 2 & 7;
    const vec_u32 signs = load_halves(pair, offsetof(struct block_iq3_s, signs));
    EACH (h, 2)
        decode_iq3(iq3_s_planes, COUNT_OF(iq3_s_grid), alternate_words(pair, offsetof(struct block_iq3_s, indices), h),
                   bits_from(pair, offsetof(struct block_iq3_s, high_bits),
                             groups * 8 + (BYTE_NUMBERS & 3) + (uint8_t)(4 * h)),
                   signs, h, out->codes);
    const vec_u32 doubled = bits_from(pair, sizeof(struct block_iq3_s) - 8, groups * 4 + 31); /* the last four bytes */
    set_scales(pair, odd_scales(doubled, 4), out);
}

/* The codes 8T +- 1. Bit 4 of a byte of `minus` says which. */
INLINE void decode_iq1(vec_u32 low, vec_u32 high, vec_u32 minus, vec_u32 codes[GROUP_WORDS])
{
    vec_u32 planes[2];
    look_up_planes(iq1_planes, COUNT_OF(iq1_grid), low, high, planes);
    EACH (v, GROUP_WORDS) {
        const vec_u32 levels = (vec_u32)((BYTE_NUMBERS >> v % 2 * 2 & 3) * 8 + (~BYTE_NUMBERS >> 3 & 2));
        const vec_u32 choices = (vec_u32)_mm512_ternarylogic_epi32(
            _mm512_set1_epi8(0x0f), (__m512i)(planes[v / 4] >> v % 4 / 2 * 4), (__m512i)minus, 0xca);
        codes[v] = permute_bytes(levels, choices);
    }
}

INLINE vec_u32 load_group_shorts(struct row_pair pair, size_t offset)
{
    return (vec_u32)_mm512_cvtepu16_epi32(load_sixteens(pair, offset));
}

INLINE void unpack_iq1_s(struct row_pair pair, struct pair_span *out)
{
    const vec_u32 packed = load_group_shorts(pair, offsetof(struct block_iq1_s, groups));
    decode_iq1(load_halves(pair, offsetof(struct block_iq1_s, indices)), bytes_from_bits(packed, 0, 3),
               bytes_from_bits(packed, 11, 0), out->codes);
    set_scales(pair, odd_scales(bytes_from_bits(packed, 11, 0), 3), out);
}

INLINE void unpack_iq1_m(struct row_pair pair, struct pair_span *out)
{
    const vec_u32 high = bytes_from_bits(load_group_shorts(pair, offsetof(struct block_iq1_m, high_bits)), 0, 4);
    const vec_u8 halves = BYTE_NUMBERS >> 1 & 15;
    const vec_u32 doubled =
        bits_from(pair, offsetof(struct block_iq1_m, sub_scales), (halves >> 2) * 16 + (halves & 3) * 3 - 1);
    decode_iq1(load_halves(pair, offsetof(struct block_iq1_m, indices)), high, high << 1, out->codes);
    out->sub_scales = odd_scales(doubled, 3);
    EACH (h, 2)
        out->scales[h] = iq1_m_scale_bits((const void *)pair.rows[h]);
}
