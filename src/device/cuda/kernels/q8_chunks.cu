/* Quantised matrices times a chunk, on the int8 tensor cores and with the bits of a window.
 *
 * A block multiplies 128 weight rows by one batch, a span at a time. Each warp unpacks its own 16 rows, passes them
 * through shared memory into the tensor cores' layout, and keeps them in registers while it goes through the batch. */
#include "device/cuda/kernels/batches.cuh"

#define CHUNK_WARPS (CHUNK_THREADS / WARP_LANES)
#define BATCH_TILES (BATCH_INPUTS / MMA_COLUMNS)
#define STAGE_GROUPS (SPAN_GROUPS / 2)

/* What a lane unpacks of a span: groups lane % 4 and lane % 4 + 4 of rows lane / 4 and lane / 4 + 8. */
using lane_groups = weight_group[2][2];

/* All that the inner loop needs to know of a type. */
enum scaling {
    FLOAT_SCALES,        /* a float for each group */
    FLOAT_SCALES_MINIMA, /* and a minimum */
    GROUP_SUB_SCALES,    /* a float for the span, and an integer for each group */
    HALF_SUB_SCALES      /* or for each half of a group */
};

template <typename Format> DEVICE constexpr scaling scaling_of()
{
    if (Format::fills_span)
        return Format::has_half_scales ? HALF_SUB_SCALES : GROUP_SUB_SCALES;
    return Format::has_minima ? FLOAT_SCALES_MINIMA : FLOAT_SCALES;
}

DEVICE constexpr bool has_sub_scales(scaling kind)
{
    return kind == GROUP_SUB_SCALES || kind == HALF_SUB_SCALES;
}

/* Half a span of a weight row. It and an input_span are an odd number of 16 bytes long, so that the rows of a tile lie
 * in different banks. */
struct alignas(16) unpacked_row {
    uint32_t codes[STAGE_GROUPS][GROUP_WORDS];
    float scales[STAGE_GROUPS], minima[STAGE_GROUPS];
    int8_t sub_scales[2][STAGE_GROUPS], sub_minima[STAGE_GROUPS][2];
};

struct alignas(16) input_span {
    q8_span span;
    uint32_t padding[4];
};

/* For each pair of groups and pair of inputs, [group % 2][input % 2]: what one lane needs, in one load. */
using pair_table = uint4[SPAN_GROUPS / 2][BATCH_INPUTS / 2];

struct chunk_shared {
    unpacked_row weights[CHUNK_WARPS][MMA_ROWS];
    input_span inputs[BATCH_INPUTS];

    /* Zero past the row's end. Floats, except that with sub-scales a step is byte g % 4 of its word: then one dp4a
     * picks its sub-scale out of four and multiplies by it, and the sub-scales need few registers. */
    pair_table steps;
    pair_table sums; /* of whole groups; only for FLOAT_SCALES_MINIMA */
};

/* A span of a warp's rows. The factors are those of the lane's two rows, lane / 4 and lane / 4 + 8, and keep the form
 * that they have in each unpacked_row. */
struct fragments {
    uint32_t codes[SPAN_GROUPS][4];
    uint32_t group_scales[2][2][STAGE_GROUPS], group_minima[2][2][STAGE_GROUPS]; /* without sub-scales */
    uint32_t sub_scales[2][2][2];
    uint32_t sub_minima[2]; /* of groups 2 * (lane % 4) and the next */
    float scales[2], minima[2];
};

/* Four threads copy the span of each input. */
DEVICE void start_input(chunk_shared &shared, const q8_span *span)
{
    const int column = (int)(threadIdx.x / 4), pair = (int)(threadIdx.x % 4);
#pragma unroll
    for (int i = 0; i < (int)sizeof(q8_span) / (4 * COPY_BYTES); i++) {
        const int at = (4 * i + pair) * COPY_BYTES;
        copy_async((uint8_t *)&shared.inputs[column] + at, (const uint8_t *)span + at);
    }
}

/* Then each of them enters two of its groups in the tables. */
template <scaling kind> DEVICE void finish_input(chunk_shared &shared, int groups_left)
{
    await_copies();
    __syncwarp();
    const int column = (int)(threadIdx.x / 4), pair = (int)(threadIdx.x % 4);
    const q8_span &span = shared.inputs[column].span;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int g = 2 * pair + i, at = 2 * i + column % 2;
        const int step = g < groups_left ? span.steps[g] : 0;
        ((uint32_t *)&shared.steps[pair][column / 2])[at] =
            has_sub_scales(kind) ? step << 8 * (g % 4) : __float_as_uint((float)step);
        if constexpr (kind == FLOAT_SCALES_MINIMA) {
            const int sum = g < groups_left ? span.sums[2 * g] + span.sums[2 * g + 1] : 0;
            ((uint32_t *)&shared.sums[pair][column / 2])[at] = __float_as_uint((float)sum);
        }
    }
}

/* Groups past the row's end repeat the last one. */
template <scaling kind>
DEVICE void unpack_span(lane_groups &groups, const matrix &shape, const uint8_t *const (&rows)[2], uint32_t span)
{
    const uint32_t last = shape.cols / GROUP_VALUES - 1;
    with_format(shape.type, [&](auto format) {
        using Format = decltype(format);
        if constexpr (scaling_of<Format>() == kind) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint32_t index = min(span * SPAN_GROUPS + 4 * (i % 2) + threadIdx.x % 4, last);
                groups[i / 2][i % 2] = unpack_signed<Format>(rows[i / 2], index, codebook_of(shape.type));
            }
        } else {
            __builtin_unreachable();
        }
    });
}

/* The four lanes of a row each name a quarter of the span's bytes. */
DEVICE void prefetch_span(const matrix &shape, const uint8_t *const (&rows)[2], uint32_t span)
{
    const uint32_t span_bytes = (uint32_t)shape.row_bytes * SPAN_GROUPS / (shape.cols / GROUP_VALUES);
    const uint32_t end = min((4 * span + threadIdx.x % 4 + 1) * span_bytes / 4, (uint32_t)shape.row_bytes);
    prefetch(rows[0] + end - 1);
    prefetch(rows[1] + end - 1);
}

template <scaling kind> DEVICE void store_group(unpacked_row &row, int g, const weight_group &group)
{
    ((uint4 *)row.codes[g])[0] = make_uint4(group.codes[0], group.codes[1], group.codes[2], group.codes[3]);
    ((uint4 *)row.codes[g])[1] = make_uint4(group.codes[4], group.codes[5], group.codes[6], group.codes[7]);
    if constexpr (has_sub_scales(kind)) {
        row.sub_scales[0][g] = (int8_t)group.sub_scales[0];
        row.sub_scales[1][g] = (int8_t)group.sub_scales[1];
        *(uint16_t *)row.sub_minima[g] = (uint16_t)(group.sub_minima[0] | group.sub_minima[1] << 8);
    } else {
        row.scales[g] = group.scale;
        if constexpr (kind == FLOAT_SCALES_MINIMA)
            row.minima[g] = group.minimum;
    }
}

template <scaling kind> DEVICE void load_factors(fragments &w, int r, int stage, const unpacked_row &row)
{
    if constexpr (has_sub_scales(kind)) {
        load_words<8>(w.sub_scales[r][stage], (const uint8_t *)row.sub_scales);
        if (stage == 0 || threadIdx.x % 4 >= 2)
            w.sub_minima[r] = ((const uint32_t *)row.sub_minima)[threadIdx.x % 2];
    } else {
        load_words<16>(w.group_scales[r][stage], (const uint8_t *)row.scales);
        if constexpr (kind == FLOAT_SCALES_MINIMA)
            load_words<16>(w.group_minima[r][stage], (const uint8_t *)row.minima);
    }
}

/* In two stages, which halves the shared memory. */
template <scaling kind> DEVICE void to_fragments(fragments &w, const lane_groups &groups, unpacked_row *rows)
{
    const uint32_t lane = threadIdx.x % WARP_LANES;
#pragma unroll
    for (int stage = 0; stage < 2; stage++) {
        store_group<kind>(rows[lane / 4], lane % 4, groups[0][stage]);
        store_group<kind>(rows[lane / 4 + 8], lane % 4, groups[1][stage]);
        __syncwarp();
#pragma unroll
        for (int g = 0; g < STAGE_GROUPS; g++)
            load_tiles(w.codes[stage * STAGE_GROUPS + g], &rows[lane % MMA_ROWS].codes[g][lane / MMA_ROWS * 4]);
        load_factors<kind>(w, 0, stage, rows[lane / 4]);
        load_factors<kind>(w, 1, stage, rows[lane / 4 + 8]);
        __syncwarp();
    }
#pragma unroll
    for (int r = 0; r < 2; r++)
        w.scales[r] = groups[r][0].scale, w.minima[r] = groups[r][0].minimum;
}

/* Two groups of a tile of eight inputs, as a lane needs them. */
struct input_pair {
    uint32_t codes[4], steps[4];
};

DEVICE void load_pair_table(uint32_t (&words)[4], const pair_table &table, int tile, int pair)
{
    load_words<16>(words, (const uint8_t *)&table[pair][tile * MMA_COLUMNS / 2 + threadIdx.x % 4]);
}

DEVICE input_pair load_input_pair(const chunk_shared &shared, int tile, int pair)
{
    const uint32_t lane = threadIdx.x % WARP_LANES;
    input_pair x;
    load_tiles(x.codes,
               shared.inputs[tile * MMA_COLUMNS + lane % 8].span.codes + 2 * pair * GROUP_VALUES + lane / 8 * 16);
    load_pair_table(x.steps, shared.steps, tile, pair);
    return x;
}

/* A dot product that starts from the bits of `rounder` ends as the float rounder + dot, since it is below 2^22. One
 * exact FMA then takes the rounder off and applies the step, where a conversion would be several times slower. */
template <scaling kind>
DEVICE void group_terms(float (&terms)[4], const fragments &w, const input_pair &x, const uint32_t (&sums)[4], int g)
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
                            __uint_as_float(sums[2 * odd + i % 2]), terms[i]);
    }
}

/* The tree over `pairs` pairs of groups from `pair` on. Depth first, so that few terms are alive at once. */
template <scaling kind, int pairs>
DEVICE void tree_of_terms(float (&values)[4], const fragments &w, const chunk_shared &shared, int tile, int pair)
{
    float right[4];
    if constexpr (pairs > 1) {
        tree_of_terms<kind, pairs / 2>(values, w, shared, tile, pair);
        tree_of_terms<kind, pairs / 2>(right, w, shared, tile, pair + pairs / 2);
    } else {
        const input_pair x = load_input_pair(shared, tile, pair);
        uint32_t sums[4] = {};
        if constexpr (kind == FLOAT_SCALES_MINIMA)
            load_pair_table(sums, shared.sums, tile, pair);
        group_terms<kind>(values, w, x, sums, 2 * pair);
        group_terms<kind>(right, w, x, sums, 2 * pair + 1);
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] += right[i];
}

template <scaling kind>
DEVICE void add_group_products(int (&products)[4], const fragments &w, const input_pair &x, int g)
{
    const int odd = g % 2;
    int dots[2][4] = {};
    if constexpr (kind == HALF_SUB_SCALES) {
        mma_int8_k16(dots[0], w.codes[g][0], w.codes[g][1], x.codes[2 * odd]);
        mma_int8_k16(dots[1], w.codes[g][2], w.codes[g][3], x.codes[2 * odd + 1]);
    } else {
        mma_int8_k32(dots[0], w.codes[g], x.codes[2 * odd], x.codes[2 * odd + 1]);
    }
#pragma unroll
    for (int half = 0; half < (kind == HALF_SUB_SCALES ? 2 : 1); half++)
#pragma unroll
        for (int i = 0; i < 4; i++)
            products[i] += dots[half][i] *
                           __dp4a((int)w.sub_scales[i / 2][g / STAGE_GROUPS][half], (int)x.steps[2 * odd + i % 2], 0);
}

/* M is a product too, of 16 sub-minima and 16 sums, once each sum is written as 256 * high + low in signed bytes. */
DEVICE void add_minima(float (&values)[4], const fragments &w, const chunk_shared &shared, int tile)
{
    const uint32_t lane = threadIdx.x % WARP_LANES;
    const uint2 sums = ((const uint2 *)shared.inputs[tile * MMA_COLUMNS + lane / 4].span.sums)[lane % 4];
    const auto rounded = [](uint32_t two) { return (two ^ 0x80008000) + 0x00800080; };
    int lows[4] = {}, highs[4] = {};
    mma_int8_k16(lows, w.sub_minima[0], w.sub_minima[1], permute_bytes(sums.x, sums.y, 0x6420));
    mma_int8_k16(highs, w.sub_minima[0], w.sub_minima[1],
                 permute_bytes(rounded(sums.x), rounded(sums.y), 0x7531) ^ each_byte(128));
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] = fmaf(w.minima[i / 2], (float)(256 * highs[i] + lows[i]), values[i]);
}

template <scaling kind>
DEVICE void sub_scaled_values(float (&values)[4], const fragments &w, const chunk_shared &shared, int tile)
{
    int products[4] = {};
#pragma unroll
    for (int pair = 0; pair < SPAN_GROUPS / 2; pair++) {
        const input_pair x = load_input_pair(shared, tile, pair);
        add_group_products<kind>(products, w, x, 2 * pair);
        add_group_products<kind>(products, w, x, 2 * pair + 1);
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] = w.scales[i / 2] * (float)products[i];
}

template <scaling kind>
DEVICE void add_span(float (&totals)[4], const fragments &w, const chunk_shared &shared, int tile, bool has_minima)
{
    float values[4];
    if constexpr (has_sub_scales(kind)) {
        sub_scaled_values<kind>(values, w, shared, tile);
        if (has_minima)
            add_minima(values, w, shared, tile);
    } else {
        tree_of_terms<kind, SPAN_GROUPS / 2>(values, w, shared, tile, 0);
    }
    const input_span *inputs = &shared.inputs[tile * MMA_COLUMNS + 2 * (threadIdx.x % 4)];
#pragma unroll
    for (int i = 0; i < 4; i++)
        totals[i] = fmaf(values[i], inputs[i % 2].span.scale, totals[i]);
}

/* Warp w brings in the inputs of tile w, and multiplies its rows by every tile that is not empty. */
template <scaling kind> DEVICE void multiply_chunk(const batched_product &job)
{
    __shared__ chunk_shared shared;
    const batch b = find_batch(job);
    if (b.count == 0)
        return;
    const int warp = (int)(threadIdx.x / WARP_LANES), lane = (int)(threadIdx.x % WARP_LANES);
    const int row = (int)blockIdx.y * CHUNK_TILE_ROWS + warp * MMA_ROWS, spans = span_count(job.weights.cols);
    const bool has_inputs = warp * MMA_COLUMNS < b.count;
    const bool has_minima = with_format(job.weights.type, [](auto format) { return format.has_minima; });
    const uint8_t *const rows[2] = {weight_row(job, b, row + lane / 4), weight_row(job, b, row + lane / 4 + 8)};
    const q8_span *input = job.input.spans + (size_t)input_row(job, b, (int)(threadIdx.x / 4)) * spans;

    float totals[BATCH_TILES][4] = {};
#pragma unroll 1
    for (int span = 0; span < spans; span++) {
        if (has_inputs)
            start_input(shared, input + span);
        prefetch_span(job.weights, rows, span + 1);
        lane_groups groups;
        unpack_span<kind>(groups, job.weights, rows, span);
        fragments w;
        to_fragments<kind>(w, groups, shared.weights[warp]);
        if (has_inputs)
            finish_input<kind>(shared, job.weights.cols / GROUP_VALUES - span * SPAN_GROUPS);
        __syncthreads();
#pragma unroll
        for (int tile = 0; tile < BATCH_TILES; tile++) {
            if (tile * MMA_COLUMNS >= b.count)
                break;
            add_span<kind>(totals[tile], w, shared, tile, has_minima);
        }
        __syncthreads();
    }
    store_mma_tiles(job, b, row, 0, totals);
}

/* A kernel for each kind of scaling, so that the needs of one do not cost the others their registers. */
KERNEL(multiply_float_scales, TWO_BLOCKS_OF(CHUNK_THREADS), batched_product job)
{
    multiply_chunk<FLOAT_SCALES>(job);
}

KERNEL(multiply_float_scales_minima, TWO_BLOCKS_OF(CHUNK_THREADS), batched_product job)
{
    multiply_chunk<FLOAT_SCALES_MINIMA>(job);
}

KERNEL(multiply_group_sub_scales, TWO_BLOCKS_OF(CHUNK_THREADS), batched_product job)
{
    multiply_chunk<GROUP_SUB_SCALES>(job);
}

KERNEL(multiply_half_sub_scales, TWO_BLOCKS_OF(CHUNK_THREADS), batched_product job)
{
    multiply_chunk<HALF_SUB_SCALES>(job);
}
