#include "model/sublayers.h"

void pass_multiply(const struct pass *pass, struct activations input, const struct projection list[MAX_PRODUCTS])
{
    struct multiply_op op = {.input = input};
    for (int i = 0; i < MAX_PRODUCTS && list[i].linear; i++)
        if (list[i].linear->matrix.rows)
            op.products[op.count++] = (struct product){list[i].linear->matrix, list[i].linear->bias, list[i].output};
    RUN(pass, multiply, op);
}

static struct rope model_rope(const struct model *model)
{
    return (struct rope){model->weights.rope_frequencies, model->config.attention.rope_pairs,
                         model->config.architecture->interleaved_rope};
}

static int query_stride(const struct model_config *config)
{
    return config->attention.head_width * (config->architecture->gated_attention ? 2 : 1);
}

static void prepare_heads(const struct pass *pass, int layer)
{
    const struct model_config *config = &pass->model->config;
    const struct attention_config *attention = &config->attention;
    const struct attention_weights *weights = &pass->model->weights.layers[layer].attention;
    const struct attention_space *space = &pass->space->attention;
    const struct layer_state *state = &pass->state->layer[layer];
    const int head = attention->head_width, indexer = attention->indexer_width;
    const bool whole = config->architecture->qk_norm == QK_NORM_WHOLE;
    const struct prepare_heads_op op = {
        .rope = model_rope(pass->model),
        .epsilon = config->epsilon,
        .count = config->layer[layer].block_tokens ? 4 : 3,
        .sets = {{space->raw_queries, query_stride(config), attention->heads, head, weights->query_norm, whole,
                  .rotate = true, .output = space->queries},
                 {space->raw_keys, head, attention->kv_heads, head, weights->key_norm, whole, .rotate = true,
                  .cache = state->keys},
                 {space->values, head, attention->kv_heads, head, .cache = state->values},
                 {space->raw_indexer_queries, indexer, attention->indexer_heads, indexer, weights->indexer_query_norm,
                  .rotate = true, .output = space->indexer_queries}},
    };
    RUN(pass, prepare_heads, op);
}

static struct selection select_blocks(const struct pass *pass, int layer)
{
    const struct model_config *config = &pass->model->config;
    const struct attention_space *space = &pass->space->attention;
    const int block_tokens = config->layer[layer].block_tokens;
    if (!block_tokens)
        return (struct selection){0};
    const struct select_op op = {
        .queries = space->indexer_queries,
        .raw_keys = space->indexer_keys,
        .key_norm = pass->model->weights.layers[layer].attention.indexer_key_norm,
        .open_sum = pass->state->layer[layer].open_block,
        .block_keys = pass->state->layer[layer].block_keys,
        .scores = space->scores,
        .selection = {space->blocks, config->attention.indexer_tokens / block_tokens, block_tokens},
        .rope = model_rope(pass->model),
        .heads = config->attention.indexer_heads,
        .head_width = config->attention.indexer_width,
        .max_blocks = MAX(pass->state->context / block_tokens, 1),
        .epsilon = config->epsilon,
    };
    RUN(pass, select, op);
    return op.selection;
}

void sublayer_attention(const struct pass *pass, int layer)
{
    const struct model_config *config = &pass->model->config;
    const struct attention_config *attention = &config->attention;
    const struct attention_weights *weights = &pass->model->weights.layers[layer].attention;
    const struct attention_space *space = &pass->space->attention;
    const bool gated = config->architecture->gated_attention;
    MULTIPLY(pass, pass->space->input, {&weights->query, space->raw_queries}, {&weights->key, space->raw_keys},
             {&weights->value, space->values}, {&weights->indexer_query, space->raw_indexer_queries},
             {&weights->indexer_key, space->indexer_keys});
    prepare_heads(pass, layer);
    const struct attend_op attend = {
        .queries = space->queries,
        .keys = pass->state->layer[layer].keys,
        .values = pass->state->layer[layer].values,
        .selection = select_blocks(pass, layer),
        .parts = space->parts,
        .output = space->output.values,
        .heads = attention->heads,
        .kv_heads = attention->kv_heads,
        .head_width = attention->head_width,
        .scale = attention->scale,
    };
    RUN(pass, attend, attend);
    const struct gate_heads_op gate = {
        .input = space->output.values,
        .gate = gated ? space->raw_queries + attention->head_width : NULL,
        .gate_stride = query_stride(config),
        .function = gated ? GATE_SIGMOID : GATE_NONE,
        .heads = attention->heads,
        .head_width = attention->head_width,
        .output = space->output,
    };
    RUN(pass, gate_heads, gate);
    MULTIPLY(pass, space->output, {&weights->output, pass->space->branch});
}

void sublayer_delta(const struct pass *pass, int layer)
{
    const struct model_config *config = &pass->model->config;
    const struct delta_config *delta = &config->delta;
    const struct delta_weights *weights = &pass->model->weights.layers[layer].delta;
    const struct delta_space *space = &pass->space->delta;
    const struct layer_state *state = &pass->state->layer[layer];
    MULTIPLY(pass, pass->space->input, {&weights->mixed, space->projected}, {&weights->gate, space->gate},
             {&weights->alpha, space->alpha}, {&weights->beta, space->beta});
    RUN(pass, convolve,
        (struct convolve_op){space->projected, weights->kernel, state->convolution, space->mixed,
                             .channels = delta->channels, .taps = delta->taps, .dilation = 1});
    RUN(pass, delta,
        (struct delta_op){space->mixed, space->alpha, space->beta, weights->decay, weights->alpha_bias, state->delta,
                          space->output.values, delta->key_heads, delta->value_heads, delta->key_width,
                          delta->value_width, .scratch = space->projected});
    const struct gate_heads_op gate = {
        .input = space->output.values,
        .norm = weights->norm,
        .gate = space->gate,
        .gate_stride = delta->value_width,
        .function = config->architecture->delta_gate,
        .heads = delta->value_heads,
        .head_width = delta->value_width,
        .epsilon = config->epsilon,
        .output = space->output,
    };
    RUN(pass, gate_heads, gate);
    MULTIPLY(pass, space->output, {&weights->output, pass->space->branch});
}

static void finish_dense_ffn(const struct pass *pass, const struct ffn_weights *weights, float *output)
{
    const struct ffn_space *space = &pass->space->ffn;
    RUN(pass, activate, (struct activate_op){space->gate, space->up, 1, space->hidden});
    MULTIPLY(pass, space->hidden, {&weights->down, output});
}

void sublayer_ffn(const struct pass *pass, int layer)
{
    const struct model_config *config = &pass->model->config;
    const struct ffn_config *ffn = &config->ffn;
    const struct ffn_weights *weights = &pass->model->weights.layers[layer].ffn;
    const struct ffn_space *space = &pass->space->ffn;
    MULTIPLY(pass, pass->space->input, {&weights->router, space->router}, {&weights->shared_gate, space->shared_gate},
             {&weights->gate, space->gate}, {&weights->up, space->up});
    if (!ffn->experts) {
        finish_dense_ffn(pass, weights, pass->space->branch);
        return;
    }
    RUN(pass, route,
        (struct route_op){space->router, space->chosen, space->weights, ffn->experts, ffn->used,
                          .renormalize = !config->architecture->raw_expert_weights});

    const struct expert_runner *experts = &pass->experts;
    const struct expert_work work = {layer, space->chosen, pass->space->input, space->expert_hidden,
                                     space->expert_outputs};
    if (experts->begin)
        experts->begin(experts->context, &pass->step, &work);
    if (ffn->inner)
        finish_dense_ffn(pass, weights, space->shared);
    experts->finish(experts->context, &pass->step, &work);

    const struct combine_op combine = {
        .outputs = space->expert_outputs,
        .weights = space->weights,
        .shared = ffn->inner ? space->shared : NULL,
        .shared_gate = weights->shared_gate.matrix.rows ? space->shared_gate : NULL,
        .output = pass->space->branch,
        .used = ffn->used,
        .width = config->width,
    };
    RUN(pass, combine, combine);
}

void sublayer_ngram(const struct pass *pass)
{
    const struct model_config *config = &pass->model->config;
    const struct ngram_config *ngram = &config->ngram;
    const struct ngram_weights *weights = &pass->model->weights.ngram;
    const struct ngram_space *space = &pass->space->ngram;
    /* With neither norm nor gate, this only gives the rows their int8 form. */
    RUN(pass, gate_heads,
        (struct gate_heads_op){.input = pass->space->ngram_rows,
                               .heads = ngram->heads,
                               .head_width = ngram->head_width,
                               .output = space->embedded});
    MULTIPLY(pass, space->embedded, {&weights->key, space->keys}, {&weights->value, space->value});
    RUN(pass, ngram_gate,
        (struct ngram_gate_op){pass->space->residual, space->keys, space->value, weights->key_norm, weights->query_norm,
                               weights->output_norm, space->gated, config->streams, config->width, config->epsilon});
    RUN(pass, convolve,
        (struct convolve_op){space->gated, weights->kernel, pass->state->ngram_history, pass->space->residual,
                             .accumulate = true, .channels = config->streams * config->width, .taps = ngram->taps,
                             .dilation = ngram->size});
}
