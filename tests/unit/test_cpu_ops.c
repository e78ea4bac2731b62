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
struct fixture {
    struct pool *pools[CPU_TIER_COUNT];
    struct device *devices[CPU_TIER_COUNT];
    int device_count;
    void *blocks[128];
    int block_count;
    uint32_t random;
    struct segment segment;
    uint8_t *state; /* of the steps' sequence */
};

static int open_devices(void **state)
{
    struct fixture *fixture = *state = test_calloc(1, sizeof *fixture);
    struct error err;
    for (enum cpu_tier tier = CPU_REFERENCE; tier < CPU_TIER_COUNT; tier++) {
        if (!cpu_has_tier(tier))
            continue;
        const int i = fixture->device_count++;
        fixture->pools[i] = pool_open(1 + 2 * i, &err);
        assert_non_null(fixture->pools[i]);
        fixture->devices[i] = cpu_open(fixture->pools[i], tier, &err);
        assert_non_null(fixture->devices[i]);
    }
    return 0;
}

static int close_devices(void **state)
{
    struct fixture *fixture = *state;
    for (int i = 0; i < fixture->block_count; i++)
        free(fixture->blocks[i]);
    for (int i = 0; i < fixture->device_count; i++) {
        fixture->devices[i]->ops->close(fixture->devices[i]);
        pool_close(fixture->pools[i]);
    }
    test_free(fixture);
    return 0;
}

static void *zeros(struct fixture *fixture, size_t count, size_t size)
{
    assert_true(fixture->block_count < (int)COUNT_OF(fixture->blocks));
    void *block = fixture->blocks[fixture->block_count++] = calloc(count, size);
    assert_non_null(block);
    return block;
}

/* From -1 to 1. */
static float uniform(struct fixture *fixture)
{
    fixture->random = fixture->random * 1664525 + 1013904223;
    return (float)(fixture->random >> 8) * 0x1p-23F - 1;
}

static float *random_floats(struct fixture *fixture, size_t count)
{
    float *values = zeros(fixture, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = uniform(fixture);
    return values;
}

static uint16_t *random_halves(struct fixture *fixture, size_t count)
{
    uint16_t *halves = zeros(fixture, count, sizeof *halves);
    for (size_t i = 0; i < count; i++)
        halves[i] = f16_from_float(uniform(fixture));
    return halves;
}

/* A step of sequence 0. Its segment lasts until the next call. */
static struct step step_at(struct fixture *fixture, struct pages pages, int position, int rows)
{
    const struct segment segment = {.position = position, .rows = rows};
    fixture->segment = segment;
    return (struct step){rows > MAX_DECODE_ROWS ? STEP_PREFILL : STEP_DECODE,
                         .rows = rows,
                         .chunk = segment,
                         .segments = &fixture->segment,
                         .most_segments = 1,
                         .chunk_state = fixture->state,
                         .states = &fixture->state,
                         .pages = pages};
}

/* Full of NaN. */
static struct pages new_pages(struct fixture *fixture, enum kv_format format, int positions, size_t page_bytes)
{
    const int count = DIVIDE_UP(positions, PAGE_TOKENS);
    uint8_t **table = zeros(fixture, count, sizeof *table);
    uint8_t *memory = memset(zeros(fixture, count, page_bytes), 0xff, count * page_bytes);
    for (int i = 0; i < count; i++)
        table[i] = memory + (count - 1 - (i + 1) % count) * page_bytes;
    return (struct pages){{table, table, table}, count, .format = format};
}

/* Rounds one group of a head as its format is defined to. */
static void round_group(float *values, int count, enum kv_format format)
{
    const float lowest = format == KV_Q8_0 ? -127 : -8, highest = format == KV_Q8_0 ? 127 : 7;
    float extreme = 0;
    for (int i = 0; i < count; i++)
        extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
    const float scale = f16_to_float(f16_from_float(extreme / lowest));
    for (int i = 0; i < count; i++)
        values[i] = format == KV_F16 ? f16_to_float(f16_from_float(values[i]))
                                     : scale * fminf(fmaxf(rintf(values[i] * (1 / scale)), lowest), highest);
}

/* Appends random heads to a cache, and returns what it should then hold, as [position][head][head_width]. */
static const float *fill_cache(struct fixture *fixture, const struct attend_op *op, size_t cache,
                               const struct step *step)
{
    const int width = op->head_width, heads = step->rows * op->kv_heads;
    float *values = random_floats(fixture, (size_t)heads * width);
    const struct prepare_heads_op append = {
        .count = 1,
        .sets = {{.input = values, .input_stride = width, .heads = op->kv_heads, .head_width = width, .cache = cache}}};
    struct device *device = fixture->devices[cache ? 0 : fixture->device_count - 1];
    device->ops->prepare_heads(device, step, &append);
    for (int head = 0; head < heads; head++)
        for (int i = 0; i < width; i += GROUP_VALUES)
            round_group(values + head * width + i, MIN(GROUP_VALUES, width - i), step->pages.format);
    return values;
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

static void check_attention_head(const struct attend_op *op, const float *keys, const float *values, int row,
                                 int position, int head)
{
    const int width = op->head_width, start = (row * op->heads + head) * width;
    double sums[MAX_HEAD_WIDTH] = {0}, total = 0;
    for (int key = 0; key <= position; key++) {
        if (!attends_to(&op->selection, row, position, key))
            continue;
        const int cached = (key * op->kv_heads + head / (op->heads / op->kv_heads)) * width;
        double score = 0;
        for (int i = 0; i < width; i++)
            score += (double)op->queries[start + i] * keys[cached + i];
        const double weight = exp(op->scale * score);
        total += weight;
        for (int i = 0; i < width; i++)
            sums[i] += weight * values[cached + i];
    }
    for (int i = 0; i < width; i++)
        assert_true(fabs(op->output[start + i] - sums[i] / total) < 1e-5);
}

static void check_attention(struct fixture *fixture, struct attend_op op, enum kv_format format, int position, int rows)
{
    const size_t row_values = (size_t)op.heads * op.head_width, bytes = rows * row_values * sizeof(float);
    op.values = ROUND_UP(kv_page_bytes(format, op.kv_heads, op.head_width), 256);
    const struct pages pages = new_pages(fixture, format, position + rows, 2 * op.values);
    struct step step = step_at(fixture, pages, 0, position + rows);
    const float *keys = fill_cache(fixture, &op, op.keys, &step), *values = fill_cache(fixture, &op, op.values, &step);
    step = step_at(fixture, pages, position, rows);
    op.queries = random_floats(fixture, rows * row_values);
    op.parts = random_floats(fixture, (size_t)MAX_DECODE_ROWS * op.heads * ATTEND_PARTS * (op.head_width + 4));
    op.scale = 1;
    const float *first = op.output = zeros(fixture, bytes, 1);
    fixture->devices[0]->ops->attend(fixture->devices[0], &step, &op);
    for (int row = 0; row < step.rows; row++)
        for (int head = 0; head < op.heads; head++)
            check_attention_head(&op, keys, values, row, position + row, head);

    for (int i = 0; i < fixture->device_count; i++) {
        struct attend_op piece = op;
        const float *other = piece.output = zeros(fixture, bytes, 1);
        const int piece_rows = i ? 5 * i - 4 : 13;
        for (int row = 0; row < rows; row += piece_rows) {
            const struct step part = step_at(fixture, pages, position + row, MIN(piece_rows, rows - row));
            piece.queries = op.queries + row * row_values;
            piece.output = (float *)other + row * row_values;
            piece.selection.blocks = op.selection.blocks ? op.selection.blocks + row * op.selection.budget : NULL;
            fixture->devices[i]->ops->attend(fixture->devices[i], &part, &piece);
        }
        assert_memory_equal(other, first, bytes);
    }
}

/* The decode steps straddle the lengths where a row gains a part, and where its parts grow. */
static void dense_attention_matches_the_formula(void **state)
{
    check_attention(*state, (struct attend_op){.heads = 10, .kv_heads = 2, .head_width = 256}, KV_F16, 125, 7);
    check_attention(*state, (struct attend_op){.heads = 2, .kv_heads = 2, .head_width = 20}, KV_F16, 8189, 6);
    check_attention(*state, (struct attend_op){.heads = 6, .kv_heads = 2, .head_width = 50}, KV_F16, 41, 75);
    check_attention(*state, (struct attend_op){.heads = 3, .kv_heads = 1, .head_width = 20}, KV_F16, 8170, 45);
}

static void quantised_attention_matches_the_formula(void **state)
{
    for (enum kv_format format = KV_Q8_0; format <= KV_Q4_0; format++) {
        check_attention(*state, (struct attend_op){.heads = 4, .kv_heads = 2, .head_width = 128}, format, 253, 5);
        check_attention(*state, (struct attend_op){.heads = 3, .kv_heads = 3, .head_width = 50}, format, 100, 40);
    }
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
    check_attention(*state, op, KV_F16, FIRST_SPARSE - 2, MAX_DECODE_ROWS);
    check_attention(*state, op, KV_F16, FIRST_SPARSE - 12, ROWS);
}

/* With heads one value wide, a block's key is +1 or -1 and every score is one of two: nearly all are tied. */
static void the_indexer_breaks_ties_towards_earlier_blocks(void **state)
{
    enum { ROWS = 2 * SELECT_ROWS + 700, BUDGET = 290, BLOCKS = ROWS / 2 };
    struct fixture *fixture = *state;
    const float norm = 1;
    struct select_op op = {
        .queries = random_floats(fixture, ROWS),
        .raw_keys = random_floats(fixture, ROWS),
        .key_norm = &norm,
        .scores = zeros(fixture, (size_t)SELECT_ROWS * BLOCKS, sizeof(float)),
        .selection = {zeros(fixture, (size_t)ROWS * BUDGET, sizeof(int32_t)), BUDGET, 2},
        .heads = 1,
        .head_width = 1,
        .max_blocks = BLOCKS,
    };
    struct device *device = fixture->devices[fixture->device_count - 1];
    fixture->state = zeros(fixture, 1, sizeof(float));
    const struct step step = step_at(fixture, new_pages(fixture, KV_F16, ROWS, 256), 0, ROWS);
    device->ops->select(device, &step, &op);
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
    struct device *device = ((struct fixture *)*state)->devices[0];
    static const float logits[3][5] = {{1, 2, 0, 2, 1}, {NAN, -1, NAN, -INFINITY, 5}, {NAN, NAN, NAN, NAN, NAN}};
    static const int32_t expected[3][3] = {{1, 3, 0}, {4, 1, 0}, {0, 1, 2}};
    int32_t experts[9];
    float weights[9];
    device->ops->route(device, &(struct step){.rows = 3},
                       &(struct route_op){logits[0], experts, weights, 5, 3, .renormalize = true});
    assert_memory_equal(experts, expected, sizeof expected);
    assert_true(fabs(weights[0] - 1 / (2 + exp(-1))) < 1e-6);
}

/* At position 0, attention returns the one value there is. */
static void check_round_trip(struct fixture *fixture, enum kv_format format, const float *head, const float *expected,
                             int width)
{
    const float *queries = zeros(fixture, width, sizeof *queries);
    float *parts = zeros(fixture, (size_t)ATTEND_PARTS * (width + 4), sizeof *parts), output[MAX_HEAD_WIDTH];
    const struct prepare_heads_op append = {
        .count = 1, .sets = {{.input = head, .input_stride = width, .heads = 1, .head_width = width}}};
    const struct attend_op read = {
        .queries = queries, .parts = parts, .output = output, .heads = 1, .kv_heads = 1, .head_width = width};
    for (int i = 0; i < fixture->device_count; i++) {
        const struct step step = step_at(fixture, new_pages(fixture, format, 1, kv_page_bytes(format, 1, width)), 0, 1);
        fixture->devices[i]->ops->prepare_heads(fixture->devices[i], &step, &append);
        fixture->devices[i]->ops->attend(fixture->devices[i], &step, &read);
        assert_memory_equal(output, expected, width * sizeof *output);
    }
}

static void the_cache_saturates(void **state)
{
    enum { WIDTH = 19 };
    const float head[WIDTH] = {1e9F, -INFINITY, 1.5F, [WIDTH - 2] = 65520, -1e9F};
    const float expected[WIDTH] = {65504, -65504, 1.5F, [WIDTH - 2] = 65504, -65504};
    check_round_trip(*state, KV_F16, head, expected, WIDTH);
    check_round_trip(*state, KV_Q8_0, (const float[]){-INFINITY, 1e9F},
                     (const float[]){-KV_LARGEST_QUANTIZED, KV_LARGEST_QUANTIZED}, 2);
}

/* The groups have a positive extreme, a negative one, and only zeros. */
static void q4_0_keeps_the_extreme_of_either_sign(void **state)
{
    enum { WIDTH = 2 * GROUP_VALUES + 3 };
    const float head[WIDTH] = {4, -3.9F, 0.7F, [17] = -1.3F, [GROUP_VALUES] = 1.9F, -2, 0.4F};
    const float expected[WIDTH] = {4, -3.5F, 0.5F, [17] = -1.5F, [GROUP_VALUES] = 1.75F, -2, 0.5F};
    check_round_trip(*state, KV_Q4_0, head, expected, WIDTH);
}

static void check_normalized(const float *output, const float *input, const float *norm, int width)
{
    double squares = 0;
    for (int i = 0; i < width; i++)
        squares += (double)input[i] * input[i];
    for (int i = 0; i < width; i++)
        assert_true(fabs(output[i] - input[i] / sqrt(squares / width + 0.25) * norm[i]) < 1e-6);
}

static void a_join_has_a_row_for_each_stream(void **state)
{
    enum { ROWS = 2, STREAMS = 3, WIDTH = 21, ALL = ROWS * STREAMS * WIDTH };
    struct fixture *fixture = *state;
    float output[ROWS][STREAMS][2][WIDTH];
    struct join_op op = {
        .output = {(float *)output, NULL, 2 * WIDTH}, .streams = STREAMS, .width = WIDTH, .epsilon = 0.25F};
    op.embedding = random_floats(fixture, ALL);
    op.hidden = random_floats(fixture, ALL);
    op.embedding_norm = random_floats(fixture, WIDTH);
    op.hidden_norm = random_floats(fixture, ALL);
    fixture->devices[0]->ops->join(fixture->devices[0], &(struct step){.rows = ROWS}, &op);
    for (int row = 0; row < ROWS; row++) {
        for (int s = 0; s < STREAMS; s++) {
            check_normalized(output[row][s][0], op.embedding + row * WIDTH, op.embedding_norm, WIDTH);
            check_normalized(output[row][s][1], op.hidden + (row * STREAMS + s) * WIDTH, op.hidden_norm + s * WIDTH,
                             WIDTH);
        }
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
    struct fixture *fixture = *state;
    const float *input = random_floats(fixture, (size_t)ROWS * CHANNELS),
                *kernel = random_floats(fixture, (size_t)CHANNELS * 3);
    const float *gates = random_floats(fixture, (size_t)ROWS * HEADS), decay[HEADS] = {-0.01F, -0.1F, -1, -200};
    float *mixed = zeros(fixture, (size_t)ROWS * CHANNELS, sizeof *mixed);
    const float *first = NULL;
    for (int run = 0; run < 4; run++) {
        struct device *device = fixture->devices[run % fixture->device_count];
        const size_t history = 0, memory = ROUND_UP(sizeof(float) * 4 * CHANNELS, 256);
        fixture->state = zeros(fixture, memory + sizeof(float) * KEY * OUTPUT, 1);
        float *output = zeros(fixture, (size_t)ROWS * OUTPUT, sizeof *output);
        for (int row = 0, rows = 1 + run * run * 2; row < ROWS; row += rows) {
            const struct step step = step_at(fixture, (struct pages){0}, row, MIN(rows, ROWS - row));
            const float *gate = gates + row * HEADS;
            device->ops->convolve(
                device, &step,
                &(struct convolve_op){input + row * CHANNELS, kernel, history, mixed, false, CHANNELS, 3, 2});
            device->ops->delta(device, &step,
                               &(struct delta_op){mixed, gate, gate, decay, gates, memory, output + row * OUTPUT, 2,
                                                  HEADS, KEY, .value_width = VALUE});
        }
        first = first ? first : output;
        assert_true(fabsf(output[ROWS * OUTPUT - 1]) > 0);
        assert_memory_equal(output, first, sizeof(float) * ROWS * OUTPUT);
    }
}

static struct matrix random_q8_0(struct fixture *fixture, int rows, int cols)
{
    const int row_bytes = (int)quant_row_bytes(QUANT_Q8_0, cols);
    uint16_t *words = random_halves(fixture, (size_t)rows * row_bytes / 2);
    for (int i = 0; i < rows * row_bytes / 2; i += quant_traits(QUANT_Q8_0)->block_bytes / 2)
        words[i] = f16_from_float(uniform(fixture) / 256);
    return (struct matrix){(const uint8_t *)words, QUANT_Q8_0, rows, cols, row_bytes};
}

static struct activations new_activations(struct fixture *fixture, int rows, int width)
{
    return (struct activations){random_floats(fixture, (size_t)rows * width),
                                zeros(fixture, (size_t)rows * span_count(width), sizeof(struct q8_span)), width};
}

/* One expert on every row, in more tasks than run together and in one of full size. Only odd picks are its own. */
static void an_expert_equals_its_three_products(void **state)
{
    enum { TASKS = 70, ROWS = TASKS - 1 + TASK_PICKS, WIDTH = 96, HIDDEN = 288 };
    struct fixture *fixture = *state;
    const struct matrix gate = random_q8_0(fixture, HIDDEN, WIDTH), up = random_q8_0(fixture, HIDDEN, WIDTH);
    const struct matrix down = random_q8_0(fixture, WIDTH, HIDDEN);
    const struct activations input = new_activations(fixture, ROWS, WIDTH),
                             hidden = new_activations(fixture, ROWS, HIDDEN);
    float *ups = zeros(fixture, (size_t)ROWS * HIDDEN, sizeof *ups),
          *gates = zeros(fixture, (size_t)ROWS * HIDDEN, sizeof *gates);
    float *expected = zeros(fixture, (size_t)ROWS * WIDTH, sizeof *expected);
    const struct step step = {.rows = ROWS};
    struct device *device = fixture->devices[0];
    device->ops->activate(device, &step, &(struct activate_op){input.values, .scale = 1, .output = input});
    device->ops->multiply(device, &step,
                          &(struct multiply_op){input, 2, .products = {{gate, NULL, gates}, {up, NULL, ups}}});
    device->ops->activate(device, &step, &(struct activate_op){gates, ups, 1, .output = hidden});
    device->ops->multiply(device, &step, &(struct multiply_op){hidden, 1, .products = {{down, NULL, expected}}});

    struct expert_task tasks[TASKS];
    int32_t picks[ROWS];
    for (int i = 0; i < TASKS; i++)
        tasks[i] =
            (struct expert_task){{gate.data, up.data, down.data}, i, i < TASKS - 1 ? 1 : TASK_PICKS, .expert = 0};
    for (int i = 0; i < ROWS; i++)
        picks[i] = 2 * (ROWS - 1 - i) + 1;
    for (int i = 0; i < fixture->device_count; i++) {
        float *outputs = zeros(fixture, (size_t)2 * ROWS * WIDTH, sizeof *outputs);
        const struct experts_op op = {
            {.parts = {gate, up, down}, .used = 2}, tasks, TASKS, picks, 0, ROWS, input, hidden, .outputs = outputs};
        fixture->devices[i]->ops->experts(fixture->devices[i], &step, &op);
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
    struct fixture *fixture = *state;
    const struct activations input = {random_floats(fixture, INPUTS * COLS), NULL, COLS};
    const uint8_t *weights = (const uint8_t *)random_floats(fixture, MOST_ROWS * COLS);
    float *outputs[2] = {zeros(fixture, INPUTS * MOST_ROWS, sizeof(float)),
                         zeros(fixture, INPUTS * MOST_ROWS, sizeof(float))};
    for (int rows = MOST_ROWS / 2; rows <= MOST_ROWS; rows += 13) {
        for (int run = 0; run < 2; run++) {
            struct error err;
            struct pool *pool = pool_open(run ? 5 : 1, &err);
            struct device *cpu = cpu_open(pool, cpu_best_tier(), &err);
            const struct product product = {{weights, QUANT_F32, rows, COLS, COLS * sizeof(float)}, NULL, outputs[run]};
            cpu->ops->multiply(cpu, &(struct step){.rows = INPUTS},
                               &(struct multiply_op){input, 1, .products = {product}});
            cpu->ops->close(cpu);
            pool_close(pool);
        }
        assert_memory_equal(outputs[0], outputs[1], sizeof(float) * INPUTS * rows);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(dense_attention_matches_the_formula, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(sparse_attention_reads_its_blocks_and_the_tail, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(the_indexer_breaks_ties_towards_earlier_blocks, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(routing_survives_ties_and_nan, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(the_cache_saturates, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(quantised_attention_matches_the_formula, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(q4_0_keeps_the_extreme_of_either_sign, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(a_join_has_a_row_for_each_stream, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(recurrent_state_does_not_depend_on_the_steps, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(a_chunk_product_does_not_depend_on_its_pieces, open_devices, close_devices),
        cmocka_unit_test_setup_teardown(an_expert_equals_its_three_products, open_devices, close_devices),
    };
    for (enum cpu_tier tier = CPU_REFERENCE; tier < CPU_TIER_COUNT; tier++)
        if (!cpu_has_tier(tier))
            print_message("SKIP %s: this CPU has no %s\n", cpu_tier_name(tier), cpu_tier_name(tier));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
