/* The vectors of this folder hold 32 codes of one row. A span of activations is arranged, once for many rows, in the
 * order in which a type's codes come out of their bytes most cheaply. */
#pragma once

#include "base/numbers.h"
#include "device/cpu/simd/traits.h"

/* Where a span's codes lie, and in which order its 16 halves come in a vector of int16. */
enum layout {
    /* Vector g is group g. Quad h has half h of every group. */
    BY_GROUPS,
    /* Vector 2j + p has values 8p to 8p + 7 of groups j and j + 4, in quad h from their half h. Halves as above. */
    BY_PLANES,
    /* Vector 2k + h has half h of groups 2k and 2k + 1. Quad q has both halves of groups q, q + 2, q + 4 and q + 6. */
    BY_PAIRS,
    /* Vector 4k + p has every fourth value, from value p on, of groups 4k to 4k + 3. */
    BY_FOURTHS,
};

struct arranged_span {
    vec_u32 codes[SPAN_GROUPS];
    vec_u32 magnitudes[SPAN_GROUPS]; /* of the codes, in BY_PAIRS only */
    vec_i16 steps, sums;             /* for each half */
    vec_f32 group_steps, group_sums; /* for each group, in order; the sums are without their step */
    float scale;
};

/* The same in both quads, or one for each. */
#define QUAD(a, b, c, d) ((vec_u32){a, b, c, d, a, b, c, d})
#define QUADS(low, high) ((vec_u32){low, low, low, low, high, high, high, high})

/* For pick_bytes: a word of two int16, from the bytes `low` and `high`; and one with int16 number i twice. */
#define WIDEN(low, high) (0x80008000U | (low) | (high) << 16)
#define TWICE(i) (0x01000100U + EACH_BYTE(2 * (i)))

INLINE vec_u32 load_words(const void *bytes)
{
    return (vec_u32)_mm256_loadu_si256(bytes);
}

INLINE vec_u32 join_halves(const void *low, const void *high)
{
    return (vec_u32)_mm256_loadu2_m128i(high, low);
}

/* In each quad: the first or the second 8 bytes of a, then those of b. */
INLINE vec_u32 join_eights(vec_u32 a, vec_u32 b, bool second)
{
    return (vec_u32)(second ? _mm256_unpackhi_epi64((__m256i)a, (__m256i)b)
                            : _mm256_unpacklo_epi64((__m256i)a, (__m256i)b));
}

INLINE vec_u32 reorder(vec_u32 values, vec_u32 order)
{
    return (vec_u32)_mm256_permutevar8x32_epi32((__m256i)values, (__m256i)order);
}

/* Unsigned times signed bytes, with neighbours added. */
INLINE vec_i16 byte_products(vec_u32 left, vec_u32 right)
{
    return (vec_i16)_mm256_maddubs_epi16((__m256i)left, (__m256i)right);
}

INLINE vec_u32 short_products(vec_i16 left, vec_i16 right)
{
    return (vec_u32)_mm256_madd_epi16((__m256i)left, (__m256i)right);
}

INLINE vec_u32 add_short_products(vec_u32 total, vec_i16 left, vec_i16 right)
{
    return opaque(total + short_products(left, right));
}

/* Negates the bytes where `signs` is negative, and clears those where it is zero. */
INLINE vec_u32 times_signs(vec_u32 values, vec_u32 signs)
{
    return (vec_u32)_mm256_sign_epi8((__m256i)values, (__m256i)signs);
}

INLINE vec_u32 magnitudes_of(vec_u32 values)
{
    return (vec_u32)_mm256_abs_epi8((__m256i)values);
}

INLINE void arrange_span(enum layout layout, const struct q8_span *span, struct arranged_span *out)
{
    const vec_u32 steps = repeat_quad(span->steps), sums = load_words(span->sums);
    vec_u32 fourths[SPAN_GROUPS];
    EACH (v, SPAN_GROUPS) {
        const int8_t *pair = span->codes + v / 2 * 2 * GROUP_VALUES + v % 2 * 16,
                     *plane = span->codes + v / 2 * GROUP_VALUES;
        if (layout == BY_PAIRS) {
            out->codes[v] = join_halves(pair, pair + GROUP_VALUES);
            out->magnitudes[v] = magnitudes_of(out->codes[v]);
        } else if (layout == BY_PLANES) {
            out->codes[v] = join_eights(load_words(plane), load_words(plane + 4 * GROUP_VALUES), v % 2);
        } else if (layout == BY_FOURTHS) {
            const int8_t *sixteen = span->codes + v / 4 * 4 * GROUP_VALUES + v % 4 * 16;
            fourths[v] = pick_bytes(join_halves(sixteen, sixteen + 2 * GROUP_VALUES),
                                    QUAD(0, 1, 2, 3) * EACH_BYTE(1) + 0x0c080400);
            if (v % 4 == 3)
                transpose_quads(fourths + v - 3, out->codes + v - 3);
        } else {
            out->codes[v] = load_words(span->codes + v * GROUP_VALUES);
        }
    }
    if (layout == BY_PAIRS) {
        out->steps = (vec_i16)pick_bytes(steps, QUAD(TWICE(0), TWICE(2), TWICE(4), TWICE(6)) + QUADS(0, EACH_BYTE(2)));
        out->sums = (vec_i16)reorder(sums, (vec_u32){0, 2, 4, 6, 1, 3, 5, 7});
    } else {
        out->steps = (vec_i16)steps;
        out->sums =
            (vec_i16)join_quads((__m256i)pick_bytes(sums, QUAD(0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a)));
    }
    out->group_steps = to_floats((vec_u32)_mm256_cvtepi16_epi32(_mm256_castsi256_si128((__m256i)steps)));
    out->group_sums = to_floats(short_products((vec_i16)sums, (vec_i16){0} + 1)) / out->group_steps;
    out->scale = span->scale;
}

/* In each quad: the sums of neighbours in a, then those in b. */
INLINE vec_u32 fold(vec_u32 a, vec_u32 b, bool are_floats)
{
    const vec_f32 evens = _mm256_shuffle_ps((vec_f32)a, (vec_f32)b, 0x88),
                  odds = _mm256_shuffle_ps((vec_f32)a, (vec_f32)b, 0xdd);
    return are_floats ? (vec_u32)(evens + odds) : (vec_u32)evens + (vec_u32)odds;
}

/* Lane i is the sum of vectors[i], added as the tree of arithmetic.h. */
INLINE vec_u32 sum_of_each(const vec_u32 vectors[LANES], bool are_floats)
{
    __m256i quads[2];
    EACH (q, 2)
        quads[q] = (__m256i)fold(fold(vectors[4 * q], vectors[4 * q + 1], are_floats),
                                 fold(vectors[4 * q + 2], vectors[4 * q + 3], are_floats), are_floats);
    const vec_u32 own = (vec_u32)_mm256_blend_epi32(quads[0], quads[1], 0xf0);
    const vec_u32 other = (vec_u32)_mm256_permute2x128_si256(quads[0], quads[1], 0x21);
    return are_floats ? (vec_u32)((vec_f32)own + (vec_f32)other) : own + other;
}

/* What a span of a row comes to. The lanes of each vector have yet to be added. */
struct span_sums {
    vec_u32 products; /* I of arithmetic.h; or the groups' terms, as floats, for a type with a scale for each group */
    vec_u32 minima;   /* M */
    uint32_t scales;  /* the f16 scale, and above it the minimum */
};

/* `groups` is SPAN_GROUPS, or half of that where a row ends within the span. */
typedef struct span_sums span_sums_fn(const void *span, int groups, const struct arranged_span *input);

/* What a sum of products starts from, so that the codes' bias cancels. */
INLINE vec_u32 without_bias(vec_i16 sub_scales, int16_t bias, const struct arranged_span *input)
{
    return short_products(sub_scales * (int16_t)-bias, input->sums);
}

/* Adds group g's products, in BY_GROUPS. A factor is a sub-scale times a step. */
INLINE vec_u32 add_group(vec_u32 total, vec_i16 products, vec_i16 factors, int g)
{
    return add_short_products(total, products, (vec_i16)pick_bytes((vec_u32)factors, splat(TWICE(g))));
}
