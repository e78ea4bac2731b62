/* An unpack_pair_fn for the types whose codes lie group by group. */
#pragma once

#include "device/cpu/x86/avx512/by_pair/vectors.h"
#include "format/codebooks.h"

INLINE const uint8_t *byte_at(struct row_pair pair, int h, int offset)
{
    return pair.split && offset >= pair.split ? pair.other_rows[h] + (offset - pair.split) : pair.rows[h] + offset;
}

/* 64 bytes of row h's span. */
INLINE vec_u32 load_bytes(struct row_pair pair, int h, int offset)
{
    const int early = pair.split - offset;
    if (early <= 0 || early >= 64)
        return (vec_u32)load_floats(byte_at(pair, h, offset));
    const __mmask64 is_early = (1ULL << early) - 1;
    return (vec_u32)_mm512_mask_loadu_epi8(_mm512_maskz_loadu_epi8(is_early, pair.rows[h] + offset), ~is_early,
                                           pair.other_rows[h] - early);
}

/* Where the codes of four blocks begin, among the words that are loaded 2 and 8 bytes after the first one's start. */
INLINE vec_u32 first_code_words(vec_u32 blocks)
{
    return blocks / 2 * 9 + blocks % 2 * 19;
}

/* Lane l gets the f16 that is int16 number places[l] of its row's vector. */
INLINE vec_f32 pick_scales(vec_u32 first, vec_u32 second, vec_u32 places)
{
    const __m512i indices =
        _mm512_castsi256_si512((__m256i) __builtin_convertvector(places + LANE_NUMBERS / 8 * 32, __v16hi));
    return _mm512_cvtph_ps(_mm512_castsi512_si256(_mm512_permutex2var_epi16((__m512i)first, indices, (__m512i)second)));
}

INLINE void unpack_q2_0(struct row_pair pair, struct pair_span *out)
{
    const vec_u32 groups = LANE_NUMBERS % 8, places = first_code_words(groups / 2) + groups % 2 * 2 + LANE_NUMBERS / 8;
    __m512i rows[2];
    EACH (h, 2)
        rows[h] = (__m512i)permute_words(load_bytes(pair, h, 2), load_bytes(pair, h, 8), places);
    const vec_u32 halves[2] = {(vec_u32)_mm512_shuffle_i64x2(rows[0], rows[1], 0x44),
                               (vec_u32)_mm512_shuffle_i64x2(rows[0], rows[1], 0xee)};
    EACH (v, GROUP_WORDS)
        out->codes[v] = byte_fields(halves[v / 4], v % 4 * 2, 2, 0);
    out->group_scales = pick_scales(load_bytes(pair, 0, 0), load_bytes(pair, 1, 0), groups / 2 * 9);
}

/* bytes[w] = word w of each block's codes. Returns the scales. */
INLINE vec_f32 read_nibble_blocks(struct row_pair pair, vec_u32 bytes[4])
{
    const vec_u32 places = first_code_words(LANE_NUMBERS % 4) + LANE_NUMBERS / 4, groups = LANE_NUMBERS % 8;
    vec_u32 scales[2], rows[2][2];
    EACH (h, 2) {
        const vec_u32 late = load_bytes(pair, h, 70);
        const vec_u32 first = permute_words(load_bytes(pair, h, 2), load_bytes(pair, h, 8), places);
        const vec_u32 second = permute_words(late, load_bytes(pair, h, 80), places + (~LANE_NUMBERS & 1));
        EACH (k, 2)
            rows[h][k] = permute_words(first, second, groups % 4 + groups / 4 * 16 + LANE_NUMBERS / 8 * 4 + 8 * k);
        scales[h] = (vec_u32)_mm512_mask_blend_epi16(0x10080402, (__m512i)load_bytes(pair, h, 0), (__m512i)late);
    }
    EACH (k, 2) {
        bytes[2 * k] = (vec_u32)_mm512_shuffle_i64x2((__m512i)rows[0][k], (__m512i)rows[1][k], 0x44);
        bytes[2 * k + 1] = (vec_u32)_mm512_shuffle_i64x2((__m512i)rows[0][k], (__m512i)rows[1][k], 0xee);
    }
    return pick_scales(scales[0], scales[1], groups % 4 * 9 + groups / 4);
}

INLINE void unpack_q4_0(struct row_pair pair, struct pair_span *out)
{
    vec_u32 bytes[4];
    out->group_scales = read_nibble_blocks(pair, bytes);
    EACH (v, GROUP_WORDS)
        out->codes[v] = byte_fields(bytes[v % 4], v / 4 * 4, 4, 0);
}

INLINE void unpack_iq4_nl(struct row_pair pair, struct pair_span *out)
{
    const vec_u32 levels = repeat_quad(iq4_levels) ^ EACH_BYTE(WIDE_BIAS);
    vec_u32 bytes[4];
    out->group_scales = read_nibble_blocks(pair, bytes);
    EACH (v, GROUP_WORDS)
        out->codes[v] = permute_bytes(levels, bytes[v % 4] >> v / 4 * 4);
}

INLINE void unpack_iq4_xs(struct row_pair pair, struct pair_span *out)
{
    const size_t codes = offsetof(struct block_iq4_xs, codes);
    const vec_u32 groups = LANE_NUMBERS % 8, levels = repeat_quad(iq4_levels) ^ EACH_BYTE(WIDE_BIAS);
    EACH (k, 2) {
        __m512i rows[2];
        EACH (h, 2)
            rows[h] = (__m512i)permute_words(load_bytes(pair, h, codes), load_bytes(pair, h, codes + 64),
                                             groups * 4 + LANE_NUMBERS / 8 + 2 * k);
        const vec_u32 bytes[2] = {(vec_u32)_mm512_shuffle_i64x2(rows[0], rows[1], 0x44),
                                  (vec_u32)_mm512_shuffle_i64x2(rows[0], rows[1], 0xee)};
        EACH (i, 4)
            out->codes[2 * k + i % 2 + i / 2 * 4] = permute_bytes(levels, bytes[i % 2] >> i / 2 * 4);
    }
    const vec_u8 g = BYTE_NUMBERS >> 2 & 7;
    set_scales(
        pair,
        (vec_u32)((vec_i16)((bits_from(pair, 0, 32 + g * 4) & 0x0f000f) | (bits_from(pair, 0, 12 + g * 2) & 0x300030)) -
                  32),
        out);
}

INLINE void unpack_q8_0(struct row_pair pair, struct pair_span *out)
{
    const int block_bytes = sizeof(struct block_q8_0);
    vec_u32 blocks[SPAN_GROUPS], quads[2][4], scales[2];
    EACH (g, SPAN_GROUPS) {
        const struct row_pair block = {.rows = {byte_at(pair, 0, g * block_bytes), byte_at(pair, 1, g * block_bytes)}};
        blocks[g] = load_halves(block, offsetof(struct block_q8_0, codes)) ^ EACH_BYTE(WIDE_BIAS);
    }
    EACH (k, 2)
        transpose_quads(blocks + 4 * k, quads[k]);
    EACH (v, GROUP_WORDS)
        out->codes[v] =
            permute_words(quads[0][v % 4], quads[1][v % 4], (LANE_NUMBERS & 11) + (LANE_NUMBERS & 4) * 4 + v / 4 * 4);

    /* Every 64 bytes have two scales, in places that no others have. */
    EACH (h, 2) {
        scales[h] = load_bytes(pair, h, 0);
        EACH (k, 3)
            scales[h] = (vec_u32)_mm512_mask_blend_epi16(0x20001U << 2 * (k + 1), (__m512i)scales[h],
                                                         (__m512i)load_bytes(pair, h, 64 * (k + 1)));
    }
    out->group_scales = pick_scales(scales[0], scales[1], LANE_NUMBERS % 8 * 17 % 32);
}
