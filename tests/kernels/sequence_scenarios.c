/* Scenarios for the operations that depend on earlier rows or on the position. */
#include "base/numbers.h"
#include "trial.h"

#define EPSILON 1e-6F

static void call_convolve(struct device *device, const struct step *step, const void *op)
{
    device->ops->convolve(device, step, op);
}

/* channels, taps, dilation, accumulate */
static void run_convolve(struct trial *trial, const int *shape)
{
    struct convolve_op op = {.channels = shape[0], .taps = shape[1], .dilation = shape[2], .accumulate = shape[3]};
    op.input = trial_input(trial, op.channels, 1);
    op.kernel = trial_weights(trial, (size_t)op.channels * op.taps, 0.5F);
    op.history = trial_weights(trial, (size_t)op.channels * (op.taps - 1) * op.dilation, 1);
    trial_compare_last(trial, "history", COMPARE_BYTES);
    op.output = op.accumulate ? trial_input(trial, op.channels, 1) : trial_output(trial, "output", op.channels);
    trial_compare_last(trial, "output", COMPARE_CLOSE);
    trial_run(trial, call_convolve, &op);
}

static void call_delta(struct device *device, const struct step *step, const void *op)
{
    device->ops->delta(device, step, op);
}

/* What strains the chunked form. Alike keys come without decay and at nearly full strength, where most cancels. */
enum delta_data {
    DELTA_USUAL,
    DELTA_STRONG_DECAY,
    DELTA_NO_DECAY,
    DELTA_SAME_KEYS,
    DELTA_SIMILAR_KEYS,
    DELTA_WEAK_ROWS,
    DELTA_TINY_VALUES,
    DELTA_GROWING_VALUES,
};

static bool has_alike_keys(enum delta_data data)
{
    return data == DELTA_SAME_KEYS || data == DELTA_SIMILAR_KEYS;
}

static void shape_delta_rows(float *mixed, int rows, const struct delta_op *op, enum delta_data data)
{
    const int keys = op->key_heads * op->key_width, channels = 2 * keys + op->value_heads * op->value_width;
    for (int row = 0; row < rows; row++) {
        float *own = mixed + (size_t)row * channels;
        for (int i = keys; i < 2 * keys && has_alike_keys(data) && row > 0; i++)
            own[i] = mixed[i] + (data == DELTA_SIMILAR_KEYS ? 0.02F * own[i] : 0);
        const float growth = powf(1e7F, (float)row / (float)rows);
        for (int i = 2 * keys; i < channels; i++)
            own[i] *= data == DELTA_TINY_VALUES ? 1e-7F : data == DELTA_GROWING_VALUES ? growth : 1;
    }
}

/* key_heads, value_heads, key_width, value_width, enum delta_data. The state's order is the device's own, so it starts
 * at zero and is seen through later steps. */
static void run_delta(struct trial *trial, const int *shape)
{
    struct delta_op op = {
        .key_heads = shape[0], .value_heads = shape[1], .key_width = shape[2], .value_width = shape[3]};
    const int values = op.value_heads * op.value_width;
    const enum delta_data data = shape[4];
    const int channels = 2 * op.key_heads * op.key_width + values;
    op.mixed = trial_input(trial, channels, 1);
    shape_delta_rows(trial_last_host(trial), trial->rows, &op, data);
    const size_t scratch = ROUND_UP((size_t)trial->rows, DELTA_TILE_ROWS) * channels;
    op.scratch = trial_buffer(trial, (struct trial_buffer){.bytes = scratch * sizeof(float)});
    op.alpha = trial_input(trial, op.value_heads, 1);
    op.beta = trial_input(trial, op.value_heads, 2);
    float *beta = trial_last_host(trial);
    for (int i = 0; i < trial->rows * op.value_heads; i++)
        beta[i] += has_alike_keys(data) ? 8.0F : data == DELTA_WEAK_ROWS ? -12.0F : 0;
    op.alpha_bias = trial_weights(trial, op.value_heads, 1);
    const bool decays = data != DELTA_NO_DECAY && !has_alike_keys(data);
    op.decay = trial_weights(trial, op.value_heads, data == DELTA_STRONG_DECAY ? 50 : decays ? 0.1F : 0);
    float *decay = trial_last_host(trial);
    for (int head = 0; head < op.value_heads; head++)
        decay[head] = -fabsf(decay[head]);
    op.state = trial_weights(trial, (size_t)values * op.key_width, 0);
    op.output = trial_output(trial, "output", values);
    trial_run(trial, call_delta, &op);
}

static struct rope make_rope(struct trial *trial, int pairs, bool interleaved)
{
    const struct rope rope = {trial_weights(trial, pairs, 0), pairs, interleaved};
    float *frequencies = trial_last_host(trial);
    for (int i = 0; i < pairs; i++)
        frequencies[i] = powf(1e7F, (float)-i / (float)pairs);
    return rope;
}

static void call_prepare_heads(struct device *device, const struct step *step, const void *op)
{
    device->ops->prepare_heads(device, step, op);
}

enum head_norm { NORM_NONE, NORM_EACH, NORM_WHOLE };

/* heads, kv_heads, head_width, pairs, interleaved, enum head_norm: queries, keys and values */
static void run_prepare_heads(struct trial *trial, const int *shape)
{
    const int width = shape[2];
    struct prepare_heads_op op = {.rope = make_rope(trial, shape[3], shape[4]), .epsilon = EPSILON, .count = 3};
    for (int i = 0; i < op.count; i++) {
        const bool is_query = i == 0, is_value = i == 2;
        struct head_set *set = &op.sets[i];
        *set = (struct head_set){.input_stride = is_query ? 2 * width : width,
                                 .heads = is_query ? shape[0] : shape[1],
                                 .head_width = width,
                                 .whole_norm = shape[5] == NORM_WHOLE && !is_value,
                                 .rotate = !is_value};
        /* Without norms, the values are large enough to saturate. */
        set->input = trial_input(trial, set->heads * set->input_stride, is_value && !shape[5] ? 5e4F : 2);
        if (shape[5] != NORM_NONE && !is_value)
            set->norm = trial_weights(trial, set->whole_norm ? set->heads * width : width, 1);
        if (is_query) {
            set->output = trial_output(trial, "queries", set->heads * width);
        } else {
            const size_t position_values = (size_t)set->heads * width;
            set->cache = trial_cache(trial, (trial->position + trial->rows) * position_values,
                                     trial->position * position_values, false);
            trial_compare_last(trial, is_value ? "values" : "keys", COMPARE_CACHE);
        }
    }
    trial_run(trial, call_prepare_heads, &op);
}

static struct selection make_selection(struct trial *trial, int budget, int block_tokens)
{
    const struct trial_buffer lists = {.per_row = true, .bytes = budget * sizeof(int32_t)};
    return (struct selection){trial_buffer(trial, lists), budget, block_tokens};
}

static void call_select(struct device *device, const struct step *step, const void *op)
{
    device->ops->select(device, step, op);
}

/* heads, head_width, budget, block_tokens. Whole numbers give every device the same scores for the older blocks, and
 * many ties; the second row's scores all tie. */
static void run_select(struct trial *trial, const int *shape)
{
    const int width = shape[1], row_values = shape[0] * width;
    struct select_op op = {.heads = shape[0], .head_width = width, .epsilon = EPSILON};
    op.max_blocks = (trial->position + trial->rows) / shape[3];
    op.queries = trial_input(trial, row_values, 1);
    float *queries = trial_last_host(trial);
    for (int i = 0; i < trial->rows * row_values && !trial->timing; i++)
        queries[i] = i / row_values == 1 ? 0 : rintf(queries[i]);
    op.raw_keys = trial_input(trial, width, 1);
    op.key_norm = trial_weights(trial, width, 1);
    op.open_sum = trial_weights(trial, width, trial->position % shape[3] ? 1 : 0);
    op.block_keys = trial_cache(trial, (size_t)op.max_blocks * width, (size_t)trial->position / shape[3] * width, true);
    trial_compare_last(trial, "block keys", COMPARE_CACHE);
    const size_t scores = (size_t)MIN(trial->rows, SELECT_ROWS) * op.max_blocks;
    op.scores = trial_buffer(trial, (struct trial_buffer){.bytes = scores * sizeof(float)});
    op.rope = make_rope(trial, width / 4, false);
    op.selection = make_selection(trial, shape[2], shape[3]);
    trial_compare_last(trial, "blocks", COMPARE_BYTES);
    trial_run(trial, call_select, &op);
}

/* One block from each of `budget` equal stretches, for the rows that have a list. */
static void scatter_blocks(struct trial *trial, const struct selection *selection, int32_t *lists)
{
    for (int row = 0; row < trial->rows; row++) {
        const int full = (trial->position + row + 1) / selection->block_tokens;
        for (int i = 0; i < selection->budget && full > selection->budget; i++) {
            const int begin = i * full / selection->budget, end = (i + 1) * full / selection->budget;
            const int chance = (int)(fabsf(trial->noise[(row * selection->budget + i) % TRIAL_NOISE]) * 1e4F);
            lists[row * selection->budget + i] = begin + chance % (end - begin);
        }
    }
}

static void call_attend(struct device *device, const struct step *step, const void *op)
{
    device->ops->attend(device, step, op);
}

/* heads, kv_heads, head_width, budget (0 for dense attention), block_tokens */
static void run_attend(struct trial *trial, const int *shape)
{
    struct attend_op op = {.heads = shape[0], .kv_heads = shape[1], .head_width = shape[2]};
    op.scale = 1 / sqrtf((float)op.head_width);
    op.queries = trial_input(trial, op.heads * op.head_width, 2);
    const size_t position_values = (size_t)op.kv_heads * op.head_width;
    const size_t filled = (trial->position + trial->rows) * position_values;
    op.keys = trial_cache(trial, filled + 64 * position_values, filled, false);
    op.values = trial_cache(trial, filled + 64 * position_values, filled, false);
    if (shape[3]) {
        op.selection = make_selection(trial, shape[3], shape[4]);
        scatter_blocks(trial, &op.selection, trial_last_host(trial));
    }
    const size_t parts = (size_t)attend_step_parts(trial->rows, !shape[3]) * op.heads * (op.head_width + 4);
    op.parts = trial_buffer(trial, (struct trial_buffer){.bytes = parts * sizeof(float)});
    op.output = trial_output(trial, "output", op.heads * op.head_width);
    trial_run(trial, call_attend, &op);
}

const struct scenario sequence_scenarios[] = {
    {"convolve/10240", run_convolve, {10240, 4, 1}, .only_timed = true},
    {"convolve/200", run_convolve, .shape = {200, 4, 1}},
    {"convolve/600", run_convolve, {600, 4, 1}, .chunk_rows = 16},
    {"convolve/dilated", run_convolve, .shape = {81, 4, 3, true}},
    {"convolve/long-history", run_convolve, {20, 6, 7}, .chunk_rows = 80},
    {"convolve/one-tap", run_convolve, .shape = {20, 1, 1}},
    {"delta/48x128", run_delta, {16, 48, 128, 128}, .only_timed = true},
    {"delta/6x128", run_delta, {2, 6, 128, 128}, .gpu_rounds = true},
    {"delta/whole-tiles", run_delta, {1, 1, 128, 64}, .chunk_rows = 96, .gpu_rounds = true},
    {"delta/strong-decay", run_delta, {1, 2, 128, 64, DELTA_STRONG_DECAY}, .gpu_rounds = true},
    {"delta/no-decay", run_delta, {1, 1, 128, 64, DELTA_NO_DECAY}, .chunk_rows = 700, .gpu_rounds = true},
    {"delta/same-keys", run_delta, {1, 1, 128, 64, DELTA_SAME_KEYS}, .chunk_rows = 300, .gpu_rounds = true},
    {"delta/similar-keys", run_delta, {1, 1, 128, 64, DELTA_SIMILAR_KEYS}, .chunk_rows = 300, .gpu_rounds = true},
    {"delta/weak-rows", run_delta, {1, 1, 128, 64, DELTA_WEAK_ROWS}, .gpu_rounds = true},
    {"delta/tiny-values", run_delta, {1, 1, 128, 64, DELTA_TINY_VALUES}, .gpu_rounds = true},
    {"delta/growing-values", run_delta, {1, 1, 128, 64, DELTA_GROWING_VALUES}, .chunk_rows = 70, .gpu_rounds = true},
    {"delta/6x16", run_delta, .shape = {2, 6, 16, 16}},
    {"delta/odd", run_delta, .shape = {1, 3, 50, 37}},
    {"delta/256", run_delta, .shape = {1, 1, 256, 20}},
    {"prepare_heads/24x256", run_prepare_heads, {24, 2, 256, 32, false, NORM_EACH}, 3, .rounds = true, .timed = true},
    {"prepare_heads/interleaved", run_prepare_heads, {9, 3, 64, 32, true, NORM_NONE}, .rounds = true},
    {"prepare_heads/whole-norm", run_prepare_heads, {3, 3, 256, 128, false, NORM_WHOLE}, 7, .rounds = true},
    {"prepare_heads/far", run_prepare_heads, {2, 1, 5, 2, false, NORM_EACH}, 250000, .rounds = true},
    {"select/4x128", run_select, {4, 128, 512, 4}, .only_timed = true, .by_context = true},
    {"select/past-budget", run_select, {4, 128, 16, 4}, 61, .rounds = true},
    {"select/long", run_select, {4, 128, 100, 4}, 1400, .rounds = true},
    {"select/far", run_select, {1, 16, 512, 1}, 9000, .chunk_rows = 9, .rounds = true},
    {"select/odd", run_select, {3, 20, 5, 3}, 10, .chunk_rows = SELECT_ROWS + 30, .rounds = true},
    {"attend/24x256-sparse", run_attend, {24, 2, 256, 512, 4}, .only_timed = true, .by_context = true},
    {"attend/16x256", run_attend, {16, 2, 256}, .only_timed = true, .by_context = true},
    {"attend/past-budget", run_attend, {24, 2, 256, 9, 4}, 33, .rounds = true},
    {"attend/128", run_attend, {4, 2, 128}, .chunk_rows = 70, .rounds = true},
    {"attend/large-group", run_attend, {18, 1, 128, 13, 3}, 200, .rounds = true},
    {"attend/64-sparse", run_attend, {3, 3, 64, 5, 8}, 500, .rounds = true},
    {"attend/long", run_attend, {3, 1, 64}, 2040, .rounds = true},
    {"attend/256-divided", run_attend, {4, 2, 256}, 700, .rounds = true},
    {"attend/divided-then-sparse", run_attend, {2, 1, 128, 100, 4}, 390, .rounds = true},
    {"attend/odd", run_attend, {6, 2, 21, 12, 3}, 30, .rounds = true},
    {0},
};
