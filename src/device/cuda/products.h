/* The arguments of the kernels that multiply matrices, and the sizes on which they and the host agree.
 *
 * There are three families. Decode kernels copy a tile of whole weight rows to shared memory and are bound by
 * bandwidth. Chunk kernels use the tensor cores. The plain kernel takes whatever is left, in the f32 order. */
#pragma once

#include "base/numbers.h"
#include "device/cuda/expert_jobs.h"

/* A team is the lanes that share one span of one weight row, a group for each. Floats take twice as many, so that the
 * lanes can hold several inputs. */
#define TEAM_LANES SPAN_GROUPS
#define FLOAT_TEAM_LANES (2 * TEAM_LANES)
#define DECODE_MAX_THREADS 512
#define DECODE_ROWS_AT_ONCE 4 /* at most, share one unpacking of the weights */
#define COPY_BYTES 16

/* Only the plain kernel reads float rows that are not aligned vectors of this length. */
#define VECTOR_VALUES 8

/* How a decode kernel cuts a matrix. A block takes `rows` of it. Each span has `sweep` teams, which go down the
 * tile that many rows at a time, so that a team keeps the same activations in its registers. */
struct tiling {
    int rows, sweep;

    /* The tile's shared memory, in this order and in multiples of COPY_BYTES. The values are, for each input and span,
     * that span's value in every row and then its scale. */
    int weight_bytes, value_bytes, codebook_bytes;
};

struct decode_multiply {
    struct multiply_op op;
    struct tiling tilings[MAX_PRODUCTS];
    int block_ends[MAX_PRODUCTS]; /* blocks are given to the products in order */
    int inputs;

    /* With a gate, every block makes the one input for itself, in shared memory after its tile. */
    const float *gate, *up;
    float gate_scale;
    struct glu glu;
};

#define BATCH_INPUTS TASK_PICKS
#define CHUNK_THREADS 256
#define CHUNK_TILE_ROWS 128
#define CHUNK_BLOCKS 2 /* on a multiprocessor */
#define PLAIN_TILE_ROWS 16
#define PLAIN_THREADS (PLAIN_TILE_ROWS * SPAN_GROUPS)

#define MIX_STREAMS 4 /* at most */
#define MIX_COLUMNS (CHUNK_TILE_ROWS / MIX_STREAMS)

/* A chunk kernel's results leave through shared memory. */
#define CHUNK_TOTALS_BYTES (BATCH_INPUTS * (CHUNK_TILE_ROWS + 5) * sizeof(float))

/* The tensor cores' tile of results, of which a lane holds four. */
#define MMA_ROWS 16
#define MMA_COLUMNS 8

/* A float chunk kernel has half the warps, each with twice the rows, and takes this many columns at a time. It holds
 * two slices of the inputs in f16, and its totals. */
#define FLOAT_CHUNK_THREADS (CHUNK_THREADS / 2)
#define SLICE_VALUES 64
#define FLOAT_CHUNK_SHARED_BYTES \
    (BATCH_INPUTS * (2 * sizeof(uint16_t) * SLICE_VALUES + sizeof(float) * CHUNK_TILE_ROWS))

/* All that the inner loop of a quantised chunk kernel needs to know of a type: its enum quant_scaling, without or
 * with minima. Each kind has a kernel of its own, so that the needs of one do not cost the others their registers. */
#define SCALING_OF(type_scaling, has_minima) ((enum scaling)(2 * (type_scaling) + (has_minima)))
enum scaling {
    FLOAT_SCALES = 2 * SCALE_PER_GROUP,
    FLOAT_SCALES_MINIMA,
    GROUP_SUB_SCALES = 2 * SUB_SCALE_PER_GROUP,
    GROUP_SUB_MINIMA,
    HALF_SUB_SCALES = 2 * SUB_SCALE_PER_HALF,
    HALF_SUB_MINIMA,
    HALF_FLOAT_SCALES = 2 * SCALE_PER_HALF
};

/* The shared memory of a quantised chunk kernel: the address and a span of each row of the tile, a span of each input,
 * the tables that float scales need, and the codebook. Pitches are odd multiples of COPY_BYTES, so that rows lie in
 * different banks. */
struct chunk_layout {
    int span_bytes; /* of a row, as stored */
    int row_pitch;
    int codebook_bytes;
};
#define UNPACKED_PITCH (SPAN_VALUES / 2 + COPY_BYTES)
#define WIDE_UNPACKED_PITCH (UNPACKED_PITCH + 2 * COPY_BYTES) /* with two floats for each group */
#define INPUT_PITCH ((int)sizeof(struct q8_span) + COPY_BYTES)
#define INPUT_TABLE_BYTES (SPAN_GROUPS * (int)sizeof(float)) /* for each input */

/* It holds two parts of the batch at a time. Halves are faster, unless they leave no room for a second block. */
#define HALF_BATCH (BATCH_INPUTS / 2)
#define QUARTER_BATCH (BATCH_INPUTS / 4)

/* Dense matrices of one type, or one part of many experts, times batches of up to BATCH_INPUTS entries. The matrices
 * count as one, stacked in order. A block takes tile blockIdx.y / splits of batch blockIdx.z * gridDim.x + blockIdx.x.
 *
 * An entry stands for the pick picks[entry], or for itself without `picks`. The gate and up parts read the pick's input
 * row and write the entry's output row, the up part as glu(what the gate left there, product). The down part reads
 * the entry's row and writes the pick's. A dense matrix counts as a gate with `used` 1. */
struct batched_product {
    struct multiply_op op;
    int rows; /* of the whole stack */
    int batches;
    const struct expert_task *tasks; /* a batch for each; or else */
    const struct expert_jobs *jobs;  /* a batch for each pick, with the weights at slot_offset; or else */
    int dense_rows, batch_inputs;    /* so many rows, cut into batches of so many */
    size_t slot_offset;
    const int32_t *picks;
    enum expert_part part;
    int used;
    struct glu glu;
    struct expert_terms terms[EXPERT_PARTS];
    const int32_t *chosen; /* with jobs: the expert of each pick */

    /* For tasks in a chunk kernel: half of each tile is of the gate, and half the same rows of the up part. */
    bool with_up;

    /* For one dense matrix in a chunk kernel, if it has streams: a tile is the same MIX_COLUMNS rows of each stream,
     * which are its gates, and only this operation's output is stored. */
    struct mix_op mix;

    /* For floats in a chunk kernel: a result is the sum, in order, of the products with stretches of so many columns.
     */
    int stretch;

    /* Above 1, for dense floats: each stretch of a tile has a block, which leaves its totals for add_partials. */
    int splits;
    float *partials; /* [splits][dense_rows][rows] */

    struct chunk_layout layout;
};

#define PARTIALS_THREADS 128
#define QUANTIZE_THREADS 128

/* Fills the spans of rows [first, first + count) from their values, with a warp for each span. */
struct quantize_rows {
    struct activations rows;
    int first, count;
};
