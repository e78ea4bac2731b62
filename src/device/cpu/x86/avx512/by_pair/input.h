/* A span of activations, arranged once for many rows as a type's codes come out of their bytes, and its products. */
#pragma once

#include "device/cpu/x86/avx512/by_pair/vectors.h"

/* Which value of its group byte i of a lane is, in vector v. */
enum value_order {
    IN_WORDS,  /* 4v + i */
    IN_FOURS,  /* 16 (v / 4) + 4i + v % 4 */
    IN_EIGHTS, /* 8i + v */
    IN_GROUPS, /* but here vector v is group v, as it lies */
};

struct pair_input {
    __m256i codes[GROUP_WORDS]; /* for either row */
    vec_u32 steps;              /* an int16 for each half of a group; a float, for a type with a scale for each group */
    vec_u32 offsets; /* the span's sums; for such a type, what takes the codes' bias off a group's dot product */
};

INLINE vec_u32 both_halves(__m256i half)
{
    return (vec_u32)_mm512_broadcast_i64x4(half);
}

INLINE vec_u32 short_products(vec_u32 left, vec_u32 right)
{
    return (vec_u32)_mm512_madd_epi16((__m512i)left, (__m512i)right);
}

/* As intrinsics, this and add_codes make GCC copy the sum at every step. */
INLINE vec_u32 add_short_products(vec_u32 sums, vec_u32 left, vec_u32 right)
{
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
}

INLINE void arrange_codes(enum value_order order, const int8_t *codes, struct pair_input *out)
{
    const vec_u8 i = BYTE_NUMBERS & 3, v = BYTE_NUMBERS >> 2 & 7;
    const vec_u8 values = order == IN_FOURS ? (v >> 2) * 16 + i * 4 + (v & 3) : i * 8 + v;
    vec_u32 pairs[4], fours[2][2];
    EACH (k, 4) {
        pairs[k] = (vec_u32)load_floats(codes + 2 * k * GROUP_VALUES);
        if (order != IN_WORDS)
            pairs[k] = permute_bytes(pairs[k], (vec_u32)((BYTE_NUMBERS & 32) + values));
    }
    EACH (k, 2)
        EACH (h, 2)
            fours[k][h] =
                permute_words(pairs[2 * k], pairs[2 * k + 1], LANE_NUMBERS % 4 * 8 + LANE_NUMBERS / 4 + 4 * h);
    EACH (k, 4) {
        const vec_u32 places = LANE_NUMBERS % 4 + (LANE_NUMBERS & 4) * 4 + LANE_NUMBERS / 8 * 4 + k % 2 * 8;
        _mm512_storeu_si512(out->codes + 2 * k, (__m512i)permute_words(fours[0][k / 2], fours[1][k / 2], places));
    }
}

/* Adds each lane's four unsigned codes times its activations. */
INLINE vec_u32 add_codes(vec_u32 sums, vec_u32 codes, const struct pair_input *input, int v)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(both_halves(input->codes[v])));
    return sums;
}

/* start + each group's dot product. Two chains halve the latency. */
INLINE vec_u32 group_dots(vec_u32 start, const vec_u32 codes[GROUP_WORDS], const struct pair_input *input)
{
    vec_u32 sums[2] = {start};
    EACH (v, GROUP_WORDS)
        sums[v % 2] = add_codes(sums[v % 2], codes[v], input, v);
    return sums[0] + sums[1];
}

INLINE void arrange_span(struct lane_type type, enum value_order order, const struct q8_span *span,
                         struct pair_input *out)
{
    const vec_u32 steps = both_halves(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)span->steps)));
    if (order == IN_GROUPS)
        memcpy(out->codes, span->codes, sizeof out->codes);
    else
        arrange_codes(order, span->codes, out);
    if (type.scaling == SCALE_PER_GROUP) {
        vec_u32 biases[GROUP_WORDS];
        EACH (v, GROUP_WORDS)
            biases[v] = splat(EACH_BYTE(type.bias));
        out->steps = (vec_u32)to_floats(steps);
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
INLINE vec_u32 scaled_half_dots(vec_u32 start, const vec_u32 codes[GROUP_WORDS], vec_u32 factors,
                                const struct pair_input *input)
{
    vec_u32 sums[2] = {start};
    EACH (v, GROUP_WORDS) {
        const __m512i products = _mm512_maddubs_epi16((__m512i)codes[v], (__m512i)both_halves(input->codes[v]));
        if (v == 1)
            sums[1] = short_products((vec_u32)products, factors);
        else
            sums[v % 2] = add_short_products(sums[v % 2], (vec_u32)products, factors);
    }
    return sums[0] + sums[1];
}

/* The same for IN_GROUPS. Four products of codes up to 63 fit in an int16. */
INLINE vec_u32 scaled_group_dots(vec_u32 start, const vec_u32 codes[GROUP_WORDS], vec_u32 factors,
                                 const struct pair_input *input)
{
    const vec_u8 halves = (BYTE_NUMBERS >> 2 & 2) + (BYTE_NUMBERS >> 4 & 1);
    EACH (k, SPAN_GROUPS / 2) {
        const __m512i dots = _mm512_packs_epi32((__m512i)add_codes(splat(0), codes[2 * k], input, 2 * k),
                                                (__m512i)add_codes(splat(0), codes[2 * k + 1], input, 2 * k + 1));
        const vec_u32 places = (vec_u32)((BYTE_NUMBERS & 33) + halves * 2 + (uint8_t)(8 * k));
        start = add_short_products(start, (vec_u32)dots, permute_bytes(factors, places));
    }
    return start;
}

/* A row's lanes add up to I of arithmetic.h; or are its groups' terms, for a type with a scale for each group. */
INLINE vec_u32 group_products(struct lane_type type, enum value_order order, const struct pair_span *span,
                              const struct pair_input *input)
{
    if (type.scaling == SCALE_PER_GROUP) /* A dot product has at most 20 bits, so its step multiplies it exactly. */
        return (vec_u32)(span->group_scales *
                         (to_floats(group_dots(input->offsets, span->codes, input)) * (vec_f32)input->steps));
    const vec_u32 factors = (vec_u32)((vec_i16)span->sub_scales * (vec_i16)input->steps);
    const vec_u32 without_bias =
        short_products((vec_u32)((vec_i16)span->sub_scales * (int16_t)-type.bias), input->offsets);
    if (order == IN_GROUPS)
        return scaled_group_dots(type.bias ? without_bias : splat(0), span->codes, factors, input);
    if (type.scaling == SUB_SCALE_PER_HALF)
        return scaled_half_dots(without_bias, span->codes, factors, input);
    return group_dots(splat(0), span->codes, input) * (vec_u32)((vec_i32)factors >> 16) + without_bias;
}
