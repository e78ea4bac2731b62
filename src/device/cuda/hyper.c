/* Launches a hyper-connection, fused where its sizes and types allow. */
#include "device/cuda/hyper.h"

#include "device/cuda/product_launches.h"
#include "device/hyper.h"

/* These are the types that published files have here. */
static bool is_readable(const struct product *product)
{
    const struct matrix *weights = &product->weights;
    const bool is_aligned = weights->cols % VECTOR_VALUES == 0 && (uintptr_t)weights->data % COPY_BYTES == 0;
    return !weights->rows ||
           (!product->bias && (quant_is_float(weights->type) ? is_aligned : weights->type == QUANT_Q8_0));
}

/* A row keeps its alignment in shared memory. */
static int row_pitch(const struct matrix *weights, int groups)
{
    const int bytes = (int)quant_row_bytes(weights->type, (size_t)groups * GROUP_VALUES);
    return (DIVIDE_UP(bytes + (quant_is_float(weights->type) ? 0 : COPY_BYTES), COPY_BYTES) | 1) * COPY_BYTES;
}

static int inputs_at_once(const struct step *step)
{
    return step->rows > HYPER_FEW_INPUTS ? HYPER_MOST_AT_ONCE : step->rows;
}

static size_t shared_bytes(const struct step *step, struct hyper_layout layout, int rows)
{
    return layout.weight_bytes +
           sizeof(float) * inputs_at_once(step) * layout.groups * (GROUP_VALUES + VECTOR_VALUES + rows);
}

static struct launch shape_down(const struct step *step, struct hyper_args *args)
{
    static const char *const kernels[] = {[1] = "hyper_down_1", [2] = "hyper_down_2", [4] = "hyper_down_4"};
    const struct hyper_op *op = &args->op;
    const int groups = DIVIDE_UP(op->update.width, HYPER_SLICES * GROUP_VALUES);
    const int pitch = row_pitch(&op->down.weights, groups);
    args->inject_pitch = op->inject.weights.rows ? row_pitch(&op->inject.weights, groups) : 0;
    args->layout = (struct hyper_layout){groups, pitch, HYPER_TILE_ROWS * pitch};
    return (struct launch){kernels[inputs_at_once(step)],
                           {DIVIDE_UP(op->down.weights.rows, HYPER_TILE_ROWS) + 1, HYPER_SLICES, op->update.streams},
                           ROUND_UP(groups * HYPER_TEAM_LANES, WARP_LANES),
                           .shared_bytes = shared_bytes(step, args->layout, HYPER_TILE_ROWS)};
}

static struct launch shape_finish(const struct step *step, const struct hyper_op *op)
{
    const int rows = op->down.weights.rows + HYPER_STREAMS;
    return (struct launch){
        "hyper_finish", {DIVIDE_UP(rows, INDEPENDENT_THREADS), step->rows}, .threads = INDEPENDENT_THREADS};
}

static struct launch shape_up(const struct step *step, struct hyper_args *args)
{
    static const char *const kernels[] = {[1] = "hyper_up_1", [2] = "hyper_up_2", [4] = "hyper_up_4"};
    const struct hyper_op *op = &args->op;
    const int groups = DIVIDE_UP(op->up.weights.cols, GROUP_VALUES), pitch = row_pitch(&op->up.weights, groups);
    args->layout = (struct hyper_layout){groups, pitch, HYPER_UP_ROWS * pitch};
    return (struct launch){kernels[inputs_at_once(step)],
                           {DIVIDE_UP(op->update.width, HYPER_UP_COLUMNS) + (step->rows <= HYPER_FEW_INPUTS)},
                           MAX(groups * GROUP_VALUES, inputs_at_once(step) * HYPER_UP_ROWS),
                           .shared_bytes = shared_bytes(step, args->layout, HYPER_UP_ROWS)};
}

/* For the most rows, since a row's bits must not depend on the others. */
static bool suits_decode(const struct gpu *gpu, const struct hyper_op *op)
{
    const struct residual_op *update = &op->update;
    const int unit =
        quant_is_float(op->down.weights.type) && (!op->inject.weights.rows || quant_is_float(op->inject.weights.type))
            ? VECTOR_VALUES
            : GROUP_VALUES;
    if (update->streams > HYPER_STREAMS || update->width % unit || !is_readable(&op->down) || !is_readable(&op->up) ||
        !is_readable(&op->inject))
        return false;
    const struct step widest = {.rows = MAX_DECODE_ROWS};
    struct hyper_args args = {.op = *op};
    const struct launch down = shape_down(&widest, &args), up = shape_up(&widest, &args);
    const size_t partials = sizeof(float) * MAX_DECODE_ROWS * HYPER_STREAMS * hyper_partial_rows(op) * HYPER_SLICES;
    return MAX(down.threads, up.threads) <= HYPER_MOST_THREADS && partials <= gpu_partial_bytes(gpu) &&
           MAX(down.shared_bytes, up.shared_bytes) <= gpu_limits(gpu)->shared_bytes;
}

static void run_decode(struct gpu *gpu, const struct step *step, const struct hyper_op *op)
{
    struct hyper_args args = {.op = *op, .inputs = step->rows, .partials = gpu_partials(gpu)};
    gpu_launch(gpu, shape_down(step, &args), &args);
    if (step->rows > HYPER_FEW_INPUTS)
        gpu_launch(gpu, shape_finish(step, op), &args);
    gpu_launch(gpu, shape_up(step, &args), &args);
    cuda_quantize(gpu, step, &op->output);
}

/* The gates are most of what a chunk would write and read again, so the product that makes them mixes too. */
static void run_chunk(struct device *device, const struct step *step, const struct hyper_op *op)
{
    hyper_lower(device, step, op);
    hyper_activate(device, step, op, false);
    cuda_multiply_and_mix(gpu_of(device), step, op);
    cuda_quantize(gpu_of(device), step, &op->output);
}

void cuda_hyper(struct device *device, const struct step *step, const struct hyper_op *op)
{
    if (step->kind == STEP_DECODE && suits_decode(gpu_of(device), op))
        run_decode(gpu_of(device), step, op);
    else if (step->kind == STEP_PREFILL && product_can_mix(step, op))
        run_chunk(device, step, op);
    else
        hyper_in_steps(device, step, op);
}
