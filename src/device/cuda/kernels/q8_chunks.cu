/* Quantised matrices times a chunk, on the int8 tensor cores and with the bits of a decode step.
 *
 * A block multiplies 128 weight rows by one batch, a span at a time. Each warp keeps the span of its own 16 rows in
 * registers while it goes through the batch in tiles of eight inputs. Meanwhile its next span arrives, and so does each
 * half of the batch while the other is being multiplied. */
#include "device/cuda/kernels/fragments.cuh"

#define BATCH_TILES (BATCH_INPUTS / MMA_COLUMNS)
#define HALF_INPUTS (BATCH_INPUTS / 2)
#define SPAN_PAIRS (SPAN_GROUPS / 2)
static_assert(HALF_INPUTS * SPAN_GROUPS == CHUNK_THREADS);

struct alignas(16) input_span {
    q8_span span;
    const q8_span *row; /* in global memory */
};
static_assert(sizeof(input_span) == INPUT_PITCH);

/* Floats for each pair of groups and pair of inputs, [group % 2][input % 2]: what one lane needs, in one load. They are
 * zero past the row's end. */
using pair_table = uint4[SPAN_PAIRS][BATCH_INPUTS / 2];
static_assert(sizeof(pair_table) == INPUT_TABLE_BYTES);

/* A kernel has only the tables that it needs. */
struct shared_batch {
    const uint8_t *weight_rows[CHUNK_TILE_ROWS];
    input_span inputs[BATCH_INPUTS];
    pair_table steps; /* for float scales */
    pair_table sums;  /* of whole groups, for float minima */
};

DEVICE constexpr int batch_bytes(scaling kind)
{
    return (int)sizeof(shared_batch) - INPUT_TABLE_BYTES * (has_sub_scales(kind) ? 2 : kind == FLOAT_SCALES ? 1 : 0);
}

/* In each half of the batch an input has a thread for each of its groups, unless its tile is empty. */
DEVICE int own_input(int half)
{
    return half * HALF_INPUTS + (int)(threadIdx.x / SPAN_GROUPS);
}

DEVICE bool has_input(int half, int count)
{
    return own_input(half) / MMA_COLUMNS * MMA_COLUMNS < count;
}

DEVICE void start_inputs(shared_batch &shared, int half, int count, int span)
{
    if (!has_input(half, count))
        return;
    input_span &input = shared.inputs[own_input(half)];
    const int first = (int)(threadIdx.x % SPAN_GROUPS * COPY_BYTES);
    const uint8_t *source = (const uint8_t *)(input.row + span) + first;
#pragma unroll
    for (int at = 0; at < (int)sizeof(q8_span); at += SPAN_GROUPS * COPY_BYTES)
        if (first + at < (int)sizeof(q8_span))
            copy_async((uint8_t *)&input + first + at, source + at);
}

/* Once it has arrived, they enter its groups in the tables. */
template <scaling kind> DEVICE void fill_tables(shared_batch &shared, int half, int count, int groups_left)
{
    if (has_sub_scales(kind) || !has_input(half, count))
        return;
    __syncwarp();
    const int column = own_input(half), g = (int)(threadIdx.x % SPAN_GROUPS), at = 2 * (g % 2) + column % 2;
    const q8_span &span = shared.inputs[column].span;
    ((float *)&shared.steps[g / 2][column / 2])[at] = (float)(g < groups_left ? span.steps[g] : 0);
    if constexpr (kind == FLOAT_SCALES_MINIMA)
        ((float *)&shared.sums[g / 2][column / 2])[at] =
            (float)(g < groups_left ? span.sums[2 * g] + span.sums[2 * g + 1] : 0);
}

/* Two groups of a tile of inputs, as the tensor cores take them. */
DEVICE void load_input_codes(uint32_t (&codes)[4], const shared_batch &shared, int tile, int pair)
{
    const uint32_t lane = threadIdx.x % WARP_LANES;
    load_tiles(codes,
               shared.inputs[tile * MMA_COLUMNS + lane % 8].span.codes + 2 * pair * GROUP_VALUES + lane / 8 * 16);
}

/* One of the two inputs of a tile for which a lane has results. */
DEVICE const q8_span &lane_input(const shared_batch &shared, int tile, int i)
{
    return shared.inputs[tile * MMA_COLUMNS + 2 * (threadIdx.x % 4) + i].span;
}

struct input_pair {
    uint32_t codes[4], steps[4], sums[4];
};

template <scaling kind> DEVICE input_pair load_input_pair(const shared_batch &shared, int tile, int pair)
{
    const uint32_t inputs = tile * MMA_COLUMNS / 2 + threadIdx.x % 4;
    input_pair x;
    load_input_codes(x.codes, shared, tile, pair);
    load_words<16>(x.steps, (const uint8_t *)&shared.steps[pair][inputs]);
    if constexpr (kind == FLOAT_SCALES_MINIMA)
        load_words<16>(x.sums, (const uint8_t *)&shared.sums[pair][inputs]);
    return x;
}

/* A dot product that starts from the bits of `rounder` ends as the float rounder + dot, since it is below 2^22. One
 * exact FMA then takes the rounder off and applies the step, where a conversion would be several times slower. */
template <scaling kind> DEVICE void group_terms(float (&terms)[4], const fragments &w, const input_pair &x, int g)
{
    const float rounder = 0x1.8p23F;
    const int start = (int)__float_as_uint(rounder), odd = g % 2;
    int dots[4] = {start, start, start, start};
    mma_int8_k32(dots, w.codes[g], x.codes[2 * odd], x.codes[2 * odd + 1]);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float step = __uint_as_float(x.steps[2 * odd + i % 2]);
        terms[i] = __uint_as_float(w.group_scales[i / 2][g / STAGE_GROUPS][g % STAGE_GROUPS]) *
                   fmaf(__uint_as_float(dots[i]), step, -rounder * step);
        if constexpr (kind == FLOAT_SCALES_MINIMA)
            terms[i] = fmaf(__uint_as_float(w.group_minima[i / 2][g / STAGE_GROUPS][g % STAGE_GROUPS]),
                            __uint_as_float(x.sums[2 * odd + i % 2]), terms[i]);
    }
}

DEVICE void add_results(float (&values)[4], const float (&right)[4])
{
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] += right[i];
}

/* The tree over `pairs` pairs of groups from `pair` on. Depth first, so that few terms are alive at once. */
template <scaling kind, int pairs>
DEVICE void tree_of_terms(float (&values)[4], const fragments &w, const shared_batch &shared, int tile, int pair)
{
    float right[4];
    if constexpr (pairs > 1) {
        tree_of_terms<kind, pairs / 2>(values, w, shared, tile, pair);
        tree_of_terms<kind, pairs / 2>(right, w, shared, tile, pair + pairs / 2);
    } else {
        const input_pair x = load_input_pair<kind>(shared, tile, pair);
        group_terms<kind>(values, w, x, 2 * pair);
        group_terms<kind>(right, w, x, 2 * pair + 1);
    }
    add_results(values, right);
}

/* Rows of 640 are common, so the half of a span that lies past the end is worth leaving out. */
template <scaling kind>
DEVICE void float_scaled_values(float (&values)[4], const fragments &w, const shared_batch &shared, int tile,
                                int groups_left)
{
    tree_of_terms<kind, SPAN_PAIRS / 2>(values, w, shared, tile, 0);
    if (groups_left <= SPAN_GROUPS / 2)
        return;
    float right[4];
    tree_of_terms<kind, SPAN_PAIRS / 2>(right, w, shared, tile, SPAN_PAIRS / 2);
    add_results(values, right);
}

/* `steps` are as the lane's two inputs store them. */
template <scaling kind>
DEVICE void add_group_products(int (&products)[4], const fragments &w, const uint32_t (&codes)[4],
                               const uint32_t (&steps)[2][SPAN_PAIRS], int g)
{
    const int odd = g % 2;
    int dots[2][4] = {};
    if constexpr (has_half_scales(kind)) {
        mma_int8_k16(dots[0], w.codes[g][0], w.codes[g][1], codes[2 * odd]);
        mma_int8_k16(dots[1], w.codes[g][2], w.codes[g][3], codes[2 * odd + 1]);
    } else {
        mma_int8_k32(dots[0], w.codes[g], codes[2 * odd], codes[2 * odd + 1]);
    }
#pragma unroll
    for (int half = 0; half < (has_half_scales(kind) ? 2 : 1); half++)
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int two_steps = (int)steps[i % 2][g / 2];
            const int two_scales = (int)w.sub_scales[i / 2][g / STAGE_GROUPS][2 * half + g / 2 % 2];
            products[i] +=
                dots[half][i] * (odd ? __dp2a_hi(two_steps, two_scales, 0) : __dp2a_lo(two_steps, two_scales, 0));
        }
}

template <scaling kind>
DEVICE void sub_scaled_values(float (&values)[4], const fragments &w, const shared_batch &shared, int tile)
{
    uint32_t steps[2][SPAN_PAIRS];
    load_words<16>(steps[0], (const uint8_t *)lane_input(shared, tile, 0).steps);
    load_words<16>(steps[1], (const uint8_t *)lane_input(shared, tile, 1).steps);
    int products[4] = {};
#pragma unroll
    for (int pair = 0; pair < SPAN_PAIRS; pair++) {
        uint32_t codes[4];
        load_input_codes(codes, shared, tile, pair);
        add_group_products<kind>(products, w, codes, steps, 2 * pair);
        add_group_products<kind>(products, w, codes, steps, 2 * pair + 1);
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] = w.scales[i / 2] * (float)products[i];
}

/* M is a product too, of 16 sub-minima and 16 sums, once each sum is written as 256 * high + low in signed bytes. */
DEVICE void add_minima(float (&values)[4], const fragments &w, const shared_batch &shared, int tile)
{
    const uint32_t lane = threadIdx.x % WARP_LANES;
    const uint32_t *sums = (const uint32_t *)shared.inputs[tile * MMA_COLUMNS + lane / 4].span.sums + lane % 4;
    const uint32_t first = sums[0], second = sums[STAGE_GROUPS];
    const auto rounded = [](uint32_t two) { return (two ^ 0x80008000) + 0x00800080; };
    const uint32_t low_bytes = permute_bytes(first, second, 0x6420);
    const uint32_t high_bytes = permute_bytes(rounded(first), rounded(second), 0x7531) ^ each_byte(128);
    int lows[4] = {}, highs[4] = {};
    mma_int8_k16(lows, w.sub_minima[0], w.sub_minima[1], low_bytes);
    mma_int8_k16(highs, w.sub_minima[0], w.sub_minima[1], high_bytes);
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] = fmaf(w.minima[i / 2], (float)(256 * highs[i] + lows[i]), values[i]);
}

using warp_totals = float[BATCH_TILES][4];

/* Adds the span to the totals of one half of the batch, as far as its tiles are not empty. */
template <scaling kind>
DEVICE void add_span(warp_totals &totals, const fragments &w, const shared_batch &shared, int half, int count,
                     int groups_left)
{
#pragma unroll
    for (int tile = half * BATCH_TILES / 2; tile < (half + 1) * BATCH_TILES / 2; tile++) {
        if (tile * MMA_COLUMNS >= count)
            break;
        float values[4];
        if constexpr (has_sub_scales(kind))
            sub_scaled_values<kind>(values, w, shared, tile);
        else
            float_scaled_values<kind>(values, w, shared, tile, groups_left);
        if constexpr (kind == GROUP_SUB_MINIMA || kind == HALF_SUB_MINIMA)
            add_minima(values, w, shared, tile);
#pragma unroll
        for (int i = 0; i < 4; i++)
            totals[tile][i] = fmaf(values[i], lane_input(shared, tile, i % 2).scale, totals[tile][i]);
    }
}

/* Starts the copies of the warp's first span and of the codebook. */
DEVICE warp_rows start_rows(const batched_product &job, const product_batch &b, shared_batch &shared, uint8_t *memory)
{
    const int first = (int)(threadIdx.x / WARP_LANES) * MMA_ROWS, lane = (int)(threadIdx.x % WARP_LANES);
    if (lane < MMA_ROWS)
        shared.weight_rows[first + lane] = tile_row(job, b, (int)blockIdx.y, first + lane);
    __syncwarp();
    uint8_t *codebook = memory + CHUNK_TILE_ROWS * job.layout.row_pitch;
    const warp_rows rows = {shared.weight_rows + first, memory + first * job.layout.row_pitch, codebook};
    start_weights(job, rows, 0);
#pragma unroll 1
    for (int at = (int)threadIdx.x * COPY_BYTES; at < job.layout.codebook_bytes; at += CHUNK_THREADS * COPY_BYTES)
        copy_async_cached(codebook + at, codebook_of(weight_type(job)) + at);
    return rows;
}

template <scaling kind>
DEVICE void multiply_spans(warp_totals &totals, const batched_product &job, const product_batch &b)
{
    shared_batch &shared = *(shared_batch *)dynamic_shared();
    const int spans = span_count(job.op.input.width);
    /* The first two of an input's threads each look up the row of one half. */
    const size_t own_row = input_row(job, b, own_input((int)threadIdx.x % 2));
    const warp_rows rows = start_rows(job, b, shared, dynamic_shared() + batch_bytes(kind));
    if (threadIdx.x % SPAN_GROUPS < 2)
        shared.inputs[own_input((int)threadIdx.x % 2)].row = job.op.input.spans + own_row * spans;
    __syncwarp();
    start_inputs(shared, 0, b.count, 0);
    await_copies();
    __syncthreads();
#pragma unroll 1
    for (int span = 0; span < spans; span++) {
        const int groups_left = job.op.input.width / GROUP_VALUES - span * SPAN_GROUPS;
        fragments w;
        load_fragments<kind>(w, job, rows, span);
        await_copies();
        if (span + 1 < spans)
            start_weights(job, rows, span + 1);
        fill_tables<kind>(shared, 0, b.count, groups_left);
        __syncthreads();

        start_inputs(shared, 1, b.count, span);
        add_span<kind>(totals, w, shared, 0, b.count, groups_left);
        await_copies();
        fill_tables<kind>(shared, 1, b.count, groups_left);
        __syncthreads();

        if (span + 1 < spans)
            start_inputs(shared, 0, b.count, span + 1);
        add_span<kind>(totals, w, shared, 1, b.count, groups_left);
    }
}

template <scaling kind> DEVICE void multiply_chunk(const batched_product &job)
{
    const product_batch b = find_batch(job);
    if (b.count == 0)
        return;
    warp_totals totals = {};
    multiply_spans<kind>(totals, job, b);
    tile_totals &gathered = *(tile_totals *)dynamic_shared();
    static_assert(sizeof gathered <= BATCH_INPUTS * INPUT_PITCH + CHUNK_TILE_ROWS * UNPACKED_PITCH);
    __syncthreads();
    gather_totals(gathered, (int)(threadIdx.x / WARP_LANES) * MMA_ROWS, 0, totals);
    store_tile(job, b, (int)blockIdx.y, gathered);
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
