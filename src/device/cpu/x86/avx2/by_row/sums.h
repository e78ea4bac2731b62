/* A span of one row times a span of activations. */
#pragma once

#include "device/cpu/x86/avx2/by_row/input.h"

struct row_span {
    enum quant_type type;
    enum layout layout;
    struct row_scales scales;
    const void *bytes;
    row_codes_fn *codes;
    row_signs_fn *signs;     /* or NULL */
    const vec_u32 *unpacked; /* in place of those three, or NULL */
};

/* For several inputs. A single one meets each vector as it comes, which leaves more registers free. */
INLINE void unpack_all(struct row_span *span, int groups, vec_u32 unpacked[SPAN_GROUPS])
{
    EACH (v, groups) {
        unpacked[v] = span->codes(span->type, span->bytes, v);
        if (span->signs)
            unpacked[v] = (vec_u32)((vec_u8)times_signs(unpacked[v], span->signs(span->bytes, v)) +
                                    (uint8_t)lane_types[span->type].bias);
    }
    span->unpacked = unpacked;
    span->signs = NULL;
}

INLINE vec_u32 codes_of(struct row_span span, int v)
{
    return span.unpacked ? span.unpacked[v] : span.codes(span.type, span.bytes, v);
}

INLINE vec_u32 activations_of(struct row_span span, const struct arranged_span *input, int v)
{
    return span.signs ? times_signs(input->codes[v], span.signs(span.bytes, v)) : input->codes[v];
}

/* A run is neighbouring vectors whose lanes lie in the same halves or groups, so that they share their factors. */
INLINE int run_length(enum layout layout)
{
    return layout == BY_WORDS ? 8 : layout == BY_FOURTHS ? 4 : layout == BY_GROUPS ? 1 : 2;
}

/* For pick_bytes: from an int16 for each half, the one that belongs to each lane of run r, twice. */
INLINE vec_u32 run_places(enum layout layout, int r)
{
    if (layout == BY_WORDS)
        return TWICE(0) + (vec_u32){0, 1, 2, 3, 4, 5, 6, 7} * EACH_BYTE(2);
    if (layout == BY_PLANES)
        return QUAD(TWICE(r), TWICE(r), TWICE(r + 4), TWICE(r + 4));
    return splat(TWICE(r * run_length(layout)));
}

/* AVX2's wide codes have no bias, so one side gives its signs to the other. Q8_0's -128 cannot take a sign. */
INLINE vec_i16 vector_products(struct row_span span, const struct arranged_span *input, int v)
{
    const vec_u32 codes = codes_of(span, v);
    if (span.type == QUANT_Q8_0)
        return byte_products(magnitudes_of(codes), times_signs(input->codes[v], codes));
    if (lane_types[span.type].range == CODES_WIDE)
        return byte_products(input->magnitudes[v], times_signs(codes, input->codes[v]));
    return byte_products(codes, activations_of(span, input, v));
}

/* total + run r times `factors`, with sums of 16 bits for as long as they fit. Magnitudes have half the range. */
INLINE vec_u32 add_run_in_shorts(vec_u32 total, vec_i16 factors, struct row_span span,
                                 const struct arranged_span *input, int r)
{
    const int length = run_length(span.layout);
    const int part = MIN(length, (lane_types[span.type].range == CODES_NARROW ? 4 : 1) * (span.signs ? 2 : 1));
    EACH (p, length / part) {
        vec_i16 products = {0};
        EACH (v, part)
            products += vector_products(span, input, r * length + p * part + v);
        total = add_short_products(total, products, factors);
    }
    return total;
}

INLINE vec_u32 run_dots(struct row_span span, const struct arranged_span *input, int r)
{
#if HAS_VNNI
    const int length = run_length(span.layout);
    vec_u32 dots = {0};
    EACH (v, length)
        dots = add_byte_products(dots, codes_of(span, r * length + v), activations_of(span, input, r * length + v));
    return dots;
#else
    return add_run_in_shorts(splat(0), (vec_i16){0} + 1, span, input, r);
#endif
}

/* total + runs r and r + 1, whose dot products fit in 16 bits, times their factors. */
INLINE vec_u32 add_two_runs(vec_u32 total, vec_u32 factors, struct row_span span, const struct arranged_span *input,
                            int r)
{
    const vec_u32 first = run_places(span.layout, r), second = run_places(span.layout, r + 1);
    const __m256i dots = _mm256_packs_epi32((__m256i)run_dots(span, input, r), (__m256i)run_dots(span, input, r + 1));
    return add_short_products(total, (vec_i16)dots,
                              (vec_i16)pick_bytes(factors, QUAD(first[0], first[2], second[0], second[2])));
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

/* Lanes that add up to the span's I of arithmetic.h, for a type with blocks of 256. Multiplying 32 bits takes two
 * steps on Intel's cores, so VNNI too stays within 16 bits where it can. */
INLINE vec_u32 block_products(struct row_span span, const struct arranged_span *input)
{
    const struct lane_type type = lane_types[span.type];
    const int length = run_length(span.layout), bias = span.signs ? 0 : type.bias;
    const int shift = odd_plane_shift(span.type);
    const bool packs_runs = HAS_VNNI && ((type.range == CODES_NARROW && length <= 2) || span.type == QUANT_Q6_K);
    const vec_u32 factors = (vec_u32)(span.scales.sub_scales * input->steps);
    vec_u32 totals[2] = {bias ? short_products(span.scales.sub_scales * (int16_t)-bias, input->sums) : splat(0)};
    EACH (r, SPAN_GROUPS / length) {
        const vec_u32 run_factors = pick_bytes(factors, run_places(span.layout, r));
        vec_u32 *total = &totals[shift ? r % 2 : 0];
        if (packs_runs) {
            if (r % 2 == 0)
                *total = add_two_runs(*total, factors, span, input, r);
        } else if (HAS_VNNI && (type.range == CODES_WIDE || length > 2)) {
            *total = add_scaled(*total, run_dots(span, input, r), (vec_u32)((vec_i32)run_factors >> 16));
        } else {
            *total = add_run_in_shorts(*total, (vec_i16)run_factors, span, input, r);
        }
    }
    return totals[0] + (vec_u32)((vec_i32)totals[1] >> shift);
}

/* For reorder, where the first quad has the even groups. */
#define FROM_PAIRS ((vec_u32){0, 4, 1, 5, 2, 6, 3, 7})

/* Lane g is the sum of the lanes that belong to group g. */
INLINE vec_u32 dots_of_groups(enum layout layout, const vec_u32 runs[SPAN_GROUPS])
{
    if (layout == BY_GROUPS)
        return sum_of_each(runs, false);
    const vec_u32 first = fold(runs[0], runs[1], false);
    if (layout == BY_FOURTHS)
        return join_quads((__m256i)first);
    return reorder(fold(first, fold(runs[2], runs[3], false), false), FROM_PAIRS);
}

/* Each group's term, for the other types. A group's I has at most 24 bits, so floats hold it exactly. */
INLINE vec_f32 group_terms(struct row_span span, int groups, const struct arranged_span *input)
{
    vec_u32 runs[SPAN_GROUPS] = {0};
    EACH (r, groups / run_length(span.layout))
        runs[r] = run_dots(span, input, r);
    const vec_f32 dots = to_floats(dots_of_groups(span.layout, runs));
    const struct lane_type type = lane_types[span.type];
    const vec_f32 products =
        type.bias ? multiply_add(dots, input->group_steps, input->group_offsets) : dots * input->group_steps;
    const vec_f32 terms = span.scales.group_scales * products;
    return type.has_minima ? multiply_add(span.scales.group_minima, input->group_offsets, terms) : terms;
}

/* The same for a type with a scale for each half, which lies BY_EIGHTS. A lane's dot product fits in 16 bits. */
INLINE vec_f32 halves_terms(struct row_span span, int groups, const struct arranged_span *input)
{
    vec_u32 runs[SPAN_GROUPS / 2] = {0};
    EACH (r, groups / 2)
        runs[r] = run_dots(span, input, r);
    vec_f32 dots[2]; /* of the halves of four groups, with the even groups in the first quad */
    EACH (k, 2)
        dots[k] = to_floats(short_products((vec_i16)_mm256_packs_epi32((__m256i)runs[2 * k], (__m256i)runs[2 * k + 1]),
                                           (vec_i16){0} + 1));
    const vec_f32 first = (vec_f32)reorder((vec_u32)_mm256_shuffle_ps(dots[0], dots[1], 0x88), FROM_PAIRS),
                  second = (vec_f32)reorder((vec_u32)_mm256_shuffle_ps(dots[0], dots[1], 0xdd), FROM_PAIRS);
    return multiply_add(span.scales.second_scales, multiply_add(second, input->group_steps, input->second_offsets),
                        span.scales.group_scales * multiply_add(first, input->group_steps, input->group_offsets));
}
