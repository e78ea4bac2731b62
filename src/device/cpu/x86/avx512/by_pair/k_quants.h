/* An unpack_pair_fn for the K-quants, whose codes come out IN_GROUPS. */
#pragma once

#include "device/cpu/x86/avx512/by_pair/vectors.h"

#define SHORT_NUMBERS ((vec_i16)(LANE_NUMBERS * 0x20002 + 0x10000))

/* Group g's fields of `width` bits, which share their bytes with other groups; moved to bit `to`. */
INLINE vec_u32 load_plane(struct row_pair pair, size_t offset, int width, int g, int to)
{
    return byte_fields(load_halves(pair, offset + g * width / 8 * GROUP_VALUES), g * width % 8, width, to);
}

/* For each half of a group: the bytes `low` and `high` of its row's 16 at `offset`. */
INLINE vec_i16 pick_two_bytes(struct row_pair pair, size_t offset, vec_i16 low, vec_i16 high)
{
    const __m512i quads = _mm512_mask_broadcast_i32x4((__m512i)repeat_quad(pair.rows[0] + offset), 0xff00,
                                                      _mm_loadu_si128((const void *)(pair.rows[1] + offset)));
    return (vec_i16)pick_bytes((vec_u32)quads, (vec_u32)(low | high << 8));
}

INLINE void read_f16(struct row_pair pair, size_t offset, uint16_t out[2])
{
    EACH (h, 2)
        out[h] = load_u16(pair.rows[h] + offset);
}

INLINE void unpack_q2_k(struct row_pair pair, struct pair_span *out)
{
    const vec_i16 packed = (vec_i16)_mm512_cvtepu8_epi16(load_sixteens(pair, offsetof(struct block_q2_k, sub_scales)));
    out->sub_scales = (vec_u32)(packed & 15);
    out->sub_minima = (vec_u32)(packed >> 4);
    read_f16(pair, offsetof(struct block_q2_k, scale), out->scales);
    read_f16(pair, offsetof(struct block_q2_k, minimum), out->minima);
    EACH (g, SPAN_GROUPS)
        out->codes[g] = load_plane(pair, offsetof(struct block_q2_k, codes), 2, g, 0);
}

INLINE void unpack_q3_k(struct row_pair pair, struct pair_span *out)
{
    const vec_i16 half = SHORT_NUMBERS & 15;
    const vec_i16 packed = pick_two_bytes(pair, sizeof(struct block_q3_k) - 16, 2 + (half & 7), 10 + (half & 3));
    out->sub_scales = (vec_u32)(((packed >> (half >> 3) * 4 & 15) | (packed >> (4 + (half >> 2) * 2) & 0x30)) - 32);
    read_f16(pair, offsetof(struct block_q3_k, scale), out->scales);
    EACH (g, SPAN_GROUPS)
        out->codes[g] = load_plane(pair, offsetof(struct block_q3_k, codes), 2, g, 0) |
                        load_plane(pair, offsetof(struct block_q3_k, high_bits), 1, g, 2);
}

/* Q4_K and Q5_K start alike. The first four groups have whole fields of six bits, and the others two pieces. */
INLINE void unpack_k_scales(struct row_pair pair, struct pair_span *out)
{
    const vec_i16 g = SHORT_NUMBERS >> 1 & 7, late = g >= 4, low_bits = 63 - (late & 48);
    const vec_i16 scales = pick_two_bytes(pair, 0, g + 4 + (late & 4), g),
                  minima = pick_two_bytes(pair, 0, g + 8, g + 4);
    out->sub_scales = (vec_u32)((scales & low_bits) | (scales >> 10 & (late & 48)));
    out->sub_minima = (vec_u32)((minima >> (late & 4) & low_bits) | (minima >> 10 & (late & 48)));
    read_f16(pair, offsetof(struct block_q4_k, scale), out->scales);
    read_f16(pair, offsetof(struct block_q4_k, minimum), out->minima);
}

INLINE void unpack_q4_k(struct row_pair pair, struct pair_span *out)
{
    unpack_k_scales(pair, out);
    EACH (g, SPAN_GROUPS)
        out->codes[g] = load_plane(pair, offsetof(struct block_q4_k, codes), 4, g, 0);
}

INLINE void unpack_q5_k(struct row_pair pair, struct pair_span *out)
{
    unpack_k_scales(pair, out);
    EACH (g, SPAN_GROUPS)
        out->codes[g] = load_plane(pair, offsetof(struct block_q5_k, codes), 4, g, 0) |
                        load_plane(pair, offsetof(struct block_q5_k, high_bits), 1, g, 4);
}

INLINE void unpack_q6_k(struct row_pair pair, struct pair_span *out)
{
    out->sub_scales = (vec_u32)_mm512_cvtepi8_epi16(load_sixteens(pair, offsetof(struct block_q6_k, sub_scales)));
    read_f16(pair, offsetof(struct block_q6_k, scale), out->scales);
    EACH (g, SPAN_GROUPS)
        out->codes[g] = byte_fields(load_halves(pair, offsetof(struct block_q6_k, codes) + g / 4 * 64 + g % 2 * 32),
                                    g % 4 / 2 * 4, 4, 0) |
                        load_plane(pair, offsetof(struct block_q6_k, high_bits), 2, g, 4);
}
