/* What the chunk kernels share: the rows of a block's tile, and the way of its totals to memory. */
#pragma once

#include "device/cuda/kernels/batches.cuh"
#include "device/cuda/kernels/blocks.cuh"

#define BATCH_TILES (BATCH_INPUTS / MMA_COLUMNS)
#define HALF_TILE_ROWS (CHUNK_TILE_ROWS / 2)

/* These two are of row `r` of a tile. */
DEVICE int stack_row(const batched_product &job, int tile, int r)
{
    if (job.mix.streams)
        return r / MIX_COLUMNS * job.mix.output.width + tile * MIX_COLUMNS + r % MIX_COLUMNS;
    return job.with_up ? tile * HALF_TILE_ROWS + r % HALF_TILE_ROWS : tile * CHUNK_TILE_ROWS + r;
}

DEVICE const uint8_t *tile_row(const batched_product &job, const product_batch &b, int tile, int r)
{
    return weight_row(job, job.with_up && r >= HALF_TILE_ROWS ? b.up_weights : b.weights, stack_row(job, tile, r));
}

/* In shared memory, padded so that the lanes of a warp write to different banks. */
struct tile_totals {
    float values[BATCH_INPUTS][CHUNK_TILE_ROWS + 4];
    int output_rows[BATCH_INPUTS];
};

/* Enters results of the tensor cores that lie side by side from the given corner. */
template <int count> DEVICE void gather_totals(tile_totals &tile, int row, int column, const float (&totals)[count][4])
{
    row += (int)(threadIdx.x % WARP_LANES / 4);
    column += (int)(threadIdx.x % 4 * 2);
#pragma unroll
    for (int i = 0; i < 4 * count; i++)
        tile.values[column + i / 4 * MMA_COLUMNS + i % 2][row + 8 * (i % 4 / 2)] = totals[i / 4][i % 4];
}

/* Calls visit(column) for the columns of the batch that fall to this thread, where `rows` threads share each. */
template <int threads, int rows, typename Visit> DEVICE void for_own_columns(const product_batch &b, Visit visit)
{
#pragma unroll 4
    for (int column = (int)(threadIdx.x / rows); column < b.count; column += threads / rows)
        visit(column);
}

template <int threads>
DEVICE void store_hidden(const batched_product &job, const product_batch &b, int tile, const tile_totals &totals)
{
    const int r = (int)(threadIdx.x % HALF_TILE_ROWS), row = tile * HALF_TILE_ROWS + r;
    if (row >= job.rows)
        return;
    float *hidden = job.op.products[0].output + (size_t)b.first * job.rows + row;
    const row_terms gate = terms_of_part(job, EXPERT_GATE, row), up = terms_of_part(job, EXPERT_UP, row);
    for_own_columns<threads, HALF_TILE_ROWS>(b, [&](int column) {
        hidden[column * job.rows] =
            apply_glu(job.glu, gate(totals.values[column][r]), up(totals.values[column][HALF_TILE_ROWS + r]));
    });
}

template <int threads>
DEVICE void store_products(const batched_product &job, const product_batch &b, int tile, const tile_totals &totals)
{
    const int r = (int)(threadIdx.x % CHUNK_TILE_ROWS), row = tile * CHUNK_TILE_ROWS + r;
    if (row >= job.rows)
        return;
    const row_target target = target_of(job, row);
    const auto result = [&](int column) -> float & { return target.at(totals.output_rows[column]); };
    const auto product = [&](int column) { return target.finish(totals.values[column][r]); };
    if (job.part == EXPERT_UP)
        for_own_columns<threads, CHUNK_TILE_ROWS>(
            b, [&](int c) { result(c) = apply_glu(job.glu, result(c), product(c)); });
    else
        for_own_columns<threads, CHUNK_TILE_ROWS>(b, [&](int c) { result(c) = product(c); });
}

/* A thread loads the streams of all its inputs first, so that they wait for memory together. No other device has to
 * match a chunk's mix, so its sigmoids use the hardware's exponential. */
template <int threads>
DEVICE void store_mixed(const batched_product &job, const product_batch &b, int tile, const tile_totals &totals)
{
    constexpr int stride = threads / MIX_COLUMNS, own_inputs = BATCH_INPUTS / stride, together = 4;
    const mix_op &op = job.mix;
    const int r = (int)(threadIdx.x % MIX_COLUMNS), first = (int)(threadIdx.x / MIX_COLUMNS);
    const int column = tile * MIX_COLUMNS + r, width = op.output.width, all = op.streams * width;
    if (column >= width)
        return;
    const float *streams = op.normed + (size_t)b.first * all + column;
    float normed[own_inputs][MIX_STREAMS];
#pragma unroll
    for (int i = 0; i < own_inputs; i++) {
        if (i % together == 0 && i * stride >= b.count)
            break;
        const uint32_t row = min(first + i * stride, b.count - 1) * all;
#pragma unroll
        for (int stream = 0; stream < MIX_STREAMS; stream++)
            normed[i][stream] = stream < op.streams ? streams[row + stream * width] : 0.0F;
    }
    float *output = op.output.values + (size_t)b.first * width + column;
    const float per_stream = 1.0F / (float)op.streams;
#pragma unroll
    for (int i = 0; i < own_inputs; i++) {
        if (i % together == 0 && i * stride >= b.count)
            break;
        const int input = first + i * stride;
        float sum = 0.0F;
#pragma unroll
        for (int stream = 0; stream < MIX_STREAMS; stream++)
            sum +=
                __fdividef(normed[i][stream], 1.0F + exp2f(-LOG2_E * totals.values[input][stream * MIX_COLUMNS + r]));
        if (input < b.count)
            output[input * width] = sum * per_stream;
    }
}

/* Each of the block's threads calls it once it has gathered its totals. */
template <int threads>
DEVICE void store_tile(const batched_product &job, const product_batch &b, int tile, tile_totals &totals)
{
    if (threadIdx.x < BATCH_INPUTS)
        totals.output_rows[threadIdx.x] = output_row(job, b, (int)threadIdx.x);
    __syncthreads();
    if (job.with_up)
        store_hidden<threads>(job, b, tile, totals);
    else if (job.mix.streams)
        store_mixed<threads>(job, b, tile, totals);
    else
        store_products<threads>(job, b, tile, totals);
}
