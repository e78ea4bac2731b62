/* The parts of a layer. Each reads space->input and writes space->branch, unless it says otherwise. */
#pragma once

#include "model/forward.h"

void sublayer_attention(const struct pass *pass, int layer);
void sublayer_delta(const struct pass *pass, int layer);
void sublayer_ffn(const struct pass *pass, int layer);

/* Adds the n-gram embedding to space->residual. */
void sublayer_ngram(const struct pass *pass);

/* Queues one of the device's operations. */
#define RUN(pass, operation, ...) (pass)->device->ops->operation((pass)->device, &(pass)->step, &(__VA_ARGS__))

struct projection {
    const struct linear *linear;
    float *output;
};

/* Applies the projections that are present, in one operation. */
void pass_multiply(const struct pass *pass, struct activations input, const struct projection list[MAX_PRODUCTS]);
#define MULTIPLY(pass, input, ...) pass_multiply(pass, input, (const struct projection[MAX_PRODUCTS]){__VA_ARGS__})
