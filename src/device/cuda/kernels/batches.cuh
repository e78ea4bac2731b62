/* Where the blocks of a struct batched_product find their weights, inputs and outputs. */
#pragma once

#include "device/cuda/kernels/formats.cuh"

struct batch {
    const uint8_t *weights;
    int first, count; /* entries; with none the block has nothing to do */
};

DEVICE batch find_batch(const batched_product &job)
{
    const int index = (int)(blockIdx.z * gridDim.x + blockIdx.x);
    if (index >= job.batches)
        return {};
    if (job.tasks)
        return {job.tasks[index].parts[job.part], job.tasks[index].first, job.tasks[index].count};
    if (job.slots)
        return job.slots[index] ? batch{job.slots[index] + job.slot_offset, index, 1} : batch{};
    return {job.weights.data, index * BATCH_INPUTS, min(BATCH_INPUTS, job.dense_rows - index * BATCH_INPUTS)};
}

/* A row past the matrix's end repeats the last one. */
DEVICE const uint8_t *weight_row(const batched_product &job, const batch &b, int row)
{
    return b.weights + (size_t)min(row, job.weights.rows - 1) * job.weights.row_bytes;
}

DEVICE int pick_of(const batched_product &job, int entry)
{
    return job.picks ? job.picks[entry] : entry;
}

/* Of the batch's input `column`. One past the batch's end repeats the last. */
DEVICE int input_row(const batched_product &job, const batch &b, int column)
{
    const int entry = b.first + min(column, b.count - 1);
    return job.part == EXPERT_DOWN ? entry : pick_of(job, entry) / job.used;
}

/* Ignores what lies outside the matrix or the batch. */
DEVICE void store_total(const batched_product &job, const batch &b, int row, int column, float total)
{
    if (row >= job.weights.rows || column >= b.count)
        return;
    const int entry = b.first + column;
    float &output =
        job.output[(size_t)(job.part == EXPERT_DOWN ? pick_of(job, entry) : entry) * job.weights.rows + row];
    if (job.part == EXPERT_UP)
        output = silu(output) * total;
    else
        output = job.bias ? total + job.bias[row] : total;
}

/* The tensor cores' tile of results, of which a lane holds four. */
#define MMA_ROWS 16
#define MMA_COLUMNS 8

/* Stores tiles that lie side by side, from the given corner. */
template <int tiles>
DEVICE void store_mma_tiles(const batched_product &job, const batch &b, int row, int column,
                            const float (&totals)[tiles][4])
{
    const int lane = (int)threadIdx.x % WARP_LANES;
#pragma unroll
    for (int tile = 0; tile < tiles; tile++)
#pragma unroll
        for (int i = 0; i < 4; i++)
            store_total(job, b, row + lane / 4 + 8 * (i / 2), column + tile * MMA_COLUMNS + 2 * (lane % 4) + i % 2,
                        totals[tile][i]);
}
