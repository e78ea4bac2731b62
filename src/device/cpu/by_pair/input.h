/* A span of activations, arranged once for many rows as a type's codes come out of their bytes, and its products. */
#pragma once

#include "device/cpu/by_pair/vectors.h"

/* Which value of its group byte i of a lane is, in vector v. */
enum value_order {
    IN_WORDS,  /* 4v + i */
    IN_FOURS,  /* 16 (v / 4) + 4i + v % 4 */
    IN_EIGHTS, /* 8i + v */
    IN_GROUPS, /* but here vector v is group v, as it lies */
};

struct pair_input {
    __m256i codes[GROUP_WORDS]; /* for either row */
    words steps;                /* an int16 for each half of a group; a float, for a type with a scale for each group */
    words offsets; /* the span's sums; for such a type, what takes the codes' bias off a group's dot product */
};

INLINE words both_halves(__m256i half)
{
    return (words)_mm512_broadcast_i64x4(half);
}

INLINE words short_products(words left, words right)
{
    return (words)_mm512_madd_epi16((__m512i)left, (__m512i)right);
}

/* As intrinsics, this and add_codes make GCC copy the sum at every step. */
INLINE words add_short_products(words sums, words left, words right)
{
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
}

INLINE void arrange_codes(enum value_order order, const int8_t *codes, struct pair_input *out)
{
    const octets i = BYTE_NUMBERS & 3, v = BYTE_NUMBERS >> 2 & 7;
    const octets values = order == IN_FOURS ? (v >> 2) * 16 + i * 4 + (v & 3) : i * 8 + v;
    words pairs[4], fours[2][2];
    EACH (k, 4) {
        pairs[k] = (words)load_floats(codes + 2 * k * GROUP_VALUES);
        if (order != IN_WORDS)
            pairs[k] = permute_bytes(pairs[k], (words)((BYTE_NUMBERS & 32) + values));
    }
    EACH (k, 2)
        EACH (h, 2)
            fours[k][h] =
                permute_words(pairs[2 * k], pairs[2 * k + 1], LANE_NUMBERS % 4 * 8 + LANE_NUMBERS / 4 + 4 * h);
    EACH (k, 4) {
        const words places = LANE_NUMBERS % 4 + (LANE_NUMBERS & 4) * 4 + LANE_NUMBERS / 8 * 4 + k % 2 * 8;
        _mm512_storeu_si512(out->codes + 2 * k, (__m512i)permute_words(fours[0][k / 2], fours[1][k / 2], places));
    }
}

/* Adds each lane's four unsigned codes times its activations. */
INLINE words add_codes(words sums, words codes, const struct pair_input *input, int v)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(both_halves(input->codes[v])));
    return sums;
}

/* start + each group's dot product. Two chains halve the latency. */
INLINE words group_dots(words start, const words codes[GROUP_WORDS], const struct pair_input *input)
{
    words sums[2] = {start};
    EACH (v, GROUP_WORDS)
        sums[v % 2] = add_codes(sums[v % 2], codes[v], input, v);
    return sums[0] + sums[1];
}

INLINE void arrange_span(struct lane_type type, enum value_order order, const struct q8_span *span,
                         struct pair_input *out)
{
    const words steps = both_halves(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)span->steps)));
    if (order == IN_GROUPS)
        memcpy(out->codes, span->codes, sizeof out->codes);
    else
        arrange_codes(order, span->codes, out);
    if (type.scaling == GROUP_SCALES) {
        words biases[GROUP_WORDS];
        EACH (v, GROUP_WORDS)
            biases[v] = splat(EACH_BYTE(type.bias));
        out->steps = (words)to_floats(steps);
        out->offsets = -group_dots(splat(0), biases, out);
    } else {
        out->steps = steps | steps << 16;
        out->offsets = both_halves(_mm256_loadu_si256((const void *)span->sums));
    }
}

/* Gives groups 4 to 7 the activations of groups 0 to 3. */
INLINE void repeat_first_half(struct pair_input *input)
{
    EACH (v, GROUP_WORDS)
        input->codes[v] = _mm256_permute4x64_epi64(input->codes[v], 0x44);
    input->steps = repeat_quad(&input->steps);
    input->offsets = repeat_quad(&input->offsets);
}

/* start + the products times an int16 factor for each half. Only IN_EIGHTS has the halves in int16 of their own. */
INLINE words scaled_half_dots(words start, const words codes[GROUP_WORDS], words factors,
                              const struct pair_input *input)
{
    words sums[2] = {start};
    EACH (v, GROUP_WORDS) {
        const __m512i products = _mm512_maddubs_epi16((__m512i)codes[v], (__m512i)both_halves(input->codes[v]));
        if (v == 1)
            sums[1] = short_products((words)products, factors);
        else
            sums[v % 2] = add_short_products(sums[v % 2], (words)products, factors);
    }
    return sums[0] + sums[1];
}

/* The same for IN_GROUPS. Four products of codes up to 63 fit in an int16. */
INLINE words scaled_group_dots(words start, const words codes[GROUP_WORDS], words factors,
                               const struct pair_input *input)
{
    const octets halves = (BYTE_NUMBERS >> 2 & 2) + (BYTE_NUMBERS >> 4 & 1);
    EACH (k, SPAN_GROUPS / 2) {
        const __m512i dots = _mm512_packs_epi32((__m512i)add_codes(splat(0), codes[2 * k], input, 2 * k),
                                                (__m512i)add_codes(splat(0), codes[2 * k + 1], input, 2 * k + 1));
        const words places = (words)((BYTE_NUMBERS & 33) + halves * 2 + (uint8_t)(8 * k));
        start = add_short_products(start, (words)dots, permute_bytes(factors, places));
    }
    return start;
}

/* A row's lanes add up to I of arithmetic.h; or are its groups' terms, for a type with a scale for each group. */
INLINE words group_products(struct lane_type type, enum value_order order, const struct pair_span *span,
                            const struct pair_input *input)
{
    if (type.scaling == GROUP_SCALES) /* A dot product has at most 20 bits, so its step multiplies it exactly. */
        return (words)(span->group_scales *
                       (to_floats(group_dots(input->offsets, span->codes, input)) * (floats)input->steps));
    const words factors = (words)((shorts)span->sub_scales * (shorts)input->steps);
    const words without_bias = short_products((words)((shorts)span->sub_scales * (int16_t)-type.bias), input->offsets);
    if (order == IN_GROUPS)
        return scaled_group_dots(type.bias ? without_bias : splat(0), span->codes, factors, input);
    if (type.scaling == HALF_SUB_SCALES)
        return scaled_half_dots(without_bias, span->codes, factors, input);
    return group_dots(splat(0), span->codes, input) * (words)((integers)factors >> 16) + without_bias;
}
