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
    /* Vector 2k + p has values 8p to 8p + 7 of each half of groups 2k and 2k + 1. */
    BY_EIGHTS,
    /* Vector 4k + p has every fourth value, from value p on, of groups 4k to 4k + 3. */
    BY_FOURTHS,
    /* Vector w has word w of every group, a group in each lane. Halves as in BY_GROUPS. */
    BY_WORDS,
};

struct arranged_span {
    vec_u32 codes[SPAN_GROUPS];
    vec_u32 magnitudes[SPAN_GROUPS]; /* of the codes, only for wide weights without a bias */
    vec_i16 steps, sums;             /* for each half */
    vec_f32 group_steps;
    vec_f32 group_offsets;  /* M of arithmetic.h, with minima; else what takes the codes' bias out of I */
    vec_f32 second_offsets; /* with a scale for each half, that is split between the halves */
};

/* The same in both quads, or one for each. */
#define QUAD(a, b, c, d) ((vec_u32){a, b, c, d, a, b, c, d})
#define QUADS(low, high) ((vec_u32){low, low, low, low, high, high, high, high})

/* Byte i of each eight has bit i. */
#define BIT_OF_EACH_BYTE QUAD(0x08040201, 0x80402010, 0x08040201, 0x80402010)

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

/* Negates the bytes where `signs` is negative, and clears those where it is zero. */
INLINE vec_u32 times_signs(vec_u32 values, vec_u32 signs)
{
    return (vec_u32)_mm256_sign_epi8((__m256i)values, (__m256i)signs);
}

INLINE vec_u32 magnitudes_of(vec_u32 values)
{
    return (vec_u32)_mm256_abs_epi8((__m256i)values);
}

/* From an int16 for each half in order, to BY_GROUPS' order. */
INLINE vec_u32 part_halves(vec_u32 values)
{
    return join_quads((__m256i)pick_bytes(values, QUAD(0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a)));
}

INLINE void arrange_span(struct lane_type type, enum layout layout, const struct q8_span *span,
                         struct arranged_span *out)
{
    const vec_u32 steps = repeat_quad(span->steps), sums = load_words(span->sums);
    vec_u32 quads[SPAN_GROUPS];
    EACH (v, SPAN_GROUPS) {
        const int8_t *pair = span->codes + v / 2 * 2 * GROUP_VALUES + v % 2 * 16,
                     *plane = span->codes + v / 2 * GROUP_VALUES;
        if (layout == BY_PAIRS) {
            out->codes[v] = join_halves(pair, pair + GROUP_VALUES);
            if (type.range == CODES_WIDE && WIDE_BIAS == 0)
                out->magnitudes[v] = magnitudes_of(out->codes[v]);
        } else if (layout == BY_PLANES) {
            out->codes[v] = join_eights(load_words(plane), load_words(plane + 4 * GROUP_VALUES), v % 2);
        } else if (layout == BY_EIGHTS) {
            const int8_t *block = span->codes + v / 2 * 2 * GROUP_VALUES;
            out->codes[v] = join_eights(join_halves(block, block + 32), join_halves(block + 16, block + 48), v % 2);
        } else if (layout == BY_FOURTHS) {
            const int8_t *sixteen = span->codes + v / 4 * 4 * GROUP_VALUES + v % 4 * 16;
            quads[v] = pick_bytes(join_halves(sixteen, sixteen + 2 * GROUP_VALUES),
                                  QUAD(0, 1, 2, 3) * EACH_BYTE(1) + 0x0c080400);
        } else if (layout == BY_WORDS) {
            const int8_t *half = span->codes + v % 4 * GROUP_VALUES + v / 4 * 16;
            quads[v] = join_halves(half, half + 4 * GROUP_VALUES);
        } else {
            out->codes[v] = load_words(span->codes + v * GROUP_VALUES);
        }
        if ((layout == BY_FOURTHS || layout == BY_WORDS) && v % 4 == 3)
            transpose_quads(quads + v - 3, out->codes + v - 3);
    }
    if (layout == BY_PAIRS) {
        out->steps = (vec_i16)pick_bytes(steps, QUAD(TWICE(0), TWICE(2), TWICE(4), TWICE(6)) + QUADS(0, EACH_BYTE(2)));
        out->sums = (vec_i16)reorder(sums, (vec_u32){0, 2, 4, 6, 1, 3, 5, 7});
    } else {
        out->steps = (vec_i16)steps;
        out->sums = (vec_i16)part_halves(sums);
    }
    out->group_steps = to_floats((vec_u32)_mm256_cvtepi16_epi32(_mm256_castsi256_si128((__m256i)steps)));
    const vec_i16 factors = (vec_i16){0} + (int16_t)(type.has_minima ? 1 : -type.bias);
    out->group_offsets = to_floats(short_products((vec_i16)sums, factors));
    if (type.scaling == SCALE_PER_HALF) {
        out->second_offsets = to_floats(short_products((vec_i16)(sums >> 16), factors));
        out->group_offsets -= out->second_offsets;
    }
}

/* The scales of a span of one row. A type fills in only the fields that it has. */
struct row_scales {
    vec_i16 sub_scales, sub_minima; /* for each half */
    uint32_t block;                 /* the f16 scale of a block of 256, and above it the minimum */
    vec_f32 group_scales, group_minima, second_scales;
};

/* `groups` is SPAN_GROUPS, or a smaller even number where a row ends within the span. */
typedef struct row_scales row_scales_fn(enum quant_type type, const void *span, int groups);

/* Vector v of a span's codes, in the type's layout and with its bias. A type that stores its signs apart gives
 * magnitudes instead, and for times_signs their signs. */
typedef vec_u32 row_codes_fn(enum quant_type type, const void *span, int v);
typedef vec_u32 row_signs_fn(const void *span, int v);

/* Without GFNI, Q2_K's codes stay two bits up in every second plane, which saves their shifts. */
INLINE int odd_plane_shift(enum quant_type type)
{
    return !HAS_VNNI && type == QUANT_Q2_K ? 2 : 0;
}
