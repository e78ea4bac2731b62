/* The parts of a layer. Each reads space->input and writes space->branch, unless it says otherwise. */
#pragma once

#include "model/forward.h"

void sublayer_attention(const struct pass *pass, int layer);
void sublayer_delta(const struct pass *pass, int layer);
void sublayer_ffn(const struct pass *pass, int layer);

/* Adds the n-gram embedding to space->residual. */
void sublayer_ngram(const struct pass *pass);

/* Of attention, only what later rows need. It has no output. */
void sublayer_fill_caches(const struct pass *pass, int layer);

/* The parts that move recurrent state, and where their inputs are to be put. */
struct layer_journal recurrence_inputs(const struct pass *pass, int layer);
float *recurrence_ngram_input(const struct pass *pass);
void recurrence_delta(const struct pass *pass, int layer);
void recurrence_ngram(const struct pass *pass, float *sums);

/* Without `blocks`, it only makes the blocks' keys. */
struct selection recurrence_indexer(const struct pass *pass, int layer, int32_t *blocks);

struct rope layer_rope(const struct model *model, int layer);

/* Queues one of the device's operations. */
#define RUN(pass, operation, ...) (pass)->device->ops->operation((pass)->device, &(pass)->step, &(__VA_ARGS__))

struct projection {
    const struct linear *linear;
    float *output;
};

/* Applies the projections that are present, in one operation. */
void pass_multiply(const struct pass *pass, struct activations input, const struct projection list[MAX_PRODUCTS]);
#define MULTIPLY(pass, input, ...) pass_multiply(pass, input, (const struct projection[MAX_PRODUCTS]){__VA_ARGS__})

/* Activates, and projects the result. */
void pass_activate(const struct pass *pass, struct activate_op op, struct projection projection);
