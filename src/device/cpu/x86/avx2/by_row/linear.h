/* The scales and codes of the types whose codes lie group by group. format/quant.c spells out each type. */
#pragma once

#include "device/cpu/x86/avx2/by_row/input.h"
#include "format/codebooks.h"

/* The int16 at `first` and at each `stride` bytes after it, and zeros from number `count` on. Each is loaded with its
 * neighbours so that it arrives in its place, since a blend costs less than an insertion. */
INLINE __m128i strided_shorts(const uint8_t *first, size_t stride, int count)
{
    __m128i loaded[8] = {0}, pairs[4];
    EACH (i, 8)
        if (i < count)
            loaded[i] = _mm_loadu_si128((const void *)(first + i * (stride - 2)));
    EACH (i, 4)
        pairs[i] = _mm_blend_epi16(loaded[2 * i], loaded[2 * i + 1], 0xaa);
    return _mm_blend_epi32(_mm_blend_epi32(pairs[0], pairs[1], 0xa), _mm_blend_epi32(pairs[2], pairs[3], 0xa), 0xc);
}

/* For the types whose blocks are one group, and begin with their scale and then with their minimum if they have one. */
INLINE struct row_scales leading_scales(enum quant_type type, const void *span, int groups)
{
    const uint8_t *blocks = span;
    const size_t stride = lane_types[type].span_bytes / SPAN_GROUPS;
    struct row_scales scales = {.group_scales = _mm256_cvtph_ps(strided_shorts(blocks, stride, groups))};
    if (lane_types[type].has_minima)
        scales.group_minima = _mm256_cvtph_ps(strided_shorts(blocks + 2, stride, groups));
    return scales;
}

INLINE struct row_scales q2_0_scales(enum quant_type type, const void *span, int groups)
{
    (void)type;
    const __m128i scales = strided_shorts(span, sizeof(struct block_q2_0), groups / 2);
    return (struct row_scales){.group_scales = _mm256_cvtph_ps(_mm_unpacklo_epi16(scales, scales))};
}

INLINE struct row_scales exponent_scales(enum quant_type type, const void *span, int groups)
{
    (void)type;
    /* For the groups that a row lacks, an exponent of zero would mean a subnormal scale, which is slow. */
    const vec_u32 stand_ins = (vec_u32)((vec_i32){0, 1, 2, 3, 4, 5, 6, 7} >= groups) & 127;
    const vec_u32 exponents =
        ((vec_u32)_mm256_cvtepu16_epi32(strided_shorts(span, sizeof(struct block_mxfp4), groups)) & 0xff) | stand_ins;
    return (struct row_scales){.group_scales = mxfp4_scales(exponents)};
}

/* Each block's four scales are loaded so that they arrive in their place, as in strided_shorts. */
INLINE struct row_scales nvfp4_scales(enum quant_type type, const void *span, int groups)
{
    (void)type;
    __m128i loaded[4] = {0};
    EACH (k, groups / 2)
        loaded[k] = _mm_loadu_si128((const void *)((const uint8_t *)span + k * (sizeof(struct block_nvfp4) - 4)));
    const __m128i stored =
        _mm_blend_epi32(_mm_blend_epi32(loaded[0], loaded[1], 0xa), _mm_blend_epi32(loaded[2], loaded[3], 0xa), 0xc);
    const __m128i codes = _mm_andnot_si128(_mm_cmpeq_epi8(stored, _mm_set1_epi8(NVFP4_NAN)), stored);
    const __m128i mask = _mm_set1_epi16(0x7f << 7);
    return (struct row_scales){.group_scales = _mm256_cvtph_ps(_mm_slli_epi16(codes, 7) & mask) * NVFP4_SCALE_FACTOR,
                               .second_scales = _mm256_cvtph_ps(_mm_srli_epi16(codes, 1) & mask) * NVFP4_SCALE_FACTOR};
}

INLINE struct row_scales iq4_xs_scales(enum quant_type type, const void *span, int groups)
{
    (void)groups;
    const struct block_iq4_xs *block = span;
    const vec_u32 low = splat(load_u32(block->sub_scales)) >> (vec_u32){0, 8, 16, 24, 4, 12, 20, 28};
    const vec_u32 high = splat(load_u32(block)) >> (vec_u32){12, 16, 20, 24, 14, 18, 22, 26};
    const vec_u32 stored = (low & 0x0f) | (high & 0x30);
    /* Only a bias needs the sub-scale of a group's second half. */
    return (struct row_scales){.sub_scales = (vec_i16)(lane_types[type].bias ? stored | stored << 16 : stored) - 32,
                               .block = load_u16(block->scale)};
}

/* 16 bytes from `offset` on of blocks 2k and 2k + 1. */
INLINE vec_u32 pair_bytes(const uint8_t *blocks, size_t stride, int k, size_t offset)
{
    return join_halves(blocks + 2 * k * stride + offset, blocks + (2 * k + 1) * stride + offset);
}

/* Pairs halve the sums across lanes, which pays only where the products themselves are cheap. */
#define Q8_0_LAYOUT (HAS_VNNI ? BY_PAIRS : BY_GROUPS)

INLINE vec_u32 q8_0_codes(enum quant_type type, const void *span, int v)
{
    const struct block_q8_0 *pair = (const struct block_q8_0 *)span + v / 2 * 2;
    /* Opaque, or GCC loads them twice. */
    const __m256i first = (__m256i)opaque(load_words(pair[0].codes)),
                  second = (__m256i)opaque(load_words(pair[1].codes));
    if (Q8_0_LAYOUT == BY_GROUPS)
        return (vec_u32)(v % 2 ? second : first);
    const __m256i halves =
        v % 2 ? _mm256_permute2x128_si256(first, second, 0x31) : _mm256_permute2x128_si256(first, second, 0x20);
    return (vec_u32)halves ^ EACH_BYTE(lane_types[type].bias);
}

INLINE vec_u32 q2_0_codes(enum quant_type type, const void *span, int v)
{
    (void)type;
    return byte_fields(pair_bytes(span, sizeof(struct block_q2_0), v / 4, offsetof(struct block_q2_0, codes)),
                       v % 4 * 2, 2, 0);
}

INLINE vec_u32 biased_levels(enum quant_type type, vec_u32 nibbles)
{
    const vec_u8 levels = (vec_u8)repeat_quad(type == QUANT_MXFP4 || type == QUANT_NVFP4 ? mxfp4_levels : iq4_levels);
    return pick_bytes((vec_u32)(levels + (uint8_t)lane_types[type].bias), nibbles);
}

/* Half h of the 32 bits that begin each quad, each as bit 4 of a byte. */
INLINE vec_u32 fifth_bits(vec_u32 bits, int h)
{
#ifdef HAS_MAP_BITS
    const vec_u32 fourth_byte = QUAD(0x00808080, EACH_BYTE(0x80), 0x01808080, EACH_BYTE(0x80)) + EACH_BYTE(2 * h);
    return apply_matrices(BIT_OF_EACH_BYTE, pick_bytes(bits, fourth_byte));
#else
    const vec_u32 repeated = pick_bytes(bits, (QUAD(0, 0, 1, 1) + 2 * h) * EACH_BYTE(1));
    return (vec_u32)((vec_u8)(repeated & BIT_OF_EACH_BYTE) == (vec_u8)BIT_OF_EACH_BYTE) & EACH_BYTE(16);
#endif
}

/* For the types whose blocks end in 16 bytes of nibbles. The five-bit types have their high bits just before those. */
INLINE vec_u32 nibble_codes(enum quant_type type, const void *span, int v)
{
    const size_t stride = lane_types[type].span_bytes / SPAN_GROUPS;
    const vec_u32 nibbles = byte_fields(pair_bytes(span, stride, v / 2, stride - 16), v % 2 * 4, 4, 0);
    if (type == QUANT_MXFP4 || type == QUANT_IQ4_NL)
        return biased_levels(type, nibbles);
    if (type != QUANT_Q5_0 && type != QUANT_Q5_1)
        return nibbles;
    return nibbles | fifth_bits(pair_bytes(span, stride, v / 2, stride - 20), v % 2);
}

INLINE vec_u32 nvfp4_codes(enum quant_type type, const void *span, int v)
{
    const struct block_nvfp4 *blocks = span;
    return biased_levels(type, byte_fields(load_words(blocks[v / 2].codes), v % 2 * 4, 4, 0));
}

INLINE vec_u32 iq4_xs_codes(enum quant_type type, const void *span, int v)
{
    const struct block_iq4_xs *block = span;
    return biased_levels(type, byte_fields(load_words(block->codes + v / 2 * 32), v % 2 * 4, 4, 0));
}
