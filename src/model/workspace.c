#include "model/workspace.h"

#include "device/activations.h"
#include "model/state.h"

struct builder {
    const struct model_config *config;
    struct workspace_shape shape;
    struct layout layout;
};

static float *take_rows(struct builder *builder, int width)
{
    return layout_floats(&builder->layout, builder->shape.rows, width);
}

static float *take_lasting_rows(struct builder *builder, int width)
{
    return layout_floats(&builder->layout, MAX(builder->shape.rows, builder->shape.passage), width);
}

static struct activations take_activations(struct builder *builder, int width)
{
    return activations_lay_out(&builder->layout, builder->shape.rows, width, builder->shape.exact);
}

static void lay_out_hyper(struct builder *builder, struct workspace *space)
{
    const struct model_config *config = builder->config;
    if (!config->architecture->hyper_connections)
        return;
    space->hyper.normed = take_activations(builder, config_residual_width(config));
    space->hyper.lowered = take_rows(builder, config->low_rank);
    space->hyper.low = take_activations(builder, config->low_rank);
    space->hyper.gates = take_rows(builder, config_residual_width(config));
}

static void lay_out_readings(struct builder *builder, struct workspace *space)
{
    const struct model_config *config = builder->config;
    for (int i = 0; config->architecture->blocks && i < MAX_READINGS; i++) {
        struct reading_space *reading = &space->readings[i];
        reading->mixes = take_rows(builder, 2 * config->width);
        if (!config->loop.repeats)
            continue;
        reading->lowered = take_activations(builder, config->residual_blocks.message_rank);
        struct builder overlay = *builder;
        reading->joined = take_activations(&overlay, 2 * config->width);
        reading->forget = take_rows(builder, config->width);
        reading->gain = take_rows(builder, config->width);
        builder->layout.used = MAX(builder->layout.used, overlay.layout.used);
    }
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
    const bool takes_residual = config->architecture->hyper_connections;
    space->hidden = takes_residual ? space->residual : take_lasting_rows(builder, config->width);
    space->draft_hidden = takes_residual ? space->draft_residual : take_rows(builder, config->width);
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
    const struct layer_maxima *most = &config->maxima;
    int smallest_block = most->indexer_tokens;
    for (int i = 0; i < config->blocks; i++)
        if (config->layer[i].block_tokens)
            smallest_block = MIN(smallest_block, config->layer[i].block_tokens);
    const int rows = builder->shape.rows;
    space->raw_indexer_queries = take_rows(builder, most->indexer_queries);
    space->indexer_queries = take_rows(builder, most->indexer_queries);
    space->indexer_keys = take_rows(builder, most->indexer_key);
    space->scores =
        layout_floats(&builder->layout, MIN(rows, SELECT_ROWS), builder->shape.context / smallest_block + 1);
    space->blocks = layout_take(&builder->layout, rows, most->indexer_tokens / smallest_block * sizeof(int32_t));
}

static bool has_dense_attention(const struct model_config *config)
{
    for (int i = 0; i < config->blocks; i++)
        if (!config->layer[i].recurrent && !config->layer[i].block_tokens)
            return true;
    return false;
}

static void lay_out_relative(struct builder *builder, struct attention_space *space)
{
    const struct layer_maxima *most = &builder->config->maxima;
    space->gates = take_rows(builder, most->queries);
    space->sinks = take_rows(builder, most->heads);
    space->raw_relative = take_rows(builder, most->relative_queries);
    space->relative = take_rows(builder, most->relative_queries);
    for (int i = CONVOLVED_KEYS; i <= CONVOLVED_VALUES; i++) {
        space->row_taps[i] = take_rows(builder, most->kv_heads * builder->config->residual_blocks.taps);
        space->convolved[i] = take_rows(builder, most->keys);
    }
}

/* A layer's ring and a chunk's new pages, in whichever format is the largest. */
static size_t window_bytes(const struct builder *builder)
{
    size_t bytes = 0;
    for (int i = 0; i < builder->config->blocks; i++) {
        const struct attention_config *attention = &builder->config->layer[i].attention;
        const struct window ring = state_window(attention, builder->shape.exact ? KV_F32 : KV_F16);
        const size_t page_bytes = MAX(ring.page_bytes, state_window(attention, KV_Q8_0).page_bytes);
        if (attention->window)
            bytes = MAX(bytes, (ring.pages + DIVIDE_UP(builder->shape.rows, PAGE_TOKENS)) * page_bytes);
    }
    return bytes;
}

static void lay_out_attention(struct builder *builder, struct workspace *whole)
{
    const struct layer_maxima *most = &builder->config->maxima;
    struct attention_space *space = &whole->attention;
    space->raw_queries = take_rows(builder, most->raw_queries);
    space->raw_keys = take_rows(builder, most->keys);
    space->values = take_rows(builder, most->keys);
    space->queries = take_rows(builder, most->queries);
    space->output = take_activations(builder, most->queries);
    const size_t parts = attend_step_parts(builder->shape.passage ? STEP_PREFILL : STEP_DECODE, builder->shape.rows,
                                           has_dense_attention(builder->config));
    space->parts = layout_floats(&builder->layout, parts, most->attention_part);
    if (most->indexer_queries)
        lay_out_indexer(builder, space);
    if (most->relative_queries)
        lay_out_relative(builder, space);
    if (builder->shape.passage)
        space->window_pages = layout_take(&builder->layout, window_bytes(builder), 1);
}

static void lay_out_delta(struct builder *builder, struct workspace *space)
{
    const struct layer_maxima *most = &builder->config->maxima;
    /* Once convolved, this is the delta rule's scratch. */
    space->delta.projected =
        layout_floats(&builder->layout, ROUND_UP((size_t)builder->shape.rows, DELTA_TILE_ROWS), most->delta_channels);
    space->delta.mixed = take_rows(builder, most->delta_channels);
    space->delta.gate = take_rows(builder, most->delta_values);
    space->delta.alpha = take_rows(builder, most->delta_heads);
    space->delta.beta = take_rows(builder, most->delta_heads);
    space->delta.output = take_activations(builder, most->delta_values);
}

static void lay_out_ffn(struct builder *builder, struct workspace *whole)
{
    const struct model_config *config = builder->config;
    const struct layer_maxima *most = &config->maxima;
    const size_t picks = (size_t)builder->shape.rows * config->used_experts;
    struct ffn_space *space = &whole->ffn;
    space->gate = take_rows(builder, most->ffn_inner);
    space->up = take_rows(builder, most->ffn_inner);
    space->hidden = take_activations(builder, most->ffn_inner);
    if (!config->experts)
        return;
    space->router = take_rows(builder, config->experts);
    space->weights = take_rows(builder, config->used_experts);
    space->shared_gate = take_rows(builder, 1);
    space->shared = take_rows(builder, config->width);
    space->chosen = layout_take(&builder->layout, picks, sizeof(int32_t));
    space->expert_hidden = activations_lay_out(&builder->layout, picks, most->expert_inner, builder->shape.exact);
    space->expert_outputs = layout_floats(&builder->layout, picks, config->width);
}

void workspace_lay_out(struct workspace *space, const struct model_config *config, struct workspace_shape shape,
                       struct layout *layout)
{
    struct builder builder = {config, shape, *layout};
    *space = (struct workspace){.context = shape.context};
    space->residual = take_lasting_rows(&builder, config_residual_width(config));
    space->branch = take_lasting_rows(&builder, config->width);
    space->inject = take_lasting_rows(&builder, config->streams);
    space->ngram_rows = take_rows(&builder, config->ngram.heads * config->ngram.head_width);
    space->input = take_activations(&builder, config->width);
    for (int i = 0; (config->architecture->blocks || config->architecture->post_norms) && i < MAX_READINGS - 1; i++)
        space->other_inputs[i] = take_activations(&builder, config->width);
    lay_out_draft(&builder, space);

    void (*const overlaid[])(struct builder *, struct workspace *) = {
        lay_out_hyper, lay_out_readings, lay_out_joined, lay_out_ngram, lay_out_attention, lay_out_delta, lay_out_ffn};
    const size_t overlay_start = builder.layout.used;
    for (size_t i = 0; i < COUNT_OF(overlaid); i++) {
        builder.layout.used = overlay_start;
        overlaid[i](&builder, space);
        layout->used = MAX(layout->used, builder.layout.used);
    }
}

struct workspace workspace_from_row(const struct workspace *space, const struct model_config *config, size_t row)
{
    struct workspace view = *space;
    view.residual += row * config_residual_width(config);
    view.branch += row * config->width;
    view.inject += row * config->streams;
    if (space->hidden)
        view.hidden = space->hidden == space->residual ? view.residual : space->hidden + row * config->width;
    return view;
}
