/* Scenarios for the operations that have recurrent state. */
#include "base/numbers.h"
#include "trial.h"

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
    op.history = trial_state(trial, (size_t)op.channels * (op.taps - 1) * op.dilation, 1);
    trial_compare_last(trial, "history", COMPARE_BYTES);
    op.output = op.accumulate ? trial_input(trial, op.channels, 1) : trial_output(trial, "output", op.channels);
    trial_compare_last(trial, "output", COMPARE_CLOSE);
    trial->commit = call_convolve;
    trial_run(trial, call_convolve, &op);
}

static void call_short_convolve(struct device *device, const struct step *step, const void *op)
{
    device->ops->short_convolve(device, step, op);
}

static void call_move_histories(struct device *device, const struct step *step, const void *op)
{
    struct short_convolve_op without_outputs = *(const struct short_convolve_op *)op;
    for (int i = 0; i < without_outputs.count; i++)
        without_outputs.convolutions[i].output = NULL;
    device->ops->short_convolve(device, step, &without_outputs);
}

/* channels, taps, heads. The first convolution has row taps. The second has half the channels, and adds to part of a
 * row. */
static void run_short_convolve(struct trial *trial, const int *shape)
{
    struct short_convolve_op op = {.taps = shape[1], .count = 2};
    const size_t history = ROUND_UP((size_t)shape[0] * (op.taps - 1), 64), state = trial_state(trial, 2 * history, 1);
    trial_compare_last(trial, "histories", COMPARE_BYTES);
    for (int i = 0; i < op.count; i++) {
        struct short_convolution *own = &op.convolutions[i];
        *own = (struct short_convolution){.history = state + i * history * sizeof(float),
                                          .channels = shape[0] >> i,
                                          .heads = shape[2],
                                          .output_stride = shape[0],
                                          .scale = 0.4F,
                                          .accumulate = i};
        own->input = trial_input(trial, own->channels, 1);
        own->kernel = trial_weights(trial, (size_t)own->channels * op.taps, 0.5F);
        own->row_taps = i ? NULL : trial_input(trial, own->heads * op.taps, 0.5F);
        own->output = trial_input(trial, own->output_stride, 1);
        trial_compare_last(trial, "output", COMPARE_BYTES);
    }
    trial->commit = call_move_histories;
    trial_run(trial, call_short_convolve, &op);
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

/* key_heads, value_heads, key_width, value_width, enum delta_data, the taps of its convolution if it has one. The
 * state's order is the device's own, so it starts at zero and is seen through later steps. */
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
    const size_t state = ROUND_UP((size_t)values * op.key_width, 64);
    op.state = trial_state(trial, state + (size_t)shape[5] * channels, 0);
    if (shape[5]) {
        op.convolution = (struct convolve_op){op.mixed,
                                              trial_weights(trial, (size_t)channels * shape[5], 0.5F),
                                              op.state + state * sizeof(float),
                                              trial_output(trial, "mixed", channels),
                                              .channels = channels,
                                              .taps = shape[5],
                                              .dilation = 1};
        trial_compare_last(trial, "mixed", COMPARE_NOTHING);
        op.mixed = op.convolution.output;
    }
    op.output = trial_output(trial, "output", values);
    trial->commit = call_delta;
    trial_run(trial, call_delta, &op);
}

const struct scenario sequence_scenarios[] = {
    {"convolve/10240", run_convolve, {10240, 4, 1}, .only_timed = true},
    {"convolve/200", run_convolve, .shape = {200, 4, 1}, .shared = true},
    {"convolve/600", run_convolve, {600, 4, 1}, .shared = true, .chunk_rows = 16},
    {"convolve/dilated", run_convolve, .shape = {81, 4, 3, true}, .shared = true},
    {"convolve/long-history", run_convolve, {20, 6, 7}, .chunk_rows = 80},
    {"convolve/one-tap", run_convolve, .shape = {20, 1, 1}},
    {"short_convolve/1024", run_short_convolve, {1024, 4, 8}, .only_timed = true},
    {"short_convolve/600", run_short_convolve, {600, 4, 3}, .shared = true},
    {"short_convolve/most-taps", run_short_convolve, .shape = {42, MAX_TAPS, 2}},
    {"delta/48x128", run_delta, {16, 48, 128, 128}, .only_timed = true},
    {"delta/6x128", run_delta, {2, 6, 128, 128}, .shared = true, .gpu_rounds = true},
    {"delta/convolved-48x128", run_delta, {16, 48, 128, 128, DELTA_USUAL, 4}, .only_timed = true},
    {"delta/convolved", run_delta, {2, 4, 128, 64, DELTA_USUAL, 4}, .shared = true, .gpu_rounds = true},
    {"delta/convolved-apart", run_delta, {1, 2, 48, 20, DELTA_USUAL, 3}, .shared = true},
    {"delta/whole-tiles", run_delta, {1, 1, 128, 64}, .chunk_rows = 96, .gpu_rounds = true},
    {"delta/strong-decay", run_delta, {1, 2, 128, 64, DELTA_STRONG_DECAY}, .gpu_rounds = true},
    {"delta/no-decay", run_delta, {1, 1, 128, 64, DELTA_NO_DECAY}, .chunk_rows = 700, .gpu_rounds = true},
    {"delta/same-keys", run_delta, {1, 1, 128, 64, DELTA_SAME_KEYS}, .chunk_rows = 300, .gpu_rounds = true},
    {"delta/similar-keys", run_delta, {1, 1, 128, 64, DELTA_SIMILAR_KEYS}, .chunk_rows = 300, .gpu_rounds = true},
    {"delta/weak-rows", run_delta, {1, 1, 128, 64, DELTA_WEAK_ROWS}, .gpu_rounds = true},
    {"delta/tiny-values", run_delta, {1, 1, 128, 64, DELTA_TINY_VALUES}, .gpu_rounds = true},
    {"delta/growing-values", run_delta, {1, 1, 128, 64, DELTA_GROWING_VALUES}, .chunk_rows = 70, .gpu_rounds = true},
    {"delta/6x16", run_delta, .shape = {2, 6, 16, 16}},
    {"delta/odd", run_delta, .shape = {1, 3, 50, 37}, .shared = true},
    {"delta/256", run_delta, .shape = {1, 1, 256, 20}},
    {0},
};
