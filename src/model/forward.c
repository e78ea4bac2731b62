#include "model/forward.h"

#include "model/sublayers.h"

/* A sublayer's output is added to the residual by the operation that next normalises it. This describes that
 * operation up to what it adds and what it produces. */
static struct residual_op residual_update(const struct pass *pass, float *residual)
{
    const struct model_config *config = &pass->model->config;
    return (struct residual_op){
        .residual = residual, .streams = config->streams, .width = config->width, .epsilon = config->epsilon};
}

/* Applies the update, and leaves a sublayer's input in space->input. */
static void read_residual(const struct pass *pass, struct residual_op update, const struct reader_weights *weights)
{
    const struct model_config *config = &pass->model->config;
    const struct workspace *space = pass->space;
    const struct reader_space *reader = &space->reader;
    update.norm = weights->norm;
    update.output = config->low_rank ? reader->normed : space->input;
    RUN(pass, residual, update);
    if (!config->low_rank)
        return;
    MULTIPLY(pass, reader->normed, {&weights->down, reader->lowered}, {&weights->inject, space->inject});
    RUN(pass, activate,
        (struct activate_op){.gate = reader->lowered, .scale = 1.0F / (float)config->streams, .output = reader->low});
    MULTIPLY(pass, reader->low, {&weights->up, reader->gates});
    RUN(pass, mix, (struct mix_op){reader->gates, reader->normed.values, config->streams, space->input});
}

static struct residual_op finish_sublayer(const struct pass *pass, int sublayer)
{
    pass->observe(pass->observer, pass, sublayer);
    struct residual_op update = residual_update(pass, pass->space->residual);
    update.branch = pass->space->branch;
    update.inject = pass->model->config.low_rank ? pass->space->inject : NULL;
    update.scale = pass->model->config.residual_scale;
    return update;
}

void forward_layers(const struct pass *pass)
{
    const struct model_config *config = &pass->model->config;
    struct residual_op update = residual_update(pass, pass->space->residual);
    update.branch = pass->space->branch;
    update.scale = config->embedding_scale;
    update.restart = true;

    for (int layer = 0; layer < config->layers; layer++) {
        const struct layer_weights *weights = &pass->model->weights.layers[layer];
        if (layer == config->ngram.layer) {
            RUN(pass, residual, update);
            sublayer_ngram(pass);
            update = residual_update(pass, pass->space->residual);
        }
        read_residual(pass, update, &weights->attention_reader);
        if (config->layer[layer].recurrent)
            sublayer_delta(pass, layer);
        else
            sublayer_attention(pass, layer);
        update = finish_sublayer(pass, 2 * layer);

        read_residual(pass, update, &weights->ffn_reader);
        sublayer_ffn(pass, layer);
        update = finish_sublayer(pass, 2 * layer + 1);
    }
    RUN(pass, residual, update);
}

void forward_head(const struct pass *pass, float *residual, float *logits)
{
    const struct weights *weights = &pass->model->weights;
    read_residual(pass, residual_update(pass, residual), &weights->head_reader);
    MULTIPLY(pass, pass->space->input, {&weights->head, logits});
}
