/* Chooses the kernel and the grid for each matrix product. */
#include "device/cuda/products.h"

#include "base/numbers.h"
#include "device/cuda/launch.h"

#define WARP_THREADS 32

/* Window blocks are small, so that several share a multiprocessor and one computes while the others wait for memory.
 * A team's share of a tile grows with the work, up to limits that keep those blocks within the shared memory. */
#define BLOCK_TEAMS 16
#define MULTIPROCESSOR_TEAMS 120
#define TEAM_MAX_BYTES 1024
#define TEAM_MAX_SPANS 8

/* Batches that run side by side, so that their inputs stay in L2 while the weights pass. */
#define BAND_BATCHES 16

/* Less work than this is not worth a block of its own. */
#define BATCH_MIN_INPUTS 16
#define SPLIT_MIN_SLICES 4

static bool is_vector_aligned(const void *address)
{
    return (uintptr_t)address % COPY_BYTES == 0;
}

/* Whether anything faster than the plain kernel can read these weights and inputs. */
static bool is_regular(const struct matrix *weights, const struct activations *input)
{
    if (!quant_is_float(weights->type))
        return input->spans != NULL;
    return weights->cols % VECTOR_VALUES == 0 && is_vector_aligned(weights->data) && is_vector_aligned(input->values);
}

static int codebook_bytes(enum quant_type type)
{
    switch (type) {
    case QUANT_IQ3_XXS:
        return 256 * 4;
    case QUANT_IQ3_S:
    case QUANT_IQ2_XXS:
        return 256 * 8;
    case QUANT_IQ2_XS:
        return 512 * 8;
    case QUANT_IQ2_S:
        return 1024 * 8;
    case QUANT_IQ1_S:
    case QUANT_IQ1_M:
        return 2048 * 8;
    default:
        return 0;
    }
}

static int sweep_for(int cols)
{
    return DIVIDE_UP(BLOCK_TEAMS, span_count(cols));
}

/* The weights keep their alignment in shared memory, so they may start anywhere in the first piece that is copied. */
static struct tiling tiling_of(const struct matrix *weights, int rows, int inputs)
{
    return (struct tiling){
        .rows = rows,
        .sweep = sweep_for(weights->cols),
        .weight_bytes = ROUND_UP(rows * weights->row_bytes, COPY_BYTES) + COPY_BYTES,
        .value_bytes = ROUND_UP(inputs * span_count(weights->cols) * (rows + 1) * (int)sizeof(float), COPY_BYTES),
        .codebook_bytes = codebook_bytes(weights->type),
    };
}

static size_t tile_bytes(struct tiling tiling)
{
    return (size_t)tiling.weight_bytes + tiling.value_bytes + tiling.codebook_bytes;
}

/* Float rows that are too long for shared memory take the plain kernel, which has their bits. Quantised rows have no
 * such way out, but fit up to 50,000 values in a dense matrix and 25,000 in an expert. */
static bool suits_window(const struct gpu *gpu, const struct matrix *weights, const struct activations *input,
                         int tiles)
{
    const bool fits = tiles * tile_bytes(tiling_of(weights, 1, WINDOW_ROWS)) <= gpu_limits(gpu)->shared_bytes;
    return is_regular(weights, input) && (fits || !quant_is_float(weights->type));
}

/* A team for each span of a sweep, or an even share of them where that would be too many. */
static int window_threads(int cols)
{
    const int lanes = span_count(cols) * sweep_for(cols) * TEAM_LANES;
    const int rounds = DIVIDE_UP(lanes, WINDOW_MAX_THREADS);
    return ROUND_UP(DIVIDE_UP(lanes, rounds), WARP_THREADS);
}

/* For a launch that multiplies `total_rows` rows like these, and whose blocks hold `tiles` tiles each. */
static int choose_tile_rows(const struct gpu *gpu, const struct matrix *weights, size_t total_rows, int tiles)
{
    const struct gpu_limits *limits = gpu_limits(gpu);
    const int spans = span_count(weights->cols), sweep = sweep_for(weights->cols);
    const size_t to_fill_card = DIVIDE_UP(total_rows * spans, (size_t)limits->multiprocessors * MULTIPROCESSOR_TEAMS);
    const int most = MIN(TEAM_MAX_SPANS, DIVIDE_UP(TEAM_MAX_BYTES * spans, weights->row_bytes));
    const int team_spans = (int)MIN(to_fill_card, (size_t)most);
    int rows = MIN(sweep * DIVIDE_UP(team_spans, tiles), weights->rows);
    for (; rows > 1; rows--) { /* Two blocks at least should share a multiprocessor. */
        const struct tiling tiling = tiling_of(weights, rows, WINDOW_ROWS);
        if ((size_t)tiles * (tiling.weight_bytes + tiling.value_bytes) <= limits->shared_bytes / 2)
            break;
    }
    return rows;
}

static enum scaling scaling_of(enum quant_type type)
{
    const struct quant_traits *traits = quant_traits(type);
    if (traits->block_values < SPAN_VALUES)
        return traits->has_minima ? FLOAT_SCALES_MINIMA : FLOAT_SCALES;
    if (traits->has_minima)
        return type == QUANT_Q2_K ? HALF_SUB_MINIMA : GROUP_SUB_MINIMA;
    const bool has_half_scales =
        type == QUANT_Q3_K || type == QUANT_Q6_K || type == QUANT_IQ2_XS || type == QUANT_IQ2_S || type == QUANT_IQ1_M;
    return has_half_scales ? HALF_SUB_SCALES : GROUP_SUB_SCALES;
}

/* A span keeps its alignment in shared memory, and later makes way for its unpacked form. */
static struct chunk_layout layout_of(enum quant_type type)
{
    const int span_bytes = (int)quant_row_bytes(type, SPAN_VALUES);
    const int pieces = DIVIDE_UP(span_bytes + COPY_BYTES - 1, COPY_BYTES) | 1;
    return (struct chunk_layout){span_bytes, MAX(pieces * COPY_BYTES, UNPACKED_PITCH), codebook_bytes(type)};
}

static int tile_count(const struct batched_product *job, int tile_rows)
{
    return DIVIDE_UP(job->rows, job->with_up ? tile_rows / 2 : tile_rows);
}

static struct launch batched_launch(const char *kernel, const struct batched_product *job, int tile_rows, int threads)
{
    const int band = DIVIDE_UP(job->batches, DIVIDE_UP(job->batches, BAND_BATCHES));
    return (struct launch){
        .kernel = kernel,
        .blocks = {band, tile_count(job, tile_rows) * job->splits, DIVIDE_UP(job->batches, band)},
        .threads = threads,
    };
}

static void launch_plain(struct gpu *gpu, enum gpu_queue queue, const struct batched_product *job)
{
    struct launch launch = batched_launch("multiply_plain", job, PLAIN_TILE_ROWS, PLAIN_THREADS);
    launch.queue = queue;
    gpu_launch(gpu, launch, job);
}

static void launch_float_chunk(struct gpu *gpu, const struct batched_product *job)
{
    gpu_launch(gpu, batched_launch("multiply_float_chunk", job, CHUNK_TILE_ROWS, CHUNK_THREADS), job);
    if (job->splits == 1)
        return;
    const int blocks = DIVIDE_UP(job->dense_rows * job->rows, PARTIALS_THREADS);
    gpu_launch(gpu, (struct launch){.kernel = "add_partials", .blocks = {blocks}, .threads = PARTIALS_THREADS}, job);
}

static void launch_quantized_chunk(struct gpu *gpu, struct batched_product *job)
{
    static const struct {
        const char *name;
        int tables;
    } kernels[] = {
        [FLOAT_SCALES] = {"multiply_float_scales", 1},
        [FLOAT_SCALES_MINIMA] = {"multiply_float_scales_minima", 2},
        [GROUP_SUB_SCALES] = {"multiply_group_sub_scales", 0},
        [GROUP_SUB_MINIMA] = {"multiply_group_sub_minima", 0},
        [HALF_SUB_SCALES] = {"multiply_half_sub_scales", 0},
        [HALF_SUB_MINIMA] = {"multiply_half_sub_minima", 0},
    };
    const enum quant_type type = job->op.products[0].weights.type;
    const enum scaling kind = scaling_of(type);
    job->layout = layout_of(type);
    struct launch launch = batched_launch(kernels[kind].name, job, CHUNK_TILE_ROWS, CHUNK_THREADS);
    launch.shared_bytes = CHUNK_TILE_ROWS * (sizeof(void *) + job->layout.row_pitch) + BATCH_INPUTS * INPUT_PITCH +
                          kernels[kind].tables * INPUT_TABLE_BYTES + job->layout.codebook_bytes;
    gpu_launch(gpu, launch, job);
}

/* The f16 tensor cores have neither the precision of an exact step nor the bits of a window. */
static bool suits_chunk(const struct step *step, const struct batched_product *job)
{
    bool suits = !step->exact;
    for (int i = 0; i < job->op.count; i++) {
        const struct matrix *weights = &job->op.products[i].weights;
        suits &= is_regular(weights, &job->op.input) && (!quant_is_float(weights->type) || step->rows > WINDOW_ROWS);
    }
    return suits;
}

static void multiply_batches(struct gpu *gpu, const struct step *step, struct batched_product *job)
{
    if (!suits_chunk(step, job))
        launch_plain(gpu, QUEUE_MAIN, job);
    else if (quant_is_float(job->op.products[0].weights.type))
        launch_float_chunk(gpu, job);
    else
        launch_quantized_chunk(gpu, job);
}

/* Where full batches would leave the card idle, floats divide their columns among more blocks. Quantised spans must be
 * added in order, so there the batches shrink instead. */
static void spread_over_card(struct gpu *gpu, struct batched_product *job)
{
    const int tiles = tile_count(job, CHUNK_TILE_ROWS), resident = CHUNK_BLOCKS * gpu_limits(gpu)->multiprocessors;
    if (quant_is_float(job->op.products[0].weights.type)) {
        const int most = job->op.input.width / (SPLIT_MIN_SLICES * SLICE_VALUES);
        job->splits = MAX(1, MIN(resident / (tiles * DIVIDE_UP(job->dense_rows, BATCH_INPUTS)), most));
        job->partials = gpu_partials(gpu);
        return;
    }
    while (job->batch_inputs > BATCH_MIN_INPUTS &&
           tiles * DIVIDE_UP(job->dense_rows, job->batch_inputs / 2) <= resident)
        job->batch_inputs /= 2;
}

/* Multiplies those of the matrices that have the first one's type, and takes them off the list. */
static void multiply_stack(struct gpu *gpu, const struct step *step, struct multiply_op *list)
{
    struct batched_product job = {
        .op.input = list->input,
        .dense_rows = step->rows,
        .batch_inputs = BATCH_INPUTS,
        .part = EXPERT_GATE,
        .used = 1,
        .splits = 1,
    };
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
    if (suits_chunk(step, &job))
        spread_over_card(gpu, &job);
    job.batches = DIVIDE_UP(step->rows, job.batch_inputs);
    multiply_batches(gpu, step, &job);
}

/* Four rows share one unpacking of the weights, but need so many registers that half as many blocks run at once. */
static const char *window_kernel(const struct window_multiply *job)
{
    bool unpacks = false;
    for (int i = 0; i < job->op.count; i++)
        unpacks = unpacks || !quant_is_float(job->op.products[i].weights.type);
    if (job->inputs == 1)
        return "multiply_one_row";
    return job->inputs > 2 && unpacks ? "multiply_few_rows" : "multiply_row_pairs";
}

static void multiply_window(struct gpu *gpu, struct window_multiply *job)
{
    size_t total_rows = 0;
    for (int i = 0; i < job->op.count; i++)
        total_rows += job->op.products[i].weights.rows;
    struct launch launch = {
        .kernel = window_kernel(job),
        .threads = window_threads(job->op.input.width),
    };
    for (int i = 0; i < job->op.count; i++) {
        const struct matrix *weights = &job->op.products[i].weights;
        const struct tiling tiling = tiling_of(weights, choose_tile_rows(gpu, weights, total_rows, 1), job->inputs);
        launch.shared_bytes = MAX(launch.shared_bytes, tile_bytes(tiling));
        launch.blocks[0] += DIVIDE_UP(weights->rows, tiling.rows);
        job->tilings[i] = tiling;
        job->block_ends[i] = launch.blocks[0];
    }
    gpu_launch(gpu, launch, job);
}

void cuda_multiply(struct device *device, const struct step *step, const struct multiply_op *op)
{
    struct gpu *gpu = gpu_of(device);
    struct window_multiply window = {.op.input = op->input, .inputs = step->rows};
    struct multiply_op batched = {.input = op->input};
    for (int i = 0; i < op->count; i++) {
        const bool is_window = step->rows <= WINDOW_ROWS && suits_window(gpu, &op->products[i].weights, &op->input, 1);
        struct multiply_op *list = is_window ? &window.op : &batched;
        list->products[list->count++] = op->products[i];
    }
    while (batched.count > 0)
        multiply_stack(gpu, step, &batched);
    if (window.op.count > 0)
        multiply_window(gpu, &window);
}

/* Without its batches. */
static struct batched_product expert_product(const struct expert_shape *shape, enum expert_part part,
                                             struct activations input, float *output)
{
    return (struct batched_product){
        .op = {.input = input, .count = 1, .products = {{.weights = shape->parts[part], .output = output}}},
        .rows = shape->parts[part].rows,
        .part = part,
        .used = shape->used,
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
        const int blocks = DIVIDE_UP(op->count * span_count(op->hidden.width), QUANTIZE_THREADS / WARP_THREADS);
        gpu_launch(gpu, (struct launch){.kernel = "quantize_hidden", .blocks = {blocks}, .threads = QUANTIZE_THREADS},
                   &job);
    }
    struct batched_product down = task_product(op, EXPERT_DOWN);
    multiply_batches(gpu, step, &down);
}

/* A window's experts, while their kernels are being launched. */
struct window_run {
    struct gpu *gpu;
    enum gpu_queue queue;
    int picks;
    struct window_experts job;
};

static void multiply_slots_plainly(const struct window_run *run, enum expert_part part, struct activations input,
                                   float *output)
{
    struct batched_product job = expert_product(&run->job.shape, part, input, output);
    job.batches = run->picks;
    job.slots = run->job.slots;
    job.slot_offset = run->job.shape.offsets[part];
    launch_plain(run->gpu, run->queue, &job);
}

static void launch_slots(const struct window_run *run, const char *kernel, enum expert_part part, size_t shared_bytes)
{
    const struct matrix *weights = &run->job.shape.parts[part];
    const struct launch launch = {
        .kernel = kernel,
        .blocks = {DIVIDE_UP(weights->rows, run->job.tilings[part].rows), run->picks},
        .threads = window_threads(weights->cols),
        .shared_bytes = shared_bytes,
        .queue = run->queue,
    };
    gpu_launch(run->gpu, launch, &run->job);
}

static void window_hidden(struct window_run *run)
{
    struct window_experts *job = &run->job;
    const struct matrix *gate = &job->shape.parts[EXPERT_GATE], *up = &job->shape.parts[EXPERT_UP];
    const bool is_f32_order = !job->input.spans || (quant_is_float(gate->type) && quant_is_float(up->type));
    if (is_f32_order && !(suits_window(run->gpu, gate, &job->input, 2) && suits_window(run->gpu, up, &job->input, 2))) {
        multiply_slots_plainly(run, EXPERT_GATE, job->input, job->hidden);
        multiply_slots_plainly(run, EXPERT_UP, job->input, job->hidden);
        return;
    }
    const size_t total_rows = (size_t)2 * run->picks * gate->rows;
    const int rows =
        MIN(choose_tile_rows(run->gpu, gate, total_rows, 2), choose_tile_rows(run->gpu, up, total_rows, 2));
    job->tilings[EXPERT_GATE] = tiling_of(gate, rows, 1);
    job->tilings[EXPERT_UP] = tiling_of(up, rows, 1);
    if (up->type == gate->type)
        job->tilings[EXPERT_UP].codebook_bytes = 0;
    launch_slots(run, "window_experts_hidden", EXPERT_GATE,
                 tile_bytes(job->tilings[EXPERT_GATE]) + tile_bytes(job->tilings[EXPERT_UP]));
}

static void window_down(struct window_run *run)
{
    struct window_experts *job = &run->job;
    const struct matrix *down = &job->shape.parts[EXPERT_DOWN];
    const struct activations hidden = {.values = job->hidden, .width = down->cols};
    if (quant_is_float(down->type) ? !suits_window(run->gpu, down, &hidden, 1) : !job->input.spans) {
        multiply_slots_plainly(run, EXPERT_DOWN, hidden, job->outputs);
        return;
    }
    job->tilings[EXPERT_DOWN] =
        tiling_of(down, choose_tile_rows(run->gpu, down, (size_t)run->picks * down->rows, 1), 1);
    const size_t spans = quant_is_float(down->type) ? 0 : span_count(down->cols) * sizeof(struct q8_span);
    launch_slots(run, "window_experts_down", EXPERT_DOWN, tile_bytes(job->tilings[EXPERT_DOWN]) + spans);
}

void cuda_window_experts(struct gpu *gpu, enum gpu_queue queue, const struct step *step,
                         const struct window_experts_op *op)
{
    struct window_run run = {
        .gpu = gpu,
        .queue = queue,
        .picks = step->rows * op->shape.used,
        .job =
            {.shape = op->shape, .slots = op->slots, .input = op->input, .hidden = op->hidden, .outputs = op->outputs},
    };
    window_hidden(&run);
    window_down(&run);
}
