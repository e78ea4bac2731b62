/* Launches the operations that carry a state from row to row. */
#include "base/numbers.h"
#include "device/cuda/launch.h"
#include "device/cuda/layer_kernels.h"

static bool is_usual(const struct convolve_op *op)
{
    return op->taps == CONVOLVE_RUN_TAPS && op->dilation == 1 && !op->accumulate;
}

static bool convolves_in_runs(const struct step *step, const struct convolve_op *op)
{
    return step->kind == STEP_PREFILL && is_usual(op) && op->channels % 4 == 0 && step->rows >= CONVOLVE_RUN_TAPS - 1;
}

void cuda_convolve(struct device *device, const struct step *step, const struct convolve_op *op)
{
    if (convolves_in_runs(step, op)) {
        const struct launch runs = {
            .kernel = "convolve_runs",
            .blocks = {DIVIDE_UP(op->channels / 4, CONVOLVE_RUN_THREADS), DIVIDE_UP(step->rows, CONVOLVE_RUN_ROWS)},
            .threads = CONVOLVE_RUN_THREADS};
        gpu_launch(gpu_of(device), runs, &(struct convolve_args){*op, *step, CONVOLVE_RUN_ROWS});
        return;
    }
    const int history_rows = (op->taps - 1) * op->dilation;
    const struct convolve_args args = {*op, *step, MAX(history_rows, 4 * CONVOLVE_SLOTS)};
    const int slots = MIN(MAX(step->rows, history_rows), CONVOLVE_SLOTS);
    const struct launch launch = {.kernel = "convolve_channels",
                                  .blocks = {DIVIDE_UP(op->channels, CONVOLVE_CHANNELS),
                                             DIVIDE_UP(step->rows, args.block_rows), segment_blocks(step)},
                                  .threads = slots * CONVOLVE_CHANNELS};
    gpu_launch(gpu_of(device), launch, &args);
}

static const char *delta_kernel(int key_width)
{
    if (key_width <= 32)
        return "delta_rule_32";
    return key_width <= 128 ? "delta_rule_128" : "delta_rule_256";
}

static void delta_in_tiles(struct gpu *gpu, const struct delta_args *args)
{
    const struct launch prepare = {.kernel = "prepare_delta_tiles",
                                   .blocks = {args->op.key_heads, DIVIDE_UP(args->step.rows, DELTA_TILE_ROWS)},
                                   .threads = WARP_LANES};
    gpu_launch(gpu, prepare, args);
    const struct launch apply = {.kernel = "apply_delta_tiles",
                                 .blocks = {args->op.value_width / DELTA_TILE_COLUMNS, args->op.value_heads},
                                 .threads = DELTA_TILE_THREADS};
    gpu_launch(gpu, apply, args);
}

static bool convolves_within(const struct step *step, const struct delta_op *op)
{
    return step->kind == STEP_DECODE && is_usual(&op->convolution) && op->key_width == DELTA_THREADS &&
           op->value_width % DELTA_COLUMNS == 0 && op->value_heads % op->key_heads == 0 &&
           MAX_DECODE_ROWS * op->key_heads <= GPU_COUNTERS;
}

void cuda_delta(struct device *device, const struct step *step, const struct delta_op *op)
{
    const struct delta_args args = {*op, *step, gpu_counters(gpu_of(device))};
    const bool is_fused = convolves_within(step, op);
    if (op->convolution.input && !is_fused)
        cuda_convolve(device, step, &op->convolution);
    if (step->kind == STEP_PREFILL && !step->exact && delta_has_tiles(op->key_width, op->value_width)) {
        delta_in_tiles(gpu_of(device), &args);
        return;
    }
    const struct launch launch = {
        .kernel = is_fused ? "convolve_and_apply_delta" : delta_kernel(op->key_width),
        .blocks = {DIVIDE_UP(op->value_width, DELTA_COLUMNS), op->value_heads, segment_blocks(step)},
        .threads = DELTA_THREADS};
    gpu_launch(gpu_of(device), launch, &args);
}
