/* An unpack_pair_fn for the types with blocks of 18 bytes: a scale, then 16 bytes of codes. */
#pragma once

#include "device/cpu/by_pair/vectors.h"
#include "format/codebooks.h"

/* 64 bytes of row h, with zeros for those that it lacks. */
INLINE words load_bytes(struct row_pair pair, int h, int offset)
{
    if (__builtin_constant_p(pair.bytes) && offset + 64 <= pair.bytes)
        return (words)load_floats(pair.rows[h] + offset);
    return (words)_mm512_maskz_loadu_epi8(_bzhi_u64(UINT64_MAX, MAX(pair.bytes - offset, 0)), pair.rows[h] + offset);
}

/* Where the codes of four blocks begin, among the words that are loaded 2 and 8 bytes after the first one's start. */
INLINE words first_code_words(words blocks)
{
    return blocks / 2 * 9 + blocks % 2 * 19;
}

/* Lane l gets the f16 that is int16 number places[l] of its row's vector. */
INLINE floats pick_scales(words first, words second, words places)
{
    const __m512i indices =
        _mm512_castsi256_si512((__m256i) __builtin_convertvector(places + LANE_NUMBERS / 8 * 32, __v16hi));
    return _mm512_cvtph_ps(_mm512_castsi512_si256(_mm512_permutex2var_epi16((__m512i)first, indices, (__m512i)second)));
}

INLINE void unpack_q2_0(struct row_pair pair, struct pair_span *out)
{
    const words groups = LANE_NUMBERS % 8, places = first_code_words(groups / 2) + groups % 2 * 2 + LANE_NUMBERS / 8;
    __m512i rows[2];
    EACH (h, 2)
        rows[h] = (__m512i)permute_words(load_bytes(pair, h, 2), load_bytes(pair, h, 8), places);
    const words halves[2] = {(words)_mm512_shuffle_i64x2(rows[0], rows[1], 0x44),
                             (words)_mm512_shuffle_i64x2(rows[0], rows[1], 0xee)};
    EACH (v, GROUP_WORDS)
        out->codes[v] = byte_fields(halves[v / 4], v % 4 * 2, 2, 0);
    out->group_scales = pick_scales(load_bytes(pair, 0, 0), load_bytes(pair, 1, 0), groups / 2 * 9);
}

/* bytes[w] = word w of each block's codes. Returns the scales. */
INLINE floats read_nibble_blocks(struct row_pair pair, words bytes[4])
{
    const words places = first_code_words(LANE_NUMBERS % 4) + LANE_NUMBERS / 4, groups = LANE_NUMBERS % 8;
    words scales[2], rows[2][2];
    EACH (h, 2) {
        const words late = load_bytes(pair, h, 70);
        const words first = permute_words(load_bytes(pair, h, 2), load_bytes(pair, h, 8), places);
        const words second = permute_words(late, load_bytes(pair, h, 80), places + (~LANE_NUMBERS & 1));
        EACH (k, 2)
            rows[h][k] = permute_words(first, second, groups % 4 + groups / 4 * 16 + LANE_NUMBERS / 8 * 4 + 8 * k);
        scales[h] = (words)_mm512_mask_blend_epi16(0x10080402, (__m512i)load_bytes(pair, h, 0), (__m512i)late);
    }
    EACH (k, 2) {
        bytes[2 * k] = (words)_mm512_shuffle_i64x2((__m512i)rows[0][k], (__m512i)rows[1][k], 0x44);
        bytes[2 * k + 1] = (words)_mm512_shuffle_i64x2((__m512i)rows[0][k], (__m512i)rows[1][k], 0xee);
    }
    return pick_scales(scales[0], scales[1], groups % 4 * 9 + groups / 4);
}

INLINE void unpack_q4_0(struct row_pair pair, struct pair_span *out)
{
    words bytes[4];
    out->group_scales = read_nibble_blocks(pair, bytes);
    EACH (v, GROUP_WORDS)
        out->codes[v] = byte_fields(bytes[v % 4], v / 4 * 4, 4, 0);
}

INLINE void unpack_iq4_nl(struct row_pair pair, struct pair_span *out)
{
    const words levels = repeat_quad(iq4_levels) ^ EACH_BYTE(WIDE_BIAS);
    words bytes[4];
    out->group_scales = read_nibble_blocks(pair, bytes);
    EACH (v, GROUP_WORDS)
        out->codes[v] = permute_bytes(levels, bytes[v % 4] >> v / 4 * 4);
}
