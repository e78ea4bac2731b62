#include "model/forward.h"

#include "model/block_residual.h"
#include "model/sublayers.h"

/* A sublayer's output is added to the residual by the operation that next normalises it. This describes that
 * operation up to what it adds and what it produces. */
static struct residual_op residual_update(const struct pass *pass, float *residual)
{
    const struct model_config *config = &pass->model->config;
    return (struct residual_op){
        .residual = residual, .streams = config->streams, .width = config->width, .epsilon = config->epsilon};
}

/* Applies the update, and makes a sublayer's input. */
static void read_residual(const struct pass *pass, struct residual_op update, const struct input_weights *weights,
                          struct activations input)
{
    const struct model_config *config = &pass->model->config;
    const struct workspace *space = pass->space;
    const struct hyper_space *hyper = &space->hyper;
    update.norm = weights->norm;
    if (!config->architecture->hyper_connections) {
        update.output = input;
        RUN(pass, residual, update);
        return;
    }
    update.output = hyper->normed;
    const struct hyper_op op = {
        .update = update,
        .down = product_of((struct projection){&weights->down, hyper->lowered}),
        .up = product_of((struct projection){&weights->up, hyper->gates}),
        .inject = product_of((struct projection){&weights->inject, space->inject}),
        .low = hyper->low,
        .output = input,
    };
    RUN(pass, hyper, op);
}

static struct residual_op add_branch(const struct pass *pass)
{
    struct residual_op update = residual_update(pass, pass->space->residual);
    update.branch = pass->space->branch;
    update.inject = pass->model->config.architecture->hyper_connections ? pass->space->inject : NULL;
    update.scale = pass->model->config.residual_scale;
    return update;
}

/* What is still to be added to the residual before one of the trunk's sublayers, or after the last. */
static struct residual_op update_before(const struct pass *pass, int sublayer)
{
    const struct model_config *config = &pass->model->config;
    if (sublayer > 0 && !config->architecture->blocks)
        return add_branch(pass);
    struct residual_op update = residual_update(pass, pass->space->residual);
    if (sublayer == 0 && config->span.has_embedding) {
        if (pass->model->weights.embedding_norm)
            pass_post_norm(pass, (struct post_norm_op){.norm = pass->model->weights.embedding_norm});
        update.branch = pass->space->branch;
        update.scale = config->embedding_scale;
        update.restart = true;
    }
    return update;
}

static void run_sublayer(const struct pass *pass, int sublayer, struct residual_op update)
{
    const int layer = sublayer / 2;
    const struct layer_weights *weights = &pass->model->weights.layers[layer];
    if (sublayer % 2) {
        struct activations input = pass->space->input;
        input.spans = runner_quantizes(pass, layer) ? NULL : input.spans;
        read_residual(pass, update, &weights->ffn_input, input);
        sublayer_ffn(pass, layer);
        return;
    }
    if (layer == pass->model->config.ngram.layer) {
        RUN(pass, residual, update);
        sublayer_ngram(pass);
        update = residual_update(pass, pass->space->residual);
    }
    read_residual(pass, update, &weights->attention_input, pass->space->input);
    if (pass->model->config.layer[layer].recurrent)
        sublayer_delta(pass, layer);
    else
        sublayer_attention(pass, layer);
}

void forward_sublayer(const struct pass *pass, int sublayer)
{
    const struct model_config *config = &pass->model->config;
    const struct residual_op update = update_before(pass, sublayer);
    if (!config->architecture->blocks) {
        run_sublayer(pass, sublayer, update);
        return;
    }
    if (update.branch)
        RUN(pass, residual, update);
    struct pass visit = *pass;
    visit.lap = loop_lap(config->loop, sublayer / 2);
    blocks_run_sublayer(&visit, loop_layer(config->loop, sublayer / 2), sublayer % 2);
}

/* The last update, which also gives a draft layer its input where that is the normalised residual. */
static void finish_layers(const struct pass *pass, struct residual_op update, const struct input_weights *head_input)
{
    if (pass->space->hidden && pass->space->hidden != pass->space->residual) {
        update.norm = head_input->norm;
        update.output = (struct activations){pass->space->hidden, NULL, pass->model->config.width};
    }
    RUN(pass, residual, update);
}

void forward_end(const struct pass *pass)
{
    finish_layers(pass, update_before(pass, config_sublayers(&pass->model->config)), &pass->model->weights.head_input);
}

static void read_head_input(const struct pass *pass, const struct input_weights *input, float *residual)
{
    if (pass->model->config.architecture->blocks)
        blocks_read_all(pass, residual, input);
    else
        read_residual(pass, residual_update(pass, residual), input, pass->space->input);
}

void forward_head(const struct pass *pass, float *residual, float *logits)
{
    read_head_input(pass, &pass->model->weights.head_input, residual);
    MULTIPLY(pass, pass->space->input, {&pass->model->weights.head, logits});
}

void forward_commit(const struct pass *pass)
{
    const struct model_config *config = &pass->model->config;
    if (config->ngram.layer >= 0)
        recurrence_ngram(pass, pass->space->ngram.keys);
    for (int layer = 0; layer < config->layers; layer++) {
        if (config->layer[layer].recurrent)
            recurrence_delta(pass, layer);
        else if (config->layer[layer].block_tokens)
            recurrence_indexer(pass, layer, NULL);
    }
    for (int visit = 0; config->residual_blocks.taps && visit < config_visits(config); visit++)
        recurrence_commit_short(pass, visit);
}

/* Each residual stream is joined with the embedding and projected, as a row of its own. */
static void join_streams(const struct pass *pass, const float *hidden)
{
    const struct model_config *config = &pass->model->config;
    const struct draft_weights *weights = &pass->model->weights.draft;
    const struct workspace *space = pass->space;
    RUN(pass, join,
        (struct join_op){space->branch, hidden, weights->embedding_norm, weights->hidden_norm, space->joined,
                         config->streams, config->width, config->epsilon});
    struct pass by_stream = *pass;
    by_stream.step.rows *= config->streams;
    MULTIPLY(&by_stream, space->joined, {&weights->join, space->residual});
}

void forward_draft(const struct pass *pass, const float *hidden, bool caches_only)
{
    const int layer = pass->model->config.layers;
    struct workspace space = *pass->space;
    space.residual = space.draft_residual;
    space.hidden = space.draft_hidden;
    struct pass draft = *pass;
    draft.space = &space;

    join_streams(&draft, hidden);
    const struct residual_op update = residual_update(&draft, space.residual);
    if (caches_only) {
        read_residual(&draft, update, &pass->model->weights.layers[layer].attention_input, space.input);
        sublayer_fill_caches(&draft, layer);
    } else {
        run_sublayer(&draft, 2 * layer, update);
        run_sublayer(&draft, 2 * layer + 1, add_branch(&draft));
        finish_layers(&draft, add_branch(&draft), &pass->model->weights.draft.head_input);
    }
}

void forward_draft_head(const struct pass *pass, float *residual, const int32_t *block_starts, int count, float *logits)
{
    struct product head = product_of((struct projection){&pass->model->weights.head, logits});
    head.weights.rows = count;
    read_head_input(pass, &pass->model->weights.draft.head_input, residual);
    RUN(pass, multiply, (struct multiply_op){pass->space->input, 1, {head}, block_starts});
}
