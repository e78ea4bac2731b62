/* What whole models do not reach: long contexts, ties, NaN, and the same bits on every tier and thread count. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "device/cpu/cpu.h"
#include "format/half.h"

/* A device for each tier that this CPU has, each with another number of threads, and the memory of one test. */
struct rig {
    struct pool *pools[CPU_TIER_COUNT];
    struct device *devices[CPU_TIER_COUNT];
    int device_count;
    void *blocks[64];
    int block_count;
    uint32_t random;
};

static int open_rig(void **state)
{
    struct rig *rig = *state = test_calloc(1, sizeof *rig);
    struct error err;
    for (int tier = 0; tier <= (int)cpu_best_tier(); tier++, rig->device_count++) {
        rig->pools[tier] = pool_open(1 + 2 * tier, &err);
        assert_non_null(rig->pools[tier]);
        rig->devices[tier] = cpu_open(rig->pools[tier], tier, &err);
        assert_non_null(rig->devices[tier]);
    }
    return 0;
}

static int close_rig(void **state)
{
    struct rig *rig = *state;
    for (int i = 0; i < rig->block_count; i++)
        free(rig->blocks[i]);
    for (int i = 0; i < rig->device_count; i++) {
        rig->devices[i]->ops->close(rig->devices[i]);
        pool_close(rig->pools[i]);
    }
    test_free(rig);
    return 0;
}

static void *zeros(struct rig *rig, size_t count, size_t size)
{
    assert_true(rig->block_count < (int)COUNT_OF(rig->blocks));
    void *block = rig->blocks[rig->block_count++] = calloc(count, size);
    assert_non_null(block);
    return block;
}

/* From -1 to 1. */
static float uniform(struct rig *rig)
{
    rig->random = rig->random * 1664525 + 1013904223;
    return (float)(rig->random >> 8) * 0x1p-23F - 1;
}

static float *random_floats(struct rig *rig, size_t count)
{
    float *values = zeros(rig, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = uniform(rig);
    return values;
}

static uint16_t *random_halves(struct rig *rig, size_t count)
{
    uint16_t *halves = zeros(rig, count, sizeof *halves);
    for (size_t i = 0; i < count; i++)
        halves[i] = f16_from_float(uniform(rig));
    return halves;
}

static bool attends_to(const struct selection *selection, int row, int position, int key)
{
    const int blocks = selection->blocks ? (position + 1) / selection->block_tokens : 0;
    if (blocks <= selection->budget || key >= blocks * selection->block_tokens)
        return true;
    for (int i = 0; i < selection->budget; i++)
        if (selection->blocks[row * selection->budget + i] == key / selection->block_tokens)
            return true;
    return false;
}

static void check_attention_head(const struct attend_op *op, int row, int position, int head)
{
    const int width = op->head_width, start = (row * op->heads + head) * width;
    double sums[MAX_HEAD_WIDTH] = {0}, total = 0;
    for (int key = 0; key <= position; key++) {
        if (!attends_to(&op->selection, row, position, key))
            continue;
        const int cached = (key * op->kv_heads + head / (op->heads / op->kv_heads)) * width;
        double score = 0;
        for (int i = 0; i < width; i++)
            score += (double)op->queries[start + i] * f16_to_float(((const uint16_t *)op->keys)[cached + i]);
        const double weight = exp(op->scale * score);
        total += weight;
        for (int i = 0; i < width; i++)
            sums[i] += weight * f16_to_float(((const uint16_t *)op->values)[cached + i]);
    }
    for (int i = 0; i < width; i++)
        assert_true(fabs(op->output[start + i] - sums[i] / total) < 1e-5);
}

static void check_attention(struct rig *rig, struct attend_op op, struct step step)
{
    const size_t row_values = (size_t)op.heads * op.head_width, bytes = step.rows * row_values * sizeof(float);
    const size_t cached = (size_t)(step.position + step.rows) * op.kv_heads * op.head_width;
    op.queries = random_floats(rig, step.rows * row_values);
    op.keys = random_halves(rig, cached);
    op.values = random_halves(rig, cached);
    op.parts = random_floats(rig, (size_t)WINDOW_ROWS * op.heads * ATTEND_PARTS * (op.head_width + 4));
    op.scale = 1;
    const float *first = op.output = zeros(rig, bytes, 1);
    rig->devices[0]->ops->attend(rig->devices[0], &step, &op);
    for (int row = 0; row < step.rows; row++)
        for (int head = 0; head < op.heads; head++)
            check_attention_head(&op, row, step.position + row, head);

    for (int i = 0; i < rig->device_count; i++) {
        struct attend_op piece = op;
        const float *other = piece.output = zeros(rig, bytes, 1);
        const int rows = step.rows <= WINDOW_ROWS ? i + 1 : step.rows;
        for (int row = 0; row < step.rows; row += rows) {
            const struct step part = {.rows = MIN(rows, step.rows - row), .position = step.position + row};
            piece.queries = op.queries + row * row_values;
            piece.output = (float *)other + row * row_values;
            piece.selection.blocks = op.selection.blocks ? op.selection.blocks + row * op.selection.budget : NULL;
            rig->devices[i]->ops->attend(rig->devices[i], &part, &piece);
        }
        assert_memory_equal(other, first, bytes);
    }
}

/* The windows straddle the lengths where a row gains a part, and where its parts grow. */
static void dense_attention_matches_the_formula(void **state)
{
    check_attention(*state, (struct attend_op){.heads = 10, .kv_heads = 2, .head_width = 256},
                    (struct step){.rows = 7, .position = 125});
    check_attention(*state, (struct attend_op){.heads = 2, .kv_heads = 2, .head_width = 20},
                    (struct step){.rows = 6, .position = 8189});
    check_attention(*state, (struct attend_op){.heads = 6, .kv_heads = 2, .head_width = 50},
                    (struct step){.rows = 75, .position = 41});
}

/* The steps begin with dense rows and end with sparse ones. */
static void sparse_attention_reads_its_blocks_and_the_tail(void **state)
{
    enum { ROWS = 30, BUDGET = 50, BLOCK_TOKENS = 3, FIRST_SPARSE = (BUDGET + 1) * BLOCK_TOKENS - 1 };
    int32_t blocks[ROWS * BUDGET];
    for (int i = 0; i < ROWS * BUDGET; i++)
        blocks[i] = i % BUDGET + (i % BUDGET >= i / BUDGET);
    const struct attend_op op = {
        .selection = {blocks, BUDGET, BLOCK_TOKENS}, .heads = 6, .kv_heads = 1, .head_width = 64};
    check_attention(*state, op, (struct step){.rows = WINDOW_ROWS, .position = FIRST_SPARSE - 2});
    check_attention(*state, op, (struct step){.rows = ROWS, .position = FIRST_SPARSE - 12});
}

/* With heads one value wide, a block's key is +1 or -1 and every score is one of two: nearly all are tied. */
static void the_indexer_breaks_ties_towards_earlier_blocks(void **state)
{
    enum { ROWS = 2 * SELECT_ROWS + 700, BUDGET = 290, BLOCKS = ROWS / 2 };
    struct rig *rig = *state;
    const float norm = 1;
    struct select_op op = {
        .queries = random_floats(rig, ROWS),
        .raw_keys = random_floats(rig, ROWS),
        .key_norm = &norm,
        .open_sum = zeros(rig, 1, sizeof(float)),
        .block_keys = zeros(rig, BLOCKS, sizeof(uint16_t)),
        .scores = zeros(rig, (size_t)SELECT_ROWS * BLOCKS, sizeof(float)),
        .selection = {zeros(rig, (size_t)ROWS * BUDGET, sizeof(int32_t)), BUDGET, 2},
        .heads = 1,
        .head_width = 1,
        .max_blocks = BLOCKS,
    };
    struct device *device = rig->devices[rig->device_count - 1];
    device->ops->select(device, &(struct step){.rows = ROWS}, &op);
    for (int row = 2 * BUDGET + 1; row < ROWS; row++) {
        bool scores[BLOCKS];
        int positive = 0;
        for (int block = 0; block < (row + 1) / 2; block++)
            positive += scores[block] = op.queries[row] * (op.raw_keys[2 * block] + op.raw_keys[2 * block + 1]) > 0;
        int wanted[2] = {BUDGET - positive, BUDGET};
        const int32_t *chosen = op.selection.blocks + row * BUDGET;
        for (int block = 0; block < (row + 1) / 2; block++)
            if (wanted[scores[block]]-- > 0)
                assert_int_equal(*chosen++, block);
    }
}

static void routing_survives_ties_and_nan(void **state)
{
    struct device *device = ((struct rig *)*state)->devices[0];
    static const float logits[3][5] = {{1, 2, 0, 2, 1}, {NAN, -1, NAN, -INFINITY, 5}, {NAN, NAN, NAN, NAN, NAN}};
    static const int32_t expected[3][3] = {{1, 3, 0}, {4, 1, 0}, {0, 1, 2}};
    int32_t experts[9];
    float weights[9];
    device->ops->route(device, &(struct step){.rows = 3}, &(struct route_op){logits[0], experts, weights, 5, 3, true});
    assert_memory_equal(experts, expected, sizeof expected);
    assert_true(fabs(weights[0] - 1 / (2 + exp(-1))) < 1e-6);
}

static void the_cache_saturates(void **state)
{
    enum { WIDTH = 19 };
    struct rig *rig = *state;
    const float head[WIDTH] = {1e9F, -INFINITY, 1.5F, [WIDTH - 2] = 65520, -1e9F};
    const uint16_t expected[2][WIDTH] = {{0}, {0x7bff, 0xfbff, 0x3e00, [WIDTH - 2] = 0x7bff, 0xfbff}};
    for (int i = 0; i < rig->device_count; i++) {
        uint16_t cache[2][WIDTH] = {0};
        const struct prepare_heads_op op = {
            .count = 1,
            .sets = {{.input = head, .input_stride = WIDTH, .heads = 1, .head_width = WIDTH, .cache = cache}}};
        rig->devices[i]->ops->prepare_heads(rig->devices[i], &(struct step){.rows = 1, .position = 1}, &op);
        assert_memory_equal(cache, expected, sizeof cache);
    }
}

/* A convolution feeds the delta rule, as in a model. Steps are both shorter and longer than its history. */
static void recurrent_state_does_not_depend_on_the_steps(void **state)
{
    enum {
        ROWS = 23,
        HEADS = 4,
        KEY = 24,
        VALUE = 100,
        CHANNELS = 2 * 2 * KEY + HEADS * VALUE,
        OUTPUT = HEADS * VALUE
    };
    struct rig *rig = *state;
    const float *input = random_floats(rig, (size_t)ROWS * CHANNELS),
                *kernel = random_floats(rig, (size_t)CHANNELS * 3);
    const float *gates = random_floats(rig, (size_t)ROWS * HEADS), decay[HEADS] = {-0.01F, -0.1F, -1, -200};
    float *mixed = zeros(rig, (size_t)ROWS * CHANNELS, sizeof *mixed);
    const float *first = NULL;
    for (int run = 0; run < 4; run++) {
        struct device *device = rig->devices[run % rig->device_count];
        float *history = zeros(rig, (size_t)4 * CHANNELS, sizeof *history);
        float *memory = zeros(rig, (size_t)KEY * OUTPUT, sizeof *memory);
        float *output = zeros(rig, (size_t)ROWS * OUTPUT, sizeof *output);
        for (int row = 0, rows = 1 + run * run * 2; row < ROWS; row += rows) {
            const struct step step = {.rows = MIN(rows, ROWS - row), .position = row};
            const float *gate = gates + row * HEADS;
            device->ops->convolve(
                device, &step,
                &(struct convolve_op){input + row * CHANNELS, kernel, history, mixed, false, CHANNELS, 3, 2});
            device->ops->delta(device, &step,
                               &(struct delta_op){mixed, gate, gate, decay, gates, memory, output + row * OUTPUT, 2,
                                                  HEADS, KEY, VALUE, NULL});
        }
        first = first ? first : output;
        assert_true(fabsf(output[ROWS * OUTPUT - 1]) > 0);
        assert_memory_equal(output, first, sizeof(float) * ROWS * OUTPUT);
    }
}

static struct matrix random_q8_0(struct rig *rig, int rows, int cols)
{
    const int row_bytes = (int)quant_row_bytes(QUANT_Q8_0, cols);
    uint16_t *words = random_halves(rig, (size_t)rows * row_bytes / 2);
    for (int i = 0; i < rows * row_bytes / 2; i += quant_traits(QUANT_Q8_0)->block_bytes / 2)
        words[i] = f16_from_float(uniform(rig) / 256);
    return (struct matrix){(const uint8_t *)words, QUANT_Q8_0, rows, cols, row_bytes};
}

static struct activations new_activations(struct rig *rig, int rows, int width)
{
    return (struct activations){random_floats(rig, (size_t)rows * width),
                                zeros(rig, (size_t)rows * span_count(width), sizeof(struct q8_span)), width};
}

/* One expert on every row, in more tasks than run together and in one of full size. Only odd picks are its own. */
static void an_expert_equals_its_three_products(void **state)
{
    enum { TASKS = 70, ROWS = TASKS - 1 + TASK_PICKS, WIDTH = 96, HIDDEN = 288 };
    struct rig *rig = *state;
    const struct matrix gate = random_q8_0(rig, HIDDEN, WIDTH), up = random_q8_0(rig, HIDDEN, WIDTH);
    const struct matrix down = random_q8_0(rig, WIDTH, HIDDEN);
    const struct activations input = new_activations(rig, ROWS, WIDTH), hidden = new_activations(rig, ROWS, HIDDEN);
    float *ups = zeros(rig, (size_t)ROWS * HIDDEN, sizeof *ups),
          *gates = zeros(rig, (size_t)ROWS * HIDDEN, sizeof *gates);
    float *expected = zeros(rig, (size_t)ROWS * WIDTH, sizeof *expected);
    const struct step step = {.rows = ROWS};
    struct device *device = rig->devices[0];
    device->ops->activate(device, &step, &(struct activate_op){input.values, NULL, 1, input});
    device->ops->multiply(device, &step, &(struct multiply_op){input, 2, {{gate, NULL, gates}, {up, NULL, ups}}});
    device->ops->activate(device, &step, &(struct activate_op){gates, ups, 1, hidden});
    device->ops->multiply(device, &step, &(struct multiply_op){hidden, 1, {{down, NULL, expected}}});

    struct expert_task tasks[TASKS];
    int32_t picks[ROWS];
    for (int i = 0; i < TASKS; i++)
        tasks[i] = (struct expert_task){{gate.data, up.data, down.data}, i, i < TASKS - 1 ? 1 : TASK_PICKS};
    for (int i = 0; i < ROWS; i++)
        picks[i] = 2 * (ROWS - 1 - i) + 1;
    for (int i = 0; i < rig->device_count; i++) {
        float *outputs = zeros(rig, (size_t)2 * ROWS * WIDTH, sizeof *outputs);
        const struct experts_op op = {
            {.parts = {gate, up, down}, .used = 2}, tasks, TASKS, picks, 0, ROWS, input, hidden, outputs};
        rig->devices[i]->ops->experts(rig->devices[i], &step, &op);
        for (int row = 0; row < ROWS; row++) {
            assert_memory_equal(outputs + 2 * row * WIDTH, (float[WIDTH]){0}, sizeof(float) * WIDTH);
            assert_memory_equal(outputs + (2 * row + 1) * WIDTH, expected + row * WIDTH, sizeof(float) * WIDTH);
            assert_true(fabsf(expected[row * WIDTH]) > 0);
        }
    }
}

/* The thread count decides how a matrix is cut into pieces, and so how many rows the last piece has. */
static void a_chunk_product_does_not_depend_on_its_pieces(void **state)
{
    enum { INPUTS = 12, COLS = 64, MOST_ROWS = 100 * KERNEL_ROW_TILE };
    struct rig *rig = *state;
    const struct activations input = {random_floats(rig, INPUTS * COLS), NULL, COLS};
    const uint8_t *weights = (const uint8_t *)random_floats(rig, MOST_ROWS * COLS);
    float *outputs[2] = {zeros(rig, INPUTS * MOST_ROWS, sizeof(float)), zeros(rig, INPUTS * MOST_ROWS, sizeof(float))};
    for (int rows = MOST_ROWS / 2; rows <= MOST_ROWS; rows += 13) {
        for (int run = 0; run < 2; run++) {
            struct error err;
            struct pool *pool = pool_open(run ? 5 : 1, &err);
            struct device *cpu = cpu_open(pool, cpu_best_tier(), &err);
            const struct product product = {{weights, QUANT_F32, rows, COLS, COLS * sizeof(float)}, NULL, outputs[run]};
            cpu->ops->multiply(cpu, &(struct step){.rows = INPUTS}, &(struct multiply_op){input, 1, {product}});
            cpu->ops->close(cpu);
            pool_close(pool);
        }
        assert_memory_equal(outputs[0], outputs[1], sizeof(float) * INPUTS * rows);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(dense_attention_matches_the_formula, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(sparse_attention_reads_its_blocks_and_the_tail, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(the_indexer_breaks_ties_towards_earlier_blocks, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(routing_survives_ties_and_nan, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(the_cache_saturates, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(recurrent_state_does_not_depend_on_the_steps, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(a_chunk_product_does_not_depend_on_its_pieces, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(an_expert_equals_its_three_products, open_rig, close_rig),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
