/* Checks and times the GPU's products at the sizes of real models. A recorded graph runs an operation once on each of
 * several copies of the weights, which together are far larger than L2. */
#include "base/numbers.h"
#include "device/cuda/decode_experts.h"
#include "product_bench.h"

#define COLD_BYTES (192 * MIB)
#define MAX_DECODE_CALLS 128
#define CHUNK_CALLS 2

/* Larger matrices repeat this many random rows. */
#define DISTINCT_ROWS 10240

/* A chunk's experts run in waves. A few of a layer's waves are timed. */
#define WAVE_EXPERTS 32
#define LAYER_WAVES 16
#define TIMED_WAVES 3
#define DISTINCT_EXPERTS 4

struct replay {
    struct bench *bench;
    struct gpu_graph *graph;
};

static void replay_run(void *context, size_t call)
{
    (void)call;
    const struct replay *replay = context;
    gpu_graph_launch(replay->bench->gpu, replay->graph, QUEUE_MAIN);
}

static void replay_wait(void *context)
{
    bench_wait(((struct replay *)context)->bench);
}

/* Ends the recording of `calls` calls, each of which has these bytes and operations. */
static void time_recording(struct bench *bench, int calls, size_t bytes, double operations)
{
    struct error err;
    struct replay replay = {bench, gpu_record_end(bench->gpu, &err)};
    if (!replay.graph) {
        harness_fail(bench->harness, "%s", err.message);
        return;
    }
    harness_time(bench->harness, &(struct workload){.run = replay_run,
                                                    .wait = replay_wait,
                                                    .context = &replay,
                                                    .bytes = (double)bytes,
                                                    .operations = operations,
                                                    .repeats = calls});
    gpu_graph_destroy(bench->gpu, replay.graph);
}

static int calls_for(const struct step *step, size_t bytes)
{
    return step->kind == STEP_PREFILL ? CHUNK_CALLS : (int)MIN(DIVIDE_UP(COLD_BYTES, bytes), MAX_DECODE_CALLS);
}

static uint8_t *upload_repeated(struct bench *bench, const uint8_t *pattern, size_t pattern_bytes, size_t bytes)
{
    uint8_t *memory = bench_buffer(bench, NULL, bytes);
    for (size_t at = 0; at < bytes; at += pattern_bytes)
        bench->device->ops->upload(bench->device, memory + at, pattern, MIN(pattern_bytes, bytes - at));
    bench_wait(bench);
    return memory;
}

static void time_multiply(struct bench *bench, const struct dense_sizes *sizes, struct step step)
{
    const struct activations input = bench_input(bench, &step, sizes->cols);
    struct multiply_op op = {.input = bench_copy_input(bench, &step, &input)};
    size_t bytes = 0, rows = 0;
    for (; op.count < MAX_PRODUCTS && sizes->matrices[op.count].rows; op.count++) {
        rows += sizes->matrices[op.count].rows;
        bytes += sizes->matrices[op.count].rows * quant_row_bytes(sizes->matrices[op.count].type, sizes->cols);
    }
    const int calls = calls_for(&step, bytes);
    for (int i = 0; i < op.count; i++) {
        const int all = sizes->matrices[i].rows, distinct = MIN(all, DISTINCT_ROWS);
        struct matrix *weights = &op.products[i].weights;
        *weights = harness_matrix(bench->harness, sizes->matrices[i].type, distinct, sizes->cols);
        weights->rows = all;
        weights->data = upload_repeated(bench, weights->data, (size_t)distinct * weights->row_bytes,
                                        (size_t)calls * all * weights->row_bytes);
        op.products[i].output = bench_buffer(bench, NULL, (size_t)step.rows * all * sizeof(float));
    }
    gpu_record_begin(bench->gpu);
    for (int call = 0; call < calls; call++) {
        cuda_multiply(bench->device, &step, &op);
        for (int i = 0; i < op.count; i++)
            op.products[i].weights.data += (size_t)op.products[i].weights.rows * op.products[i].weights.row_bytes;
    }
    time_recording(bench, calls, bytes, 2.0 * (double)rows * sizes->cols * step.rows);
}

static double expert_operations(const struct expert_sizes *sizes, int picks)
{
    return 2.0 * EXPERT_PARTS * sizes->width * sizes->inner * picks;
}

/* Every pick has an expert of its own. */
static void time_decode_experts(struct bench *bench, const struct expert_sizes *sizes, struct step step)
{
    const int picks = step.rows * sizes->used;
    const struct activations input = bench_input(bench, &step, sizes->width);
    struct decode_experts_op op = {
        .input = bench_copy_input(bench, &step, &input),
        .hidden = bench_buffer(bench, NULL, (size_t)picks * sizes->inner * sizeof(float)),
        .outputs = bench_buffer(bench, NULL, (size_t)picks * sizes->width * sizeof(float)),
    };
    const uint8_t *distinct = bench_experts(bench, sizes, DISTINCT_EXPERTS, &op.shape);
    const size_t slot_bytes = op.shape.slot_bytes;
    const int calls = calls_for(&step, picks * slot_bytes), experts = calls * picks;
    uint8_t *memory = upload_repeated(bench, distinct, DISTINCT_EXPERTS * slot_bytes, experts * slot_bytes);
    struct expert_jobs *jobs = harness_allocate(bench->harness, calls * sizeof *jobs);
    for (int i = 0; i < experts; i++) {
        jobs[i / picks].count = picks;
        jobs[i / picks].list[i % picks] =
            (struct expert_job){.slot = memory + i * slot_bytes,
                                .pick_count = 1,
                                .picks = {{(uint16_t)(i % picks), (uint16_t)(i % picks / sizes->used)}}};
    }
    op.jobs = bench_buffer(bench, jobs, calls * sizeof *jobs);

    gpu_record_begin(bench->gpu);
    for (int call = 0; call < calls; call++, op.jobs++)
        cuda_decode_experts(bench->gpu, &(struct exchange_op){.rows = step.rows, .experts = op}, NULL);
    time_recording(bench, calls, picks * slot_bytes, expert_operations(sizes, picks));
}

/* Routing is uneven: the first expert has a quarter of the wave's picks, and most have less than half the mean. */
static const int32_t *choices_for_wave(struct harness *harness, int picks)
{
    int32_t *choices = harness_allocate(harness, picks * sizeof *choices);
    for (int pick = 0; pick < picks; pick++) {
        const double uniform = harness_random(harness) % 4096 / 4096.0;
        const bool is_in_wave = harness_random(harness) % LAYER_WAVES == 0;
        choices[pick] = is_in_wave ? (int32_t)(WAVE_EXPERTS * pow(uniform, 2.5)) : WAVE_EXPERTS;
    }
    return choices;
}

static void time_chunk_experts(struct bench *bench, const struct expert_sizes *sizes, struct step step)
{
    const int picks = step.rows * sizes->used;
    struct expert_shape shape;
    const uint8_t *distinct = bench_experts(bench, sizes, DISTINCT_EXPERTS, &shape);
    const size_t bytes = WAVE_EXPERTS * shape.slot_bytes;
    const uint8_t *slots = upload_repeated(bench, distinct, DISTINCT_EXPERTS * shape.slot_bytes, TIMED_WAVES * bytes);
    const struct activations host_input = bench_input(bench, &step, sizes->width);
    const struct activations input = bench_copy_input(bench, &step, &host_input);
    float *outputs = bench_buffer(bench, NULL, (size_t)picks * sizes->width * sizeof(float));

    struct experts_op waves[TIMED_WAVES];
    int entries = 0;
    for (int i = 0; i < TIMED_WAVES; i++) {
        const int32_t *choices = choices_for_wave(bench->harness, picks);
        waves[i] = bench_tasks(bench, &step, &shape, choices, slots + i * bytes, WAVE_EXPERTS);
        bench_move_tasks(bench, &waves[i]);
        waves[i].input = input;
        waves[i].outputs = outputs;
        entries += waves[i].count;
    }
    gpu_record_begin(bench->gpu);
    for (int i = 0; i < TIMED_WAVES; i++)
        cuda_experts(bench->device, &step, &waves[i]);
    time_recording(bench, TIMED_WAVES, bytes, expert_operations(sizes, entries) / TIMED_WAVES);
}

static void time_dense_sizes(struct bench *bench, const struct dense_sizes *sizes)
{
    static const struct step steps[] = {{STEP_DECODE, .rows = 1},    {STEP_DECODE, .rows = 4},
                                        {STEP_DECODE, .rows = 8},    {STEP_DECODE, .rows = MAX_DECODE_ROWS},
                                        {STEP_PREFILL, .rows = 64},  {STEP_PREFILL, .rows = 512},
                                        {STEP_PREFILL, .rows = 2048}};
    const int rows = sizes->matrices[0].rows;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        const struct step step = steps[i];
        const bool is_head = rows > DISTINCT_ROWS;
        if ((is_head && step.kind == STEP_PREFILL) ||
            !harness_begin(bench->harness, "gpu/real/%s/%dx%d/%d", quant_traits(sizes->matrices[0].type)->name, rows,
                           sizes->cols, step.rows))
            continue;
        if (!is_head)
            check_gpu_multiply(bench, sizes, (struct step){step.kind, .rows = MIN(step.rows, TASK_PICKS + 1)});
        time_multiply(bench, sizes, step);
        bench_end(bench);
    }
}

static void time_expert_sizes(struct bench *bench, const struct expert_sizes *sizes)
{
    static const struct step steps[] = {{STEP_DECODE, .rows = 1},     {STEP_DECODE, .rows = 4},
                                        {STEP_PREFILL, .rows = 64},   {STEP_PREFILL, .rows = 512},
                                        {STEP_PREFILL, .rows = 2048}, {STEP_PREFILL, .rows = 8192}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        const struct step step = steps[i];
        if (!harness_begin(bench->harness, "gpu/real/experts/%s+%s/%d", quant_traits(sizes->types[EXPERT_GATE])->name,
                           quant_traits(sizes->types[EXPERT_DOWN])->name, step.rows))
            continue;
        check_gpu_experts(bench, sizes, (struct step){step.kind, .rows = MIN(step.rows, 2 * MAX_DECODE_ROWS)});
        if (step.kind == STEP_DECODE)
            time_decode_experts(bench, sizes, step);
        else
            time_chunk_experts(bench, sizes, step);
        bench_end(bench);
    }
}

void time_gpu_products(struct bench *bench)
{
    static const struct dense_sizes dense[] = {
        {2560, {{QUANT_Q6_K, 248320}}},
        {10240, {{QUANT_BF16, 320}, {QUANT_BF16, 4}}},
        {320, {{QUANT_BF16, 10240}}},
        {2560, {{QUANT_BF16, 512}}},
        {2560, {{QUANT_F32, 512}}},
        {640, {{QUANT_Q8_0, 2560}}},
        {2560, {{QUANT_Q4_K, 10240}}},
        {2560, {{QUANT_Q6_K, 10240}}},
        {2560, {{QUANT_IQ4_XS, 6144}}},
        {6144, {{QUANT_IQ3_S, 2560}}},
        {2048, {{QUANT_Q8_0, 8192}}},
        {6144, {{QUANT_Q4_K, 2560}}},
        {2560, {{QUANT_Q4_K, 640}, {QUANT_Q4_K, 640}}},
    };
    static const struct expert_sizes experts[] = {
        {{QUANT_IQ2_S, QUANT_IQ2_S, QUANT_IQ4_NL}, 2560, 640, 10, GLU_SILU},
        {{QUANT_Q4_K, QUANT_Q4_K, QUANT_Q5_K}, 2048, 512, 8, GLU_SILU},
        {{QUANT_Q4_K, QUANT_Q4_K, QUANT_Q5_1}, 2816, 704, 8, GLU_GELU},
        {{QUANT_MXFP4, QUANT_MXFP4, QUANT_MXFP4}, 2880, 2880, 4, GLU_CLAMPED},
        {{QUANT_NVFP4, QUANT_NVFP4, QUANT_NVFP4}, 2048, 512, 8, GLU_SILU},
    };
    for (size_t i = 0; i < COUNT_OF(dense); i++)
        time_dense_sizes(bench, &dense[i]);
    for (size_t i = 0; i < COUNT_OF(experts); i++)
        time_expert_sizes(bench, &experts[i]);
}
