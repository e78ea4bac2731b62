/* Attention, a tile of keys at a time under a running softmax, so that no buffer grows with the context.
 *
 * A decode step's rows, and a chunk's sparse ones, each go through their own keys, with all the heads that share them.
 * A chunk's dense rows go through the keys together, with a query in each lane. All three cut a row's keys into the
 * same parts and add in the same order, so a row has the same bits in any step. */
#include "device/cpu/ops/ops.h"

#define TILE_KEYS TILE_COLUMNS
#define MIN_PART_KEYS 128

/* A chunk this short would leave most lanes and threads idle, so it takes the way of a decode step. */
#define SHORT_CHUNK_ROWS 8
static_assert(SHORT_CHUNK_ROWS <= ATTEND_FEW_ROWS, "attend_op.parts has room for no more");

/* The positions that one row attends to: its chosen blocks, then everything from `tail` on. A window hides the keys
 * before `first`, which keep their numbers, so that rows that share a tile agree on its bounds. */
struct key_list {
    struct row_place place; /* the row's */
    const int32_t *blocks;
    int block_tokens;
    int listed; /* keys in the blocks */
    int tail;
    int first, count;
};

/* What follows a part's weighted sums of values. */
enum { PART_MAXIMUM, PART_TOTAL, PART_EXTRA = 4 };

struct attend_plan {
    const struct attend_op *op;
    int group;           /* heads that share a key */
    int padded;          /* the head width in tiles */
    int first_row, rows; /* those of a chunk that are worked on together */
    int parts;           /* the most that a row of a decode step has */
};

/* The running softmax of one head. */
struct head_softmax {
    float *sums;
    float maximum, total;
};

/* Of the heads of one row that share a key. */
struct group_softmax {
    float *sums;            /* [group][padded] */
    float *maxima, *totals; /* [group] */
};

static struct key_list list_keys(const struct step *step, const struct attend_plan *plan, int row)
{
    const struct selection *selection = &plan->op->selection;
    const struct row_place place = place_of_row(step, row);
    const int end = place.position + 1;
    if (attends_to_all(selection, place.position))
        return (struct key_list){place, .first = window_start(&plan->op->window, place.position), .count = end};
    const int listed = selection->budget * selection->block_tokens, tail = end - end % selection->block_tokens;
    const int32_t *blocks = selection->blocks + (size_t)row * selection->budget;
    return (struct key_list){place, blocks, selection->block_tokens, listed, tail, .count = listed + end - tail};
}

static int key_position(const struct key_list *list, int key)
{
    if (!list->blocks || key >= list->listed)
        return list->tail + key - list->listed;
    return list->blocks[key / list->block_tokens] * list->block_tokens + key % list->block_tokens;
}

/* It depends on the row alone, so that the row's bits do not depend on its step or on the threads. */
static int part_keys(const struct attend_plan *plan, const struct key_list *list)
{
    const int window = plan->op->window.tokens; /* It may begin and end within a part. */
    const int keys = window ? DIVIDE_UP(window, ATTEND_PARTS - 1) : DIVIDE_UP(list->count, ATTEND_PARTS);
    return MAX(MIN_PART_KEYS, ROUND_UP(keys, TILE_KEYS));
}

static int part_count(const struct attend_plan *plan, const struct key_list *list)
{
    return DIVIDE_UP(list->count, part_keys(plan, list)) - list->first / part_keys(plan, list);
}

/* Keys [first, end) of a list. The first is that of a tile. */
struct key_range {
    int first, end;
};

static struct key_range find_part(const struct attend_plan *plan, const struct key_list *list, int part)
{
    const int keys = part_keys(plan, list), start = (list->first / keys + part) * keys;
    return (struct key_range){MAX(start, list->first - list->first % TILE_KEYS), MIN(start + keys, list->count)};
}

static float *part_of(const struct attend_op *op, int row, int head, int part)
{
    return op->parts + (((size_t)row * op->heads + head) * ATTEND_PARTS + part) * (op->head_width + PART_EXTRA);
}

static void load_tile(const struct cpu_job *job, float *tile, size_t cache, const struct key_list *list, int kv_head,
                      int first, int count)
{
    const struct attend_plan *plan = job->op;
    const struct attend_op *op = plan->op;
    const enum kv_format format = job->step->pages.format;
    struct row_place place = list->place;
    for (int i = 0; i < count; i++, tile += plan->padded) {
        place.position = key_position(list, first + i);
        uint8_t *page = kv_page_of(job->step, op->group, &op->window, place);
        cpu_load_head(job->cpu, format, tile,
                      stored_head(page + cache, format, place.position, kv_head, op->head_width), op->head_width);
    }
}

/* Applies the window and the bias to one query's scores for a tile of keys, whose first lies `distance` positions back.
 * A query is numbered row * heads + head. */
static void adjust_by_distance(const struct cpu_job *job, float *scores, int stride, size_t query, int distance)
{
    const struct attend_op *op = ((const struct attend_plan *)job->op)->op;
    const struct distance_bias *bias = &op->bias;
    for (int key = 0; op->window.tokens && key < TILE_KEYS && distance - key >= op->window.tokens; key++)
        scores[key * stride] = -INFINITY;
    for (int key = MAX(distance + 1 - bias->extent, 0); key < TILE_KEYS && key <= distance; key++)
        scores[key * stride] += job->cpu->loops->dot(bias->queries + query * bias->width,
                                                     bias->table + (size_t)(distance - key) * bias->width, bias->width);
}

/* What a query's sums are multiplied by in the end. */
static float final_factor(const struct attend_op *op, size_t query, float maximum, float total)
{
    if (op->sinks)
        total += exponential(op->sinks[query / op->heads * op->sink_stride + query % op->heads] - maximum);
    return 1.0F / total;
}

/* Turns a head's scores for `count` keys into weights, and fades what it has summed if they raise its maximum. */
static void weigh_scores(const struct cpu_job *job, const struct group_softmax *softmax, int head, float *scores,
                         int count)
{
    const struct attend_plan *plan = job->op;
    float maximum = softmax->maxima[head];
    for (int i = 0; i < count; i++)
        maximum = MAX(scores[i], maximum);
    for (int i = count; i < TILE_KEYS; i++)
        scores[i] = -INFINITY;
    if (maximum > softmax->maxima[head]) {
        const float fade = softmax_weight(softmax->maxima[head], maximum);
        float *sums = softmax->sums + head * plan->padded;
        job->cpu->loops->scale(sums, fade, sums, NULL, plan->padded);
        softmax->totals[head] *= fade;
        softmax->maxima[head] = maximum;
    }
    softmax->totals[head] += job->cpu->loops->row_weights(scores, maximum);
}

static size_t group_scratch_values(const struct attend_plan *plan)
{
    return (size_t)TILE_KEYS * plan->padded + (size_t)plan->group * (2 * plan->padded + TILE_KEYS + 2);
}

/* Runs one row's heads of one group over some keys of its list. The result lies in the scratch memory. */
static struct group_softmax attend_group(const struct cpu_job *job, const struct key_list *list, int row, int kv_head,
                                         struct key_range keys, float *scratch)
{
    const struct attend_plan *plan = job->op;
    const struct attend_op *op = plan->op;
    const struct cpu_loops *loops = job->cpu->loops;
    const int group = plan->group, padded = plan->padded;
    const size_t first_query = (size_t)row * op->heads + kv_head * group;
    float *tile = scratch, *queries = tile + TILE_KEYS * padded, *sums = queries + group * padded;
    float *scores = sums + group * padded, *maxima = scores + group * TILE_KEYS;
    const struct group_softmax softmax = {sums, maxima, maxima + group};
    memset(scratch, 0, group_scratch_values(plan) * sizeof *scratch);
    for (int head = 0; head < group; head++) {
        const float *query = op->queries + (first_query + head) * op->head_width;
        loops->scale(queries + head * padded, op->scale, query, NULL, op->head_width);
        maxima[head] = NO_MAXIMUM;
    }

    for (int first = keys.first; first < keys.end; first += TILE_KEYS) {
        const int count = MIN(TILE_KEYS, keys.end - first);
        load_tile(job, tile, op->keys, list, kv_head, first, count);
        for (int head = 0; head < group; head++) {
            loops->tile_dots(scores + head * TILE_KEYS, queries + head * padded, tile, padded);
            adjust_by_distance(job, scores + head * TILE_KEYS, 1, first_query + head, list->place.position - first);
            weigh_scores(job, &softmax, head, scores + head * TILE_KEYS, count);
        }
        load_tile(job, tile, op->values, list, kv_head, first, count);
        loops->tile_product(&(struct tile_product){.sums = sums,
                                                   .left = scores,
                                                   .right = tile,
                                                   .row_stride = TILE_KEYS,
                                                   .depth_stride = 1,
                                                   .rows = group,
                                                   .depth = count,
                                                   .columns = padded});
    }
    return softmax;
}

/* An item is one part of the keys of one group of one row. The rows of a part run one after another, on cached keys. */
static void attend_part(const struct cpu_job *job, int item, float *scratch)
{
    const struct attend_plan *plan = job->op;
    const struct attend_op *op = plan->op;
    const int rows = job->step->rows, row = item % rows, kv_head = item / rows % op->kv_heads;
    const int part = item / rows / op->kv_heads;
    const struct key_list list = list_keys(job->step, plan, row);
    if (part >= part_count(plan, &list))
        return;
    const struct group_softmax softmax = attend_group(job, &list, row, kv_head, find_part(plan, &list, part), scratch);
    for (int head = 0; head < plan->group; head++) {
        float *saved = part_of(op, row, kv_head * plan->group + head, part);
        memcpy(saved, softmax.sums + head * plan->padded, op->head_width * sizeof *saved);
        saved[op->head_width + PART_MAXIMUM] = softmax.maxima[head];
        saved[op->head_width + PART_TOTAL] = softmax.totals[head];
    }
}

static void join_part(const struct cpu_job *job, struct head_softmax *whole, struct head_softmax part)
{
    const struct attend_plan *plan = job->op;
    const int width = plan->op->head_width;
    const float maximum = MAX(part.maximum, whole->maximum);
    const float fade = softmax_weight(whole->maximum, maximum), weight = softmax_weight(part.maximum, maximum);
    job->cpu->loops->scale(whole->sums, fade, whole->sums, NULL, width);
    job->cpu->loops->add_scaled(whole->sums, weight, part.sums, width);
    whole->total = whole->total * fade + weight * part.total;
    whole->maximum = maximum;
}

/* An item is one head of one row. */
static void join_parts(const struct cpu_job *job, int item, float *scratch)
{
    (void)scratch;
    const struct attend_plan *plan = job->op;
    const struct attend_op *op = plan->op;
    const int row = item / op->heads, head = item % op->heads, width = op->head_width;
    const struct key_list list = list_keys(job->step, plan, row);
    struct head_softmax whole = {op->output + (size_t)item * width, .maximum = NO_MAXIMUM};
    memset(whole.sums, 0, width * sizeof *whole.sums);
    for (int part = 0; part < part_count(plan, &list); part++) {
        float *saved = part_of(op, row, head, part);
        join_part(job, &whole, (struct head_softmax){saved, saved[width + PART_MAXIMUM], saved[width + PART_TOTAL]});
    }
    job->cpu->loops->scale(whole.sums, final_factor(op, item, whole.maximum, whole.total), whole.sums, NULL, width);
}

static void attend_decode(struct device *device, const struct step *step, struct attend_plan *plan)
{
    const struct attend_op *op = plan->op;
    int keys = 0;
    for (int row = 0; row < step->rows; row++) {
        const struct key_list list = list_keys(step, plan, row);
        plan->parts = MAX(plan->parts, part_count(plan, &list));
        keys = MAX(keys, MIN(list.count, part_keys(plan, &list)));
    }
    const int items = step->rows * op->kv_heads * plan->parts;
    cpu_parallel(
        device, step, plan,
        (struct work){attend_part, items, (size_t)keys * plan->group * op->head_width, group_scratch_values(plan)});
    cpu_parallel(device, step, plan,
                 (struct work){join_parts, step->rows * op->heads, (size_t)plan->parts * op->head_width, 0});
}

static size_t sparse_scratch_values(const struct attend_plan *plan)
{
    return group_scratch_values(plan) + (size_t)2 * plan->group;
}

/* An item is one group of one row. */
static void attend_sparse_row(const struct cpu_job *job, int item, float *scratch)
{
    const struct attend_plan *plan = job->op;
    const struct attend_op *op = plan->op;
    const int row = plan->first_row + item / op->kv_heads, kv_head = item % op->kv_heads, width = op->head_width;
    const struct key_list list = list_keys(job->step, plan, row);
    const size_t first_query = (size_t)row * op->heads + kv_head * plan->group;
    float *output = op->output + first_query * width;
    float *maxima = scratch + group_scratch_values(plan), *totals = maxima + plan->group;
    memset(output, 0, sizeof *output * plan->group * width);
    for (int i = 0; i < part_count(plan, &list); i++) {
        const struct group_softmax part = attend_group(job, &list, row, kv_head, find_part(plan, &list, i), scratch);
        for (int head = 0; head < plan->group; head++) {
            struct head_softmax whole = {output + head * width, i ? maxima[head] : NO_MAXIMUM, i ? totals[head] : 0};
            join_part(job, &whole,
                      (struct head_softmax){part.sums + head * plan->padded, part.maxima[head], part.totals[head]});
            maxima[head] = whole.maximum;
            totals[head] = whole.total;
        }
    }
    for (int head = 0; head < plan->group; head++, output += width)
        job->cpu->loops->scale(output, final_factor(op, first_query + head, maxima[head], totals[head]), output, NULL,
                               width);
}

/* Up to TILE_COLUMNS queries that share their keys, counted through a group's heads and then through the rows. */
struct query_tile {
    int kv_head;
    int count;
    int positions[TILE_COLUMNS];  /* rising */
    size_t queries[TILE_COLUMNS]; /* row * heads + head */
};

static int query_tiles(const struct attend_plan *plan)
{
    return DIVIDE_UP(plan->rows * plan->group, TILE_COLUMNS);
}

/* The last rows come first: they take longest, and the threads should end together. */
static struct query_tile find_queries(const struct cpu_job *job, int item)
{
    const struct attend_plan *plan = job->op;
    const struct attend_op *op = plan->op;
    const int tiles = query_tiles(plan), first = (tiles - 1 - item % tiles) * TILE_COLUMNS;
    struct query_tile tile = {.kv_head = item / tiles, .count = MIN(TILE_COLUMNS, plan->rows * plan->group - first)};
    for (int i = 0; i < tile.count; i++) {
        const int row = plan->first_row + (first + i) / plan->group;
        const int head = tile.kv_head * plan->group + (first + i) % plan->group;
        tile.positions[i] = job->step->chunk.position + row;
        tile.queries[i] = (size_t)row * op->heads + head;
    }
    return tile;
}

/* scores: [TILE_KEYS][TILE_COLUMNS], for the keys from position `first` on. */
static void mask_future(float *scores, const struct query_tile *tile, int first)
{
    for (int key = 0; key < TILE_KEYS; key++)
        for (int i = 0; i < TILE_COLUMNS && tile->positions[MIN(i, tile->count - 1)] < first + key; i++)
            scores[key * TILE_COLUMNS + i] = -INFINITY;
}

static struct column_softmax empty_columns(float *sums, int width)
{
    struct column_softmax softmax = {.sums = sums, .width = width};
    for (int i = 0; i < TILE_COLUMNS; i++)
        softmax.maxima[i] = NO_MAXIMUM;
    memset(sums, 0, sizeof *sums * width * TILE_COLUMNS);
    return softmax;
}

static size_t tile_scratch_values(const struct attend_plan *plan)
{
    return (size_t)TILE_COLUMNS * (4 * plan->padded + TILE_KEYS);
}

/* Queries and sums are [width][TILE_COLUMNS], so neither keys nor values need transposing, and the softmax never adds
 * across lanes. */
static void attend_queries(const struct cpu_job *job, int item, float *scratch)
{
    const struct attend_plan *plan = job->op;
    const struct attend_op *op = plan->op;
    const struct cpu_loops *loops = job->cpu->loops;
    const int width = op->head_width, padded = plan->padded;
    const struct query_tile tile = find_queries(job, item);
    float *queries = scratch, *heads = queries + padded * TILE_COLUMNS, *scores = heads + TILE_KEYS * padded;
    float *sums = scores + TILE_KEYS * TILE_COLUMNS, *part_sums = sums + padded * TILE_COLUMNS;
    memset(scratch, 0, (size_t)(scores - scratch) * sizeof *scratch);
    for (int i = 0; i < tile.count; i++)
        for (int d = 0; d < width; d++)
            queries[d * TILE_COLUMNS + i] = op->scale * op->queries[tile.queries[i] * width + d];

    const struct key_list list = {{.sequence = job->step->chunk.sequence},
                                  .first = window_start(&op->window, tile.positions[0]),
                                  .count = tile.positions[tile.count - 1] + 1};
    struct column_softmax whole = empty_columns(sums, width);
    for (int index = 0; index < part_count(plan, &list); index++) {
        struct column_softmax part = empty_columns(part_sums, width);
        const struct key_range keys = find_part(plan, &list, index);
        for (int first = keys.first; first < keys.end; first += TILE_KEYS) {
            const int count = MIN(TILE_KEYS, keys.end - first);
            load_tile(job, heads, op->keys, &list, tile.kv_head, first, count);
            loops->column_dots(scores, queries, heads, padded);
            mask_future(scores, &tile, first);
            for (int i = 0; (op->window.tokens || op->bias.extent) && i < tile.count; i++)
                adjust_by_distance(job, scores + i, TILE_COLUMNS, tile.queries[i], tile.positions[i] - first);
            loops->column_weights(&part, scores);
            load_tile(job, heads, op->values, &list, tile.kv_head, first, count);
            loops->tile_product(&(struct tile_product){.sums = part.sums,
                                                       .left = heads,
                                                       .right = scores,
                                                       .row_stride = 1,
                                                       .depth_stride = padded,
                                                       .rows = width,
                                                       .depth = count,
                                                       .columns = TILE_COLUMNS});
        }
        loops->join_columns(&whole, &part);
    }
    for (int i = 0; i < tile.count; i++) {
        const float factor = final_factor(op, tile.queries[i], whole.maxima[i], whole.totals[i]);
        for (int d = 0; d < width; d++)
            op->output[tile.queries[i] * width + d] = factor * sums[d * TILE_COLUMNS + i];
    }
}

static int row_part_keys(const struct step *step, const struct attend_plan *plan, int row)
{
    const struct key_list list = list_keys(step, plan, row);
    return part_keys(plan, &list);
}

/* Only rows whose parts have one length can share a tile. */
static void attend_chunk(struct device *device, const struct step *step, struct attend_plan *plan)
{
    const struct attend_op *op = plan->op;
    const int dense_rows = cpu_dense_rows(step, &op->selection);
    const struct key_list last = list_keys(step, plan, step->rows - 1);
    const size_t key_values = (size_t)(last.count - last.first) * op->head_width;
    for (; plan->first_row < dense_rows; plan->first_row += plan->rows) {
        const int keys = row_part_keys(step, plan, plan->first_row);
        for (plan->rows = 1; plan->first_row + plan->rows < dense_rows; plan->rows++)
            if (row_part_keys(step, plan, plan->first_row + plan->rows) != keys)
                break;
        const int tiles = query_tiles(plan) * op->kv_heads;
        cpu_parallel(device, step, plan,
                     (struct work){attend_queries, tiles, TILE_COLUMNS * key_values, tile_scratch_values(plan)});
    }
    const int groups = (step->rows - dense_rows) * op->kv_heads;
    cpu_parallel(device, step, plan,
                 (struct work){attend_sparse_row, groups, plan->group * key_values, sparse_scratch_values(plan)});
}

void cpu_attend(struct device *device, const struct step *step, const struct attend_op *op)
{
    struct attend_plan plan = {
        .op = op,
        .group = op->heads / op->kv_heads,
        .padded = ROUND_UP(op->head_width, TILE_COLUMNS),
    };
    if (step->kind == STEP_DECODE || step->rows <= SHORT_CHUNK_ROWS)
        attend_decode(device, step, &plan);
    else
        attend_chunk(device, step, &plan);
    const struct gate_heads_op finish = attention_finish(op);
    if (op->gates || op->spans)
        cpu_gate_heads(device, step, &finish);
}
