#include "precise.h"

#include <math.h>

void precise_product(struct harness *harness, const struct matrix *weights, const float *inputs, float *outputs,
                     size_t count)
{
    float *row = harness_allocate(harness, weights->cols * sizeof *row);
    for (size_t r = 0; r < (size_t)weights->rows; r++) {
        quant_dequantize(weights->type, weights->data + r * weights->row_bytes, weights->cols, row);
        for (size_t i = 0; i < count; i++) {
            double sum = 0;
            for (int c = 0; c < weights->cols; c++)
                sum += (double)row[c] * inputs[i * weights->cols + c];
            outputs[i * weights->rows + r] = (float)sum;
        }
    }
}

double precise_silu(double value)
{
    return value / (1 + exp(-value));
}
