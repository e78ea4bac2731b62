/* The GPU's products against the CPU's bits and against f64. */
#include <stdio.h>

#include "base/numbers.h"
#include "device/cuda/decode_experts.h"
#include "precise.h"
#include "product_bench.h"

#define PRODUCT_TOLERANCE 0.01
#define F16_TOLERANCE 0.002
#define F32_TOLERANCE 1e-5

/* Few inputs are enough for the comparison with f64, since all are compared with the CPU. */
#define F64_INPUTS 8

/* Only a chunk times float weights is free to differ from the CPU. */
static void expect_like_cpu(struct harness *harness, const char *kind, const struct step *step, bool has_floats,
                            const float *got, const float *want, size_t count)
{
    char what[64];
    snprintf(what, sizeof what, "%s of %d rows%s", kind, step->rows, step->exact ? ", exact" : "");
    if (step->kind == STEP_DECODE || step->exact || !has_floats)
        harness_expect_same(harness, what, got, want, count);
    else
        harness_expect_close(harness, what, got, want, count, F16_TOLERANCE);
}

/* A row more than the step has, which must stay as it is. */
static size_t guarded_count(const struct step *step, int width)
{
    return (size_t)(step->rows + 1) * width;
}

static void check_product(struct bench *bench, const struct step *step, const struct activations *input,
                          const struct product *host, const float *gpu_output)
{
    const struct matrix *weights = &host->weights;
    const size_t count = guarded_count(step, weights->rows);
    const float *got = bench_download(bench, gpu_output, count);
    expect_like_cpu(bench->harness, quant_traits(weights->type)->name, step, quant_is_float(weights->type), got,
                    host->output, count);

    const size_t inputs = MIN(step->rows, F64_INPUTS), precise_count = inputs * weights->rows;
    float *precise = harness_allocate(bench->harness, precise_count * sizeof *precise);
    precise_product(bench->harness, weights, input->values, precise, inputs);
    for (size_t i = 0; host->bias && i < precise_count; i++)
        precise[i] += host->bias[i % weights->rows];
    harness_expect_close(bench->harness, "against f64", got, precise, precise_count,
                         step->exact ? F32_TOLERANCE : PRODUCT_TOLERANCE);
}

/* Fewer rows may be spread over the card in another way, but must keep their bits. */
static void check_shorter_chunk(struct bench *bench, struct step step, const struct multiply_op *op)
{
    const float *before[MAX_PRODUCTS] = {0};
    step.rows = 3;
    for (int i = 0; i < op->count; i++)
        before[i] = bench_download(bench, op->products[i].output, (size_t)step.rows * op->products[i].weights.rows);
    bench->device->ops->multiply(bench->device, &step, op);
    for (int i = 0; i < op->count; i++) {
        const size_t count = (size_t)step.rows * op->products[i].weights.rows;
        harness_expect_same(bench->harness, "a shorter chunk", bench_download(bench, op->products[i].output, count),
                            before[i], count);
    }
}

/* Every second matrix has a bias. */
void check_gpu_multiply(struct bench *bench, const struct dense_sizes *sizes, struct step step)
{
    struct multiply_op host = {.input = bench_input(bench, &step, sizes->cols)};
    struct multiply_op gpu = {.input = bench_copy_input(bench, &step, &host.input)};
    for (int i = 0; i < MAX_PRODUCTS && sizes->matrices[i].rows; i++) {
        const int rows = sizes->matrices[i].rows;
        struct product *product = &host.products[host.count++], *copy = &gpu.products[gpu.count++];
        product->weights = harness_matrix(bench->harness, sizes->matrices[i].type, rows, sizes->cols);
        product->bias = i % 2 ? harness_floats(bench->harness, rows, 1.0F) : NULL;
        product->output = harness_floats(bench->harness, guarded_count(&step, rows), 1.0F);
        copy->weights = product->weights;
        copy->weights.data = bench_buffer(bench, product->weights.data, (size_t)rows * product->weights.row_bytes);
        copy->bias = product->bias ? bench_buffer(bench, product->bias, rows * sizeof(float)) : NULL;
        copy->output = bench_buffer(bench, product->output, guarded_count(&step, rows) * sizeof(float));
    }
    bench->cpu->ops->multiply(bench->cpu, &step, &host);
    bench->device->ops->multiply(bench->device, &step, &gpu);
    for (int i = 0; i < host.count; i++)
        check_product(bench, &step, &host.input, &host.products[i], gpu.products[i].output);
    if (step.kind == STEP_PREFILL)
        check_shorter_chunk(bench, step, &gpu);
}

/* The blocks are out of order, and one ends where the matrix does. Their results must be those of the whole matrix. */
static void check_listed_blocks(struct bench *bench, enum quant_type type, struct step step)
{
    enum { ROWS = 1101, COLS = 768, BLOCKS = 3 };
    static const int32_t starts[BLOCKS] = {2 * LOGIT_BLOCK, ROWS - LOGIT_BLOCK, 0};
    const size_t count = (size_t)step.rows * BLOCKS * LOGIT_BLOCK;
    struct multiply_op host = {.input = bench_input(bench, &step, COLS), .count = 1};
    struct product *product = host.products;
    product->weights = harness_matrix(bench->harness, type, ROWS, COLS);
    product->output = harness_floats(bench->harness, (size_t)step.rows * ROWS, 1.0F);
    bench->cpu->ops->multiply(bench->cpu, &step, &host);
    float *want = harness_allocate(bench->harness, count * sizeof *want);
    for (size_t i = 0, block = 0; i < count; i++, block = i / LOGIT_BLOCK)
        want[i] = product->output[block / BLOCKS * ROWS + starts[block % BLOCKS] + i % LOGIT_BLOCK];

    host.block_starts = starts;
    product->weights.rows = BLOCKS * LOGIT_BLOCK;
    bench->cpu->ops->multiply(bench->cpu, &step, &host);
    harness_expect_same(bench->harness, "on the CPU", product->output, want, count);

    struct multiply_op gpu = host;
    gpu.input = bench_copy_input(bench, &step, &host.input);
    gpu.block_starts = bench_buffer(bench, starts, sizeof starts);
    gpu.products[0].weights.data =
        bench_buffer(bench, product->weights.data, (size_t)ROWS * product->weights.row_bytes);
    gpu.products[0].output = bench_buffer(bench, NULL, count * sizeof(float));
    bench->device->ops->multiply(bench->device, &step, &gpu);
    harness_expect_same(bench->harness, "on the GPU", bench_download(bench, gpu.products[0].output, count), want,
                        count);
}

static const float *round_to_spans(struct bench *bench, const float *values, int width)
{
    struct q8_span *spans = harness_allocate(bench->harness, span_count(width) * sizeof *spans);
    float *rounded = harness_allocate(bench->harness, width * sizeof *rounded);
    bench->kernels.quantize(values, width, spans);
    for (int i = 0; i < width; i++) {
        const struct q8_span *span = &spans[i / SPAN_VALUES];
        const int step = span->steps[i % SPAN_VALUES / GROUP_VALUES];
        rounded[i] = span->scale * (float)(step * span->codes[i % SPAN_VALUES]);
    }
    return rounded;
}

/* The product that follows an activation, whether a device makes one kernel of the two or not. */
static void check_gpu_activated(struct bench *bench, const struct dense_sizes *sizes, struct step step)
{
    const int rows = sizes->matrices[0].rows;
    const size_t values = (size_t)step.rows * sizes->cols, count = guarded_count(&step, rows);
    const struct activate_op host = {
        .gate = harness_floats(bench->harness, values, 2.0F),
        .up = step.rows == 3 ? NULL : harness_floats(bench->harness, values, 1.0F),
        .scale = 0.75F,
        .output = bench_input(bench, &step, sizes->cols),
        .product = {.weights = harness_matrix(bench->harness, sizes->matrices[0].type, rows, sizes->cols),
                    .output = harness_floats(bench->harness, count, 1.0F)},
    };
    const struct matrix *weights = &host.product.weights;
    struct activate_op gpu = host;
    gpu.gate = bench_buffer(bench, host.gate, values * sizeof(float));
    gpu.up = host.up ? bench_buffer(bench, host.up, values * sizeof(float)) : NULL;
    gpu.output = bench_copy_input(bench, &step, &host.output);
    gpu.product.weights.data = bench_buffer(bench, weights->data, (size_t)rows * weights->row_bytes);
    gpu.product.output = bench_buffer(bench, host.product.output, count * sizeof(float));
    bench->cpu->ops->activate(bench->cpu, &step, &host);
    bench->device->ops->activate(bench->device, &step, &gpu);
    /* As for an expert's hidden row below, f64 is given the input as it was rounded. */
    for (float *row = host.output.values;
         !step.exact && !quant_is_float(weights->type) && row < host.output.values + values; row += sizes->cols)
        memcpy(row, round_to_spans(bench, row, sizes->cols), sizes->cols * sizeof *row);
    check_product(bench, &step, &host.output, &host.product, gpu.product.output);
}

static float *part_f64(struct bench *bench, const struct step *step, const struct experts_op *op, enum expert_part part,
                       const float *input)
{
    struct matrix weights = op->shape.parts[part];
    weights.data = op->tasks[0].parts[part];
    if (!step->exact && !quant_is_float(weights.type))
        input = round_to_spans(bench, input, weights.cols);
    float *output = harness_allocate(bench->harness, weights.rows * sizeof *output);
    precise_product(bench->harness, &weights, input, output, 1);
    const struct expert_terms *terms = &op->shape.terms[part];
    for (int row = 0; terms->scales && row < weights.rows; row++)
        output[row] = output[row] * terms->scales[0] + terms->biases[row];
    return output;
}

/* For the first entry, which is pick 0. Each part is given its input as the GPU had it, rounding included: a hidden row
 * has such long tails that int8 alone moves an expert's output by 1-2%, which would hide smaller faults. */
static void expect_like_f64(struct bench *bench, const struct step *step, const struct experts_op *host,
                            const float *hidden, const float *output)
{
    const double tolerance = step->exact ? F32_TOLERANCE : F16_TOLERANCE;
    const float *gate = part_f64(bench, step, host, EXPERT_GATE, host->input.values);
    float *precise = part_f64(bench, step, host, EXPERT_UP, host->input.values);
    for (int i = 0; i < host->hidden.width; i++)
        precise[i] = (float)precise_glu(host->shape.glu, gate[i], precise[i]);
    harness_expect_close(bench->harness, "hidden, against f64", hidden, precise, host->hidden.width, tolerance);
    harness_expect_close(bench->harness, "down, against f64", output, part_f64(bench, step, host, EXPERT_DOWN, hidden),
                         host->input.width, tolerance);
}

/* Picks choose among these and one more, which is absent. */
#define PRESENT_EXPERTS 3

/* Every row takes expert 0 first, so that a chunk has both full tasks and nearly empty ones. */
static const int32_t *random_choices(struct harness *harness, int rows, int used)
{
    int32_t *choices = harness_allocate(harness, (size_t)rows * used * sizeof *choices);
    for (int row = 0; row < rows; row++) {
        const int start = (int)(harness_random(harness) % PRESENT_EXPERTS);
        for (int rank = 1; rank < used; rank++)
            choices[row * used + rank] = 1 + (start + rank) % PRESENT_EXPERTS;
    }
    return choices;
}

static struct expert_jobs *list_jobs(struct harness *harness, const struct step *step, const struct expert_shape *shape,
                                     const int32_t *choices, uint8_t *slots)
{
    struct expert_jobs *jobs = memset(harness_allocate(harness, sizeof *jobs), 0, sizeof *jobs);
    for (int pick = 0; pick < step->rows * shape->used; pick++) {
        if (choices[pick] == PRESENT_EXPERTS)
            continue;
        uint8_t *slot = slots + choices[pick] * shape->slot_bytes;
        struct expert_job *job = jobs->list;
        while (job->slot && (job->slot != slot || job->pick_count == MAX_DECODE_ROWS))
            job++;
        jobs->count += !job->slot;
        job->slot = slot;
        job->picks[job->pick_count++] = (struct job_pick){(uint16_t)pick, (uint16_t)(pick / shape->used)};
    }
    return jobs;
}

/* How expert 0 reaches the GPU. If it is fetched, it lies `skew` bytes past an aligned address. */
struct delivery {
    bool fetches;
    size_t skew;
    int cpu_rows;
};

/* The CPU's share of a divided expert, which the collector would have brought. The last task is the divided one. */
static void deliver_cpu_rows(struct bench *bench, const struct step *step, const struct experts_op *host,
                             float *gpu_hidden, int cpu_rows)
{
    struct experts_op op = *host;
    op.task_count = 1;
    op.divided_rows = cpu_rows;
    op.outputs = NULL;
    const size_t inner = op.hidden.width;
    memset(op.hidden.values + op.first * inner, 0, op.count * inner * sizeof(float));
    bench->cpu->ops->experts(bench->cpu, step, &op);
    for (int entry = op.first; entry < op.first + op.tasks->count; entry++)
        bench->device->ops->upload(bench->device, gpu_hidden + op.picks[entry] * inner,
                                   op.hidden.values + entry * inner, cpu_rows * sizeof(float));
}

/* The slot of a fetched expert is empty until then, and must end up with all but the CPU's rows. */
static void run_decode_experts(struct bench *bench, const struct step *step, struct decode_experts_op *op,
                               const int32_t *choices, const uint8_t *host_slots, struct delivery delivery)
{
    const size_t skew = delivery.skew;
    const size_t slot_bytes = op->shape.slot_bytes;
    uint8_t *slots = bench_buffer(bench, host_slots, PRESENT_EXPERTS * slot_bytes);
    struct expert_jobs *jobs = list_jobs(bench->harness, step, &op->shape, choices, slots);
    jobs->fetched = op->fetches;
    jobs->list[0].cpu_rows = delivery.cpu_rows;
    struct error err;
    uint8_t *pinned = gpu_allocate_host(bench->gpu, skew + slot_bytes, "an expert", &err);
    if (!pinned) {
        harness_fail(bench->harness, "%s", err.message);
        return;
    }
    memcpy(pinned + skew, host_slots, slot_bytes);
    for (int part = 0; op->fetches && part < EXPERT_PARTS; part++) {
        const struct matrix *matrix = &op->shape.parts[part];
        jobs->list[0].sources[part] = pinned + skew + op->shape.offsets[part];
        bench->device->ops->zero(bench->device, slots + op->shape.offsets[part],
                                 (size_t)matrix->rows * matrix->row_bytes);
    }
    op->jobs = bench_buffer(bench, jobs, sizeof *jobs);
    cuda_decode_experts(bench->gpu, &(struct exchange_op){.rows = step->rows, .experts = *op}, NULL);
    const void *got = bench_download(bench, (float *)slots, slot_bytes / sizeof(float));
    for (int part = EXPERT_GATE; part <= EXPERT_UP; part++)
        memset(pinned + skew + op->shape.offsets[part], 0, (size_t)delivery.cpu_rows * op->shape.parts[part].row_bytes);
    harness_expect_same_bytes(bench->harness, "the slot", got, pinned + skew, slot_bytes);
    gpu_free_host(bench->gpu, pinned);
}

/* Returns the same shape for the GPU. */
static struct expert_shape add_terms(struct bench *bench, struct expert_shape *shape)
{
    struct expert_shape on_gpu = *shape;
    for (int part = 0; shape->glu.kind != GLU_SILU && part < EXPERT_PARTS; part++) {
        const size_t biases = (size_t)PRESENT_EXPERTS * shape->parts[part].rows;
        struct expert_terms *terms = &shape->terms[part];
        *terms = (struct expert_terms){harness_floats(bench->harness, PRESENT_EXPERTS, 1),
                                       harness_floats(bench->harness, biases, 0.5F)};
        on_gpu.terms[part] = (struct expert_terms){bench_buffer(bench, terms->scales, PRESENT_EXPERTS * sizeof(float)),
                                                   bench_buffer(bench, terms->biases, biases * sizeof(float))};
    }
    return on_gpu;
}

/* A decode step goes through the kernels of chunks too, which must give it the same bits. */
void check_gpu_experts(struct bench *bench, const struct expert_sizes *sizes, struct step step)
{
    struct harness *harness = bench->harness;
    struct expert_shape shape;
    const uint8_t *slots = bench_experts(bench, sizes, PRESENT_EXPERTS, &shape);
    const uint8_t *gpu_slots = bench_buffer(bench, slots, PRESENT_EXPERTS * shape.slot_bytes);
    const struct expert_shape gpu_shape = add_terms(bench, &shape);
    const int32_t *choices = random_choices(harness, step.rows, sizes->used);
    const size_t count = guarded_count(&step, sizes->used * sizes->width);

    struct experts_op host = bench_tasks(bench, &step, &shape, choices, slots, PRESENT_EXPERTS);
    host.input = bench_input(bench, &step, sizes->width);
    host.outputs = harness_floats(harness, count, 0.1F);
    struct experts_op gpu = bench_tasks(bench, &step, &gpu_shape, choices, gpu_slots, PRESENT_EXPERTS);
    bench_move_tasks(bench, &gpu);
    gpu.input = bench_copy_input(bench, &step, &host.input);
    gpu.outputs = bench_buffer(bench, host.outputs, count * sizeof(float));
    float *untouched = memcpy(harness_allocate(harness, count * sizeof(float)), host.outputs, count * sizeof(float));

    bench->cpu->ops->experts(bench->cpu, &step, &host);
    bench->device->ops->experts(bench->device, &step, &gpu);
    bool has_floats = false;
    for (int part = 0; part < EXPERT_PARTS; part++)
        has_floats |= quant_is_float(sizes->types[part]);
    const float *got = bench_download(bench, gpu.outputs, count);
    expect_like_cpu(harness, "tasks", &step, has_floats, got, host.outputs, count);
    const float *hidden = gpu.hidden.values + (size_t)gpu.first * sizes->inner;
    expect_like_f64(bench, &step, &host, bench_download(bench, hidden, sizes->inner), got);
    const int cpu_rows =
        step.exact || quant_is_float(sizes->types[EXPERT_GATE]) ? 0 : MIN(3 * DIVISION_ROWS, sizes->inner);
    const struct delivery deliveries[] = {{false, 0, 0}, {true, 32, cpu_rows}, {true, 2, 0}};
    for (size_t i = 0; step.kind == STEP_DECODE && i < COUNT_OF(deliveries); i++) {
        struct decode_experts_op decode = {
            .shape = gpu_shape,
            .chosen = bench_buffer(bench, choices, sizeof *choices * step.rows * sizes->used),
            .fetches = deliveries[i].fetches,
            .input = gpu.input,
            .hidden = bench_buffer(bench, NULL, sizeof(float) * step.rows * sizes->used * sizes->inner),
            .outputs = bench_buffer(bench, untouched, count * sizeof(float)),
        };
        if (deliveries[i].cpu_rows)
            deliver_cpu_rows(bench, &step, &host, decode.hidden, cpu_rows);
        run_decode_experts(bench, &step, &decode, choices, slots, deliveries[i]);
        expect_like_cpu(harness, "jobs", &step, has_floats, bench_download(bench, decode.outputs, count), host.outputs,
                        count);
    }
}

static const struct step steps[] = {
    {.rows = 1},
    {.rows = 3},
    {.rows = MAX_DECODE_ROWS},
    {STEP_PREFILL, .rows = 5},
    {STEP_PREFILL, .rows = 75},
    {.rows = 2, .exact = true},
    {STEP_PREFILL, .rows = 11, .exact = true},
};

static void check_dense_steps(struct bench *bench, const char *name, const struct dense_sizes *sizes)
{
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (harness_begin(bench->harness, "gpu/multiply/%s/%d", name, steps[i].rows)) {
            check_gpu_multiply(bench, sizes, steps[i]);
            bench_end(bench);
        }
        if (steps[i].kind == STEP_DECODE && harness_begin(bench->harness, "gpu/activated/%s/%d", name, steps[i].rows)) {
            check_gpu_activated(bench, sizes, steps[i]);
            bench_end(bench);
        }
    }
}

static void check_expert_steps(struct bench *bench, const char *name, const struct expert_sizes *sizes, int most_rows)
{
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (steps[i].rows <= most_rows && harness_begin(bench->harness, "gpu/experts/%s/%d", name, steps[i].rows)) {
            check_gpu_experts(bench, sizes, steps[i]);
            bench_end(bench);
        }
    }
}

/* Rows end in a partial span where the type allows it. */
static void check_type(struct bench *bench, enum quant_type type)
{
    const struct quant_traits *traits = quant_traits(type);
    const bool fills_spans = traits->block_values == SPAN_VALUES;
    const struct dense_sizes dense = {fills_spans ? 768 : 704, {{type, 45}, {type, 19}}};
    const struct expert_sizes experts = {
        {type, type, type}, fills_spans ? 256 : 320, fills_spans ? 256 : 64, 2, GLU_SILU};
    check_dense_steps(bench, traits->name, &dense);
    check_expert_steps(bench, traits->name, &experts, 3);
}

static void check_shapes(struct bench *bench)
{
    static const struct {
        const char *name;
        struct dense_sizes sizes;
    } dense[] = {
        {"mixed",
         {512,
          {{QUANT_Q4_K, 150},
           {QUANT_BF16, 4},
           {QUANT_IQ2_S, 33},
           {QUANT_F32, 1},
           {QUANT_Q8_0, 64},
           {QUANT_IQ1_M, 40}}}},
        {"stacked",
         {1088, {{QUANT_Q8_0, 100}, {QUANT_BF16, 120}, {QUANT_Q8_0, 170}, {QUANT_BF16, 20}, {QUANT_Q8_0, 3}}}},
        {"narrow", {32, {{QUANT_Q8_0, 300}, {QUANT_F16, 131}, {QUANT_MXFP4, 70}}}},
        {"partial", {96, {{QUANT_Q5_1, 70}, {QUANT_IQ4_NL, 129}, {QUANT_BF16, 17}}}},
        {"odd", {301, {{QUANT_F32, 21}, {QUANT_BF16, 17}, {QUANT_F16, 3}}}},
        {"wide", {26368, {{QUANT_Q6_K, 37}, {QUANT_F32, 2}, {QUANT_BF16, 3}}}},
        {"beyond_sm75", {51200, {{QUANT_Q8_0, 2}}}},
    };
    static const struct {
        const char *name;
        struct expert_sizes sizes;
    } experts[] = {
        {"mixed", {{QUANT_IQ2_S, QUANT_IQ3_XXS, QUANT_IQ4_NL}, 256, 288, 2, GLU_SILU}},
        {"minima", {{QUANT_Q4_K, QUANT_Q5_1, QUANT_Q5_K}, 256, 256, 2, GLU_SILU}},
        {"paired", {{QUANT_IQ2_S, QUANT_IQ2_S, QUANT_IQ4_NL}, 768, 608, 2, GLU_SILU}},
        {"paired_minima", {{QUANT_Q5_K, QUANT_Q5_K, QUANT_Q2_K}, 512, 512, 2, GLU_SILU}},
        {"paired_floats", {{QUANT_F16, QUANT_F16, QUANT_BF16}, 136, 72, 2, GLU_SILU}},
        {"floats", {{QUANT_BF16, QUANT_Q8_0, QUANT_F32}, 96, 40, 3, GLU_SILU}},
        {"odd", {{QUANT_F32, QUANT_F16, QUANT_BF16}, 50, 27, 2, GLU_SILU}},
        {"odd_width", {{QUANT_F32, QUANT_F32, QUANT_Q8_0}, 50, 64, 2, GLU_SILU}},
        {"clamped", {{QUANT_MXFP4, QUANT_MXFP4, QUANT_MXFP4}, 160, 96, 2, GLU_CLAMPED}},
        {"gelu", {{QUANT_Q4_0, QUANT_Q8_0, QUANT_Q5_1}, 96, 160, 2, GLU_GELU}},
        {"capped_odd", {{QUANT_F32, QUANT_F16, QUANT_BF16}, 50, 27, 2, GLU_CAPPED}},
    };
    for (size_t i = 0; i < COUNT_OF(dense); i++)
        check_dense_steps(bench, dense[i].name, &dense[i].sizes);
    for (size_t i = 0; i < COUNT_OF(experts); i++)
        check_expert_steps(bench, experts[i].name, &experts[i].sizes, INT32_MAX);

    if (harness_begin(bench->harness, "gpu/multiply/listed_blocks")) {
        check_listed_blocks(bench, QUANT_Q6_K, (struct step){.rows = 1});
        check_listed_blocks(bench, QUANT_F16, (struct step){.rows = 3});
        check_listed_blocks(bench, QUANT_Q8_0, (struct step){.rows = 2, .exact = true});
        bench_end(bench);
    }
    if (harness_begin(bench->harness, "gpu/multiply/wide_decode_step")) {
        const struct dense_sizes sizes = {288, {{QUANT_Q8_0, 20}, {QUANT_F16, 9}}};
        check_gpu_multiply(bench, &sizes, (struct step){.rows = 2 * MAX_DECODE_ROWS + 1});
        bench_end(bench);
    }
    if (harness_begin(bench->harness, "gpu/multiply/head_of_many_rows")) {
        const int filling = 2 * CHUNK_BLOCKS * gpu_limits(bench->gpu)->multiprocessors * CHUNK_TILE_ROWS;
        const struct dense_sizes sizes = {256, {{QUANT_Q6_K, filling + 3}, {QUANT_Q6_K, 5}}};
        check_gpu_multiply(bench, &sizes, (struct step){.rows = DECODE_ROWS_AT_ONCE + 1});
        bench_end(bench);
    }
    if (harness_begin(bench->harness, "gpu/multiply/many_batches")) {
        const struct dense_sizes sizes = {64, {{QUANT_Q4_0, 20}, {QUANT_F16, 9}}};
        check_gpu_multiply(bench, &sizes, (struct step){STEP_PREFILL, .rows = 1060});
        bench_end(bench);
    }
    for (int rows = 200; rows <= 1800; rows *= 3) {
        if (harness_begin(bench->harness, "gpu/multiply/stretches/%d", rows)) {
            const struct dense_sizes sizes = {4160, {{QUANT_F16, 9}, {QUANT_F16, 3}}};
            check_gpu_multiply(bench, &sizes, (struct step){STEP_PREFILL, .rows = rows});
            bench_end(bench);
        }
    }
    if (harness_begin(bench->harness, "gpu/multiply/several_sweeps")) {
        const struct dense_sizes sizes = {768, {{QUANT_Q4_K, 1201}, {QUANT_F16, 203}}};
        check_gpu_multiply(bench, &sizes, (struct step){.rows = 2});
        bench_end(bench);
    }
}

void check_device_products(struct harness *harness)
{
    struct error err;
    if (gpu_count(&err) == 0) {
        harness_skip(harness, "gpu", "%s", err.message);
        return;
    }
    struct bench bench = {.harness = harness, .gpu = gpu_open(0, &err)};
    struct pool *pool = bench.gpu ? pool_open(1, &err) : NULL;
    bench.device = bench.gpu ? gpu_device(bench.gpu) : NULL;
    bench.cpu = pool ? cpu_open(pool, cpu_best_tier(), &err) : NULL;
    if (bench.cpu) {
        cpu_kernels_init(&bench.kernels, cpu_best_tier());
        for (enum quant_type type = 0; type < QUANT_ID_LIMIT; type++)
            if (quant_traits(type))
                check_type(&bench, type);
        check_shapes(&bench);
        if (harness_is_timing(harness))
            time_gpu_products(&bench);
        bench.cpu->ops->close(bench.cpu);
    } else {
        harness_begin(harness, "gpu/products");
        harness_fail(harness, "%s", err.message);
        harness_end(harness);
    }
    if (pool)
        pool_close(pool);
    if (bench.device)
        bench.device->ops->close(bench.device);
}
