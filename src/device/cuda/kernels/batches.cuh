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

DEVICE float *output_row(const batched_product &job, const batch &b, int column)
{
    const int entry = b.first + column;
    return job.output + (size_t)(job.part == EXPERT_DOWN ? pick_of(job, entry) : entry) * job.weights.rows;
}

/* What a total is combined with: the gate's result for an up part, and else the bias, or -0 to change nothing. */
DEVICE float load_operand(const batched_product &job, const batch &b, int row, int column)
{
    if (job.part == EXPERT_UP)
        return output_row(job, b, column)[row];
    return job.bias ? job.bias[row] : -0.0F;
}

DEVICE float combine_total(const batched_product &job, float operand, float total)
{
    return job.part == EXPERT_UP ? silu(operand) * total : total + operand;
}

/* The tensor cores' tile of results, of which a lane holds four. */
#define MMA_ROWS 16
#define MMA_COLUMNS 8

/* Stores tiles that lie side by side from the given corner, as far as they are inside the matrix and the batch.
 * All loads come before the first store, since they could not pass it and would wait one by one. */
template <int tiles>
DEVICE void store_mma_tiles(const batched_product &job, const batch &b, int row, int column,
                            const float (&totals)[tiles][4])
{
    row += (int)(threadIdx.x % WARP_LANES / 4);
    column += (int)(threadIdx.x % 4 * 2);
    const auto for_each_result = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < 4 * tiles; i++) {
            const int own_row = row + 8 * (i % 4 / 2), own_column = column + i / 4 * MMA_COLUMNS + i % 2;
            if (own_row < job.weights.rows && own_column < b.count)
                visit(i, own_row, own_column);
        }
    };
    float operands[4 * tiles] = {};
    for_each_result([&](int i, int r, int c) { operands[i] = load_operand(job, b, r, c); });
    for_each_result(
        [&](int i, int r, int c) { output_row(job, b, c)[r] = combine_total(job, operands[i], totals[i / 4][i % 4]); });
}
