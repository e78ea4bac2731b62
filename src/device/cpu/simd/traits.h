/* What the loops need to know of each quantised type. */
#pragma once

#include "device/cpu/simd/codebook.h"

#define MXFP4_BIAS 12

/* What multiplies a type's codes. */
enum scaling {
    GROUP_SCALES,     /* a float for each group */
    GROUP_SUB_SCALES, /* a float for the span, and an integer for each group */
    HALF_SUB_SCALES,  /* likewise, but for each half of a group */
};

struct lane_type {
    int span_bytes;
    enum scaling scaling;
    enum code_range range;
    int bias;
    bool has_minima; /* never together with a bias */
};

/* X(type, unpacker, the fields of struct lane_type) */
#define LANE_TYPES(X)                                                                                                \
    X(QUANT_Q2_0, unpack_q2_0, 4 * sizeof(struct block_q2_0), GROUP_SCALES, CODES_NARROW, 1, false)                  \
    X(QUANT_Q4_0, unpack_q4_0, 8 * sizeof(struct block_q4_0), GROUP_SCALES, CODES_NARROW, 8, false)                  \
    X(QUANT_Q4_1, unpack_q4_1, 8 * sizeof(struct block_q4_1), GROUP_SCALES, CODES_NARROW, 0, true)                   \
    X(QUANT_Q5_0, unpack_q5_0, 8 * sizeof(struct block_q5_0), GROUP_SCALES, CODES_NARROW, 16, false)                 \
    X(QUANT_Q5_1, unpack_q5_1, 8 * sizeof(struct block_q5_1), GROUP_SCALES, CODES_NARROW, 0, true)                   \
    X(QUANT_Q8_0, unpack_q8_0, 8 * sizeof(struct block_q8_0), GROUP_SCALES, CODES_WIDE, WIDE_BIAS, false)            \
    X(QUANT_IQ4_NL, unpack_iq4_nl, 8 * sizeof(struct block_q4_0), GROUP_SCALES, CODES_WIDE, WIDE_BIAS, false)        \
    X(QUANT_MXFP4, unpack_mxfp4, 8 * sizeof(struct block_mxfp4), GROUP_SCALES, CODES_NARROW, MXFP4_BIAS, false)      \
    X(QUANT_Q2_K, unpack_q2_k, sizeof(struct block_q2_k), HALF_SUB_SCALES, CODES_NARROW, 0, true)                    \
    X(QUANT_Q3_K, unpack_q3_k, sizeof(struct block_q3_k), HALF_SUB_SCALES, CODES_NARROW, 4, false)                   \
    X(QUANT_Q4_K, unpack_q4_k, sizeof(struct block_q4_k), GROUP_SUB_SCALES, CODES_NARROW, 0, true)                   \
    X(QUANT_Q5_K, unpack_q5_k, sizeof(struct block_q5_k), GROUP_SUB_SCALES, CODES_NARROW, 0, true)                   \
    X(QUANT_Q6_K, unpack_q6_k, sizeof(struct block_q6_k), HALF_SUB_SCALES, CODES_MEDIUM, 32, false)                  \
    X(QUANT_IQ4_XS, unpack_iq4_xs, sizeof(struct block_iq4_xs), GROUP_SUB_SCALES, CODES_WIDE, WIDE_BIAS, false)      \
    X(QUANT_IQ1_S, unpack_iq1_s, sizeof(struct block_iq1_s), GROUP_SUB_SCALES, CODES_NARROW, IQ1_BIAS, false)        \
    X(QUANT_IQ1_M, unpack_iq1_m, sizeof(struct block_iq1_m), HALF_SUB_SCALES, CODES_NARROW, IQ1_BIAS, false)         \
    X(QUANT_IQ2_XXS, unpack_iq2_xxs, sizeof(struct block_iq2_xxs), GROUP_SUB_SCALES, CODES_MEDIUM, GRID_BIAS, false) \
    X(QUANT_IQ2_XS, unpack_iq2_xs, sizeof(struct block_iq2_xs), HALF_SUB_SCALES, CODES_MEDIUM, GRID_BIAS, false)     \
    X(QUANT_IQ2_S, unpack_iq2_s, sizeof(struct block_iq2_s), HALF_SUB_SCALES, CODES_MEDIUM, GRID_BIAS, false)        \
    X(QUANT_IQ3_XXS, unpack_iq3_xxs, sizeof(struct block_iq3_xxs), GROUP_SUB_SCALES, CODES_MEDIUM, GRID_BIAS, false) \
    X(QUANT_IQ3_S, unpack_iq3_s, sizeof(struct block_iq3_s), GROUP_SUB_SCALES, CODES_NARROW, IQ3_S_BIAS, false)

#define TABLE_ROW(type, unpack, ...) [type] = {__VA_ARGS__},
static const struct lane_type lane_types[QUANT_ID_LIMIT] = {LANE_TYPES(TABLE_ROW)};
