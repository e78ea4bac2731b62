/* Quantised weights times a few inputs, two rows at a time. Sums cross lanes once for every LANES rows. */
#include "device/cpu/simd/prefetch.h"
#include "device/cpu/x86/avx512/by_pair/grids.h"
#include "device/cpu/x86/avx512/by_pair/input.h"
#include "device/cpu/x86/avx512/by_pair/k_quants.h"
#include "device/cpu/x86/avx512/by_pair/linear.h"
#include "device/cpu/x86/tiers.h"

#define PAIRS (LANES / 2)

/* With more inputs a tile's transposition pays; and more spans, of all inputs together, would crowd the cache. */
#define MAX_INPUTS 4
#define MAX_INPUTS_IN_GROUPS 2
#define MAX_SPANS 40

struct pair_type {
    struct lane_type lane;
    unpack_pair_fn *unpack;
    enum value_order order;
};

/* One span of LANES rows times one input. The lanes of each row have yet to be added. */
struct span_sums {
    vec_u32 products[PAIRS], minima[PAIRS];
};

/* As f16. */
struct span_scales {
    uint16_t scales[LANES], minima[LANES];
};

struct pair_work {
    /* Span s of input i is number s * count + i. */
    struct pair_input inputs[MAX_SPANS];
    struct span_sums sums[MAX_SPANS];

    struct span_scales scales[MAX_SPANS];
};

INLINE void multiply_span(struct pair_type type, struct row_pair pair, int s, int p, int count, struct pair_work *work)
{
    struct pair_span span = {0};
    type.unpack(pair, &span);
    EACH (h, 2) {
        if (type.lane.scaling != SCALE_PER_GROUP)
            work->scales[s].scales[2 * p + h] = span.scales[h];
        if (type.lane.has_minima)
            work->scales[s].minima[2 * p + h] = span.minima[h];
    }
    for (int i = s * count; i < (s + 1) * count; i++) {
        work->sums[i].products[p] = group_products(type.lane, type.order, &span, &work->inputs[i]);
        if (type.lane.has_minima)
            work->sums[i].minima[p] = short_products(span.sub_minima, work->inputs[i].offsets);
    }
}

INLINE void multiply_whole_spans(struct pair_type type, struct row_pair pair, int spans, uintptr_t ahead, int p,
                                 int count, struct pair_work *work)
{
    const int span_bytes = type.lane.span_bytes;
    for (int s = 0; s < spans; s++, ahead += 2 * span_bytes) {
        prefetch(ahead, 2 * span_bytes);
        multiply_span(type, pair, s, p, count, work);
        EACH (h, 2)
            pair.rows[h] += span_bytes;
    }
}

/* The half spans that end the rows of pairs p and p + 1. A tree gives the same sum whichever of its halves is zero. */
INLINE void multiply_ends(struct pair_type type, const uint8_t *const rows[4], int s, int p, int count,
                          struct pair_work *work)
{
    const int offset = s * type.lane.span_bytes;
    struct pair_span span = {0};
    type.unpack((struct row_pair){{rows[0] + offset, rows[1] + offset},
                                  {rows[2] + offset, rows[3] + offset},
                                  type.lane.span_bytes / 2},
                &span);
    for (int i = s * count; i < (s + 1) * count; i++) {
        const vec_u32 terms = group_products(type.lane, type.order, &span, &work->inputs[i]),
                      is_late = (vec_u32)(LANE_NUMBERS % 8 >= 4);
        work->sums[i].products[p] = terms & ~is_late;
        work->sums[i].products[p + 1] = terms & is_late;
    }
}

INLINE bool ends_in_half(struct pair_type type, int cols)
{
    return type.lane.scaling == SCALE_PER_GROUP && cols % SPAN_VALUES != 0;
}

/* Pairs p and p + 1 of the LANES rows from `first` on. Rows past the matrix's end repeat its last. */
INLINE void multiply_four_rows(struct pair_type type, const struct matrix *weights, const struct prefetcher *prefetcher,
                               int first, int p, int count, struct pair_work *work)
{
    const int spans = (int)((unsigned)weights->cols / SPAN_VALUES), pair_bytes = 2 * spans * type.lane.span_bytes;
    const uint8_t *rows[4];
    EACH (r, 4)
        rows[r] = weights->data + (size_t)MIN(first + 2 * p + r, weights->rows - 1) * weights->row_bytes;
    uintptr_t ahead = prefetcher_place(prefetcher, rows[0] - weights->data, 4 * (size_t)weights->row_bytes);
    for (int k = 0; k < 2; k++, ahead += pair_bytes)
        multiply_whole_spans(type, (struct row_pair){.rows = {k ? rows[2] : rows[0], k ? rows[3] : rows[1]}}, spans,
                             ahead, p + k, count, work);
    if (ends_in_half(type, weights->cols)) {
        prefetch(ahead, 2 * type.lane.span_bytes);
        multiply_ends(type, rows, spans, p, count, work);
    }
}

INLINE vec_u32 add_lanes(vec_u32 a, vec_u32 b, bool are_floats)
{
    return are_floats ? (vec_u32)((vec_f32)a + (vec_f32)b) : a + b;
}

/* Lane r is the sum of row r's groups, added as the tree of arithmetic.h. */
INLINE vec_u32 sum_of_each_row(const vec_u32 pairs[PAIRS], bool are_floats)
{
    vec_u32 sums[PAIRS];
    EACH (p, PAIRS)
        sums[p] = pairs[p];
    EACH (level, 3)
        EACH (i, PAIRS >> (level + 1))
            sums[i] = add_lanes(permute_words(sums[2 * i], sums[2 * i + 1], LANE_NUMBERS * 2),
                                permute_words(sums[2 * i], sums[2 * i + 1], LANE_NUMBERS * 2 + 1), are_floats);
    return sums[0];
}

INLINE vec_f32 span_values(struct pair_type type, const struct span_sums *sums, const struct span_scales *scales)
{
    if (type.lane.scaling == SCALE_PER_GROUP)
        return (vec_f32)sum_of_each_row(sums->products, true);
    const vec_f32 product =
        load_f16(scales->scales) * type.lane.scale_factor * to_floats(sum_of_each_row(sums->products, false));
    if (!type.lane.has_minima)
        return product;
    return multiply_add(-load_f16(scales->minima), to_floats(sum_of_each_row(sums->minima, false)), product);
}

INLINE void multiply_pairs(struct pair_type type, const struct matrix *weights, const struct read_ahead *ahead,
                           const struct q8_span *const *inputs, float *const *outputs, int count)
{
    const struct prefetcher prefetcher = prefetcher_start(weights, ahead, 2);
    const int spans = span_count(weights->cols);
    struct pair_work work;
    for (int i = 0; i < count; i++) {
        for (int s = 0; s < spans; s++)
            arrange_span(type.lane, type.order, &inputs[i][s], &work.inputs[s * count + i]);
        if (ends_in_half(type, weights->cols))
            repeat_first_half(&work.inputs[(spans - 1) * count + i]);
    }
    for (int first = 0; first < weights->rows; first += LANES) {
        for (int p = 0; p < PAIRS; p += 2)
            multiply_four_rows(type, weights, &prefetcher, first, p, count, &work);
        const __mmask16 exists = (__mmask16)_bzhi_u32(UINT32_MAX, MIN(weights->rows - first, LANES));
        for (int i = 0; i < count; i++) {
            vec_f32 totals = {0};
            for (int s = 0; s < spans; s++)
                totals = multiply_add(span_values(type, &work.sums[s * count + i], &work.scales[s]),
                                      splat_float(inputs[i][s].scale), totals);
            _mm512_mask_storeu_ps(outputs[i] + first, exists, totals);
        }
    }
}

INLINE bool try_pairs(struct pair_type type, const struct matrix *weights, const struct read_ahead *ahead,
                      const struct q8_span *const *inputs, float *const *outputs, int count)
{
    if (count > (type.order == IN_GROUPS ? MAX_INPUTS_IN_GROUPS : MAX_INPUTS))
        return false;
    /* These types do so little for a span that the loop over the inputs shows. */
    if (type.lane.scaling == SCALE_PER_GROUP && count == 1)
        multiply_pairs(type, weights, ahead, inputs, outputs, 1);
    else
        multiply_pairs(type, weights, ahead, inputs, outputs, count);
    return true;
}

#define PAIR_CASE(type, ...) \
    case type:               \
        return try_pairs((struct pair_type){lane_types[type], __VA_ARGS__}, weights, ahead, inputs, outputs, count)

bool cpu_avx512_pair_product(const struct matrix *weights, const struct read_ahead *ahead,
                             const struct q8_span *const *inputs, float *const *outputs, int count)
{
    if (weights->cols % (SPAN_VALUES / 2) != 0 || count * span_count(weights->cols) > MAX_SPANS)
        return false;
    switch (weights->type) {
        PAIR_CASE(QUANT_Q2_0, unpack_q2_0, IN_FOURS);
        PAIR_CASE(QUANT_Q4_0, unpack_q4_0, IN_WORDS);
        PAIR_CASE(QUANT_IQ4_NL, unpack_iq4_nl, IN_WORDS);
        PAIR_CASE(QUANT_Q8_0, unpack_q8_0, IN_WORDS);
        PAIR_CASE(QUANT_IQ4_XS, unpack_iq4_xs, IN_WORDS);
        PAIR_CASE(QUANT_Q2_K, unpack_q2_k, IN_GROUPS);
        PAIR_CASE(QUANT_Q3_K, unpack_q3_k, IN_GROUPS);
        PAIR_CASE(QUANT_Q4_K, unpack_q4_k, IN_GROUPS);
        PAIR_CASE(QUANT_Q5_K, unpack_q5_k, IN_GROUPS);
        PAIR_CASE(QUANT_Q6_K, unpack_q6_k, IN_GROUPS);
        PAIR_CASE(QUANT_IQ1_S, unpack_iq1_s, IN_EIGHTS);
        PAIR_CASE(QUANT_IQ1_M, unpack_iq1_m, IN_EIGHTS);
        PAIR_CASE(QUANT_IQ2_XXS, unpack_iq2_xxs, IN_EIGHTS);
        PAIR_CASE(QUANT_IQ2_XS, unpack_iq2_xs, IN_EIGHTS);
        PAIR_CASE(QUANT_IQ2_S, unpack_iq2_s, IN_EIGHTS);
        PAIR_CASE(QUANT_IQ3_XXS, unpack_iq3_xxs, IN_FOURS);
        PAIR_CASE(QUANT_IQ3_S, unpack_iq3_s, IN_FOURS);
    default:
        return false;
    }
}
