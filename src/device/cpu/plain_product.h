/* The f32 product in plain C. It is the reference, and each SIMD tier compiles it too, for widths that its own kernels
 * do not take. */
#pragma once

#include "base/numbers.h"
#include "device/cpu/kernels.h"

static inline float plain_tree(const float t[8])
{
    return ((t[0] + t[1]) + (t[2] + t[3])) + ((t[4] + t[5]) + (t[6] + t[7]));
}

static inline float plain_span_value(const float *weights, const float *values, int width)
{
    float chains[FLOAT_CHAINS] = {0}, trees[8];
    for (int first = 0; first < width; first += FLOAT_CHAINS)
        for (int i = 0; i < MIN(FLOAT_CHAINS, width - first); i++)
            chains[i] = fmaf(weights[first + i], values[first + i], chains[i]);
    for (int l = 0; l < 8; l++)
        trees[l] = plain_tree(chains + 8 * l);
    return plain_tree(trees);
}

static inline void plain_f32_product(const struct matrix *weights, const float *const *inputs, float *const *outputs,
                                     int count)
{
    for (int r = 0; r < weights->rows; r++) {
        const uint8_t *row = weights->data + (size_t)r * weights->row_bytes;
        for (int i = 0; i < count; i++)
            outputs[i][r] = 0.0F;
        for (int first = 0; first < weights->cols; first += SPAN_VALUES) {
            float span[SPAN_VALUES];
            const int width = MIN(SPAN_VALUES, weights->cols - first);
            quant_dequantize(weights->type, row + quant_row_bytes(weights->type, first), width, span);
            for (int i = 0; i < count; i++)
                outputs[i][r] += plain_span_value(span, inputs[i] + first, width);
        }
    }
}
