/* Launches attention and its indexer. */
#include "base/numbers.h"
#include "device/cuda/launch.h"
#include "device/cuda/layer_kernels.h"

/* A row with at most this many keys attends to all of them, and no row attends to more. */
static int64_t selection_keys(const struct selection *selection)
{
    return selection->blocks ? ((int64_t)selection->budget + 1) * selection->block_tokens - 1 : INT32_MAX;
}

/* How many of a chunk's first rows attend to everything. */
static int dense_rows(const struct step *step, const struct selection *selection)
{
    return (int)MIN(MAX(selection_keys(selection) - step->chunk.position, 0), step->rows);
}

/* Kernels stride over the blocks, so `full_blocks` only has to be an upper bound. */
static void score_and_choose(struct gpu *gpu, const struct select_args *args, int full_blocks)
{
    const struct select_op *op = &args->op;
    const size_t row_bytes = (size_t)score_query_bytes(op->heads);
    struct launch score = {
        .kernel = "score_blocks_plain", .blocks = {1, args->rows}, .threads = threads_for(full_blocks, SCORE_THREADS)};
    if (!args->step.exact && op->head_width == SCORE_WIDTH && SCORE_ROWS * row_bytes <= gpu_limits(gpu)->shared_bytes)
        score = (struct launch){.kernel = "score_blocks",
                                .blocks = {1, DIVIDE_UP(args->rows, SCORE_ROWS) * segment_blocks(&args->step)},
                                .threads = SCORE_THREADS,
                                .shared_bytes = (size_t)MIN(args->rows, SCORE_ROWS) * row_bytes};
    const int to_fill_gpu = DIVIDE_UP(4 * gpu_limits(gpu)->multiprocessors, score.blocks[1]);
    score.blocks[0] = MIN(DIVIDE_UP(full_blocks, SCORE_THREADS), to_fill_gpu);
    gpu_launch(gpu, score, args);

    const struct launch choose = {.kernel = "choose_blocks",
                                  .blocks = {args->rows},
                                  .threads = threads_for(DIVIDE_UP(full_blocks, 4), MAX_BLOCK_THREADS)};
    gpu_launch(gpu, choose, args);
}

void cuda_select(struct device *device, const struct step *step, const struct select_op *op)
{
    struct gpu *gpu = gpu_of(device);
    const int block_tokens = op->selection.block_tokens;
    struct select_args args = {*op, *step, 0, step->rows};
    const struct launch pool = {.kernel = "pool_block_keys",
                                .blocks = {DIVIDE_UP(step->rows, block_tokens), segment_blocks(step)},
                                .threads = WARP_LANES};
    gpu_launch(gpu, pool, &args);

    if (!op->selection.blocks || op->max_blocks <= op->selection.budget)
        return;
    if (step->kind == STEP_DECODE) {
        score_and_choose(gpu, &args, op->max_blocks);
        return;
    }
    for (args.first_row = dense_rows(step, &op->selection); args.first_row < step->rows; args.first_row += args.rows) {
        args.rows = MIN(step->rows - args.first_row, SELECT_ROWS);
        score_and_choose(gpu, &args, (step->chunk.position + args.first_row + args.rows) / block_tokens);
    }
}

static const struct attend_kernels {
    int head_width;
    const char *decode, *dense, *sparse;
    bool biased; /* A distance bias takes registers, so it has kernels of its own. */
} tensor_core_kernels[] = {
    {64, "attend_decode_64", "attend_dense_64", "attend_sparse_64", false},
    {128, "attend_decode_128", "attend_dense_128", "attend_sparse_128", false},
    {256, "attend_decode_256", "attend_dense_256", "attend_sparse_256", false},
    {512, "attend_decode_512", "attend_dense_512", NULL, false},
    {128, "attend_decode_biased_128", "attend_dense_biased_128", NULL, true},
};

static bool is_wide(const struct attend_op *op)
{
    return op->head_width > MAX_HEAD_WIDTH;
}

static const struct attend_kernels *find_tensor_core_kernels(const struct attend_op *op)
{
    for (size_t i = 0; i < COUNT_OF(tensor_core_kernels); i++) {
        const struct attend_kernels *kernels = &tensor_core_kernels[i];
        if (kernels->head_width == op->head_width && kernels->biased == (op->bias.extent > 0) &&
            (kernels->sparse || !op->selection.blocks))
            return kernels;
    }
    return NULL;
}

static int keys_of_tile(const struct attend_op *op)
{
    return is_wide(op) ? ATTEND_WIDE_TILE_KEYS : ATTEND_TILE_KEYS;
}

/* Two buffers, each with a tile of keys and one of values. */
static size_t tile_buffer_bytes(const struct attend_op *op, int tile_keys)
{
    return 4 * sizeof(uint16_t) * (size_t)tile_keys * (size_t)op->head_width;
}

/* The warps that one row's queries of a KV head fill. */
static int warps_of_group(const struct attend_op *op)
{
    return DIVIDE_UP(op->heads / op->kv_heads, ATTEND_QUERIES);
}

static void attend_decode(struct gpu *gpu, const char *kernel, const struct attend_args *args)
{
    const struct attend_op *op = &args->op;
    const int64_t row_keys = op->window.tokens ? op->window.tokens : selection_keys(&op->selection);
    const int most_keys = (int)MIN(row_keys, (int64_t)ATTEND_PARTS * ATTEND_TILE_KEYS);
    const struct launch parts = {
        .kernel = kernel,
        .blocks = {args->rows * warps_of_group(op), op->kv_heads, DIVIDE_UP(most_keys, ATTEND_TILE_KEYS)},
        .threads = ATTEND_DECODE_THREADS,
        .shared_bytes = tile_buffer_bytes(op, keys_of_tile(op))};
    gpu_launch(gpu, parts, args);
    const struct launch merge = {.kernel = "merge_attention_parts",
                                 .blocks = {span_count(op->heads * op->head_width), args->rows},
                                 .threads = SPAN_VALUES};
    gpu_launch(gpu, merge, args);
}

/* What a block's start and end, and the joining of its part, take in the time of tiles. */
#define PART_OVERHEAD_TILES 8

static int query_blocks(const struct attend_op *op, int rows)
{
    const int sharers = is_wide(op) ? ATTEND_WIDE_SHARERS : 1;
    return DIVIDE_UP(rows * (op->heads / op->kv_heads), ATTEND_DENSE_WARPS / sharers * ATTEND_QUERIES);
}

/* A multiprocessor runs one block at a time. */
static int64_t count_waves(const struct gpu *gpu, const struct attend_args *args)
{
    const int blocks = args->op.kv_heads * query_blocks(&args->op, args->rows) * args->parts;
    return DIVIDE_UP(blocks, gpu_limits(gpu)->multiprocessors);
}

/* A short chunk at a long context fills the card only with a block for each part. Then a launch takes as many rows as
 * the scratch has room for. */
static struct attend_args choose_dense_launch(const struct gpu *gpu, const struct attend_args *whole)
{
    const int keys = whole->step.chunk.position + whole->rows;
    struct attend_args divided = *whole;
    divided.parts = DIVIDE_UP(keys, ATTEND_DENSE_PART_KEYS);
    divided.rows = MIN(whole->rows,
                       attend_step_parts(STEP_PREFILL, whole->step.rows, !whole->op.selection.blocks) / divided.parts);
    if (!divided.rows || whole->op.window.tokens)
        return *whole;
    const int launches = DIVIDE_UP(whole->rows, divided.rows);
    divided.rows = DIVIDE_UP(whole->rows, launches);
    const int64_t divided_tiles =
        launches * count_waves(gpu, &divided) * (ATTEND_DENSE_PART_KEYS / ATTEND_TILE_KEYS + PART_OVERHEAD_TILES);
    return divided_tiles < count_waves(gpu, whole) * (keys / ATTEND_TILE_KEYS) ? divided : *whole;
}

static void attend_dense(struct gpu *gpu, const char *kernel, const struct attend_args *whole)
{
    const struct attend_op *op = &whole->op;
    for (struct attend_args args = choose_dense_launch(gpu, whole); args.first_row < whole->rows;
         args.first_row += args.rows) {
        args.rows = MIN(args.rows, whole->rows - args.first_row);
        const struct launch launch = {.kernel = kernel,
                                      .blocks = {op->kv_heads, query_blocks(op, args.rows), args.parts},
                                      .threads = ATTEND_DENSE_THREADS,
                                      .shared_bytes = tile_buffer_bytes(op, keys_of_tile(op))};
        gpu_launch(gpu, launch, &args);
        if (args.parts > 1)
            gpu_launch(gpu, (struct launch){"join_attention_parts", {op->heads, args.rows}, .threads = op->head_width},
                       &args);
    }
}

static void attend_sparse(struct gpu *gpu, const char *kernel, const struct attend_args *args)
{
    const struct attend_op *op = &args->op;
    const struct launch launch = {.kernel = kernel,
                                  .blocks = {args->rows * warps_of_group(op), op->kv_heads},
                                  .threads = WARP_LANES,
                                  .shared_bytes = tile_buffer_bytes(op, ATTEND_SPARSE_TILE_KEYS)};
    gpu_launch(gpu, launch, args);
}

static void attend(struct gpu *gpu, const struct step *step, const struct attend_op *op)
{
    const struct attend_args all_rows = {*op, *step, 0, step->rows, ATTEND_PARTS};
    const struct attend_kernels *kernels = step->exact ? NULL : find_tensor_core_kernels(op);
    if (kernels && step->kind == STEP_DECODE) {
        attend_decode(gpu, kernels->decode, &all_rows);
        return;
    }
    if (kernels) {
        const int dense = dense_rows(step, &op->selection);
        if (dense > 0)
            attend_dense(gpu, kernels->dense, &(struct attend_args){*op, *step, 0, dense, 1});
        if (dense < step->rows)
            attend_sparse(gpu, kernels->sparse, &(struct attend_args){*op, *step, dense, step->rows - dense, 1});
    } else {
        gpu_launch(gpu, (struct launch){"attend_plain", {op->heads, step->rows}, .threads = WARP_LANES}, &all_rows);
    }
    const struct gate_heads_op finish = attention_finish(op);
    if (op->gates || op->spans)
        cuda_gate_heads(gpu_device(gpu), step, &finish);
}

static void attend_through_cache(struct gpu *gpu, const struct step *step, const struct attend_op *op)
{
    const struct attend_args args = {*op, *step, 0, step->rows, 1};
    struct step cached = *step;
    if (step->kind == STEP_DECODE) {
        const struct launch blocks = {.kernel = "cache_blocks",
                                      .blocks = {DIVIDE_UP(op->selection.budget, INDEPENDENT_WARPS), step->rows},
                                      .threads = INDEPENDENT_THREADS};
        gpu_launch(gpu, blocks, &args);
    } else {
        gpu_launch(gpu, (struct launch){.kernel = "stage_pages", .blocks = {STAGE_BLOCKS}, .threads = STAGE_THREADS},
                   &args);
        cached.pages.tables[op->group] = step->pages.staged;
        cached.chunk.sequence = 0;
    }
    attend(gpu, &cached, op);
}

void cuda_attend(struct device *device, const struct step *step, const struct attend_op *op)
{
    if (step->pages.block_cache && op->selection.blocks)
        attend_through_cache(gpu_of(device), step, op);
    else
        attend(gpu_of(device), step, op);
}
