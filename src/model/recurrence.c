/* The operations that move recurrent state. A chunk runs them in stretches, which end at its snapshots. */
#include "model/sublayers.h"

/* Rows [first, first + step.rows) of the pass. */
struct stretch {
    struct step step;
    size_t first;
};

static int count_stretches(const struct pass *pass)
{
    const int snapshots = pass->snapshot_count;
    return snapshots && pass->snapshots[snapshots - 1].rows == pass->step.rows ? snapshots : snapshots + 1;
}

static struct stretch find_stretch(const struct pass *pass, int index)
{
    struct stretch stretch = {pass->step, index ? pass->snapshots[index - 1].rows : 0};
    const int end = index < pass->snapshot_count ? pass->snapshots[index].rows : pass->step.rows;
    stretch.step.rows = stretch.step.chunk.rows = end - (int)stretch.first;
    stretch.step.chunk.position += (int)stretch.first;
    if (stretch.step.positions)
        stretch.step.positions += stretch.first;
    return stretch;
}

static void copy_to_snapshot(const struct pass *pass, int index, size_t offset, size_t values)
{
    if (index == pass->snapshot_count)
        return;
    pass->device->ops->download(pass->device, (uint8_t *)pass->snapshots[index].state + offset,
                                pass->step.chunk_state + offset, values * sizeof(float));
}

static void convolve(const struct pass *pass, const struct convolve_op *whole)
{
    for (int i = 0; i < count_stretches(pass); i++) {
        const struct stretch stretch = find_stretch(pass, i);
        struct convolve_op op = *whole;
        op.input += stretch.first * op.channels;
        op.output += stretch.first * op.channels;
        pass->device->ops->convolve(pass->device, &stretch.step, &op);
        copy_to_snapshot(pass, i, op.history, (size_t)(op.taps - 1) * op.dilation * op.channels);
    }
}

struct layer_journal recurrence_inputs(const struct pass *pass, int layer)
{
    const struct workspace *space = pass->space;
    return pass->journal ? pass->journal->layer[layer]
                         : (struct layer_journal){space->delta.projected, space->delta.alpha, space->delta.beta,
                                                  .indexer_keys = space->attention.indexer_keys};
}

void recurrence_delta(const struct pass *pass, int layer)
{
    const struct delta_config *delta = &pass->model->config.layer[layer].delta;
    const struct delta_weights *weights = &pass->model->weights.layers[layer].delta;
    const struct delta_space *space = &pass->space->delta;
    const struct layer_state *state = &pass->state->layer[layer];
    const struct layer_journal inputs = recurrence_inputs(pass, layer);
    const size_t values = (size_t)delta->value_heads * delta->value_width;
    const struct convolve_op convolution = {
        inputs.projected,    weights->kernel, state->convolution, space->mixed, .channels = delta->channels,
        .taps = delta->taps, .dilation = 1};
    const bool is_chunk = pass->step.kind == STEP_PREFILL;
    if (is_chunk) /* all of it, since the first stretch's scratch is the convolution's input */
        convolve(pass, &convolution);
    for (int i = 0; i < count_stretches(pass); i++) {
        const struct stretch stretch = find_stretch(pass, i);
        const struct delta_op op = {
            .mixed = space->mixed + stretch.first * delta->channels,
            .alpha = inputs.alpha + stretch.first * delta->value_heads,
            .beta = inputs.beta + stretch.first * delta->value_heads,
            .decay = weights->decay,
            .alpha_bias = weights->alpha_bias,
            .state = state->delta,
            .output = space->output.values + stretch.first * values,
            .key_heads = delta->key_heads,
            .value_heads = delta->value_heads,
            .key_width = delta->key_width,
            .value_width = delta->value_width,
            .scratch = space->projected,
            .convolution = is_chunk ? (struct convolve_op){0} : convolution,
        };
        pass->device->ops->delta(pass->device, &stretch.step, &op);
        copy_to_snapshot(pass, i, state->delta, values * delta->key_width);
    }
}

struct selection recurrence_indexer(const struct pass *pass, int layer, int32_t *blocks)
{
    const struct model_config *config = &pass->model->config;
    const struct attention_config *attention = &config->layer[layer].attention;
    const struct attention_space *space = &pass->space->attention;
    const int block_tokens = config->layer[layer].block_tokens, budget = attention->indexer_tokens / block_tokens;
    for (int i = 0; i < count_stretches(pass); i++) {
        const struct stretch stretch = find_stretch(pass, i);
        const struct select_op op = {
            .queries = space->indexer_queries + stretch.first * attention->indexer_heads * attention->indexer_width,
            .raw_keys = recurrence_inputs(pass, layer).indexer_keys + stretch.first * attention->indexer_width,
            .key_norm = pass->model->weights.layers[layer].attention.indexer_key_norm,
            .open_sum = pass->state->layer[layer].open_block,
            .block_keys = pass->state->layer[layer].block_keys,
            .scores = space->scores,
            .selection = {blocks ? blocks + stretch.first * budget : NULL, budget, block_tokens},
            .rope = layer_rope(pass->model, layer),
            .heads = attention->indexer_heads,
            .head_width = attention->indexer_width,
            .max_blocks = MAX(pass->space->context / block_tokens, 1),
            .epsilon = config->epsilon,
        };
        pass->device->ops->select(pass->device, &stretch.step, &op);
        copy_to_snapshot(pass, i, op.open_sum, op.head_width);
    }
    return (struct selection){blocks, budget, block_tokens};
}

float *recurrence_ngram_input(const struct pass *pass)
{
    return pass->journal ? pass->journal->ngram_gated : pass->space->ngram.gated;
}

void recurrence_ngram(const struct pass *pass, float *sums)
{
    const struct model_config *config = &pass->model->config;
    convolve(pass, &(struct convolve_op){recurrence_ngram_input(pass), pass->model->weights.ngram.kernel,
                                         pass->state->ngram_history, sums, .accumulate = true,
                                         .channels = config_residual_width(config), .taps = config->ngram.taps,
                                         .dilation = config->ngram.size});
}

float *recurrence_short_input(const struct pass *pass, int layer, enum convolved which, float *room)
{
    const struct model_config *config = &pass->model->config;
    return pass->journal && config->residual_blocks.taps
               ? pass->journal->layer[loop_visit(config->loop, layer, pass->lap)].convolved[which]
               : room;
}

/* The scale keeps the variance of a sum of so many terms. */
struct short_convolution recurrence_short(const struct pass *pass, int layer, enum convolved which, float *room,
                                          const float *row_taps)
{
    const struct model_config *config = &pass->model->config;
    return (struct short_convolution){
        .input = recurrence_short_input(pass, layer, which, room),
        .kernel = pass->model->weights.layers[layer].convolutions[which],
        .row_taps = row_taps,
        .history = layer_state(pass, layer)->short_convolutions[which],
        .channels = convolved_channels(config, layer, which),
        .heads = config->layer[layer].attention.kv_heads,
        .scale = 1 / sqrtf((float)(1 + (row_taps ? 2 : 1) * config->residual_blocks.taps)),
    };
}

void recurrence_convolve_short(const struct pass *pass, const struct short_convolution *list, int count)
{
    const int taps = pass->model->config.residual_blocks.taps;
    for (int i = 0; i < count_stretches(pass); i++) {
        const struct stretch stretch = find_stretch(pass, i);
        struct short_convolve_op op = {.taps = taps, .count = count};
        for (int c = 0; c < count; c++) {
            struct short_convolution *own = &op.convolutions[c];
            *own = list[c];
            own->input += stretch.first * own->channels;
            own->row_taps = own->row_taps ? own->row_taps + stretch.first * own->heads * taps : NULL;
            own->output = own->output ? own->output + stretch.first * own->output_stride : NULL;
        }
        pass->device->ops->short_convolve(pass->device, &stretch.step, &op);
        for (int c = 0; c < count; c++)
            copy_to_snapshot(pass, i, list[c].history, (size_t)(taps - 1) * list[c].channels);
    }
}

void recurrence_commit_short(const struct pass *pass, int visit)
{
    static_assert(CONVOLVED_COUNT <= MAX_SHORT_CONVOLUTIONS, "one operation moves all of a visit's histories");
    const struct loop loop = pass->model->config.loop;
    struct pass own = *pass;
    own.lap = loop_lap(loop, visit);
    struct short_convolution list[CONVOLVED_COUNT];
    for (enum convolved which = 0; which < CONVOLVED_COUNT; which++)
        list[which] = recurrence_short(&own, loop_layer(loop, visit), which, NULL, NULL);
    recurrence_convolve_short(&own, list, CONVOLVED_COUNT);
}
