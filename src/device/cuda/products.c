/* Chooses the family of kernels for each matrix product, and the kernel and the grid for those of chunks. */
#include "device/cuda/products.h"

#include "base/numbers.h"
#include "device/cuda/decode_tiling.h"

/* Batches that run side by side, so that their inputs stay in L2 while the weights pass. */
#define BAND_BATCHES 16

/* Less work than this is not worth a block of its own. */
#define BATCH_MIN_INPUTS 16
#define STRETCH_MIN_VALUES 256

/* Of a row of floats. They depend on its length alone, so that a result has the same bits in any chunk. */
#define MOST_STRETCHES 16

/* Of a span in shared memory. One more would spare unaligned Q8_0 rows some bank conflicts, but leave an RTX card's
 * multiprocessor no room for a second block. */
#define MOST_ROW_PIECES 18

static bool is_vector_aligned(const void *address)
{
    return (uintptr_t)address % COPY_BYTES == 0;
}

bool product_is_regular(const struct matrix *weights, const struct activations *input)
{
    if (!quant_is_float(weights->type))
        return input->spans != NULL;
    return weights->cols % VECTOR_VALUES == 0 && is_vector_aligned(weights->data) && is_vector_aligned(input->values);
}

/* A span keeps its alignment in shared memory, and later makes way for its unpacked form. */
static struct chunk_layout layout_of(const struct matrix *weights)
{
    const enum quant_type type = weights->type;
    const int span_bytes = (int)quant_row_bytes(type, SPAN_VALUES);
    const int most_skew = (span_bytes | weights->row_bytes) % COPY_BYTES ? COPY_BYTES - 1 : 0;
    const int pieces = MIN(DIVIDE_UP(span_bytes + most_skew, COPY_BYTES) | 1, MOST_ROW_PIECES);
    const int unpacked = quant_traits(type)->scaling == SCALE_PER_HALF ? WIDE_UNPACKED_PITCH : UNPACKED_PITCH;
    return (struct chunk_layout){span_bytes, MAX(pieces * COPY_BYTES, unpacked), quant_codebook_bytes(type)};
}

static int tile_count(const struct batched_product *job, int tile_rows)
{
    if (job->mix.streams)
        return DIVIDE_UP(job->mix.output.width, MIX_COLUMNS);
    return DIVIDE_UP(job->rows, job->with_up ? tile_rows / 2 : tile_rows);
}

static struct launch batched_launch(const char *kernel, const struct batched_product *job, int tile_rows, int threads)
{
    const int bands = MAX(DIVIDE_UP(job->batches, BAND_BATCHES), 1);
    return (struct launch){
        .kernel = kernel,
        .blocks = {DIVIDE_UP(job->batches, bands), tile_count(job, tile_rows) * job->splits, bands},
        .threads = threads,
    };
}

void cuda_multiply_plainly(struct gpu *gpu, const struct batched_product *job)
{
    gpu_launch(gpu, batched_launch("multiply_plain", job, PLAIN_TILE_ROWS, PLAIN_THREADS), job);
}

static int resident_blocks(const struct gpu *gpu)
{
    return CHUNK_BLOCKS * gpu_limits(gpu)->multiprocessors;
}

/* Cuts the inputs of dense matrices into batches. Where full ones would leave the card idle, they shrink. */
static void spread_over_card(const struct gpu *gpu, struct batched_product *job)
{
    if (!job->dense_rows)
        return;
    const int blocks = tile_count(job, CHUNK_TILE_ROWS) * job->splits;
    int inputs = BATCH_INPUTS;
    while (inputs > BATCH_MIN_INPUTS && blocks * DIVIDE_UP(job->dense_rows, inputs / 2) <= resident_blocks(gpu))
        inputs /= 2;
    job->batch_inputs = inputs;
    job->batches = DIVIDE_UP(job->dense_rows, inputs);
}

static void launch_floats(struct gpu *gpu, struct batched_product job)
{
    spread_over_card(gpu, &job);
    struct launch launch = batched_launch("multiply_float_chunk", &job, CHUNK_TILE_ROWS, FLOAT_CHUNK_THREADS);
    launch.shared_bytes = FLOAT_CHUNK_SHARED_BYTES;
    gpu_launch(gpu, launch, &job);
}

/* Gives each stretch a block of its own, for as many inputs at a time as the partial sums have room for. */
static void launch_by_stretches(struct gpu *gpu, struct batched_product job, int batches_at_once)
{
    job.partials = gpu_partials(gpu);
    for (int left = job.dense_rows; left > 0; left -= job.dense_rows) {
        job.dense_rows = MIN(left, batches_at_once * BATCH_INPUTS);
        launch_floats(gpu, job);
        const int blocks = DIVIDE_UP(job.dense_rows * job.rows, PARTIALS_THREADS);
        gpu_launch(gpu, (struct launch){"add_partials", {blocks}, .threads = PARTIALS_THREADS}, &job);
        job.op.input.values += (size_t)job.dense_rows * job.op.input.width;
        for (struct product *product = job.op.products; product < job.op.products + job.op.count; product++)
            product->output += (size_t)job.dense_rows * product->weights.rows;
    }
}

static void launch_float_chunk(struct gpu *gpu, struct batched_product *job)
{
    const int cols = job->op.input.width;
    job->stretch = ROUND_UP(DIVIDE_UP(cols, MIN(MAX(cols / STRETCH_MIN_VALUES, 1), MOST_STRETCHES)), SLICE_VALUES);
    const int stretches = DIVIDE_UP(cols, job->stretch);
    const int at_once =
        job->tasks || job->mix.streams ? 0 : resident_blocks(gpu) / (tile_count(job, CHUNK_TILE_ROWS) * stretches);
    if (at_once && 2 * DIVIDE_UP(job->batches, at_once) <= stretches) { /* Whole rows would leave the card idle. */
        job->splits = stretches;
        launch_by_stretches(gpu, *job, at_once);
    } else {
        launch_floats(gpu, *job);
    }
}

static size_t chunk_shared_bytes(const struct chunk_layout *layout, int tables, int part_inputs)
{
    const size_t bytes = CHUNK_TILE_ROWS * (sizeof(void *) + layout->row_pitch) + layout->codebook_bytes +
                         (size_t)2 * part_inputs * (INPUT_PITCH + tables * INPUT_TABLE_BYTES);
    return MAX(bytes, CHUNK_TOTALS_BYTES);
}

static void launch_quantized_chunk(struct gpu *gpu, struct batched_product *job)
{
    static const struct {
        const char *name;
        int tables;
        const char *in_quarters;
    } kernels[] = {
        [FLOAT_SCALES] = {"multiply_float_scales", 1, "multiply_float_scales_in_quarters"},
        [FLOAT_SCALES_MINIMA] = {"multiply_float_scales_minima", 2, "multiply_float_scales_minima_in_quarters"},
        [GROUP_SUB_SCALES] = {"multiply_group_sub_scales", 0, "multiply_group_sub_scales_in_quarters"},
        [GROUP_SUB_MINIMA] = {"multiply_group_sub_minima", 0, NULL},
        [HALF_SUB_SCALES] = {"multiply_half_sub_scales", 0, "multiply_half_sub_scales_in_quarters"},
        [HALF_SUB_MINIMA] = {"multiply_half_sub_minima", 0, NULL},
        [HALF_FLOAT_SCALES] = {"multiply_half_float_scales", 1, "multiply_half_float_scales_in_quarters"},
    };
    const enum quant_type type = job->op.products[0].weights.type;
    const enum scaling kind = SCALING_OF(quant_traits(type)->scaling, quant_traits(type)->has_minima);
    job->layout = layout_of(&job->op.products[0].weights);
    spread_over_card(gpu, job);
    struct launch launch = batched_launch(kernels[kind].name, job, CHUNK_TILE_ROWS, CHUNK_THREADS);
    launch.shared_bytes = chunk_shared_bytes(&job->layout, kernels[kind].tables, HALF_BATCH);
    const size_t in_quarters = chunk_shared_bytes(&job->layout, kernels[kind].tables, QUARTER_BATCH);
    const size_t room = gpu_limits(gpu)->paired_shared_bytes;
    if (launch.shared_bytes > room && in_quarters <= room && kernels[kind].in_quarters) {
        launch.kernel = kernels[kind].in_quarters;
        launch.shared_bytes = in_quarters;
    }
    gpu_launch(gpu, launch, job);
}

/* The f16 tensor cores have neither the precision of an exact step nor the bits of a decode step. */
static bool suits_chunk(const struct step *step, const struct batched_product *job)
{
    bool suits = !step->exact;
    for (int i = 0; i < job->op.count; i++) {
        const struct matrix *weights = &job->op.products[i].weights;
        suits &= product_is_regular(weights, &job->op.input) &&
                 (!quant_is_float(weights->type) || step->kind == STEP_PREFILL);
    }
    return suits;
}

static void multiply_batches(struct gpu *gpu, const struct step *step, struct batched_product *job)
{
    if (!suits_chunk(step, job))
        cuda_multiply_plainly(gpu, job);
    else if (quant_is_float(job->op.products[0].weights.type))
        launch_float_chunk(gpu, job);
    else
        launch_quantized_chunk(gpu, job);
}

/* Without its matrices. */
static struct batched_product dense_product(const struct step *step, struct activations input)
{
    return (struct batched_product){
        .op.input = input,
        .batches = DIVIDE_UP(step->rows, BATCH_INPUTS),
        .dense_rows = step->rows,
        .batch_inputs = BATCH_INPUTS,
        .part = EXPERT_GATE,
        .used = 1,
        .splits = 1,
    };
}

/* Multiplies those of the matrices that have the first one's type, and takes them off the list. */
static void multiply_stack(struct gpu *gpu, const struct step *step, struct multiply_op *list)
{
    struct batched_product job = dense_product(step, list->input);
    job.op.block_starts = list->block_starts;
    const enum quant_type type = list->products[0].weights.type;
    int left = 0;
    for (int i = 0; i < list->count; i++) {
        const struct product product = list->products[i];
        if (product.weights.type == type) {
            job.op.products[job.op.count++] = product;
            job.rows += product.weights.rows;
        } else {
            list->products[left++] = product;
        }
    }
    list->count = left;
    multiply_batches(gpu, step, &job);
}

bool product_can_mix(const struct step *step, const struct hyper_op *op)
{
    return !step->exact && op->update.streams <= MIX_STREAMS && !op->up.bias &&
           product_is_regular(&op->up.weights, &op->low);
}

void cuda_multiply_and_mix(struct gpu *gpu, const struct step *step, const struct hyper_op *op)
{
    struct batched_product job = dense_product(step, op->low);
    job.op.products[job.op.count++] = op->up;
    job.rows = op->up.weights.rows;
    job.mix = (struct mix_op){NULL, op->update.output.values, op->update.streams, op->output};
    multiply_batches(gpu, step, &job);
}

/* A decode kernel unpacks its weights again for every DECODE_ROWS_AT_ONCE. The tensor cores give the same bits, and are
 * faster beyond that for a matrix that fills the card several times over, such as the head. */
static bool prefers_tensor_cores(const struct gpu *gpu, const struct step *step, const struct matrix *weights)
{
    return step->rows > DECODE_ROWS_AT_ONCE && !step->exact && !quant_is_float(weights->type) &&
           weights->rows >= 2 * resident_blocks(gpu) * CHUNK_TILE_ROWS;
}

/* A chunk kernel leaves most of the card idle if it has few inputs and few tiles. */
static bool prefers_decode_kernels(const struct gpu *gpu, const struct step *step, const struct multiply_op *op)
{
    int tiles = 0;
    for (int i = 0; i < op->count; i++)
        tiles += DIVIDE_UP(op->products[i].weights.rows, CHUNK_TILE_ROWS);
    return step->rows <= MAX_DECODE_ROWS &&
           tiles * DIVIDE_UP(step->rows, DECODE_ROWS_AT_ONCE) <= gpu_limits(gpu)->multiprocessors;
}

/* Floats have other bits in a chunk than in a decode step, so they keep their step's kernels. */
static bool is_tiled(const struct gpu *gpu, const struct step *step, const struct multiply_op *op,
                     const struct matrix *weights)
{
    if (step->kind == STEP_DECODE ? prefers_tensor_cores(gpu, step, weights)
                                  : quant_is_float(weights->type) || !prefers_decode_kernels(gpu, step, op))
        return false;
    return fits_tiles(gpu, weights, &op->input, 1);
}

void cuda_multiply(struct device *device, const struct step *step, const struct multiply_op *op)
{
    struct gpu *gpu = gpu_of(device);
    struct multiply_op tiled = {.input = op->input, .block_starts = op->block_starts}, batched = tiled;
    for (int i = 0; i < op->count; i++) {
        struct multiply_op *list = is_tiled(gpu, step, op, &op->products[i].weights) ? &tiled : &batched;
        list->products[list->count++] = op->products[i];
    }
    while (batched.count > 0)
        multiply_stack(gpu, step, &batched);
    if (tiled.count > 0)
        cuda_multiply_decode(gpu, step, &tiled);
}

struct batched_product expert_product(const struct expert_shape *shape, enum expert_part part, struct activations input,
                                      float *output)
{
    return (struct batched_product){
        .op = {.input = input, .count = 1, .products = {{.weights = shape->parts[part], .output = output}}},
        .rows = shape->parts[part].rows,
        .part = part,
        .used = shape->used,
        .glu = shape->glu,
        .terms = {shape->terms[EXPERT_GATE], shape->terms[EXPERT_UP], shape->terms[EXPERT_DOWN]},
        .splits = 1,
    };
}

static struct batched_product task_product(const struct experts_op *op, enum expert_part part)
{
    struct batched_product job = part == EXPERT_DOWN ? expert_product(&op->shape, part, op->hidden, op->outputs)
                                                     : expert_product(&op->shape, part, op->input, op->hidden.values);
    job.batches = op->task_count;
    job.tasks = op->tasks;
    job.picks = op->picks;
    return job;
}

void cuda_experts(struct device *device, const struct step *step, const struct experts_op *op)
{
    struct gpu *gpu = gpu_of(device);
    if (op->task_count == 0)
        return;
    struct batched_product gate = task_product(op, EXPERT_GATE), up = task_product(op, EXPERT_UP);
    gate.with_up = op->shape.parts[EXPERT_GATE].type == op->shape.parts[EXPERT_UP].type && suits_chunk(step, &gate);
    multiply_batches(gpu, step, &gate);
    if (!gate.with_up)
        multiply_batches(gpu, step, &up);
    if (op->hidden.spans && !quant_is_float(op->shape.parts[EXPERT_DOWN].type)) {
        const struct quantize_rows job = {op->hidden, op->first, op->count};
        const int blocks = DIVIDE_UP(op->count * span_count(op->hidden.width), QUANTIZE_THREADS / WARP_LANES);
        gpu_launch(gpu, (struct launch){.kernel = "quantize_hidden", .blocks = {blocks}, .threads = QUANTIZE_THREADS},
                   &job);
    }
    struct batched_product down = task_product(op, EXPERT_DOWN);
    multiply_batches(gpu, step, &down);
}
