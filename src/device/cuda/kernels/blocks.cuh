/* A thread's place in its block, sums over a block, and other small steps that kernels share. */
#pragma once

#include "device/cuda/kernels/spans.cuh"
#include "device/cuda/layer_kernels.h"

#define LOG2_E 1.44269504F

DEVICE int lane_index()
{
    return (int)threadIdx.x % WARP_LANES;
}

DEVICE int warp_index()
{
    return (int)threadIdx.x / WARP_LANES;
}

DEVICE int block_warps()
{
    return (int)blockDim.x / WARP_LANES;
}

/* Among all the warps along the grid's first axis. */
DEVICE int grid_warp_index()
{
    return (int)blockIdx.x * block_warps() + warp_index();
}

template <typename T> DEVICE T *pointer_of_lane(T *own, int lane)
{
    return (T *)__shfl_sync(ALL_LANES, (unsigned long long)own, lane); /* NOLINT(performance-no-int-to-ptr) */
}

/* For a grid's axis of segment_blocks(). A segment that the step lacks has no rows. */
DEVICE segment segment_of_block(const step &whole, unsigned index)
{
    return step_segment(&whole, (int)index);
}

/* Replaces each value by its sum over the block. A second call needs a barrier before it. */
template <int count> DEVICE void block_sums(float (&values)[count])
{
    __shared__ float of_warps[count][WARP_LANES];
#pragma unroll
    for (int i = 0; i < count; i++) {
        values[i] = lanes_sum(values[i]);
        if (lane_index() == 0)
            of_warps[i][warp_index()] = values[i];
    }
    if (block_warps() == 1)
        return;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < count; i++)
        values[i] = lanes_sum(lane_index() < block_warps() ? of_warps[i][lane_index()] : 0.0F);
}

template <int count> DEVICE float add_squares(float sum, const float (&values)[count])
{
#pragma unroll
    for (int i = 0; i < count; i++)
        sum = fmaf(values[i], values[i], sum);
    return sum;
}

DEVICE float inverse_rms(float squares, int count, float epsilon)
{
    return 1.0F / sqrtf(squares / (float)count + epsilon);
}

/* values = values * factor . weights */
DEVICE void scale_lane_values(float (&values)[LANE_VALUES], float factor, const float (&weights)[LANE_VALUES])
{
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++)
        values[i] = values[i] * factor * weights[i];
}

/* gates = glu(scale * gates, ups). The usual kind is told apart once, so that the values' instructions interleave. */
template <int count>
DEVICE void apply_glu_to_lane(float (&gates)[count], const glu &unit, float scale, const float (&ups)[count])
{
    if (unit.kind == GLU_SILU) {
#pragma unroll
        for (int i = 0; i < count; i++)
            gates[i] = silu(scale * gates[i]) * ups[i];
        return;
    }
#pragma unroll
    for (int i = 0; i < count; i++)
        gates[i] = apply_glu(unit, scale * gates[i], ups[i]);
}

/* Loads array[first + i * stride] together, so that they wait for memory once. From `end` on they are `missing`. */
template <int count>
DEVICE void load_strided(float (&values)[count], const float *array, int first, int stride, int end, float missing)
{
#pragma unroll
    for (int i = 0; i < count; i++)
        values[i] = first + i * stride < end ? (array + first)[i * stride] : missing;
}

/* For kernels with a block for each span and a thread for each value: one warp would take too long over a span's
 * sigmoids. Threads past the row's end give zero. */
DEVICE void store_block_span(const activations &output, float value)
{
    __shared__ __align__(16) float of_threads[SPAN_VALUES];
    of_threads[threadIdx.x] = value;
    __syncthreads();
    if (warp_index() == 0) {
        float values[LANE_VALUES];
        load_lane_values(values, of_threads, lane_index() * LANE_VALUES, (int)blockDim.x);
        store_span(output, blockIdx.y, (int)blockIdx.x, values);
    }
}

/* A block asks L2 for the first of some weights, if they exist, while it waits for earlier kernels. */
DEVICE void prefetch_weights(const float *weights, int count)
{
    if (weights && (int)threadIdx.x * LANE_VALUES < count)
        prefetch(weights + threadIdx.x * LANE_VALUES);
}
