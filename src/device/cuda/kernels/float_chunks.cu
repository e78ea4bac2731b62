/* Float matrices times a chunk, on the f16 tensor cores. A block multiplies a tile of weight rows by one batch, a slice
 * of 64 columns at a time. The inputs pass through shared memory, where all warps find them in f16. The weights go
 * straight to the lanes: a lane takes eight neighbouring columns of both, which is as good as the order that the tensor
 * cores expect. The next slice waits in registers meanwhile. */
#include "device/cuda/kernels/chunk_tiles.cuh"

/* A round is a vector for each of a row's four lanes. */
#define ROUND_VALUES (4 * VECTOR_VALUES)
#define SLICE_ROUNDS (SLICE_VALUES / ROUND_VALUES)

/* A warp has so many of the tensor cores' tiles of rows, and a lane its rows lane / 4 + 8 * r. */
#define WARP_TILES 2
#define LANE_ROWS (2 * WARP_TILES)
static_assert(FLOAT_CHUNK_THREADS / 4 * LANE_ROWS == CHUNK_TILE_ROWS);

#define INPUTS_AT_ONCE (FLOAT_CHUNK_THREADS / 4)
#define THREAD_INPUTS (BATCH_INPUTS / INPUTS_AT_ONCE)

using lane_totals = float[WARP_TILES][BATCH_TILES][4];
using input_slice = uint4[SLICE_ROUNDS][BATCH_INPUTS][4];

/* In the end a tile_totals takes its place. */
struct shared_floats {
    input_slice slices[2];
    float4 earlier[WARP_TILES][BATCH_TILES][FLOAT_CHUNK_THREADS]; /* each lane's totals of the stretches so far */
};
static_assert(sizeof(shared_floats) == FLOAT_CHUNK_SHARED_BYTES && sizeof(tile_totals) <= sizeof(shared_floats));
static_assert(2 * (sizeof(shared_floats) + KIB) <= 100 * KIB, "an RTX card's multiprocessor holds two blocks");

template <typename Format> DEVICE uint4 narrow_vector(const float_vector<Format> &vector)
{
    const auto pair = [&](int i) { return saturate_f16_pair(vector[i], vector[i + 1]); };
    return make_uint4(pair(0), pair(2), pair(4), pair(6));
}

DEVICE uint4 narrow_vector(const float_vector<format_f16> &vector)
{
    return make_uint4(vector.words[0], vector.words[1], vector.words[2], vector.words[3]);
}

using weight_slice = uint4[SLICE_ROUNDS][LANE_ROWS];

template <typename Format> struct weight_loader {
    const uint8_t *rows[LANE_ROWS];
    float_vector<Format> vectors[SLICE_ROUNDS][LANE_ROWS];

    __device__ __forceinline__ void load(int first, int end)
    {
#pragma unroll
        for (int i = 0; i < SLICE_ROUNDS * LANE_ROWS; i++)
            vectors[i % SLICE_ROUNDS][i / SLICE_ROUNDS] = float_vector<Format>::load(
                rows[i / SLICE_ROUNDS], first + i % SLICE_ROUNDS * ROUND_VALUES + (int)threadIdx.x % 4 * VECTOR_VALUES,
                end);
    }

    /* Asks L2 for what later slices will load. */
    __device__ __forceinline__ void prefetch_columns(int first, int end) const
    {
        constexpr int piece = 64 / Format::value_bytes;
#pragma unroll 1
        for (int col = first + (int)threadIdx.x % 4 * piece; col < end; col += 4 * piece)
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++)
                prefetch(rows[r] + col * Format::value_bytes);
    }

    __device__ __forceinline__ void narrow(weight_slice &slice) const
    {
#pragma unroll
        for (int i = 0; i < SLICE_ROUNDS * LANE_ROWS; i++)
            slice[i / LANE_ROWS][i % LANE_ROWS] = narrow_vector(vectors[i / LANE_ROWS][i % LANE_ROWS]);
    }
};

/* Four lanes take an input's pieces of four floats in turn, so that each load has whole sectors. */
struct input_loader {
    static constexpr int own_pieces = SLICE_VALUES / 16;
    const float *rows[THREAD_INPUTS];
    float4 pieces[THREAD_INPUTS][own_pieces];

    DEVICE int column_of(int input)
    {
        return input * INPUTS_AT_ONCE + (int)threadIdx.x / 4;
    }

    /* Zeros from `end` on. */
    __device__ __forceinline__ void load(int first, int end, int count)
    {
#pragma unroll
        for (int input = 0; input < THREAD_INPUTS; input++) {
            if (input * INPUTS_AT_ONCE >= count)
                break;
#pragma unroll
            for (int i = 0; i < own_pieces; i++) {
                const int col = first + 16 * i + 4 * (int)(threadIdx.x % 4);
                pieces[input][i] = col < end ? *(const float4 *)(rows[input] + col) : make_float4(0, 0, 0, 0);
            }
        }
    }

    __device__ __forceinline__ void store(input_slice &slice, int count) const
    {
#pragma unroll
        for (int input = 0; input < THREAD_INPUTS; input++) {
            if (input * INPUTS_AT_ONCE >= count)
                break;
#pragma unroll
            for (int i = 0; i < own_pieces; i++) {
                const float4 &piece = pieces[input][i];
                ((uint2 *)slice[i / 2][column_of(input)])[i % 2 * 4 + threadIdx.x % 4] =
                    make_uint2(saturate_f16_pair(piece.x, piece.y), saturate_f16_pair(piece.z, piece.w));
            }
        }
    }
};

/* For the batch's tiles [first, end). */
template <int first, int end>
DEVICE void multiply_slices(lane_totals &totals, const weight_slice &weights, const input_slice &inputs)
{
    constexpr int tiles = end - first;
#pragma unroll
    for (int round = 0; round < SLICE_ROUNDS; round++) {
        uint4 x[tiles];
#pragma unroll
        for (int tile = 0; tile < tiles; tile++)
            x[tile] = inputs[round][(first + tile) * MMA_COLUMNS + lane_index() / 4][threadIdx.x % 4];
#pragma unroll
        for (int i = 0; i < 2 * WARP_TILES * tiles; i++) {
            const int tile = i % tiles, m = i / tiles % WARP_TILES;
            const uint4 &top = weights[round][2 * m], &bottom = weights[round][2 * m + 1];
            if (i < WARP_TILES * tiles)
                mma_f16(totals[m][first + tile], {top.x, bottom.x, top.y, bottom.y}, x[tile].x, x[tile].y);
            else
                mma_f16(totals[m][first + tile], {top.z, bottom.z, top.w, bottom.w}, x[tile].z, x[tile].w);
        }
    }
}

DEVICE void multiply_batch(lane_totals &totals, const weight_slice &weights, const input_slice &inputs, int count)
{
    constexpr int quarter = BATCH_TILES / 4;
    multiply_slices<0, quarter>(totals, weights, inputs);
    if (count > quarter * MMA_COLUMNS)
        multiply_slices<quarter, 2 * quarter>(totals, weights, inputs);
    if (count > 2 * quarter * MMA_COLUMNS)
        multiply_slices<2 * quarter, BATCH_TILES>(totals, weights, inputs);
}

/* The registers have no room for a second set of totals. Afterwards they hold zeros, or at the end the whole sum. */
DEVICE void end_stretch(lane_totals &totals, shared_floats &shared, bool is_first, bool is_last)
{
#pragma unroll
    for (int i = 0; i < BATCH_TILES * WARP_TILES; i++) {
        float(&own)[4] = totals[i / BATCH_TILES][i % BATCH_TILES];
        float4 &earlier = shared.earlier[i / BATCH_TILES][i % BATCH_TILES][threadIdx.x];
        if (!is_first) {
            const float4 sum = earlier;
            own[0] += sum.x, own[1] += sum.y, own[2] += sum.z, own[3] += sum.w;
        }
        if (!is_last) {
            earlier = make_float4(own[0], own[1], own[2], own[3]);
            own[0] = own[1] = own[2] = own[3] = 0.0F;
        }
    }
}

template <typename Format>
DEVICE void multiply_columns(lane_totals &totals, const batched_product &job, const product_batch &b, int tile,
                             int begin, int end)
{
    shared_floats &shared = *(shared_floats *)dynamic_shared();
    const int first_row = warp_index() * WARP_TILES * MMA_ROWS;
    const bool has_rows = stack_row(job, tile, first_row) < job.rows;
    weight_loader<Format> weights;
    input_loader inputs;
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r++)
        weights.rows[r] = tile_row(job, b, tile, first_row + lane_index() / 4 + 8 * r);
#pragma unroll
    for (int i = 0; i < THREAD_INPUTS; i++)
        inputs.rows[i] = job.op.input.values + (size_t)input_row(job, b, inputs.column_of(i)) * job.op.input.width;
    weights.load(begin, end);
    inputs.load(begin, end, b.count);
    if (batch_index() == 0) /* A short chunk has no other block that would have brought the weights there. */
        weights.prefetch_columns(begin + SLICE_VALUES, min(begin + job.stretch, end));

#pragma unroll 1
    for (int first = begin, stop = begin + job.stretch, turn = 0; first < end; first += SLICE_VALUES, turn ^= 1) {
        const int next = first + SLICE_VALUES;
        weight_slice narrowed;
        weights.narrow(narrowed);
        weights.load(next, has_rows ? end : 0);
        inputs.store(shared.slices[turn], b.count);
        inputs.load(next, end, b.count);
        __syncthreads();
        if (has_rows)
            multiply_batch(totals, narrowed, shared.slices[turn], b.count);
        if (next >= min(stop, end)) {
            if (end - begin > job.stretch)
                end_stretch(totals, shared, stop == begin + job.stretch, next >= end);
            stop += job.stretch;
        }
    }
}

DEVICE void store_partials(const batched_product &job, const product_batch &b, int first_row, const tile_totals &totals)
{
    const int r = (int)threadIdx.x % CHUNK_TILE_ROWS, first = (int)blockIdx.y % job.splits * job.dense_rows + b.first;
    __syncthreads();
    if (first_row + r >= job.rows)
        return;
    for_own_columns<FLOAT_CHUNK_THREADS, CHUNK_TILE_ROWS>(
        b, [&](int column) { job.partials[(first + column) * job.rows + first_row + r] = totals.values[column][r]; });
}

KERNEL(multiply_float_chunk, TWO_BLOCKS_OF(FLOAT_CHUNK_THREADS), const batched_product &job)
{
    const product_batch b = find_batch(job);
    if (b.count == 0)
        return;
    const int tile = (int)blockIdx.y / job.splits, cols = job.op.input.width;
    const int begin = (int)blockIdx.y % job.splits * job.stretch;
    const int end = job.splits > 1 ? min(begin + job.stretch, cols) : cols;
    lane_totals totals = {};
    with_float_format(weight_type(job),
                      [&](auto format) { multiply_columns<decltype(format)>(totals, job, b, tile, begin, end); });
    tile_totals &gathered = *(tile_totals *)dynamic_shared();
    __syncthreads();
#pragma unroll
    for (int m = 0; m < WARP_TILES; m++)
        gather_totals(gathered, (warp_index() * WARP_TILES + m) * MMA_ROWS, 0, totals[m]);
    if (job.splits > 1)
        store_partials(job, b, tile * CHUNK_TILE_ROWS, gathered);
    else
        store_tile<FLOAT_CHUNK_THREADS>(job, b, tile, gathered);
}

/* A thread for each result. */
KERNEL(add_partials, PARTIALS_THREADS, const batched_product &job)
{
    const int index = (int)(blockIdx.x * PARTIALS_THREADS + threadIdx.x), count = job.dense_rows * job.rows;
    if (index >= count)
        return;
    float total = 0.0F;
#pragma unroll 16
    for (int split = 0; split < job.splits; split++)
        total += job.partials[split * count + index];
    const row_target target = target_of(job, index % job.rows);
    target.at(index / job.rows) = target.finish(total);
}
