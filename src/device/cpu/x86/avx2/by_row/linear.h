/* A span_sums_fn for the types whose codes lie group by group. format/quant.c spells out each type. */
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

/* Each group's I, from its dot product with codes that have a bias. It has at most 24 bits, so floats are exact. */
INLINE vec_f32 unbiased(vec_u32 dots, int bias, const struct arranged_span *input)
{
    return (to_floats(dots) - input->group_sums * (float)bias) * input->group_steps;
}

/* The terms of groups whose blocks begin with their scale, and then with their minimum if they have one. */
INLINE struct span_sums group_terms(enum quant_type type, const uint8_t *blocks, int groups, vec_u32 dots,
                                    const struct arranged_span *input)
{
    const size_t stride = lane_types[type].span_bytes / SPAN_GROUPS;
    const int bias = lane_types[type].bias;
    const vec_f32 products = bias ? unbiased(dots, bias, input) : to_floats(dots) * input->group_steps;
    vec_f32 terms = _mm256_cvtph_ps(strided_shorts(blocks, stride, groups)) * products;
    if (lane_types[type].has_minima)
        terms = multiply_add(_mm256_cvtph_ps(strided_shorts(blocks + 2, stride, groups)),
                             input->group_sums * input->group_steps, terms);
    return (struct span_sums){.products = (vec_u32)terms};
}

INLINE vec_u32 add_neighbouring_shorts(vec_i16 values)
{
    return short_products(values, (vec_i16){0} + 1);
}

INLINE struct span_sums sum_q8_0(const void *span, int groups, const struct arranged_span *input)
{
    const struct block_q8_0 *blocks = span;
    vec_u32 dots[SPAN_GROUPS] = {0};
    EACH (g, SPAN_GROUPS)
        if (g < groups) {
            const vec_u32 codes = opaque(load_words(blocks[g].codes)); /* or GCC loads them twice */
            dots[g] = add_neighbouring_shorts(byte_products(magnitudes_of(codes), times_signs(input->codes[g], codes)));
        }
    return group_terms(QUANT_Q8_0, span, groups, sum_of_each(dots, false), input);
}

/* 16 bytes from `offset` on of blocks 2k and 2k + 1. */
INLINE vec_u32 pair_bytes(const uint8_t *blocks, size_t stride, int k, size_t offset)
{
    return join_halves(blocks + 2 * k * stride + offset, blocks + (2 * k + 1) * stride + offset);
}

INLINE struct span_sums sum_q2_0(const void *span, int groups, const struct arranged_span *input)
{
    const size_t stride = sizeof(struct block_q2_0);
    vec_u32 dots[2] = {0};
    EACH (k, 2)
        if (4 * k < groups) {
            const vec_u32 bytes = pair_bytes(span, stride, k, offsetof(struct block_q2_0, codes));
            vec_i16 products = {0};
            EACH (p, 4)
                products += byte_products(byte_fields(bytes, 2 * p, 2, 0), input->codes[4 * k + p]);
            dots[k] = add_neighbouring_shorts(products);
        }
    const __m128i scales = strided_shorts(span, stride, groups / 2);
    const vec_f32 products =
        unbiased(join_quads((__m256i)fold(dots[0], dots[1], false)), lane_types[QUANT_Q2_0].bias, input);
    return (struct span_sums){.products = (vec_u32)(_mm256_cvtph_ps(_mm_unpacklo_epi16(scales, scales)) * products)};
}

/* No level is -128, so the activations can be the unsigned side and give the levels their signs. */
INLINE vec_i16 iq4_products(vec_u32 bytes, int k, int h, const struct arranged_span *input)
{
    const vec_u32 levels = pick_bytes(repeat_quad(iq4_levels), byte_fields(bytes, 4 * h, 4, 0));
    return byte_products(input->magnitudes[2 * k + h], times_signs(levels, input->codes[2 * k + h]));
}

/* Half h of a pair of groups, with the bias. The five-bit types have their high bits just before the nibbles. */
INLINE vec_u32 nibble_codes(enum quant_type type, vec_u32 bytes, vec_u32 bytes_before, int h)
{
    const vec_u32 nibbles = byte_fields(bytes, 4 * h, 4, 0);
    if (type == QUANT_MXFP4)
        return pick_bytes((vec_u32)((vec_u8)repeat_quad(mxfp4_levels) + MXFP4_BIAS), nibbles);
    if (type != QUANT_Q5_0 && type != QUANT_Q5_1)
        return nibbles;
    const vec_u32 bits = QUAD(0x08040201, 0x80402010, 0x08040201, 0x80402010);
    const vec_u32 high_bits = pick_bytes(bytes_before, (QUAD(0, 0, 1, 1) + 2 * h) * EACH_BYTE(1));
    return nibbles | ((vec_u32)((vec_u8)(high_bits & bits) == (vec_u8)bits) & EACH_BYTE(16));
}

/* Each group's dot product, for the types whose blocks end in 16 bytes of nibbles. */
INLINE vec_u32 nibble_dots(enum quant_type type, const void *span, int groups, const struct arranged_span *input)
{
    const size_t stride = lane_types[type].span_bytes / SPAN_GROUPS;
    vec_u32 dots[4] = {0};
    EACH (k, 4) {
        if (2 * k >= groups)
            break;
        const vec_u32 bytes = pair_bytes(span, stride, k, stride - 16);
        const vec_u32 bytes_before = pair_bytes(span, stride, k, MAX(stride, 20) - 20);
        vec_i16 products = {0};
        EACH (h, 2) {
            if (type == QUANT_IQ4_NL)
                dots[k] += add_neighbouring_shorts(iq4_products(bytes, k, h, input));
            else
                products += byte_products(nibble_codes(type, bytes, bytes_before, h), input->codes[2 * k + h]);
        }
        if (type != QUANT_IQ4_NL)
            dots[k] = add_neighbouring_shorts(products);
    }
    const vec_u32 sums = fold(fold(dots[0], dots[1], false), fold(dots[2], dots[3], false), false);
    return reorder(sums, (vec_u32){0, 4, 1, 5, 2, 6, 3, 7});
}

INLINE struct span_sums sum_q4_0(const void *span, int groups, const struct arranged_span *input)
{
    return group_terms(QUANT_Q4_0, span, groups, nibble_dots(QUANT_Q4_0, span, groups, input), input);
}

INLINE struct span_sums sum_q4_1(const void *span, int groups, const struct arranged_span *input)
{
    return group_terms(QUANT_Q4_1, span, groups, nibble_dots(QUANT_Q4_1, span, groups, input), input);
}

INLINE struct span_sums sum_q5_0(const void *span, int groups, const struct arranged_span *input)
{
    return group_terms(QUANT_Q5_0, span, groups, nibble_dots(QUANT_Q5_0, span, groups, input), input);
}

INLINE struct span_sums sum_q5_1(const void *span, int groups, const struct arranged_span *input)
{
    return group_terms(QUANT_Q5_1, span, groups, nibble_dots(QUANT_Q5_1, span, groups, input), input);
}

INLINE struct span_sums sum_iq4_nl(const void *span, int groups, const struct arranged_span *input)
{
    return group_terms(QUANT_IQ4_NL, span, groups, nibble_dots(QUANT_IQ4_NL, span, groups, input), input);
}

INLINE struct span_sums sum_mxfp4(const void *span, int groups, const struct arranged_span *input)
{
    /* For the groups that a row lacks, an exponent of zero would mean a subnormal scale, which is slow. */
    const vec_u32 stand_ins = (vec_u32)((vec_i32){0, 1, 2, 3, 4, 5, 6, 7} >= groups) & 127;
    const vec_u32 exponents =
        ((vec_u32)_mm256_cvtepu16_epi32(strided_shorts(span, sizeof(struct block_mxfp4), groups)) & 0xff) | stand_ins;
    const vec_f32 products = unbiased(nibble_dots(QUANT_MXFP4, span, groups, input), MXFP4_BIAS, input);
    return (struct span_sums){.products = (vec_u32)(mxfp4_scales(exponents) * products)};
}

INLINE struct span_sums sum_iq4_xs(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    const struct block_iq4_xs *block = span;
    const vec_u32 low = splat(load_u32(block->sub_scales)) >> (vec_u32){0, 8, 16, 24, 4, 12, 20, 28};
    const vec_u32 high = splat(load_u32(block)) >> (vec_u32){12, 16, 20, 24, 14, 18, 22, 26};
    const vec_i16 factors = ((vec_i16)((low & 0x0f) | (high & 0x30)) - 32) * input->steps;
    struct span_sums sums = {.scales = load_u16(block->scale)};
    EACH (k, 4)
        EACH (h, 2)
            sums.products =
                add_group(sums.products, iq4_products(load_words(block->codes + 32 * k), k, h, input), factors, 2 * k);
    return sums;
}
