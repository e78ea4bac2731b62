/* What the kernels of the operations other than products share with the code that launches them: block shapes, and
 * the arguments of those kernels that need more than their operation's struct. */
#pragma once

#include "base/numbers.h"
#include "device/operations.h"

#define WARP_LANES 32
#define MAX_BLOCK_THREADS 1024

/* Of a block whose warps each have a span or a head to themselves. */
#define INDEPENDENT_WARPS 4
#define INDEPENDENT_THREADS (INDEPENDENT_WARPS * WARP_LANES)

/* A block of whole warps with a thread for each of `items`, but no more than `limit`. */
ANY_DEVICE int threads_for(int items, int limit)
{
    return items < limit ? ROUND_UP(items, WARP_LANES) : limit;
}

/* Of a grid's axis with a block for each segment. */
ANY_DEVICE int segment_blocks(const struct step *step)
{
    return step->kind == STEP_PREFILL || step->most_segments < 1 ? 1 : step->most_segments;
}

struct gate_heads_args {
    struct gate_heads_op op;
    int head_lanes; /* a power of two; each lane holds 8 values */
};

/* Every expert may be a candidate, and the compiler loads several merits at once. Biased scores follow those. */
ANY_DEVICE size_t route_merit_bytes(const struct route_op *op)
{
    return ROUND_UP((size_t)op->expert_count, 8) * sizeof(uint64_t);
}

ANY_DEVICE size_t route_shared_bytes(const struct route_op *op)
{
    return route_merit_bytes(op) + (op->bias ? op->expert_count * sizeof(float) : 0);
}

#define COMBINE_THREADS 128
#define MAXIMUM_THREADS 128

#define CONVOLVE_CHANNELS 64 /* of a block */
#define CONVOLVE_SLOTS 8     /* the most rows that a block works on at once */
#define CONVOLVE_THREADS (CONVOLVE_CHANNELS * CONVOLVE_SLOTS)

/* The delta net's convolution of a chunk, in which a thread has four channels of a run of rows. */
#define CONVOLVE_RUN_TAPS 4
#define CONVOLVE_RUN_ROWS 8
#define CONVOLVE_RUN_THREADS 128

struct convolve_args {
    struct convolve_op op;
    struct step step;
    int block_rows; /* no fewer than the history's, so that only a channel's first block touches the history */
};

/* A thread has one channel of a run of rows, and only that of a segment's first run touches the history. */
#define SHORT_CONVOLVE_ROWS MAX_TAPS
#define SHORT_CONVOLVE_THREADS 128

struct short_convolve_args {
    struct short_convolve_op op;
    struct step step;
};

#define DELTA_THREADS 128
#define DELTA_COLUMNS 32 /* of a head's state, in one block */

/* Its chunked form gives each warp 16 columns. */
#define DELTA_TILE_THREADS (DELTA_TILE_COLUMNS / 16 * WARP_LANES)

struct delta_args {
    struct delta_op op;
    struct step step;
    uint32_t *counters; /* [segment][key head], for the kernel that also convolves */
};

struct prepare_heads_args {
    struct prepare_heads_op op;
    struct step step;
};

/* The indexer's scores on tensor cores. */
#define SCORE_WIDTH 128
#define SCORE_THREADS 128 /* and the keys that a block holds at once */
#define SCORE_ROWS 32     /* of a block */
static_assert(MAX_DECODE_ROWS <= SCORE_ROWS, "one block scores a whole segment of a decode step");

/* A row's queries in f16, padded so that neighbouring rows fall in different banks. */
ANY_DEVICE int score_query_bytes(int heads)
{
    return heads * SCORE_WIDTH * 2 + 64;
}

struct select_args {
    struct select_op op;
    struct step step;
    int first_row, rows; /* those that are scored and chosen for */
};

/* Attention on tensor cores. A query is one head of one row, and a warp works on ATTEND_QUERIES of them. */
#define ATTEND_QUERIES 16
#define ATTEND_TILE_KEYS 32
#define ATTEND_SPARSE_TILE_KEYS 16
#define ATTEND_DENSE_PART_KEYS 2048
#define ATTEND_DECODE_WARPS 4
#define ATTEND_DENSE_WARPS 8
#define ATTEND_DECODE_THREADS (ATTEND_DECODE_WARPS * WARP_LANES)
#define ATTEND_DENSE_THREADS (ATTEND_DENSE_WARPS * WARP_LANES)

/* Wider heads have shorter tiles, and in a dense chunk two warps share each query. */
#define ATTEND_WIDE_TILE_KEYS 16
#define ATTEND_WIDE_SHARERS 2

/* A few blocks keep the link busy with a chunk's pages, and leave the card to the experts' copies. */
#define STAGE_THREADS 256
#define STAGE_BLOCKS 32

struct attend_args {
    struct attend_op op;
    struct step step;
    int first_row, rows; /* those of this launch */
    int parts;           /* the most of a row that blocks of their own take */
};
