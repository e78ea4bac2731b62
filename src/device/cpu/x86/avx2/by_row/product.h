/* Quantised weights times a few inputs, row by row, for AVX2 and AVX-VNNI. A tile's transposition pays when many inputs
 * share it; without it the weights are also read in address order. Sums cross lanes once for every LANES rows. */
#pragma once

#include "device/cpu/simd/prefetch.h"
#include "device/cpu/x86/avx2/by_row/grids.h"
#include "device/cpu/x86/avx2/by_row/k_quants.h"
#include "device/cpu/x86/avx2/by_row/linear.h"
#include "device/cpu/x86/avx2/by_row/sums.h"

/* More spans, of all inputs together, would crowd the cache. */
#define MAX_SPANS 80

struct row_type {
    enum quant_type id;
    enum layout layout;
    row_scales_fn *scales;
    row_codes_fn *codes;
    row_signs_fn *signs;
    grid_block_fn *read; /* the first pass of a type with a codebook */
    bool is_single;
};

/* One span of LANES rows times one input. The lanes of each row have yet to be added. */
struct span_sums {
    vec_u32 products[LANES]; /* I of arithmetic.h; or the groups' terms, for a type without sub-scales */
    vec_u32 minima[LANES];   /* M */
};

struct row_work {
    /* Span s of input i is number s * count + i. */
    struct arranged_span inputs[MAX_SPANS];
    struct span_sums sums[MAX_SPANS];

    uint32_t scales[MAX_SPANS][LANES];
    struct grid_block blocks[MAX_SPANS];
};

INLINE void multiply_input(struct row_span span, int groups, const struct arranged_span *input, int lane,
                           struct span_sums *sums)
{
    if (!has_sub_scales(lane_types[span.type])) {
        const bool has_halves = lane_types[span.type].scaling == SCALE_PER_HALF;
        sums->products[lane] =
            (vec_u32)(has_halves ? halves_terms(span, groups, input) : group_terms(span, groups, input));
        return;
    }
    sums->products[lane] = block_products(span, input);
    if (lane_types[span.type].has_minima)
        sums->minima[lane] = short_products(span.scales.sub_minima, input->sums);
}

INLINE void multiply_span(struct row_type type, const void *bytes, int groups, int s, int lane, int count,
                          struct row_work *work)
{
    const struct row_scales scales = type.scales(type.id, bytes, groups);
    struct row_span span = {type.id, type.layout, scales, bytes, type.codes, type.signs, NULL};
    if (has_sub_scales(lane_types[type.id]))
        work->scales[s][lane] = scales.block;
    if (type.is_single) {
        multiply_input(span, groups, &work->inputs[s], lane, &work->sums[s]);
        return;
    }
    vec_u32 unpacked[SPAN_GROUPS];
    unpack_all(&span, groups, unpacked);
    for (int i = s * count; i < (s + 1) * count; i++)
        multiply_input(span, groups, &work->inputs[i], lane, &work->sums[i]);
}

/* A row may end after any multiple of this. gpt-oss's end in a quarter of a span, and Gemma 4's in three quarters. */
INLINE int least_groups(enum layout layout)
{
    return layout == BY_FOURTHS ? 4 : 2;
}

INLINE void multiply_last_span(struct row_type type, const void *bytes, int groups, uintptr_t ahead, int s, int lane,
                               int count, struct row_work *work)
{
    prefetch(ahead, lane_types[type.id].span_bytes * groups / SPAN_GROUPS);
    multiply_span(type, bytes, groups, s, lane, count, work);
}

INLINE void multiply_row(struct row_type type, const uint8_t *row, int cols, uintptr_t ahead, int lane, int count,
                         struct row_work *work)
{
    const int whole = cols / SPAN_VALUES, span_bytes = lane_types[type.id].span_bytes;
    for (int s = 0; type.read && s < whole; s++)
        type.read(row + s * span_bytes, &work->blocks[s]);
    for (int s = 0; s < whole; s++, row += span_bytes, ahead += span_bytes) {
        prefetch(ahead, span_bytes);
        multiply_span(type, type.read ? (const void *)&work->blocks[s] : row, SPAN_GROUPS, s, lane, count, work);
    }
    const int groups = cols % SPAN_VALUES / GROUP_VALUES;
    if (has_sub_scales(lane_types[type.id]) || groups == 0)
        return;

    /* Each call has a constant, so that its loops unroll. */
    if (groups == 4 || least_groups(type.layout) == 4)
        multiply_last_span(type, row, 4, ahead, whole, lane, count, work);
    else if (groups == 2)
        multiply_last_span(type, row, 2, ahead, whole, lane, count, work);
    else
        multiply_last_span(type, row, 6, ahead, whole, lane, count, work);
}

INLINE vec_f32 span_values(struct lane_type type, const struct span_sums *sums, const uint32_t halves[LANES])
{
    if (!has_sub_scales(type))
        return (vec_f32)sum_of_each(sums->products, true);
    const vec_u32 scales = load_words(halves);
    const vec_f32 scale = from_f16(scales & 0xffff) * type.scale_factor;
    const vec_f32 product = scale * to_floats(sum_of_each(sums->products, false));
    if (!type.has_minima)
        return product;
    return multiply_add(-from_f16(scales >> 16), to_floats(sum_of_each(sums->minima, false)), product);
}

INLINE void multiply_rows(struct row_type type, const struct matrix *weights, const struct read_ahead *ahead,
                          const struct q8_span *const *inputs, float *const *outputs, int count)
{
    const struct prefetcher prefetcher = prefetcher_start(weights, ahead, 1);
    const int spans = span_count(weights->cols);
    struct row_work work;
    for (int i = 0; i < count; i++)
        for (int s = 0; s < spans; s++)
            arrange_span(lane_types[type.id], type.layout, &inputs[i][s], &work.inputs[s * count + i]);
    for (int first = 0; first < weights->rows; first += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            const size_t offset = MIN(first + lane, weights->rows - 1) * weights->row_bytes;
            multiply_row(type, weights->data + offset, weights->cols,
                         prefetcher_place(&prefetcher, offset, weights->row_bytes), lane, count, &work);
        }
        for (int i = 0; i < count; i++) {
            vec_f32 totals = {0};
            for (int s = 0; s < spans; s++)
                totals = multiply_add(span_values(lane_types[type.id], &work.sums[s * count + i], work.scales[s]),
                                      splat_float(inputs[i][s].scale), totals);
            if (weights->rows - first >= LANES)
                memcpy(outputs[i] + first, &totals, sizeof totals);
            else
                memcpy(outputs[i] + first, &totals, (weights->rows - first) * sizeof(float));
        }
    }
}

/* X(name, most inputs, layout, scales, codes, signs, first pass). With more inputs a tile's transposition pays, and
 * with AVX-VNNI it takes one more. */
#define ROW_TYPES(X)                                                          \
    X(Q2_0, 6, BY_FOURTHS, q2_0_scales, q2_0_codes, NULL, NULL)               \
    X(Q4_0, 3, BY_PAIRS, leading_scales, nibble_codes, NULL, NULL)            \
    X(Q4_1, 3, BY_PAIRS, leading_scales, nibble_codes, NULL, NULL)            \
    X(Q5_0, 3, BY_PAIRS, leading_scales, nibble_codes, NULL, NULL)            \
    X(Q5_1, 1, BY_PAIRS, leading_scales, nibble_codes, NULL, NULL)            \
    X(IQ4_NL, 3, BY_PAIRS, leading_scales, nibble_codes, NULL, NULL)          \
    X(MXFP4, 3, BY_PAIRS, exponent_scales, nibble_codes, NULL, NULL)          \
    X(NVFP4, 3, BY_EIGHTS, nvfp4_scales, nvfp4_codes, NULL, NULL)             \
    X(Q8_0, 3, Q8_0_LAYOUT, leading_scales, q8_0_codes, NULL, NULL)           \
    X(Q2_K, 3, BY_PLANES, q2_k_scales, q2_k_codes, NULL, NULL)                \
    X(Q3_K, 4, BY_PLANES, q3_k_scales, q3_k_codes, NULL, NULL)                \
    X(Q4_K, 3, BY_PAIRS, k_nibble_scales, k_nibble_codes, NULL, NULL)         \
    X(Q5_K, 3, BY_PAIRS, k_nibble_scales, k_nibble_codes, NULL, NULL)         \
    X(Q6_K, 4, BY_GROUPS, q6_k_scales, q6_k_codes, NULL, NULL)                \
    X(IQ4_XS, 4, BY_PAIRS, iq4_xs_scales, iq4_xs_codes, NULL, NULL)           \
    X(IQ1_S, 8, BY_PLANES, grid_scales, iq1_codes, NULL, read_iq1_s)          \
    X(IQ1_M, 8, BY_PLANES, grid_scales, iq1_codes, NULL, read_iq1_m)          \
    X(IQ2_XXS, 8, BY_PLANES, grid_scales, iq2_codes, iq2_signs, read_iq2_xxs) \
    X(IQ2_XS, 8, BY_PLANES, grid_scales, iq2_codes, iq2_signs, read_iq2_xs)   \
    X(IQ2_S, 8, BY_PLANES, grid_scales, iq2_codes, iq2_signs, read_iq2_s)     \
    X(IQ3_XXS, 8, BY_WORDS, grid_scales, iq3_codes, iq3_signs, read_iq3_xxs)  \
    X(IQ3_S, 8, BY_WORDS, grid_scales, iq3_codes, iq3_signs, read_iq3_s)

/* Each type has functions of its own, since GCC keeps fewer constants in registers in one large function. */
#define ROW_FUNCTION(function, ...)                                                             \
    static void function(const struct matrix *weights, const struct read_ahead *ahead,          \
                         const struct q8_span *const *inputs, float *const *outputs, int count) \
    {                                                                                           \
        const struct row_type type = {__VA_ARGS__};                                             \
        multiply_rows(type, weights, ahead, inputs, outputs, type.is_single ? 1 : count);       \
    }
#define ROW_FUNCTIONS(name, most, ...)                           \
    ROW_FUNCTION(one_by_##name, QUANT_##name, __VA_ARGS__, true) \
    ROW_FUNCTION(few_by_##name, QUANT_##name, __VA_ARGS__, false)
ROW_TYPES(ROW_FUNCTIONS)

struct row_kernels {
    q8_product_fn *one, *few;
    int most_inputs;
    enum layout layout;
};

#define ROW_ENTRY(name, most, layout, ...) [QUANT_##name] = {one_by_##name, few_by_##name, (most) + HAS_VNNI, layout},
static const struct row_kernels row_kernels[QUANT_ID_LIMIT] = {ROW_TYPES(ROW_ENTRY)};

/* A row_product_fn. */
INLINE bool row_product(const struct matrix *weights, const struct read_ahead *ahead,
                        const struct q8_span *const *inputs, float *const *outputs, int count)
{
    const struct row_kernels *kernels = &row_kernels[weights->type];
    if (count > kernels->most_inputs || weights->cols % (least_groups(kernels->layout) * GROUP_VALUES) != 0 ||
        count * span_count(weights->cols) > MAX_SPANS)
        return false;
    (count == 1 ? kernels->one : kernels->few)(weights, ahead, inputs, outputs, count);
    return true;
}
