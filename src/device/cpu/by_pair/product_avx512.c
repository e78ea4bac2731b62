/* Quantised weights times a few inputs, two rows at a time. Sums cross lanes once for every LANES rows. */
#include "device/cpu/by_pair/grids.h"
#include "device/cpu/by_pair/input.h"
#include "device/cpu/by_pair/linear.h"
#include "device/cpu/simd/prefetch.h"
#include "device/cpu/tiers.h"

#define PAIRS (LANES / 2)

/* With more inputs a tile's transposition pays; and more spans, of all inputs together, would crowd the cache. */
#define MAX_INPUTS 4
#define MAX_SPANS 40

struct pair_type {
    struct lane_type lane;
    unpack_pair_fn *unpack;
    enum value_order order;
    float unit; /* which the scale of a span is multiplied by */
};

/* Span s of input i is number s * count + i. */
struct pair_work {
    struct pair_input inputs[MAX_SPANS];
    words products[MAX_SPANS][PAIRS];
    uint16_t scales[MAX_SPANS][LANES]; /* for each span of the weights */
};

INLINE void multiply_span(struct pair_type type, struct row_pair pair, int s, int p, int count, struct pair_work *work)
{
    struct pair_span span = {0};
    type.unpack(pair, &span);
    if (type.lane.scaling != GROUP_SCALES)
        EACH (h, 2)
            work->scales[s][2 * p + h] = span.scales[h];
    for (int i = 0; i < count; i++)
        work->products[s * count + i][p] = group_products(type.lane, &span, &work->inputs[s * count + i]);
}

INLINE void multiply_pair(struct pair_type type, struct row_pair pair, uintptr_t ahead, int p, int count,
                          struct pair_work *work)
{
    const int span_bytes = type.lane.span_bytes;
    int s = 0;
    for (; pair.bytes >= span_bytes; pair.bytes -= span_bytes, ahead += 2 * span_bytes) {
        prefetch(ahead, 2 * span_bytes);
        multiply_span(type, (struct row_pair){{pair.rows[0], pair.rows[1]}, span_bytes}, s++, p, count, work);
        EACH (h, 2)
            pair.rows[h] += span_bytes;
    }
    if (type.lane.scaling == GROUP_SCALES && pair.bytes > 0) {
        prefetch_burst(ahead, 2 * pair.bytes);
        multiply_span(type, pair, s, p, count, work);
    }
}

INLINE words add_lanes(words a, words b, bool are_floats)
{
    return are_floats ? (words)((floats)a + (floats)b) : a + b;
}

/* Lane r is the sum of row r's groups, added as the tree of arithmetic.h. */
INLINE words sum_of_each_row(const words pairs[PAIRS], bool are_floats)
{
    words sums[PAIRS];
    EACH (p, PAIRS)
        sums[p] = pairs[p];
    EACH (level, 3)
        EACH (i, PAIRS >> (level + 1))
            sums[i] = add_lanes(permute_words(sums[2 * i], sums[2 * i + 1], LANE_NUMBERS * 2),
                                permute_words(sums[2 * i], sums[2 * i + 1], LANE_NUMBERS * 2 + 1), are_floats);
    return sums[0];
}

INLINE floats span_values(struct pair_type type, const words products[PAIRS], const uint16_t scales[LANES])
{
    if (type.lane.scaling == GROUP_SCALES)
        return (floats)sum_of_each_row(products, true);
    return load_f16(scales) * type.unit * to_floats(sum_of_each_row(products, false));
}

INLINE void multiply_pairs(struct pair_type type, const struct matrix *weights, const struct read_ahead *ahead,
                           const struct q8_span *const *inputs, float *const *outputs, int count)
{
    const struct prefetcher prefetcher = prefetcher_start(weights, ahead, 2);
    const int spans = span_count(weights->cols);
    struct row_pair pair = {.bytes = weights->cols / GROUP_VALUES * type.lane.span_bytes / SPAN_GROUPS};
    struct pair_work work;
    for (int s = 0; s < spans; s++)
        for (int i = 0; i < count; i++)
            arrange_span(type.lane, type.order, &inputs[i][s], &work.inputs[s * count + i]);
    for (int first = 0; first < weights->rows; first += LANES) {
        for (int p = 0; p < PAIRS; p++) {
            EACH (h, 2) /* Rows past the matrix's end repeat its last. */
                pair.rows[h] = weights->data + (size_t)MIN(first + 2 * p + h, weights->rows - 1) * weights->row_bytes;
            const uintptr_t place =
                prefetcher_place(&prefetcher, pair.rows[0] - weights->data, 2 * (size_t)weights->row_bytes);
            multiply_pair(type, pair, place, p, count, &work);
        }
        const __mmask16 exists = (__mmask16)_bzhi_u32(UINT32_MAX, MIN(weights->rows - first, LANES));
        for (int i = 0; i < count; i++) {
            floats totals = {0};
            for (int s = 0; s < spans; s++)
                totals = multiply_add(span_values(type, work.products[s * count + i], work.scales[s]),
                                      splat_float(inputs[i][s].scale), totals);
            _mm512_mask_storeu_ps(outputs[i] + first, exists, totals);
        }
    }
}

#define PAIR_CASE(type, ...)                                                                                       \
    case type:                                                                                                     \
        multiply_pairs((struct pair_type){lane_types[type], __VA_ARGS__}, weights, ahead, inputs, outputs, count); \
        return true

bool cpu_avx512_pair_product(const struct matrix *weights, const struct read_ahead *ahead,
                             const struct q8_span *const *inputs, float *const *outputs, int count)
{
    if (count > MAX_INPUTS || count * span_count(weights->cols) > MAX_SPANS)
        return false;
    switch (weights->type) {
        PAIR_CASE(QUANT_Q2_0, unpack_q2_0, .order = IN_FOURS);
        PAIR_CASE(QUANT_Q4_0, unpack_q4_0, .order = IN_WORDS);
        PAIR_CASE(QUANT_IQ4_NL, unpack_iq4_nl, .order = IN_WORDS);
        PAIR_CASE(QUANT_IQ1_S, unpack_iq1_s, IN_EIGHTS, 0.125F);
        PAIR_CASE(QUANT_IQ1_M, unpack_iq1_m, IN_EIGHTS, 0.125F);
        PAIR_CASE(QUANT_IQ2_XXS, unpack_iq2_xxs, IN_EIGHTS, 0.125F);
        PAIR_CASE(QUANT_IQ2_XS, unpack_iq2_xs, IN_EIGHTS, 0.125F);
        PAIR_CASE(QUANT_IQ2_S, unpack_iq2_s, IN_EIGHTS, 0.125F);
        PAIR_CASE(QUANT_IQ3_XXS, unpack_iq3_xxs, IN_FOURS, 0.25F);
        PAIR_CASE(QUANT_IQ3_S, unpack_iq3_s, IN_FOURS, 1.0F);
    default:
        return false;
    }
}
