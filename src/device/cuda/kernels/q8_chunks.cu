/* Quantised matrices times a chunk, on the int8 tensor cores and with the bits of a decode step.
 *
 * A block multiplies 128 weight rows by one batch, a span at a time. Each warp keeps the span of its own 16 rows in
 * registers while it goes through the batch in tiles of eight inputs. Meanwhile its next span arrives, and so does each
 * part of the batch while the one before is being multiplied. */
#include "device/cuda/kernels/chunk_tiles.cuh"
#include "device/cuda/kernels/span_values.cuh"

/* The parts take the two halves of the held inputs in turn. */
struct alignas(16) input_span {
    q8_span span;
    const q8_span *rows[2]; /* in global memory: of each input that comes here */
};
static_assert(sizeof(input_span) == INPUT_PITCH);

/* A kernel has only the tables that it needs. */
template <int part_size> struct shared_batch {
    static constexpr int part_inputs = part_size, held = 2 * part_size, parts = BATCH_INPUTS / part_size;
    static constexpr int input_threads = CHUNK_THREADS / part_size;
    static_assert(input_threads >= SPAN_GROUPS && input_threads <= WARP_LANES && (parts == 2 || parts == 4));

    /* Floats for each pair of groups and pair of inputs, [group % 2][input % 2]: what one lane needs, in one load. They
     * are zero past the row's end. */
    using pair_table = uint4[SPAN_PAIRS][held / 2];
    static_assert(sizeof(pair_table) == held * INPUT_TABLE_BYTES);

    const uint8_t *weight_rows[CHUNK_TILE_ROWS];
    input_span inputs[held];
    pair_table steps; /* for float scales */
    pair_table sums;  /* of whole groups, for float minima */
};

template <typename Batch> DEVICE constexpr int batch_bytes(scaling kind)
{
    const int unused_tables = has_sub_scales(kind) ? 2 : kind == FLOAT_SCALES_MINIMA ? 0 : 1;
    return (int)sizeof(Batch) - unused_tables * Batch::held * INPUT_TABLE_BYTES;
}

/* In each part of the batch an input has some threads, unless its tile is empty. */
template <typename Batch> DEVICE int own_input(int part)
{
    return part * Batch::part_inputs + (int)(threadIdx.x / Batch::input_threads);
}

template <typename Batch> DEVICE bool has_input(int part, int count)
{
    return own_input<Batch>(part) / MMA_COLUMNS * MMA_COLUMNS < count;
}

template <typename Batch> DEVICE void start_inputs(Batch &shared, int part, int count, int span)
{
    if (!has_input<Batch>(part, count))
        return;
    input_span &input = shared.inputs[own_input<Batch>(part % 2)];
    const int first = (int)(threadIdx.x % Batch::input_threads * COPY_BYTES);
    const uint8_t *source = (const uint8_t *)(input.rows[part / 2] + span) + first;
#pragma unroll
    for (int at = 0; at < (int)sizeof(q8_span); at += Batch::input_threads * COPY_BYTES)
        if (first + at < (int)sizeof(q8_span))
            copy_async((uint8_t *)&input + first + at, source + at);
}

/* Once it has arrived, they enter its groups in the tables. */
template <scaling kind, typename Batch> DEVICE void fill_tables(Batch &shared, int part, int count, int groups_left)
{
    if (has_sub_scales(kind) || !has_input<Batch>(part, count))
        return;
    __syncwarp();
    const int column = own_input<Batch>(part % 2), g = (int)(threadIdx.x % Batch::input_threads);
    if (g >= SPAN_GROUPS)
        return;
    const int at = 2 * (g % 2) + column % 2;
    const q8_span &span = shared.inputs[column].span;
    ((float *)&shared.steps[g / 2][column / 2])[at] = (float)(g < groups_left ? span.steps[g] : 0);
    if constexpr (kind == FLOAT_SCALES_MINIMA)
        ((float *)&shared.sums[g / 2][column / 2])[at] =
            (float)(g < groups_left ? span.sums[2 * g] + span.sums[2 * g + 1] : 0);
}

/* Eight inputs of the batch, as span_values takes them. */
template <scaling kind, typename Batch> struct input_tile {
    const Batch &shared;
    int first;

    __device__ __forceinline__ input_pair pair(int index) const
    {
        const uint32_t lane = threadIdx.x % WARP_LANES, inputs = first / 2 + lane % 4;
        input_pair x;
        load_tiles(x.codes, shared.inputs[first + lane % 8].span.codes + 2 * index * GROUP_VALUES + lane / 8 * 16);
        if constexpr (!has_sub_scales(kind))
            load_words<16>(x.steps, (const uint8_t *)&shared.steps[index][inputs]);
        if constexpr (kind == FLOAT_SCALES_MINIMA)
            load_words<16>(x.sums, (const uint8_t *)&shared.sums[index][inputs]);
        return x;
    }

    __device__ __forceinline__ input_factors factors() const
    {
        return load_input_factors(shared.inputs[first + threadIdx.x % WARP_LANES / 4].span);
    }
};

using warp_totals = float[BATCH_TILES][4];

/* Adds the span to the totals of one part of the batch, as far as its tiles are not empty. */
template <scaling kind, typename Batch>
DEVICE void add_span(warp_totals &totals, const fragments &w, const Batch &shared, int part, int count, int groups_left)
{
#pragma unroll
    for (int tile = part * BATCH_TILES / Batch::parts; tile < (part + 1) * BATCH_TILES / Batch::parts; tile++) {
        if (tile * MMA_COLUMNS >= count)
            break;
        const int first = tile * MMA_COLUMNS % Batch::held;
        float values[4];
        span_values<kind>(values, w, input_tile<kind, Batch>{shared, first}, groups_left);
        const input_span *own = &shared.inputs[first + 2 * (threadIdx.x % 4)];
#pragma unroll
        for (int i = 0; i < 4; i++)
            totals[tile][i] = fmaf(values[i], own[i % 2].span.scale, totals[tile][i]);
    }
}

/* Starts the copies of the warp's first span and of the codebook. */
template <typename Batch>
DEVICE warp_rows start_rows(const batched_product &job, const product_batch &b, Batch &shared, uint8_t *memory)
{
    const int first = (int)(threadIdx.x / WARP_LANES) * MMA_ROWS, lane = (int)(threadIdx.x % WARP_LANES);
    if (lane < MMA_ROWS)
        shared.weight_rows[first + lane] = tile_row(job, b, (int)blockIdx.y, first + lane);
    __syncwarp();
    uint8_t *codebook = memory + CHUNK_TILE_ROWS * job.layout.row_pitch;
    const warp_rows rows = {job.op.products[0].weights, job.layout, shared.weight_rows + first,
                            memory + first * job.layout.row_pitch, codebook};
    start_weights(rows, 0);
#pragma unroll 1
    for (int at = (int)threadIdx.x * COPY_BYTES; at < job.layout.codebook_bytes; at += CHUNK_THREADS * COPY_BYTES)
        copy_async_cached(codebook + at, codebook_of(weight_type(job)) + at);
    return rows;
}

template <scaling kind, typename Batch>
DEVICE void multiply_spans(warp_totals &totals, const batched_product &job, const product_batch &b)
{
    Batch &shared = *(Batch *)dynamic_shared();
    const int spans = span_count(job.op.input.width);
    /* The first of an input's threads each look up the row of one part. */
    const int own_part = (int)threadIdx.x % Batch::parts;
    const size_t own_row = input_row(job, b, own_input<Batch>(own_part));
    const warp_rows rows = start_rows(job, b, shared, dynamic_shared() + batch_bytes<Batch>(kind));
    if (threadIdx.x % Batch::input_threads < Batch::parts)
        shared.inputs[own_input<Batch>(own_part % 2)].rows[own_part / 2] = job.op.input.spans + own_row * spans;
    __syncwarp();
    start_inputs(shared, 0, b.count, 0);
    await_copies();
    __syncthreads();
#pragma unroll 1
    for (int span = 0; span < spans; span++) {
        const int groups_left = job.op.input.width / GROUP_VALUES - span * SPAN_GROUPS;
        fragments w;
        load_fragments<kind>(w, rows, span);
        await_copies();
        if (span + 1 < spans)
            start_weights(rows, span + 1);
#pragma unroll
        for (int part = 0; part < Batch::parts; part++) {
            if (part > 0)
                await_copies();
            fill_tables<kind>(shared, part, b.count, groups_left);
            __syncthreads();

            /* Every second part frees the half that the next span begins in, so a batch may end after any of those. */
            const bool is_last = part + 1 == Batch::parts || (part % 2 && (part + 1) * Batch::part_inputs >= b.count);
            if (!is_last)
                start_inputs(shared, part + 1, b.count, span);
            else if (span + 1 < spans)
                start_inputs(shared, 0, b.count, span + 1);
            add_span<kind>(totals, w, shared, part, b.count, groups_left);
            if (is_last)
                break;
        }
    }
}

template <scaling kind, int part_inputs = HALF_BATCH> DEVICE void multiply_chunk(const batched_product &job)
{
    const product_batch b = find_batch(job);
    if (b.count == 0)
        return;
    warp_totals totals = {};
    multiply_spans<kind, shared_batch<part_inputs>>(totals, job, b);
    tile_totals &gathered = *(tile_totals *)dynamic_shared();
    static_assert(sizeof gathered == CHUNK_TOTALS_BYTES);
    __syncthreads();
    gather_totals(gathered, (int)(threadIdx.x / WARP_LANES) * MMA_ROWS, 0, totals);
    store_tile<CHUNK_THREADS>(job, b, (int)blockIdx.y, gathered);
}

KERNEL(multiply_float_scales, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<FLOAT_SCALES>(job);
}

KERNEL(multiply_float_scales_minima, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<FLOAT_SCALES_MINIMA>(job);
}

KERNEL(multiply_group_sub_scales, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<GROUP_SUB_SCALES>(job);
}

KERNEL(multiply_group_sub_minima, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<GROUP_SUB_MINIMA>(job);
}

KERNEL(multiply_half_sub_scales, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<HALF_SUB_SCALES>(job);
}

KERNEL(multiply_half_sub_minima, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<HALF_SUB_MINIMA>(job);
}

KERNEL(multiply_half_float_scales, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<HALF_FLOAT_SCALES>(job);
}

/* For the kinds that have types with long rows or large codebooks. */
KERNEL(multiply_float_scales_in_quarters, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<FLOAT_SCALES, QUARTER_BATCH>(job);
}

KERNEL(multiply_float_scales_minima_in_quarters, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<FLOAT_SCALES_MINIMA, QUARTER_BATCH>(job);
}

KERNEL(multiply_group_sub_scales_in_quarters, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<GROUP_SUB_SCALES, QUARTER_BATCH>(job);
}

KERNEL(multiply_half_sub_scales_in_quarters, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<HALF_SUB_SCALES, QUARTER_BATCH>(job);
}

KERNEL(multiply_half_float_scales_in_quarters, TWO_BLOCKS_OF(CHUNK_THREADS), const batched_product &job)
{
    multiply_chunk<HALF_FLOAT_SCALES, QUARTER_BATCH>(job);
}
