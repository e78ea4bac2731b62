/* Quantised weights times one input, row by row. A tile's transposition pays when several inputs share it; without it
 * the weights are also read in address order. Sums cross lanes once for every LANES rows. */
#include "device/cpu/simd/prefetch.h"
#include "device/cpu/x86/avx2/by_row/grids.h"
#include "device/cpu/x86/avx2/by_row/k_quants.h"
#include "device/cpu/x86/avx2/by_row/linear.h"
#include "device/cpu/x86/tiers.h"

/* Longer rows are left to the tiles. */
#define MAX_ROW_SPANS 32

struct row_type {
    struct lane_type lane;
    span_sums_fn *sum;
    enum layout layout;
    grid_block_fn *read; /* the first pass of a type with a codebook */
};

/* One span of LANES rows. */
struct pending_span {
    vec_u32 products[LANES], minima[LANES];
    uint32_t scales[LANES];
};

INLINE void keep_sums(struct row_type type, struct span_sums sums, struct pending_span *pending, int lane)
{
    pending->products[lane] = sums.products;
    if (type.lane.scaling == SCALE_PER_GROUP)
        return;
    pending->scales[lane] = sums.scales;
    if (type.lane.has_minima)
        pending->minima[lane] = sums.minima;
}

INLINE void sum_row(struct row_type type, const uint8_t *row, int cols, uintptr_t ahead,
                    const struct arranged_span *input, struct pending_span *pending, int lane)
{
    const int whole = cols / SPAN_VALUES;
    struct grid_block blocks[MAX_ROW_SPANS];
    for (int s = 0; type.read && s < whole; s++)
        type.read(row + s * type.lane.span_bytes, &blocks[s]);
    for (int s = 0; s < whole; s++, row += type.lane.span_bytes, ahead += type.lane.span_bytes) {
        prefetch(ahead, type.lane.span_bytes);
        keep_sums(type, type.sum(type.read ? (const void *)&blocks[s] : row, SPAN_GROUPS, &input[s]), &pending[s],
                  lane);
    }
    if (type.lane.scaling == SCALE_PER_GROUP && cols % SPAN_VALUES != 0) {
        prefetch(ahead, type.lane.span_bytes / 2);
        keep_sums(type, type.sum(row, SPAN_GROUPS / 2, &input[whole]), &pending[whole], lane);
    }
}

INLINE vec_f32 span_values(struct row_type type, const struct pending_span *pending)
{
    if (type.lane.scaling == SCALE_PER_GROUP)
        return (vec_f32)sum_of_each(pending->products, true);
    const vec_u32 scales = load_words(pending->scales);
    const vec_f32 scale = from_f16(scales & 0xffff) * type.lane.scale_factor;
    const vec_f32 product = scale * to_floats(sum_of_each(pending->products, false));
    if (!type.lane.has_minima)
        return product;
    return multiply_add(-from_f16(scales >> 16), to_floats(sum_of_each(pending->minima, false)), product);
}

INLINE void multiply_rows(struct row_type type, const struct matrix *weights, const struct read_ahead *ahead,
                          const struct q8_span *input, float *output)
{
    const struct prefetcher prefetcher = prefetcher_start(weights, ahead, 1);
    const int spans = span_count(weights->cols);
    struct arranged_span arranged[MAX_ROW_SPANS];
    for (int s = 0; s < spans; s++)
        arrange_span(type.layout, &input[s], &arranged[s]);
    for (int first = 0; first < weights->rows; first += LANES) {
        struct pending_span pending[MAX_ROW_SPANS];
        for (int lane = 0; lane < LANES; lane++) {
            const size_t offset = MIN(first + lane, weights->rows - 1) * weights->row_bytes;
            sum_row(type, weights->data + offset, weights->cols,
                    prefetcher_place(&prefetcher, offset, weights->row_bytes), arranged, pending, lane);
        }
        vec_f32 totals = {0};
        for (int s = 0; s < spans; s++)
            totals = multiply_add(span_values(type, &pending[s]), splat_float(arranged[s].scale), totals);
        if (weights->rows - first >= LANES)
            memcpy(output + first, &totals, sizeof totals);
        else
            memcpy(output + first, &totals, (weights->rows - first) * sizeof *output);
    }
}

#define ROW_CASE(type, ...)                                                                                     \
    case type:                                                                                                  \
        multiply_rows((struct row_type){lane_types[type], __VA_ARGS__}, weights, ahead, inputs[0], outputs[0]); \
        return true

bool cpu_avx2_row_product(const struct matrix *weights, const struct read_ahead *ahead,
                          const struct q8_span *const *inputs, float *const *outputs, int count)
{
    if (count > 1 || weights->cols % (SPAN_VALUES / 2) != 0 || weights->cols > MAX_ROW_SPANS * SPAN_VALUES)
        return false;
    switch (weights->type) {
        ROW_CASE(QUANT_Q2_0, sum_q2_0, .layout = BY_FOURTHS);
        ROW_CASE(QUANT_Q4_0, sum_q4_0, .layout = BY_PAIRS);
        ROW_CASE(QUANT_Q4_1, sum_q4_1, .layout = BY_PAIRS);
        ROW_CASE(QUANT_Q5_0, sum_q5_0, .layout = BY_PAIRS);
        ROW_CASE(QUANT_Q5_1, sum_q5_1, .layout = BY_PAIRS);
        ROW_CASE(QUANT_Q8_0, sum_q8_0, .layout = BY_GROUPS);
        ROW_CASE(QUANT_IQ4_NL, sum_iq4_nl, .layout = BY_PAIRS);
        ROW_CASE(QUANT_MXFP4, sum_mxfp4, .layout = BY_PAIRS);
        ROW_CASE(QUANT_Q2_K, sum_q2_k, .layout = BY_PLANES);
        ROW_CASE(QUANT_Q3_K, sum_q3_k, .layout = BY_PLANES);
        ROW_CASE(QUANT_Q4_K, sum_q4_k, .layout = BY_PAIRS);
        ROW_CASE(QUANT_Q5_K, sum_q5_k, .layout = BY_PAIRS);
        ROW_CASE(QUANT_Q6_K, sum_q6_k, .layout = BY_GROUPS);
        ROW_CASE(QUANT_IQ4_XS, sum_iq4_xs, .layout = BY_PAIRS);
        ROW_CASE(QUANT_IQ1_S, sum_iq1, BY_GROUPS, read_iq1_s);
        ROW_CASE(QUANT_IQ1_M, sum_iq1, BY_GROUPS, read_iq1_m);
        ROW_CASE(QUANT_IQ2_XXS, sum_iq2_xxs, BY_GROUPS, read_iq2_xxs);
        ROW_CASE(QUANT_IQ2_XS, sum_iq2_xs, BY_GROUPS, read_iq2_xs);
        ROW_CASE(QUANT_IQ2_S, sum_iq2_s, BY_GROUPS, read_iq2_s);
        ROW_CASE(QUANT_IQ3_XXS, sum_iq3_xxs, BY_GROUPS, read_iq3_xxs);
        ROW_CASE(QUANT_IQ3_S, sum_iq3_s, BY_GROUPS, read_iq3_s);
    default:
        return false;
    }
}
