/* Launches the operations that carry a state from row to row. */
#include "base/numbers.h"
#include "device/cuda/launch.h"
#include "device/cuda/layer_kernels.h"

void cuda_convolve(struct device *device, const struct step *step, const struct convolve_op *op)
{
    const int history_rows = (op->taps - 1) * op->dilation;
    const struct convolve_args args = {*op, step->rows, MAX(history_rows, 4 * CONVOLVE_SLOTS)};
    const int slots = MIN(MAX(step->rows, history_rows), CONVOLVE_SLOTS);
    const struct launch launch = {
        .kernel = "convolve_channels",
        .blocks = {DIVIDE_UP(op->channels, CONVOLVE_CHANNELS), DIVIDE_UP(step->rows, args.block_rows)},
        .threads = slots * CONVOLVE_CHANNELS};
    gpu_launch(gpu_of(device), launch, &args);
}

static const char *delta_kernel(int key_width)
{
    if (key_width <= 32)
        return "delta_rule_32";
    return key_width <= 128 ? "delta_rule_128" : "delta_rule_256";
}

void cuda_delta(struct device *device, const struct step *step, const struct delta_op *op)
{
    const struct launch launch = {.kernel = delta_kernel(op->key_width),
                                  .blocks = {DIVIDE_UP(op->value_width, DELTA_COLUMNS), op->value_heads},
                                  .threads = DELTA_THREADS};
    gpu_launch(gpu_of(device), launch, &(struct delta_args){*op, step->rows});
}
