/* The parts of a layer. Each reads space->input and writes space->branch, unless it says otherwise. */
#pragma once

#include "model/forward.h"

void sublayer_attention(const struct pass *pass, int layer);
void sublayer_delta(const struct pass *pass, int layer);
void sublayer_ffn(const struct pass *pass, int layer);

/* Whether the keys and the values have inputs of their own, in space->other_inputs. */
bool attention_has_three_inputs(const struct pass *pass, int layer);

/* Whether the input of the layer's network gets its spans from the experts' runner. That spares a hyper-connection a
 * launch. */
bool runner_quantizes(const struct pass *pass, int layer);

/* Adds the n-gram embedding to space->residual. */
void sublayer_ngram(const struct pass *pass);

/* Of attention, only what later rows need. It has no output. */
void sublayer_fill_caches(const struct pass *pass, int layer);

/* The parts that move recurrent state, and where their inputs are to be put. */
struct layer_journal recurrence_inputs(const struct pass *pass, int layer);
float *recurrence_ngram_input(const struct pass *pass);
void recurrence_delta(const struct pass *pass, int layer);
void recurrence_ngram(const struct pass *pass, float *sums);

/* The input of a short convolution is to be put in the journal if there is one for it, and otherwise in `room`. */
float *recurrence_short_input(const struct pass *pass, int layer, enum convolved which, float *room);

/* Describes that convolution up to its output. */
struct short_convolution recurrence_short(const struct pass *pass, int layer, enum convolved which, float *room,
                                          const float *row_taps);
void recurrence_convolve_short(const struct pass *pass, const struct short_convolution *list, int count);
void recurrence_commit_short(const struct pass *pass, int visit);

/* A layer's window, for the step's operations. A chunk has it in longer scratch memory until it is closed. */
struct window window_open(const struct pass *pass, int layer);
void window_close(const struct pass *pass, int layer, const struct window *opened);

/* Without `blocks`, it only makes the blocks' keys. */
struct selection recurrence_indexer(const struct pass *pass, int layer, int32_t *blocks);

struct rope layer_rope(const struct model *model, int layer);

static inline const struct layer_state *layer_state(const struct pass *pass, int layer)
{
    return &pass->state->layer[loop_visit(pass->model->config.loop, layer, pass->lap)];
}

/* Queues one of the device's operations. */
#define RUN(pass, operation, ...) (pass)->device->ops->operation((pass)->device, &(pass)->step, &(__VA_ARGS__))

struct projection {
    const struct linear *linear;
    float *output;
};

static inline struct product product_of(struct projection projection)
{
    return (struct product){projection.linear->matrix, projection.linear->bias, projection.output};
}

/* Applies the projections that are present, in one operation. */
void pass_multiply(const struct pass *pass, struct activations input, const struct projection list[MAX_PRODUCTS]);
#define MULTIPLY(pass, input, ...) pass_multiply(pass, input, (const struct projection[MAX_PRODUCTS]){__VA_ARGS__})

/* Copies rows of so many heads, which may be the output's own, and gives them their int8 form. */
void pass_quantize(const struct pass *pass, const float *rows, int heads, struct activations output);

/* Of space->branch. The caller names the weights, and what lies beside. */
void pass_post_norm(const struct pass *pass, struct post_norm_op op);
