/* The attention sublayer. */
#include "base/numbers.h"
#include "model/sublayers.h"

struct rope layer_rope(const struct model *model, int layer)
{
    const struct rope_config *rope = &model->config.layer[layer].rope;
    return (struct rope){model->weights.layers[layer].attention.rope_frequencies,
                         rope->pairs,
                         rope->interleaved,
                         rope->amplitude,
                         rope->row_pairs,
                         rope->column_pairs};
}

/* One visit to the sublayer. */
struct attention_run {
    const struct pass *pass;
    int layer;
    const struct attention_config *config;
    const struct attention_weights *weights;
    const struct attention_space *space;
    const struct layer_state *state;
    const float *keys, *values; /* as they are to be prepared */
    struct window window;
};

static struct attention_run start_run(const struct pass *pass, int layer)
{
    const struct attention_weights *weights = &pass->model->weights.layers[layer].attention;
    const struct attention_space *space = &pass->space->attention;
    return (struct attention_run){
        .pass = pass,
        .layer = layer,
        .config = &pass->model->config.layer[layer].attention,
        .weights = weights,
        .space = space,
        .state = layer_state(pass, layer),
        .keys = space->raw_keys,
        .values = weights->value.matrix.rows ? space->values : space->raw_keys,
    };
}

bool attention_has_three_inputs(const struct pass *pass, int layer)
{
    return pass->lap || !pass->model->config.layer[layer].attention.window;
}

/* Relative attention's keys and values go through short convolutions. */
static void project_relative(struct attention_run *run)
{
    const struct pass *pass = run->pass;
    const struct attention_weights *weights = run->weights;
    const struct attention_space *space = run->space;
    float *const rooms[] = {[CONVOLVED_KEYS] = space->raw_keys, [CONVOLVED_VALUES] = space->values};
    const struct projection query = {&weights->query, space->raw_queries}, gate = {&weights->gate, space->gates},
                            relative = {&weights->relative, space->raw_relative},
                            sinks = {&weights->row_sinks, space->sinks},
                            key = {&weights->key,
                                   recurrence_short_input(pass, run->layer, CONVOLVED_KEYS, space->raw_keys)},
                            value = {&weights->value,
                                     recurrence_short_input(pass, run->layer, CONVOLVED_VALUES, space->values)};
    if (attention_has_three_inputs(pass, run->layer)) {
        MULTIPLY(pass, pass->space->input, query, gate, relative, sinks);
        MULTIPLY(pass, pass->space->other_inputs[0], key, {&weights->key_taps, space->row_taps[CONVOLVED_KEYS]});
        MULTIPLY(pass, pass->space->other_inputs[1], value, {&weights->value_taps, space->row_taps[CONVOLVED_VALUES]});
    } else {
        MULTIPLY(pass, pass->space->input, query, gate, relative, sinks, key, value);
    }
    struct short_convolution both[COUNT_OF(rooms)];
    for (enum convolved which = CONVOLVED_KEYS; which <= CONVOLVED_VALUES; which++) {
        const float *row_taps = weights->key_taps.matrix.rows ? space->row_taps[which] : NULL;
        both[which] = recurrence_short(pass, run->layer, which, rooms[which], row_taps);
        both[which].output = space->convolved[which];
        both[which].output_stride = both[which].channels;
    }
    recurrence_convolve_short(pass, both, COUNT_OF(both));
    run->keys = space->convolved[CONVOLVED_KEYS];
    run->values = space->convolved[CONVOLVED_VALUES];
}

/* The indexer's, or those of the distance bias. It has no heads in a layer with neither. */
static struct head_set further_queries(const struct attention_run *run)
{
    const struct attention_config *attention = run->config;
    const int relative = attention->relative_width, indexer = attention->indexer_width;
    if (relative)
        return (struct head_set){run->space->raw_relative,
                                 relative,
                                 attention->heads,
                                 relative,
                                 HEAD_NORM_CLIP,
                                 run->weights->relative_norm,
                                 .output = run->space->relative,
                                 .longest = attention->longest_relative,
                                 .growth = attention->growth};
    const int heads = run->weights->indexer_query.matrix.rows ? attention->indexer_heads : 0;
    return (struct head_set){run->space->raw_indexer_queries,
                             indexer,
                             heads,
                             indexer,
                             HEAD_NORM_EACH,
                             run->weights->indexer_query_norm,
                             .rotate = true,
                             .output = run->space->indexer_queries};
}

/* Without queries, only the first two sets are prepared. */
static void prepare_heads(const struct attention_run *run, bool with_queries)
{
    const struct model_config *config = &run->pass->model->config;
    const struct attention_config *attention = run->config;
    const int head = attention->head_width;
    const struct head_set further = further_queries(run);
    const struct prepare_heads_op op = {
        .rope = layer_rope(run->pass->model, run->layer),
        .epsilon = config->epsilon,
        .count = with_queries ? 3 + (further.heads > 0) : 2,
        .sets = {{run->keys, head, attention->kv_heads, head, attention->qk_norm, run->weights->key_norm,
                  .rotate = true, .cache = run->state->keys, .longest = attention->longest},
                 {run->values, head, attention->kv_heads, head,
                  config->architecture->normed_values ? HEAD_NORM_EACH : HEAD_NORM_NONE, .cache = run->state->values},
                 {run->space->raw_queries, attention->query_stride, attention->heads, head, attention->qk_norm,
                  run->weights->query_norm, .rotate = true, .output = run->space->queries,
                  .longest = attention->longest, .growth = attention->growth},
                 further},
        .group = run->state->group,
        .window = run->window,
    };
    RUN(run->pass, prepare_heads, op);
}

void sublayer_fill_caches(const struct pass *pass, int layer)
{
    const struct attention_run run = start_run(pass, layer);
    MULTIPLY(pass, pass->space->input, {&run.weights->key, run.space->raw_keys},
             {&run.weights->value, run.space->values}, {&run.weights->indexer_key, run.space->indexer_keys});
    prepare_heads(&run, false);
    if (pass->model->config.layer[layer].block_tokens)
        recurrence_indexer(pass, layer, NULL);
}

/* They follow each query, or have a projection of their own. */
static const float *find_gates(const struct attention_run *run)
{
    if (run->config->gated)
        return run->space->raw_queries + run->config->head_width;
    return run->weights->gate.matrix.rows ? run->space->gates : NULL;
}

static void attend(const struct attention_run *run)
{
    const struct attention_config *attention = run->config;
    const struct attention_space *space = run->space;
    const bool is_sparse = run->pass->model->config.layer[run->layer].block_tokens;
    const bool has_row_sinks = run->weights->row_sinks.matrix.rows;
    const struct attend_op op = {
        .queries = space->queries,
        .keys = run->state->keys,
        .values = run->state->values,
        .selection = is_sparse ? recurrence_indexer(run->pass, run->layer, space->blocks) : (struct selection){0},
        .parts = space->parts,
        .output = space->output.values,
        .heads = attention->heads,
        .kv_heads = attention->kv_heads,
        .head_width = attention->head_width,
        .scale = attention->scale,
        .group = run->state->group,
        .sparse_layer = run->state->sparse_layer,
        .window = run->window,
        .bias = {space->relative, run->weights->relative_table, attention->relative_width, attention->relative_extent},
        .sinks = has_row_sinks ? space->sinks : run->weights->sinks,
        .sink_stride = has_row_sinks ? attention->heads : 0,
        .gates = find_gates(run),
        .gate_stride = attention->query_stride,
        .spans = space->output.spans,
    };
    RUN(run->pass, attend, op);
}

void sublayer_attention(const struct pass *pass, int layer)
{
    struct attention_run run = start_run(pass, layer);
    const struct attention_weights *weights = run.weights;
    const struct attention_space *space = run.space;
    run.window = window_open(pass, layer);
    if (run.config->relative_width)
        project_relative(&run);
    else
        MULTIPLY(pass, pass->space->input, {&weights->query, space->raw_queries}, {&weights->key, space->raw_keys},
                 {&weights->value, space->values}, {&weights->indexer_query, space->raw_indexer_queries},
                 {&weights->indexer_key, recurrence_inputs(pass, layer).indexer_keys});
    prepare_heads(&run, true);
    attend(&run);
    window_close(pass, layer, &run.window);
    float *output = recurrence_short_input(pass, layer, CONVOLVED_ATTENTION, pass->space->branch);
    MULTIPLY(pass, activations_with_width(space->output, run.config->heads * run.config->head_width),
             {&weights->output, output});
    if (weights->post_norm)
        pass_post_norm(pass, (struct post_norm_op){.norm = weights->post_norm});
}
