/* Every CPU tier against the reference, bit for bit, and against f64 arithmetic. */
#include "precise.h"

#include <stdio.h>

#include "base/numbers.h"
#include "device/cpu/kernels.h"
#include "format/blocks.h"

/* Timing goes round this much memory, which no cache holds. */
#define COLD_BYTES (192 * MIB)

/* The error of rounded activations is a statistic, which a few results do not show. */
#define ENOUGH_RESULTS 400

enum product_kind { Q8_PRODUCT, F32_FEW, F32_MANY, PRODUCT_KINDS };

struct shape {
    int rows, cols, count;
};

/* A product's arguments, with its inputs in both forms. */
struct product_case {
    const struct cpu_kernels *kernels, *reference;
    enum product_kind kind;
    struct matrix weights;
    int count;
    bool is_lossless; /* the inputs survive quantising unchanged */
    float *values[TASK_PICKS];
    struct q8_span *spans[TASK_PICKS];
    float *outputs[TASK_PICKS];
};

static void make_product(struct harness *harness, struct product_case *product, struct shape shape)
{
    const enum quant_type type = product->weights.type;
    const int cols = ROUND_UP(shape.cols, quant_traits(type)->block_values);
    product->weights = harness_matrix(harness, type, shape.rows, cols);
    product->count = shape.count;
    product->is_lossless = false;
    for (int i = 0; i < shape.count; i++) {
        product->values[i] = harness_floats(harness, cols, 1.0F);
        product->spans[i] = harness_allocate(harness, span_count(cols) * sizeof(struct q8_span));
        product->outputs[i] = harness_floats(harness, shape.rows, 1.0F);
    }
}

static void quantize_inputs(struct product_case *product)
{
    for (int i = 0; i < product->count; i++)
        product->reference->quantize(product->values[i], product->weights.cols, product->spans[i]);
}

static void run_product(const struct cpu_kernels *kernels, const struct product_case *product,
                        const struct matrix *weights)
{
    if (product->kind == Q8_PRODUCT)
        kernels->q8_product(weights, &(struct read_ahead){.is_cold = true},
                            (const struct q8_span *const *)product->spans, product->outputs, product->count);
    else
        (product->kind == F32_FEW ? kernels->f32_few : kernels->f32_many)(
            weights, (const float *const *)product->values, product->outputs, product->count);
}

/* Returns [count][rows]. */
static float *results_of(struct harness *harness, const struct cpu_kernels *kernels, const struct product_case *product)
{
    const size_t row_bytes = product->weights.rows * sizeof(float);
    float *results = harness_allocate(harness, product->count * row_bytes);
    run_product(kernels, product, &product->weights);
    for (int i = 0; i < product->count; i++)
        memcpy(results + i * product->weights.rows, product->outputs[i], row_bytes);
    return results;
}

static float *results_in_f64(struct harness *harness, const struct product_case *product)
{
    const struct matrix *weights = &product->weights;
    float *results = harness_allocate(harness, sizeof(float) * product->count * weights->rows);
    for (int i = 0; i < product->count; i++)
        precise_product(harness, weights, product->values[i], results + i * weights->rows, 1);
    return results;
}

static void expect_right_product(struct harness *harness, struct product_case *product, const char *data)
{
    const size_t count = (size_t)product->count * product->weights.rows;
    char what[96];
    snprintf(what, sizeof what, "%s, %d x %d, %d inputs", data, product->weights.rows, product->weights.cols,
             product->count);
    quantize_inputs(product);
    const float *got = results_of(harness, product->kernels, product);
    harness_expect_same(harness, what, got, results_of(harness, product->reference, product), count);
    if (product->kind != Q8_PRODUCT)
        harness_expect_close(harness, what, got, results_in_f64(harness, product), count, 1e-5);
    else if (count >= ENOUGH_RESULTS || product->is_lossless)
        harness_expect_close(harness, what, got, results_in_f64(harness, product), count,
                             product->is_lossless ? 1e-5 : 0.01);
}

/* Whole and partial tiles of rows, spans and inputs, and rows longer than any kernel holds at once. */
static void check_shapes(struct harness *harness, struct product_case *product)
{
    static const struct shape shapes[] = {
        {2, 32, 1},    {16, 224, 1},  {21, 640, 1}, {40, 2560, 1}, {70, 160, 1}, {33, 320, 2},          {32, 640, 3},
        {19, 77, 4},   {15, 96, 5},   {17, 192, 6}, {9, 480, 7},   {8, 2560, 8}, {11, 256, TASK_PICKS}, {67, 512, 13},
        {1, 4640, 15}, {7, 128, 1},   {18, 384, 2}, {35, 2560, 4}, {3, 8192, 1}, {3, 20480, 1},         {3, 20736, 1},
        {13, 640, 5},  {10, 1152, 7}, {9, 64, 1},   {20, 704, 1},  {12, 704, 3}, {19, 2880, 1},         {9, 2880, 4},
    };
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        make_product(harness, product, shapes[s]);
        expect_right_product(harness, product, "random");
    }
}

static void check_uneven_data(struct harness *harness, struct product_case *product)
{
    make_product(harness, product, (struct shape){37, 768, 12});
    const struct matrix *weights = &product->weights;
    memset(product->values[0], 0, weights->cols * sizeof(float));
    memset(product->values[1], 0, 300 * sizeof(float));
    product->values[2][100] = 12.0F;
    product->values[3][700] = -12.0F;

    /* An odd address, and a row of zero bytes. */
    uint8_t *moved = harness_allocate(harness, weights->rows * weights->row_bytes + 1);
    memcpy(moved, weights->data, weights->rows * weights->row_bytes);
    memset(moved + 5 * weights->row_bytes, 0, weights->row_bytes);
    if (weights->type == QUANT_NVFP4) { /* scales that no quantiser writes */
        moved[0] = moved[sizeof(struct block_nvfp4) + 1] = NVFP4_NAN;
        moved[2] |= 0x80;
    }
    product->weights.data = moved;
    expect_right_product(harness, product, "zeros and outliers");
    product->count = 3;
    expect_right_product(harness, product, "zeros and outliers");
}

/* Each row repeats two bytes, which between them reach every type's largest codes and sub-scales; every activation is
 * as large as can be. So the integer sums come as near to overflow as they ever do. */
static void check_extremes(struct harness *harness, struct product_case *product, float scale)
{
    static const uint8_t bytes[] = {0x00, 0xff, 0x80, 0x7f, 0x77, 0x88};
    const int kinds = COUNT_OF(bytes);
    make_product(harness, product, (struct shape){kinds * kinds, 512, FEW_INPUTS + 1});
    const struct matrix *weights = &product->weights;
    const int block_bytes = quant_traits(weights->type)->block_bytes;
    for (int offset = 0; offset < weights->rows * weights->row_bytes; offset += block_bytes) {
        const int row = offset / weights->row_bytes;
        uint8_t *block = (uint8_t *)weights->data + offset;
        for (int i = 0; i < block_bytes; i++)
            block[i] = bytes[i < block_bytes * 32 / 35 ? row / kinds : row % kinds]; /* where Q6_K's codes end */
        harness_set_block_scale(weights->type, block, scale);
    }
    for (int i = 0; i < product->count; i++)
        for (int c = 0; c < weights->cols; c++)
            product->values[i][c] = i % 3 == 0 || (i % 3 == 2 && c % 4 >= 2) ? -1e4F : 1e4F;
    product->is_lossless = true;

    /* Many inputs, a few and one each take a path of their own. */
    static const int counts[] = {FEW_INPUTS + 1, 3, 2, 1};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        product->count = counts[i];
        expect_right_product(harness, product, "extremes");
    }
}

struct timed_product {
    const struct product_case *product;
    const uint8_t *copies;
    size_t bytes, copy_count;
};

static void run_timed_product(void *context, size_t call)
{
    const struct timed_product *timed = context;
    struct matrix weights = timed->product->weights;
    weights.data = timed->copies + call * 7 % timed->copy_count * timed->bytes;
    run_product(timed->product->kernels, timed->product, &weights);
}

static void time_copies(struct harness *harness, struct timed_product timed, struct shape shape)
{
    char label[64];
    snprintf(label, sizeof label, "%d x %d, %d inputs%s", shape.rows, shape.cols, shape.count,
             timed.copy_count == 1 ? ", hot" : "");
    harness_time(harness, &(struct workload){.label = label,
                                             .run = run_timed_product,
                                             .context = &timed,
                                             .bytes = (double)timed.bytes,
                                             .operations = 2.0 * shape.rows * shape.cols * shape.count});
}

/* One input is also timed from the cache, which tells whether memory or arithmetic bounds it. */
static void time_product(struct harness *harness, struct product_case *product, struct shape shape, uint8_t *copies)
{
    make_product(harness, product, shape);
    quantize_inputs(product);
    const size_t bytes = (size_t)shape.rows * product->weights.row_bytes;
    for (size_t offset = 0; offset + bytes <= COLD_BYTES; offset += bytes)
        memcpy(copies + offset, product->weights.data, bytes);
    time_copies(harness, (struct timed_product){product, copies, bytes, COLD_BYTES / bytes}, shape);
    if (shape.count == 1)
        time_copies(harness, (struct timed_product){product, copies, bytes, 1}, shape);
}

/* The shapes of an expert. */
static void time_products(struct harness *harness, struct product_case *product)
{
    static const int counts[PRODUCT_KINDS][4] = {
        {1, 2, 4, TASK_PICKS}, {1, 2, 4, FEW_INPUTS}, {FEW_INPUTS + 1, 16, 32, TASK_PICKS}};
    uint8_t *copies = harness_allocate(harness, COLD_BYTES);
    for (size_t i = 0; i < COUNT_OF(counts[0]); i++)
        time_product(harness, product, (struct shape){640, 2560, counts[product->kind][i]}, copies);
    /* Rows that end within a span: Qwen's, Gemma 4's and gpt-oss's. */
    static const struct shape ragged[] = {{.rows = 2560, 640}, {.rows = 2304, 704}, {.rows = 576, 2880}};
    for (size_t s = 0; s < COUNT_OF(ragged) && quant_traits(product->weights.type)->block_values < SPAN_VALUES; s++)
        for (int i = 0; i < 3; i++)
            time_product(harness, product, (struct shape){ragged[s].rows, ragged[s].cols, counts[product->kind][i]},
                         copies);
}

static void check_product(struct harness *harness, const char *tier, struct product_case *product)
{
    static const char *const kinds[PRODUCT_KINDS] = {"q8_product", "f32_few", "f32_many"};
    const enum quant_type type = product->weights.type;
    if (!harness_begin(harness, "%s/%s/%s", tier, kinds[product->kind], quant_traits(type)->name))
        return;
    check_shapes(harness, product);
    check_uneven_data(harness, product);
    if (!quant_is_float(type)) {
        check_extremes(harness, product, 50000.0F);
        check_extremes(harness, product, type == QUANT_MXFP4 ? 0x1p-128F : type == QUANT_NVFP4 ? 0x1p-10F : 0x1p-24F);
    }
    if (harness_is_timing(harness))
        time_products(harness, product);
    harness_end(harness);
}

#define ROW_WIDTH 2560

struct row_case {
    const struct cpu_kernels *kernels;
    float *values, *up, *output;
    struct q8_span *spans;
};

static void run_quantize(void *context, size_t call)
{
    (void)call;
    const struct row_case *row = context;
    row->kernels->quantize(row->values, ROW_WIDTH, row->spans);
}

static void run_glu_product(void *context, size_t call)
{
    (void)call;
    const struct row_case *row = context;
    row->kernels->glu_product((struct glu){.kind = GLU_SILU}, row->values, row->up, ROW_WIDTH, row->output);
}

/* Groups of very different sizes, and a span each of zeros, of values too small to keep, and of ties. */
static void make_uneven(struct harness *harness, float *values)
{
    for (int i = 0; i < SPAN_VALUES; i++) {
        values[i] = ldexpf(values[i], -(i / GROUP_VALUES * 3));
        values[1 * SPAN_VALUES + i] = 0.0F;
        values[2 * SPAN_VALUES + i] *= 1e-32F;
        values[3 * SPAN_VALUES + i] = i % GROUP_VALUES ? (float)(harness_random(harness) % 254) - 126.5F : 127.0F;
        values[4 * SPAN_VALUES + i] *= 1e30F;
    }
}

static void expect_right_spans(struct harness *harness, const struct cpu_kernels *kernels,
                               const struct cpu_kernels *reference, const float *values, int width)
{
    const int count = span_count(width);
    struct q8_span *got = harness_allocate(harness, count * sizeof *got);
    struct q8_span *want = harness_allocate(harness, count * sizeof *want);
    memset(got, 0x55, count * sizeof *got);
    kernels->quantize(values, width, got);
    reference->quantize(values, width, want);
    harness_expect_same_spans(harness, "spans", got, want, count);
    for (int i = 0; i < width; i++) {
        const struct q8_span *span = &got[i / SPAN_VALUES];
        const int step = span->steps[i % SPAN_VALUES / GROUP_VALUES];
        const float unit = span->scale * (float)step;
        if (!(fabsf(unit * (float)span->codes[i % SPAN_VALUES] - values[i]) <= 0.501F * unit + 1e-30F)) {
            harness_fail(harness, "value %d of %d is not rounded to the nearest code", i, width);
            return;
        }
    }
}

static void check_quantize(struct harness *harness, const struct cpu_kernels *kernels,
                           const struct cpu_kernels *reference)
{
    static const int widths[] = {1, 31, 32, 160, 256, 257, 640};
    for (size_t w = 0; w < COUNT_OF(widths); w++)
        expect_right_spans(harness, kernels, reference, harness_floats(harness, widths[w], 3.0F), widths[w]);
    struct row_case row = {.kernels = kernels,
                           .values = harness_floats(harness, ROW_WIDTH, 1.0F),
                           .spans = harness_allocate(harness, span_count(ROW_WIDTH) * sizeof(struct q8_span))};
    if (harness_is_timing(harness))
        harness_time(harness, &(struct workload){.run = run_quantize, .context = &row, .bytes = 4 * ROW_WIDTH});
    make_uneven(harness, row.values);
    expect_right_spans(harness, kernels, reference, row.values, ROW_WIDTH);

    /* A damaged model must fail the same way on every tier. */
    struct q8_span want[2];
    row.values[3] = NAN;
    row.values[SPAN_VALUES + 40] = -INFINITY;
    kernels->quantize(row.values, 2 * SPAN_VALUES, row.spans);
    reference->quantize(row.values, 2 * SPAN_VALUES, want);
    harness_expect_same_spans(harness, "values that are not finite", row.spans, want, 2);
}

static void check_glu_product(struct harness *harness, const struct cpu_kernels *kernels, struct glu unit)
{
    struct row_case row = {.kernels = kernels,
                           .values = harness_floats(harness, ROW_WIDTH, 4.0F),
                           .up = harness_floats(harness, ROW_WIDTH, 1.0F),
                           .output = harness_floats(harness, ROW_WIDTH, 1.0F)};
    if (harness_is_timing(harness) && unit.kind == GLU_SILU)
        harness_time(harness, &(struct workload){.run = run_glu_product, .context = &row, .bytes = 12 * ROW_WIDTH});
    const int width = ROW_WIDTH - 3;
    float *gate = row.values + 3, *up = row.up + 3, *got = row.output + 3, want[ROW_WIDTH], exact[ROW_WIDTH];
    memcpy(gate, (const float[]){0.0F, -0.0F, 100.0F, -100.0F, -1e30F, 1e-40F}, 6 * sizeof(float));
    for (int i = 0; i < width; i++) {
        want[i] = apply_glu(unit, gate[i], up[i]);
        exact[i] = (float)precise_glu(unit, gate[i], up[i]);
    }
    kernels->glu_product(unit, gate, up, width, got);
    harness_expect_same(harness, "output", got, want, width);
    harness_expect_close(harness, "output", got, exact, width, 1e-6);
    kernels->glu_product(unit, gate, up, width, gate);
    harness_expect_same(harness, "output in place", gate, want, width);
}

void check_cpu_kernels(struct harness *harness)
{
    struct cpu_kernels kernels, reference;
    cpu_kernels_init(&reference, CPU_REFERENCE);
    for (enum cpu_tier tier = CPU_REFERENCE; tier < CPU_TIER_COUNT; tier++) {
        const char *name = cpu_tier_name(tier);
        if (!cpu_has_tier(tier)) {
            harness_skip(harness, name, "this CPU has no %s", name);
            continue;
        }
        cpu_kernels_init(&kernels, tier);
        if (harness_begin(harness, "%s/quantize", name)) {
            check_quantize(harness, &kernels, &reference);
            harness_end(harness);
        }
        if (harness_begin(harness, "%s/glu_product", name)) {
            for (enum glu_kind kind = GLU_SILU; kind <= GLU_CAPPED; kind++)
                check_glu_product(harness, &kernels, (struct glu){kind, 3, 1.5F});
            harness_end(harness);
        }
        for (enum product_kind kind = Q8_PRODUCT; kind < PRODUCT_KINDS; kind++) {
            for (enum quant_type type = 0; type < QUANT_ID_LIMIT; type++) {
                struct product_case product = {&kernels, &reference, kind, .weights.type = type};
                if (quant_traits(type) && (kind >= F32_FEW || !quant_is_float(type)))
                    check_product(harness, name, &product);
            }
        }
    }
}
