/* Scenarios for the operations that use pages. Keys and values lie in a device's own order, so they are written by
 * prepare_heads and seen through attention. */
#include "base/numbers.h"
#include "device/block_cache.h"
#include "format/half.h"
#include "trial.h"

#define EPSILON 1e-6F

/* Not 0, so that an operation that forgets the offset reads NaN. */
#define FIRST_CACHE 256

/* Earlier positions are appended in chunks of this many rows. */
#define FILL_ROWS 200

static struct rope make_rope(struct trial *trial, int pairs, bool interleaved)
{
    const struct rope rope = {trial_weights(trial, pairs, 0), pairs, interleaved, .amplitude = 1.125F};
    float *frequencies = trial_last_host(trial);
    for (int i = 0; i < pairs; i++)
        frequencies[i] = powf(1e7F, (float)-i / (float)pairs);
    return rope;
}

static struct selection make_selection(struct trial *trial, int budget, int block_tokens)
{
    const struct trial_buffer lists = {.per_row = true, .bytes = budget * sizeof(int32_t), .positional = true};
    return (struct selection){trial_buffer(trial, lists), budget, block_tokens};
}

/* Makes the pages, and the attention's scratch memory. */
static struct attend_op make_attention(struct trial *trial, int heads, int kv_heads, int width, bool is_dense)
{
    struct attend_op op = {.keys = FIRST_CACHE, .heads = heads, .kv_heads = kv_heads, .head_width = width};
    const size_t cache_bytes = ROUND_UP(kv_page_bytes(trial->step.pages.format, kv_heads, width), 256);
    op.values = op.keys + cache_bytes;
    op.group = is_dense ? PAGES_FULL : PAGES_SPARSE;
    trial_pages(trial, op.group, op.values + cache_bytes);
    const int most = MAX(attend_step_parts(STEP_DECODE, MAX_DECODE_ROWS, is_dense),
                         attend_step_parts(STEP_PREFILL, trial->rows, is_dense));
    const size_t parts = (size_t)most * heads * (width + 4);
    op.parts = trial_buffer(trial, (struct trial_buffer){.bytes = parts * sizeof(float)});
    op.scale = 1 / sqrtf((float)width);
    return op;
}

/* Rows are appended to the caches, and then attended to. */
struct round_trip {
    struct prepare_heads_op append;
    struct attend_op reads[2];
    int read_count;
    const float *earlier_rows; /* noise for the positions before the steps */
};

static void call_round_trip(struct device *device, const struct step *step, const void *op)
{
    const struct round_trip *trip = op;
    if (trip->append.count > 0)
        device->ops->prepare_heads(device, step, &trip->append);
    for (int i = 0; i < trip->read_count; i++)
        device->ops->attend(device, step, &trip->reads[i]);
}

/* A row that attends to its own position alone gets back what it appended. */
static void read_back(struct trial *trial, struct round_trip *trip, struct attend_op op)
{
    op.queries = trial_input(trial, op.heads * op.head_width, 0);
    op.selection = make_selection(trial, 1, 1);
    int32_t *lists = trial_last_host(trial);
    for (int row = 0; row < trial->rows; row++)
        lists[row] = trial_position(trial, row);
    trip->reads[0] = trip->reads[1] = op;
    trip->reads[0].values = op.keys;
    trip->reads[0].output = trial_output(trial, "keys", op.heads * op.head_width);
    trip->reads[1].output = trial_output(trial, "values", op.heads * op.head_width);
    trip->read_count = trial->timing ? 0 : 2;
}

/* heads, kv_heads, head_width, pairs, interleaved, enum head_norm: queries, keys and values */
static void run_prepare_heads(struct trial *trial, const int *shape)
{
    const int width = shape[2];
    const struct attend_op caches = make_attention(trial, shape[1], shape[1], width, false);
    struct round_trip trip = {.append = {.rope = make_rope(trial, shape[3], shape[4]), .epsilon = EPSILON, .count = 3}};
    for (int i = 0; i < trip.append.count; i++) {
        const bool is_query = i == 0, is_value = i == 2;
        struct head_set *set = &trip.append.sets[i];
        *set = (struct head_set){.input_stride = is_query ? 2 * width : width,
                                 .heads = is_query ? shape[0] : shape[1],
                                 .head_width = width,
                                 .norm_kind = !is_value                    ? shape[5]
                                              : shape[5] == HEAD_NORM_CLIP ? HEAD_NORM_EACH
                                                                           : HEAD_NORM_NONE,
                                 .longest = 2 * sqrtf((float)width),
                                 .growth = {is_query ? 0.3F : 0, 8},
                                 .rotate = !is_value};
        /* Without norms, the values are large enough to saturate. */
        set->input = trial_input(trial, set->heads * set->input_stride, is_value && !shape[5] ? 5e4F : 2);
        if (shape[5] != HEAD_NORM_NONE && !is_value)
            set->norm = trial_weights(trial, shape[5] == HEAD_NORM_EACH ? width : set->heads * width, 1);
        if (is_query)
            set->output = trial_output(trial, "queries", set->heads * width);
        else
            set->cache = is_value ? caches.values : caches.keys;
    }
    trip.append.group = caches.group;
    read_back(trial, &trip, caches);
    trial_run(trial, call_round_trip, &trip);
}

static void call_select(struct device *device, const struct step *step, const void *op)
{
    device->ops->select(device, step, op);
}

static void call_block_keys(struct device *device, const struct step *step, const void *op)
{
    struct select_op keys_only = *(const struct select_op *)op;
    keys_only.selection.blocks = NULL;
    device->ops->select(device, step, &keys_only);
}

static void *host_block_key(const struct trial *trial, const struct select_op *op, int sequence, int block)
{
    const int tokens = op->selection.block_tokens, last = (block + 1) * tokens - 1;
    const size_t entry = last % PAGE_TOKENS / tokens;
    return page_of(&trial->host_pages, PAGES_INDEXER, sequence, last) + op->block_keys +
           entry * op->head_width * (trial->step.exact ? 4 : 2);
}

/* Gives a sequence its earlier keys, and no open sum if it stands at the start of a block. */
static void start_blocks(struct trial *trial, const struct select_op *op, struct segment all, uint8_t *states)
{
    for (int block = 0; block < all.position / op->selection.block_tokens; block++) {
        void *key = host_block_key(trial, op, all.sequence, block);
        for (int i = 0; i < op->head_width; i++) {
            if (trial->step.exact)
                ((float *)key)[i] = rintf(trial_noise(trial));
            else
                ((uint16_t *)key)[i] = f16_from_float(rintf(trial_noise(trial)));
        }
    }
    if (all.position % op->selection.block_tokens == 0)
        memset(states + all.sequence * trial->state_bytes + op->open_sum, 0, op->head_width * sizeof(float));
}

/* Puts each key that the steps made in the row that completed its block. */
static void gather_block_keys(const struct trial *trial, const struct select_op *op, struct segment all, float *rows)
{
    const int tokens = op->selection.block_tokens;
    for (int block = all.position / tokens; block < (all.position + all.rows) / tokens; block++) {
        const void *key = host_block_key(trial, op, all.sequence, block);
        float *row = rows + (size_t)(all.first_row + (block + 1) * tokens - 1 - all.position) * op->head_width;
        for (int i = 0; i < op->head_width; i++)
            row[i] = trial->step.exact ? ((const float *)key)[i] : f16_to_float(((const uint16_t *)key)[i]);
    }
}

/* heads, head_width, budget, block_tokens. Whole numbers give every device the same scores for the older blocks, and
 * many ties; the second row's scores all tie. */
static void run_select(struct trial *trial, const int *shape)
{
    const int width = shape[1], row_values = shape[0] * width;
    struct select_op op = {.heads = shape[0], .head_width = width, .epsilon = EPSILON};
    for (int row = 0; row < trial->rows; row++)
        op.max_blocks = MAX(op.max_blocks, (trial_position(trial, row) + 1) / shape[3]);
    op.queries = trial_input(trial, row_values, 1);
    float *queries = trial_last_host(trial);
    for (int i = 0; i < trial->rows * row_values && !trial->timing; i++)
        queries[i] = i / row_values == 1 ? 0 : rintf(queries[i]);
    op.raw_keys = trial_input(trial, width, 1);
    op.key_norm = trial_weights(trial, width, 1);
    op.open_sum = trial_state(trial, width, 1);
    uint8_t *states = trial_last_host(trial);
    op.block_keys = FIRST_CACHE;
    trial_pages(trial, PAGES_INDEXER,
                FIRST_CACHE + (size_t)DIVIDE_UP(PAGE_TOKENS, shape[3]) * width * (trial->step.exact ? 4 : 2));
    trial_input(trial, width, 0);
    trial_compare_last(trial, "block keys", COMPARE_CLOSE);
    float *new_keys = trial_last_host(trial);
    const size_t scores = (size_t)MIN(trial->rows, SELECT_ROWS) * op.max_blocks;
    op.scores = trial_buffer(trial, (struct trial_buffer){.bytes = scores * sizeof(float)});
    op.rope = make_rope(trial, width / 4, false);
    op.selection = make_selection(trial, shape[2], shape[3]);
    trial_compare_last(trial, "blocks", COMPARE_BYTES);
    for (int i = 0; i < trial->sequences; i++)
        start_blocks(trial, &op, trial_sequence(trial, i), states);
    trial->commit = call_block_keys;
    trial_run(trial, call_select, &op);
    for (int i = 0; i < trial->sequences; i++)
        gather_block_keys(trial, &op, trial_sequence(trial, i), new_keys);
}

/* One block from each of `budget` equal stretches, for the rows that have a list. */
static void scatter_blocks(struct trial *trial, const struct selection *selection, int32_t *lists)
{
    for (int row = 0; row < trial->rows; row++) {
        const int full = (trial_position(trial, row) + 1) / selection->block_tokens;
        for (int i = 0; i < selection->budget && full > selection->budget; i++) {
            const int begin = i * full / selection->budget, end = (i + 1) * full / selection->budget;
            const int chance = (int)(fabsf(trial->noise[(row * selection->budget + i) % TRIAL_NOISE]) * 1e4F);
            lists[row * selection->budget + i] = begin + chance % (end - begin);
        }
    }
}

static struct prepare_heads_op append_op(const struct attend_op *op, const float *keys, const float *values)
{
    struct head_set set = {.input_stride = op->head_width, .heads = op->kv_heads, .head_width = op->head_width};
    struct prepare_heads_op append = {.count = 2, .sets = {set, set}, .group = op->group, .window = op->window};
    append.sets[0].input = keys;
    append.sets[0].cache = op->keys;
    append.sets[1].input = values;
    append.sets[1].cache = op->values;
    return append;
}

/* Each chunk takes its rows from another place in the noise. A timed step only attends, so its rows are filled too. */
static void fill_caches(struct trial *trial, const void *op)
{
    const struct round_trip *trip = op;
    for (int i = 0, chunks = 0; i < trial->sequences; i++) {
        const struct segment all = trial_sequence(trial, i);
        const int end = all.position + (trial->timing ? all.rows : 0);
        for (int position = 0; position < end; position += FILL_ROWS, chunks++) {
            const float *keys = trip->earlier_rows + chunks % FILL_ROWS * 8;
            const struct prepare_heads_op append = append_op(&trip->reads[0], keys, keys + 4);
            trial_set_step(trial, (struct segment){all.sequence, position, 0, MIN(FILL_ROWS, end - position)});
            trial->device->ops->prepare_heads(trial->device, &trial->step, &append);
        }
    }
}

static struct round_trip make_attending_trip(struct trial *trial, struct attend_op op, int budget, int block_tokens)
{
    op.queries = trial_input(trial, op.heads * op.head_width, 2);
    if (budget) {
        op.selection = make_selection(trial, budget, block_tokens);
        scatter_blocks(trial, &op.selection, trial_last_host(trial));
    }
    const int width = op.kv_heads * op.head_width;
    struct round_trip trip = {.reads = {op}, .read_count = 1};
    trip.earlier_rows = trial_weights(trial, (size_t)FILL_ROWS * (width + 8), 1);
    if (!trial->timing) {
        const float *keys = trial_input(trial, width, 1);
        trip.append = append_op(&op, keys, trial_input(trial, width, 1));
    }
    trip.reads[0].output = trial_output(trial, "output", op.heads * op.head_width);
    trial->fill = fill_caches;
    return trip;
}

/* heads, kv_heads, head_width, budget (0 for dense attention), block_tokens */
static void run_attend(struct trial *trial, const int *shape)
{
    const struct attend_op op = make_attention(trial, shape[0], shape[1], shape[2], !shape[3]);
    const struct round_trip trip = make_attending_trip(trial, op, shape[3], shape[4]);
    trial_run(trial, call_round_trip, &trip);
}

/* heads, kv_heads, head_width, gate_stride */
static void run_attend_gated(struct trial *trial, const int *shape)
{
    struct attend_op op = make_attention(trial, shape[0], shape[1], shape[2], true);
    op.gate_stride = shape[3];
    op.gates = trial_input(trial, op.heads * op.gate_stride, 3);
    struct round_trip trip = make_attending_trip(trial, op, 0, 0);
    const struct activations gated = trial_activations(trial, op.heads * op.head_width);
    trip.reads[1] = trip.reads[0];
    trip.reads[1].output = gated.values;
    trip.reads[1].spans = gated.spans;
    trip.read_count = 2;
    trial_run(trial, call_round_trip, &trip);
}

enum sinks { SINKS_NONE, SINKS_FIXED, SINKS_BY_ROW };

/* heads, kv_heads, head_width, window, the bias's extent, enum sinks. The ring has room for a whole chunk. */
static void run_attend_near(struct trial *trial, const int *shape)
{
    struct attend_op op = make_attention(trial, shape[0], shape[1], shape[2], true);
    if (shape[3]) {
        op.window = (struct window){shape[3], DIVIDE_UP(shape[3] + MAX(trial->rows, FILL_ROWS), PAGE_TOKENS) + 1,
                                    .page_bytes = 2 * op.values};
        op.window.state = trial_state(trial, op.window.pages * op.window.page_bytes / sizeof(float), 1);
    }
    if (shape[4]) {
        op.bias = (struct distance_bias){trial_input(trial, op.heads * 16, 1), .width = 16, .extent = shape[4]};
        op.bias.table = trial_weights(trial, (size_t)op.bias.extent * op.bias.width, 0.5F);
    }
    op.sink_stride = shape[5] == SINKS_BY_ROW ? op.heads : 0;
    if (shape[5])
        op.sinks = op.sink_stride ? trial_input(trial, op.heads, 5) : trial_weights(trial, op.heads, 5);
    const struct round_trip trip = make_attending_trip(trial, op, 0, 0);
    trial_run(trial, call_round_trip, &trip);
}

/* Attends once more, through a block cache that it tends as a stage does. */
struct cached_trip {
    struct round_trip trip;
    struct attend_op read;
    struct pages pages;
    struct block_cache *cache; /* on the host */
    struct step *before;
};

static void call_cached_trip(struct device *device, const struct step *step, const void *op)
{
    const struct cached_trip *cached = op;
    struct block_cache *cache = cached->cache;
    call_round_trip(device, step, &cached->trip);
    cache->clock++;
    device->ops->upload(device, (void *)cached->pages.block_cache, cache, sizeof *cache);
    if (step->kind == STEP_PREFILL || cached->before->tentative)
        device->ops->zero(device, cache->tags, sizeof(uint64_t) * cache->layers * cache->sets * BLOCK_CACHE_WAYS);
    if (cached->before->kind == STEP_DECODE || cached->before->chunk.sequence != step->chunk.sequence)
        device->ops->zero(device, cached->pages.staged, sizeof(uint8_t *) * cached->pages.table_width);
    *cached->before = *step;
    cached->before->pages = cached->pages;
    device->ops->attend(device, cached->before, &cached->read);
}

static void *scratch(struct trial *trial, size_t count, size_t bytes)
{
    return trial_buffer(trial, (struct trial_buffer){.bytes = count * bytes});
}

/* As run_attend, and then the sets of each of two layers. All pages but one count as lying in RAM. */
static void run_cached_attend(struct trial *trial, const int *shape)
{
    const struct attend_op op = make_attention(trial, shape[0], shape[1], shape[2], false);
    struct block_cache cache = {
        .frame_bytes = 2 * (op.values - op.keys), .layers = 2, .sets = shape[5], .clock = 65533};
    cache.vram = trial->buffers[0].device;
    cache.vram_bytes = op.keys + cache.frame_bytes;
    struct cached_trip cached = {make_attending_trip(trial, op, shape[3], shape[4]), .cache = &cache,
                                 .before = &(struct step){0}};
    const float *in_place = trial_last_host(trial);
    cached.read = cached.trip.reads[0];
    cached.read.sparse_layer = 1;
    cached.read.output = trial_output(trial, "cached output", op.heads * op.head_width);
    const float *through_cache = trial_last_host(trial);

    const size_t frames = (size_t)cache.layers * cache.sets;
    cache.frames = scratch(trial, frames, cache.frame_bytes);
    cache.tags = scratch(trial, frames * BLOCK_CACHE_WAYS, sizeof(uint64_t));
    memset(trial_last_host(trial), 0, frames * BLOCK_CACHE_WAYS * sizeof(uint64_t));
    cache.counts = scratch(trial, 1, sizeof *cache.counts);
    const struct block_cache_counts *counts = memset(trial_last_host(trial), 0, sizeof *counts);
    cached.pages = trial->step.pages;
    cached.pages.block_cache = scratch(trial, 1, sizeof cache);
    cached.pages.staged = scratch(trial, cached.pages.table_width, sizeof(uint8_t *));
    cached.pages.key_places = scratch(trial, (size_t)MAX_DECODE_ROWS * shape[3] * shape[4], sizeof(uint64_t));

    trial_run(trial, call_cached_trip, &cached);
    harness_expect_same(trial->harness, "cached output", through_cache, in_place,
                        (size_t)trial->rows * op.heads * op.head_width);
    const bool only_decodes = trial->gpu && trial->divisions[0] == 1 && trial->sequences == 1;
    if (only_decodes && !(0 < counts->misses && counts->misses < counts->blocks))
        harness_fail(trial->harness, "%llu of %llu blocks missed", counts->misses, counts->blocks);
}

const struct scenario attention_scenarios[] = {
    {"prepare_heads/24x256",
     run_prepare_heads,
     {24, 2, 256, 32, false, HEAD_NORM_EACH},
     3,
     .rounds = true,
     .timed = true},
    {"prepare_heads/interleaved",
     run_prepare_heads,
     {9, 3, 64, 32, true, HEAD_NORM_NONE},
     .shared = true,
     .rounds = true},
    {"prepare_heads/whole-norm", run_prepare_heads, {3, 3, 256, 128, false, HEAD_NORM_WHOLE}, 7, .rounds = true},
    {"prepare_heads/far", run_prepare_heads, {2, 1, 5, 2, false, HEAD_NORM_EACH}, 250000, .rounds = true},
    {"prepare_heads/q8_0",
     run_prepare_heads,
     {4, 2, 256, 32, false, HEAD_NORM_EACH},
     120,
     .format = KV_Q8_0,
     .rounds = true},
    {"prepare_heads/q4_0",
     run_prepare_heads,
     {3, 3, 80, 20, true, HEAD_NORM_EACH},
     120,
     .format = KV_Q4_0,
     .rounds = true},
    {"prepare_heads/512", run_prepare_heads, {2, 1, 512, 256, false, HEAD_NORM_EACH}, 7, .rounds = true},
    {"prepare_heads/clipped", run_prepare_heads, {5, 3, 128, 0, false, HEAD_NORM_CLIP}, 3, .rounds = true},
    {"select/4x128", run_select, {4, 128, 512, 4}, .only_timed = true, .by_context = true},
    {"select/past-budget", run_select, {4, 128, 16, 4}, 61, .shared = true, .rounds = true},
    {"select/long", run_select, {4, 128, 100, 4}, 1400, .rounds = true},
    {"select/far", run_select, {1, 16, 512, 1}, 9000, .chunk_rows = 9, .rounds = true},
    {"select/beyond-registers", run_select, {1, 16, 512, 1}, 34000, .chunk_rows = 9, .rounds = true},
    {"select/odd", run_select, {3, 20, 5, 3}, 10, .chunk_rows = SELECT_ROWS + 30, .rounds = true},
    {"select/page-edge", run_select, {4, 128, 30, 3}, 251, .shared = true, .rounds = true},
    {"attend/24x256-sparse", run_attend, {24, 2, 256, 512, 4}, .only_timed = true, .by_context = true},
    {"attend/16x256", run_attend, {16, 2, 256}, .only_timed = true, .by_context = true},
    {"attend/16x256-q8_0", run_attend, {16, 2, 256}, .format = KV_Q8_0, .only_timed = true, .by_context = true},
    {"attend/16x256-q4_0", run_attend, {16, 2, 256}, .format = KV_Q4_0, .only_timed = true, .by_context = true},
    {"attend/past-budget", run_attend, {24, 2, 256, 9, 4}, 33, .rounds = true},
    {"attend/128", run_attend, {4, 2, 128}, .chunk_rows = 70, .rounds = true},
    {"attend/large-group", run_attend, {18, 1, 128, 13, 3}, 200, .rounds = true},
    {"attend/64-sparse", run_attend, {3, 3, 64, 5, 8}, 500, .rounds = true},
    {"attend/long", run_attend, {3, 1, 64}, 2040, .rounds = true},
    {"attend/256-divided", run_attend, {2, 1, 256}, 4075, .rounds = true},
    {"attend/divided-or-not", run_attend, {12, 1, 64}, 4080, .rounds = true},
    {"attend/divided-then-sparse", run_attend, {2, 1, 128, 1030, 4}, 4100, .rounds = true},
    {"attend/odd", run_attend, {6, 2, 21, 12, 3}, 30, .shared = true, .rounds = true},
    {"attend/page-edge", run_attend, {4, 1, 128, 70, 3}, 251, .shared = true, .rounds = true},
    {"attend/q8_0", run_attend, {4, 2, 256}, 250, .format = KV_Q8_0, .shared = true, .rounds = true},
    {"attend/q8_0-sparse", run_attend, {3, 1, 64, 20, 3}, 125, .format = KV_Q8_0, .rounds = true},
    {"attend/q8_0-odd", run_attend, {2, 2, 45}, 120, .format = KV_Q8_0, .rounds = true},
    {"attend/q4_0", run_attend, {6, 3, 128}, 120, .format = KV_Q4_0, .rounds = true},
    {"attend/q4_0-sparse", run_attend, {12, 1, 256, 9, 4}, 125, .format = KV_Q4_0, .shared = true, .rounds = true},
    {"attend/q4_0-odd", run_attend, {4, 2, 21, 12, 3}, 30, .format = KV_Q4_0, .rounds = true},
    {"attend/gated", run_attend_gated, {3, 1, 128, 256}, 70, .rounds = true},
    {"attend/gated-odd", run_attend_gated, {4, 2, 21, 21}, 30, .rounds = true},
    {"attend/16x512", run_attend, {16, 2, 512}, .only_timed = true, .by_context = true},
    {"attend/512", run_attend, {3, 1, 512}, 100, .rounds = true},
    {"attend/512-divided", run_attend, {1, 1, 512}, 2040, .chunk_rows = 12, .rounds = true},
    {"attend/512-q8_0", run_attend, {2, 2, 512}, 30, .format = KV_Q8_0, .chunk_rows = 12, .rounds = true},
    {"attend/24x128-biased",
     run_attend_near,
     {24, 8, 128, 1024, 1024, SINKS_BY_ROW},
     .only_timed = true,
     .by_context = true},
    {"attend/window", run_attend_near, {8, 2, 64, 128, 0, SINKS_FIXED}, 630, .shared = true, .rounds = true},
    {"attend/window-far", run_attend_near, {2, 1, 256, 150}, 4090, .format = KV_Q8_0, .rounds = true},
    {"attend/window-biased", run_attend_near, {6, 2, 128, 40, 40, SINKS_BY_ROW}, 20, .rounds = true},
    {"attend/window-odd", run_attend_near, {3, 1, 21, 7, 5, SINKS_BY_ROW}, 120, .rounds = true},
    {"attend/biased-divided", run_attend_near, {1, 1, 128, 0, 70, SINKS_FIXED}, 4080, .rounds = true},
    {"attend/cached", run_cached_attend, {4, 2, 256, 20, 4, 3}, 370, .shared = true, .rounds = true},
    {"attend/cached-overflowing", run_cached_attend, {2, 1, 64, 40, 8, 1}, 500, .rounds = true},
    {"attend/cached-q8_0", run_cached_attend, {4, 2, 128, 30, 4, 2}, 370, .format = KV_Q8_0, .rounds = true},
    {"attend/cached-q4_0", run_cached_attend, {3, 1, 64, 30, 3, 2}, 370, .format = KV_Q4_0, .rounds = true},
    {"attend/cached-odd", run_cached_attend, {2, 2, 21, 30, 3, 2}, 370, .rounds = true},
    {0},
};
