/* The kernels of a decode step's hyper-connection.
 *
 * The first multiplies a slice of one stream by a tile of the down matrix. The norm is a factor for each stream, so it
 * leaves partial sums, and the second applies the norm to those, activates, and mixes a few columns of all streams.
 *
 * Each block of the second reads all the partial sums. For more than a few inputs that costs more than a third kernel
 * in between, which leaves the activations in op.low, and each input's factors in its row of op.down.output. */
#pragma once

#include "device/cuda/layer_kernels.h"
#include "device/cuda/products.h"

#define HYPER_STREAMS 4 /* at most */
#define HYPER_SLICES 4  /* of a stream */

/* In the first kernel, a team of lanes takes one group of columns of a tile of rows. */
#define HYPER_TEAM_LANES 16
#define HYPER_TILE_ROWS (2 * HYPER_TEAM_LANES)
#define HYPER_MOST_THREADS 512

/* A block of the second has so many rows, which are some columns of each stream. */
#define HYPER_UP_ROWS 64
#define HYPER_UP_COLUMNS (HYPER_UP_ROWS / HYPER_STREAMS)

#define HYPER_FEW_INPUTS 2
#define HYPER_MOST_AT_ONCE 4 /* inputs */

/* A block's shared memory: the weights as they are stored, the inputs, and each team's sums. */
struct hyper_layout {
    int groups;    /* of a slice, or of a row of the up matrix */
    int row_pitch; /* an odd multiple of COPY_BYTES */
    int weight_bytes;
};

struct hyper_args {
    struct hyper_op op;
    struct hyper_layout layout;
    int inject_pitch;
    int inputs;

    /* [input][stream][hyper_partial_rows()][slice]: the down matrix's rows, the injection's, and the squares. */
    float *partials;
};

ANY_DEVICE int hyper_partial_rows(const struct hyper_op *op)
{
    return op->down.weights.rows + HYPER_STREAMS + 1;
}
