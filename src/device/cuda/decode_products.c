/* Launches the dense products of a decode step. */
#include "device/cuda/decode_tiling.h"

/* Four rows share one unpacking of the weights, but need so many registers that fewer blocks run at once. */
static const char *decode_kernel(const struct decode_multiply *job)
{
    if (job->gate)
        return "multiply_activated";
    if (job->inputs == 1)
        return "multiply_one_row";
    return job->inputs > 2 ? "multiply_few_rows" : "multiply_row_pairs";
}

static struct launch divide_into_tiles(const struct gpu *gpu, struct decode_multiply *job)
{
    size_t total_rows = 0;
    for (int i = 0; i < job->op.count; i++)
        total_rows += job->op.products[i].weights.rows;
    struct launch launch = {.kernel = decode_kernel(job), .threads = decode_threads(job->op.input.width)};
    for (int i = 0; i < job->op.count; i++) {
        const struct matrix *weights = &job->op.products[i].weights;
        int rows = choose_tile_rows(gpu, weights, total_rows, 1);
        while (job->op.block_starts && LOGIT_BLOCK % rows) /* a tile must lie within one of the blocks */
            rows--;
        const struct tiling tiling = tiling_of(weights, rows, job->inputs);
        launch.shared_bytes = MAX(launch.shared_bytes, tile_bytes(tiling));
        launch.blocks[0] += DIVIDE_UP(weights->rows, tiling.rows);
        job->tilings[i] = tiling;
        job->block_ends[i] = launch.blocks[0];
    }
    return launch;
}

static void skip_inputs(struct multiply_op *op, size_t count)
{
    if (op->input.values)
        op->input.values += count * op->input.width;
    if (op->input.spans)
        op->input.spans += count * span_count(op->input.width);
    for (struct product *product = op->products; product < op->products + op->count; product++)
        product->output += count * product->weights.rows;
}

/* Only a draft layer's join has more inputs than a launch takes, and its weights stay in L2 between the launches. */
void cuda_multiply_decode(struct gpu *gpu, const struct step *step, const struct multiply_op *op)
{
    struct decode_multiply job = {.op = *op};
    for (int left = step->rows; left > 0; left -= job.inputs) {
        job.inputs = MIN(left, MAX_DECODE_ROWS);
        const struct launch launch = divide_into_tiles(gpu, &job);
        gpu_launch(gpu, launch, &job);
        skip_inputs(&job.op, job.inputs);
    }
}

bool cuda_activate_within_product(struct gpu *gpu, const struct step *step, const struct activate_op *op)
{
    const struct matrix *weights = &op->product.weights;
    if (step->kind != STEP_DECODE || step->rows > 1 || weights->cols > BLOCK_MAX_ACTIVATIONS ||
        !fits_tiles(gpu, weights, &op->output, 1))
        return false;
    struct decode_multiply job = {.op = {op->output, 1, .products = {op->product}},
                                  .inputs = step->rows,
                                  .gate = op->gate,
                                  .up = op->up,
                                  .gate_scale = op->scale,
                                  .glu = op->glu};
    struct launch launch = divide_into_tiles(gpu, &job);
    launch.shared_bytes += weights->cols * sizeof(float) + block_span_bytes(weights);
    gpu_launch(gpu, launch, &job);
    return true;
}
