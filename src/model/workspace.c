#include "model/workspace.h"

#include "device/activations.h"

struct builder {
    const struct model_config *config;
    struct workspace_shape shape;
    struct layout layout;
};

static float *take_rows(struct builder *builder, int width)
{
    return layout_floats(&builder->layout, builder->shape.rows, width);
}

static struct activations take_activations(struct builder *builder, int width)
{
    return activations_lay_out(&builder->layout, builder->shape.rows, width, builder->shape.exact);
}

static void lay_out_reader(struct builder *builder, struct workspace *space)
{
    const struct model_config *config = builder->config;
    if (!config->low_rank)
        return;
    space->reader.normed = take_activations(builder, config_residual_width(config));
    space->reader.lowered = take_rows(builder, config->low_rank);
    space->reader.low = take_activations(builder, config->low_rank);
    space->reader.gates = take_rows(builder, config_residual_width(config));
}

static void lay_out_joined(struct builder *builder, struct workspace *space)
{
    const struct model_config *config = builder->config;
    if (config_has_draft_layer(config))
        space->joined = activations_lay_out(&builder->layout, (size_t)builder->shape.rows * config->streams,
                                            2 * config->width, builder->shape.exact);
}

static void lay_out_draft(struct builder *builder, struct workspace *space)
{
    const struct model_config *config = builder->config;
    if (!config_has_draft_layer(config))
        return;
    space->draft_residual = take_rows(builder, config_residual_width(config));
    space->hidden = config->low_rank ? space->residual : take_rows(builder, config->width);
    space->draft_hidden = config->low_rank ? space->draft_residual : take_rows(builder, config->width);
}

static void lay_out_ngram(struct builder *builder, struct workspace *space)
{
    const struct model_config *config = builder->config;
    if (config->ngram.layer < 0)
        return;
    space->ngram.embedded = take_activations(builder, config->ngram.heads * config->ngram.head_width);
    space->ngram.keys = take_rows(builder, config_residual_width(config));
    space->ngram.value = take_rows(builder, config->width);
    space->ngram.gated = take_rows(builder, config_residual_width(config));
}

static void lay_out_indexer(struct builder *builder, struct attention_space *space)
{
    const struct model_config *config = builder->config;
    const struct attention_config *attention = &config->attention;
    int smallest_block = attention->indexer_tokens;
    for (int i = 0; i < config->blocks; i++)
        if (config->layer[i].block_tokens)
            smallest_block = MIN(smallest_block, config->layer[i].block_tokens);
    const int rows = builder->shape.rows;
    space->raw_indexer_queries = take_rows(builder, attention->indexer_heads * attention->indexer_width);
    space->indexer_queries = take_rows(builder, attention->indexer_heads * attention->indexer_width);
    space->indexer_keys = take_rows(builder, attention->indexer_width);
    space->scores =
        layout_floats(&builder->layout, MIN(rows, SELECT_ROWS), builder->shape.context / smallest_block + 1);
    space->blocks = layout_take(&builder->layout, rows, attention->indexer_tokens / smallest_block * sizeof(int32_t));
}

static bool has_dense_attention(const struct model_config *config)
{
    for (int i = 0; i < config->blocks; i++)
        if (!config->layer[i].recurrent && !config->layer[i].block_tokens)
            return true;
    return false;
}

static void lay_out_attention(struct builder *builder, struct workspace *whole)
{
    const struct attention_config *attention = &builder->config->attention;
    const int queries = attention->heads * attention->head_width, keys = attention->kv_heads * attention->head_width;
    struct attention_space *space = &whole->attention;
    space->raw_queries = take_rows(builder, attention->heads * attention->query_stride);
    space->raw_keys = take_rows(builder, keys);
    space->values = take_rows(builder, keys);
    space->queries = take_rows(builder, queries);
    space->output = take_activations(builder, queries);
    const size_t parts = attend_step_parts(builder->shape.rows, has_dense_attention(builder->config));
    space->parts = layout_floats(&builder->layout, parts * attention->heads, attention->head_width + 4);
    if (attention->indexer_heads)
        lay_out_indexer(builder, space);
}

static void lay_out_delta(struct builder *builder, struct workspace *space)
{
    const struct delta_config *delta = &builder->config->delta;
    /* Once convolved, this is the delta rule's scratch. */
    space->delta.projected =
        layout_floats(&builder->layout, ROUND_UP((size_t)builder->shape.rows, DELTA_TILE_ROWS), delta->channels);
    space->delta.mixed = take_rows(builder, delta->channels);
    space->delta.gate = take_rows(builder, delta->value_heads * delta->value_width);
    space->delta.alpha = take_rows(builder, delta->value_heads);
    space->delta.beta = take_rows(builder, delta->value_heads);
    space->delta.output = take_activations(builder, delta->value_heads * delta->value_width);
}

static void lay_out_ffn(struct builder *builder, struct workspace *whole)
{
    const struct ffn_config *ffn = &builder->config->ffn;
    const size_t picks = (size_t)builder->shape.rows * ffn->used;
    struct ffn_space *space = &whole->ffn;
    space->gate = take_rows(builder, ffn->inner);
    space->up = take_rows(builder, ffn->inner);
    space->hidden = take_activations(builder, ffn->inner);
    if (!ffn->experts)
        return;
    space->router = take_rows(builder, ffn->experts);
    space->weights = take_rows(builder, ffn->used);
    space->shared_gate = take_rows(builder, 1);
    space->shared = take_rows(builder, builder->config->width);
    space->chosen = layout_take(&builder->layout, picks, sizeof(int32_t));
    space->expert_hidden = activations_lay_out(&builder->layout, picks, ffn->expert_inner, builder->shape.exact);
    space->expert_outputs = layout_floats(&builder->layout, picks, builder->config->width);
}

void workspace_lay_out(struct workspace *space, const struct model_config *config, struct workspace_shape shape,
                       struct layout *layout)
{
    struct builder builder = {config, shape, *layout};
    *space = (struct workspace){.context = shape.context};
    space->residual = take_rows(&builder, config_residual_width(config));
    space->branch = take_rows(&builder, config->width);
    space->inject = take_rows(&builder, config->streams);
    space->ngram_rows = take_rows(&builder, config->ngram.heads * config->ngram.head_width);
    space->input = take_activations(&builder, config->width);
    lay_out_draft(&builder, space);

    void (*const sharers[])(struct builder *, struct workspace *) = {lay_out_reader,    lay_out_joined, lay_out_ngram,
                                                                     lay_out_attention, lay_out_delta,  lay_out_ffn};
    const size_t shared_start = builder.layout.used;
    for (size_t i = 0; i < COUNT_OF(sharers); i++) {
        builder.layout.used = shared_start;
        sharers[i](&builder, space);
        layout->used = MAX(layout->used, builder.layout.used);
    }
}
