/* Float matrices times a chunk, on the f16 tensor cores. A block multiplies 128 weight rows by one batch, a slice of 64
 * columns at a time, and each warp owns 32 x 32 results. The next slice waits in registers meanwhile. */
#include "device/cuda/kernels/batches.cuh"

#define SLICE_VALUES 64
#define SLICE_VECTORS (SLICE_VALUES / VECTOR_VALUES)
#define ROWS_AT_ONCE (CHUNK_THREADS / SLICE_VECTORS)
#define WARP_SIDE 32

/* An odd number of vectors, so that the rows of a tile lie in different banks. */
struct slice_row {
    uint4 vectors[SLICE_VECTORS + 1];
};

struct slices {
    slice_row weights[CHUNK_TILE_ROWS], inputs[BATCH_INPUTS];
};

DEVICE uint32_t narrow_saturating(float value)
{
    return narrow_f16(fminf(fmaxf(value, -65504.0F), 65504.0F));
}

template <typename Format> DEVICE uint4 narrow_vector(const float_vector<Format> &vector)
{
    const auto pair = [&](int i) { return narrow_saturating(vector[i]) | narrow_saturating(vector[i + 1]) << 16; };
    return make_uint4(pair(0), pair(2), pair(4), pair(6));
}

DEVICE uint4 narrow_vector(const float_vector<format_f16> &vector)
{
    return make_uint4(vector.words[0], vector.words[1], vector.words[2], vector.words[3]);
}

/* A thread's vectors of a slice with `rows` rows, on their way from global to shared memory. */
template <typename Format, int rows> struct slice_mover {
    const void *sources[rows / ROWS_AT_ONCE];
    float_vector<Format> vectors[rows / ROWS_AT_ONCE];

    template <typename Source> __device__ __forceinline__ explicit slice_mover(Source source_of)
    {
#pragma unroll
        for (int i = 0; i < rows / ROWS_AT_ONCE; i++)
            sources[i] = source_of(i * ROWS_AT_ONCE + (int)threadIdx.x / SLICE_VECTORS);
    }

    __device__ __forceinline__ void load(int first, int cols)
    {
        const int col = first + (int)threadIdx.x % SLICE_VECTORS * VECTOR_VALUES;
#pragma unroll
        for (int i = 0; i < rows / ROWS_AT_ONCE; i++)
            vectors[i] = float_vector<Format>::load(sources[i], col, cols);
    }

    __device__ __forceinline__ void store(slice_row *slice) const
    {
#pragma unroll
        for (int i = 0; i < rows / ROWS_AT_ONCE; i++)
            slice[i * ROWS_AT_ONCE + threadIdx.x / SLICE_VECTORS].vectors[threadIdx.x % SLICE_VECTORS] =
                narrow_vector(vectors[i]);
    }
};

using warp_totals = float[WARP_SIDE / MMA_ROWS][WARP_SIDE / MMA_COLUMNS][4];

DEVICE void multiply_slices(warp_totals &totals, const slice_row *weights, const slice_row *inputs)
{
    const int lane = (int)threadIdx.x % WARP_LANES;
#pragma unroll
    for (int vector = 0; vector < SLICE_VECTORS; vector += 2) {
        uint32_t a[2][4], b[2][4];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            load_tiles(a[i], &weights[16 * i + lane % 16].vectors[vector + lane / 16]);
            load_tiles(b[i], &inputs[16 * i + lane / 16 * 8 + lane % 8].vectors[vector + lane / 8 % 2]);
        }
#pragma unroll
        for (int m = 0; m < WARP_SIDE / MMA_ROWS; m++)
#pragma unroll
            for (int n = 0; n < WARP_SIDE / MMA_COLUMNS; n++)
                mma_f16(totals[m][n], a[m], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
    }
}

KERNEL(multiply_float_chunk, TWO_BLOCKS_OF(CHUNK_THREADS), batched_product job)
{
    __shared__ slices shared;
    const batch b = find_batch(job);
    if (b.count == 0)
        return;
    const int warp = (int)threadIdx.x / WARP_LANES, first_row = (int)blockIdx.y * CHUNK_TILE_ROWS;
    const int row = warp % 4 * WARP_SIDE, column = warp / 4 * WARP_SIDE, cols = job.weights.cols;
    const bool has_results = first_row + row < job.weights.rows && column < b.count;

    warp_totals totals = {};
    with_float_format(job.weights.type, [&](auto format) {
        slice_mover<decltype(format), CHUNK_TILE_ROWS> weights(
            [&](int r) { return weight_row(job, b, first_row + r); });
        slice_mover<format_f32, BATCH_INPUTS> inputs(
            [&](int c) { return job.input.values + (size_t)input_row(job, b, c) * cols; });
        weights.load(0, cols);
        inputs.load(0, cols);
#pragma unroll 1
        for (int first = 0; first < cols; first += SLICE_VALUES) {
            weights.store(shared.weights);
            inputs.store(shared.inputs);
            __syncthreads();
            weights.load(first + SLICE_VALUES, cols);
            inputs.load(first + SLICE_VALUES, cols);
            if (has_results)
                multiply_slices(totals, shared.weights + row, shared.inputs + column);
            __syncthreads();
        }
    });
    store_mma_tiles(job, b, first_row + row, column, totals[0]);
    store_mma_tiles(job, b, first_row + row + MMA_ROWS, column, totals[1]);
}
