/* A tile of weight rows times the inputs of a decode step. A block starts the copy of its whole tile at once, which
 * keeps the memory busy at no cost in registers and whatever the alignment of the type. Teams then leave the value of
 * every span in shared memory, and one thread for each output adds them up in order. The copy starts while earlier
 * kernels still run. */
#pragma once

#include "device/cuda/kernels/blocks.cuh"
#include "device/cuda/kernels/formats.cuh"

/* Two inputs at once need so many registers that a multiprocessor holds only these threads, and likewise four. */
#define PAIRS_THREADS 768
#define FEW_ROWS_THREADS 640

/* Rows of a matrix in shared memory. */
struct tile {
    quant_type type;
    int first_row, rows, sweep;
    int cols, spans, row_bytes;
    const uint8_t *weights, *codebook;
    float *values; /* [inputs][spans][rows + 1], as in struct tiling */
};

/* Input i is row first + i * stride of these. */
struct tile_inputs {
    const float *values;
    const q8_span *spans;
    int count, first, stride;
};

/* Inputs past the last repeat it. */
DEVICE int row_of(const tile_inputs &inputs, int input)
{
    return inputs.first + min(input, inputs.count - 1) * inputs.stride;
}

/* A thread's share of a tile: one span of rows first_row, first_row + sweep... An idle team starts past the end. */
struct seat {
    int span, first_row, lane;
};

/* Starts the copies for those rows of tile `index` that are not before `least_row`, and moves `shared` past it. */
DEVICE tile start_tile(uint8_t *&shared, const matrix &shape, const uint8_t *data, const tiling &cut, int index,
                       int least_row = 0)
{
    tile t = {};
    t.type = shape.type;
    t.first_row = max(index * cut.rows, least_row), t.sweep = cut.sweep;
    t.rows = min((index + 1) * cut.rows, shape.rows) - t.first_row;
    t.cols = shape.cols, t.spans = span_count(shape.cols), t.row_bytes = shape.row_bytes;

    const uint8_t *source = data + (size_t)t.first_row * t.row_bytes;
    const uint32_t skew = (uintptr_t)source % COPY_BYTES, bytes = skew + t.rows * t.row_bytes;
    const uint32_t first = threadIdx.x * COPY_BYTES, stride = blockDim.x * COPY_BYTES;
#pragma unroll 4
    for (uint32_t at = first; at < bytes; at += stride)
        copy_async_once(shared + at, source - skew + at);
    t.weights = shared + skew;
    t.values = (float *)(shared + cut.weight_bytes);
    shared += cut.weight_bytes + cut.value_bytes;

#pragma unroll 1
    for (uint32_t at = first; at < (uint32_t)cut.codebook_bytes; at += stride)
        copy_async_cached(shared + at, codebook_of(t.type) + at);
    t.codebook = shared;
    shared += cut.codebook_bytes;
    return t;
}

DEVICE void await_tiles()
{
    __syncwarp(); /* keeps the assembler from moving earlier loads behind the wait */
    await_copies();
    __syncthreads();
}

DEVICE float *span_values(const tile &t, int input, int span)
{
    return t.values + (input * t.spans + span) * (t.rows + 1);
}

/* The tree over a team's lanes, for 1, 2 or 4 inputs. Lane l gets that of input l % count: at each of the first levels
 * a lane passes on the half of its terms that its neighbour keeps, which saves two shuffles in three. */
template <typename T, int count> DEVICE T team_tree(const T (&terms)[count], int lane)
{
    const auto exchange = [lane](T even, T odd, int distance) {
        return (lane & distance ? odd : even) + __shfl_xor_sync(ALL_LANES, lane & distance ? even : odd, distance);
    };
    T half;
    if constexpr (count == 4) {
        half = exchange(exchange(terms[0], terms[1], 1), exchange(terms[2], terms[3], 1), 2);
    } else {
        const T pair = exchange(terms[0], terms[count - 1], 1);
        half = pair + __shfl_xor_sync(ALL_LANES, pair, 2);
    }
    return half + __shfl_xor_sync(ALL_LANES, half, 4);
}

/* One group of a q8_span. */
struct input_group {
    uint32_t codes[GROUP_WORDS];
    int step, sums[2];
};

/* Past the row's end the step and the sums are zero, so that any weights give nothing. */
DEVICE input_group load_input_group(const q8_span &span, int g, bool is_inside)
{
    input_group group;
    load_words<16>(group.codes, (const uint8_t *)span.codes + g * GROUP_VALUES);
    const int sums = is_inside ? ((const int *)span.sums)[g] : 0;
    group.sums[0] = (int16_t)sums, group.sums[1] = sums >> 16;
    group.step = is_inside ? span.steps[g] : 0;
    return group;
}

DEVICE int dot_half(const weight_group &w, const input_group &x, int half, int sum)
{
#pragma unroll
    for (int i = 4 * half; i < 4 * half + 4; i++)
        sum = __dp4a((int)w.codes[i], (int)x.codes[i], sum);
    return sum;
}

/* I of device/arithmetic.h. The codes' offset comes off once, through the activations' sums. */
template <typename Format> DEVICE int group_product(const weight_group &w, const input_group &x)
{
    if constexpr (Format::has_half_scales)
        return w.sub_scales[0] * (x.step * dot_half(w, x, 0, 0) - Format::code_offset * x.sums[0]) +
               w.sub_scales[1] * (x.step * dot_half(w, x, 1, 0) - Format::code_offset * x.sums[1]);
    else
        return w.sub_scales[0] *
               (x.step * dot_half(w, x, 1, dot_half(w, x, 0, 0)) - Format::code_offset * (x.sums[0] + x.sums[1]));
}

template <typename Format> DEVICE float term(const weight_group &w, int product, int minima)
{
    const float scaled = w.scale * (float)product;
    return Format::has_minima ? fmaf(w.minimum, (float)minima, scaled) : scaled;
}

DEVICE float halves_term(const weight_group &w, const input_group &x)
{
    return fmaf(w.second_scale, (float)(x.step * dot_half(w, x, 1, 0)),
                w.scale * (float)(x.step * dot_half(w, x, 0, 0)));
}

/* The value of a team's span for input lane % count. */
template <typename Format, int count>
DEVICE float q8_span_value(const weight_group &w, const input_group (&x)[count], int lane)
{
    int products[count], minima[count];
#pragma unroll
    for (int i = 0; i < count; i++) {
        products[i] = group_product<Format>(w, x[i]);
        minima[i] = Format::has_half_scales ? w.sub_minima[0] * x[i].sums[0] + w.sub_minima[1] * x[i].sums[1]
                                            : w.sub_minima[0] * (x[i].sums[0] + x[i].sums[1]);
    }
    if constexpr (Format::fills_span) {
        const int product = team_tree(products, lane);
        return term<Format>(w, product, Format::has_minima ? team_tree(minima, lane) : 0);
    } else {
        float terms[count];
#pragma unroll
        for (int i = 0; i < count; i++)
            terms[i] = Format::chunk_scaling == HALF_FLOAT_SCALES ? halves_term(w, x[i])
                                                                  : term<Format>(w, products[i], minima[i]);
        return team_tree(terms, lane);
    }
}

/* Stores value_of(row) for each row of a seat, and then the span's scale. All teams of a warp must shuffle together, so
 * those that have run out of rows repeat the last one. */
template <typename Value>
DEVICE void sweep_rows(const tile &t, seat s, int input, bool is_writer, float scale, Value value_of)
{
    float *values = span_values(t, input, s.span);
#pragma unroll 1
    for (int passed = 0; passed < t.rows; passed += t.sweep) {
        const int row = s.first_row + passed;
        const float value = value_of(t.weights + min(row, t.rows - 1) * t.row_bytes);
        if (is_writer && row < t.rows)
            values[row] = value;
    }
    if (is_writer && s.first_row == 0)
        values[t.rows] = scale;
}

/* Inputs [first, first + count), as far as they exist. Their loads overlap the tile's copy. */
template <int count> DEVICE void sweep_q8(const tile &t, seat s, const tile_inputs &inputs, int first)
{
    const auto span_of = [&](int input) { return &inputs.spans[row_of(inputs, input) * t.spans + s.span]; };
    const int groups = t.cols / GROUP_VALUES, group = s.span * SPAN_GROUPS + s.lane;
    input_group x[count];
    await_previous();
#pragma unroll
    for (int i = 0; i < count; i++)
        x[i] = load_input_group(*span_of(first + i), s.lane, group < groups);
    const int input = first + s.lane % count;
    const float scale = span_of(input)->scale;
    await_tiles();

    with_format(t.type, [&](auto format) {
        using Format = decltype(format);
        sweep_rows(
            t, s, min(input, inputs.count - 1), s.lane < count && input < inputs.count, scale, [&](const uint8_t *row) {
                return q8_span_value<Format>(unpack_group<Format>(row, min(group, groups - 1), t.codebook), x, s.lane);
            });
    });
}

/* A lane's four of one link of the chains. Zeros from `cols` on. */
template <typename Format> DEVICE void load_link(float (&values)[4], const void *row, int col, int cols)
{
    uint32_t words[Format::value_bytes] = {};
    if (col < cols)
        load_words<4 * Format::value_bytes>(words, (const uint8_t *)row + col * Format::value_bytes);
#pragma unroll
    for (int i = 0; i < 4; i++)
        values[i] = Format::widen(words, i);
}

/* Lane l of a team runs chains [4l, 4l + 4). */
template <int count> DEVICE void sweep_floats(const tile &t, seat s, const tile_inputs &inputs, int first)
{
    const int col = s.span * SPAN_VALUES + 4 * s.lane, input = first + s.lane % count;
    float x[count][CHAIN_LENGTH][4];
    await_previous();
#pragma unroll
    for (int i = 0; i < count; i++)
#pragma unroll
        for (int link = 0; link < CHAIN_LENGTH; link++)
            load_link<format_f32>(x[i][link], inputs.values + row_of(inputs, first + i) * t.cols,
                                  col + link * FLOAT_CHAINS, t.cols);
    await_tiles();

    with_float_format(t.type, [&](auto format) {
        sweep_rows(t, s, min(input, inputs.count - 1), s.lane < count && input < inputs.count, 1.0F,
                   [&](const uint8_t *row) {
                       float chains[count][4] = {}, terms[count];
#pragma unroll
                       for (int link = 0; link < CHAIN_LENGTH; link++) {
                           float w[4];
                           load_link<decltype(format)>(w, row, col + link * FLOAT_CHAINS, t.cols);
#pragma unroll
                           for (int i = 0; i < 4 * count; i++)
                               chains[i / 4][i % 4] = fmaf(w[i % 4], x[i / 4][link][i % 4], chains[i / 4][i % 4]);
                       }
#pragma unroll
                       for (int i = 0; i < count; i++)
                           terms[i] = (chains[i][0] + chains[i][1]) + (chains[i][2] + chains[i][3]);
                       const float half = team_tree(terms, s.lane);
                       return half + __shfl_xor_sync(ALL_LANES, half, TEAM_LANES);
                   });
    });
}

/* Calls sweep(seat, first input) for each of this thread's seats and each `at_once` inputs. */
template <int lanes, int at_once, typename Sweep> DEVICE void for_own_seats(const tile &t, int inputs, Sweep sweep)
{
    const uint32_t seats = t.spans * t.sweep;
    for (uint32_t first = 0; first < seats; first += blockDim.x / lanes) {
        const uint32_t index = first + threadIdx.x / lanes;
        const seat s = {(int)(index % t.spans), index < seats ? (int)(index / t.spans) : t.rows,
                        (int)(threadIdx.x % lanes)};
#pragma unroll 1
        for (int input = 0; input < inputs; input += at_once)
            sweep(s, input);
    }
}

/* Fills the tile's values, which other threads may read after a barrier. `at_once` inputs share one unpacking. */
template <int at_once> DEVICE void multiply_tile(const tile &t, const tile_inputs &inputs)
{
    if (is_float_type(t.type))
        for_own_seats<FLOAT_TEAM_LANES, at_once>(
            t, inputs.count, [&](seat s, int first) { sweep_floats<at_once>(t, s, inputs, first); });
    else
        for_own_seats<TEAM_LANES, at_once>(t, inputs.count,
                                           [&](seat s, int first) { sweep_q8<at_once>(t, s, inputs, first); });
}

/* Float spans have a scale of one, which makes the FMA their plain sum. */
DEVICE float row_total(const tile &t, int input, int row)
{
    float total = 0.0F;
#pragma unroll 4
    for (int span = 0; span < t.spans; span++) {
        const float *values = span_values(t, input, span);
        total = fmaf(values[row], values[t.rows], total);
    }
    return total;
}

/* Gives inputs their int8 form in `spans`, for this block alone, if the tile needs it. */
DEVICE tile_inputs quantize_in_block(q8_span *spans, const tile_inputs &inputs, const tile &t)
{
    if (is_float_type(t.type))
        return inputs;
    for (int i = warp_index(); i < inputs.count * t.spans; i += block_warps()) {
        const int input = inputs.count == 1 ? 0 : i / t.spans, span = i - input * t.spans;
        float values[LANE_VALUES];
        load_lane_values(values, inputs.values + row_of(inputs, input) * t.cols,
                         span * SPAN_VALUES + lane_index() * LANE_VALUES, t.cols);
        quantize_span(&spans[i], values);
    }
    __syncthreads();
    return {nullptr, spans, inputs.count, 0, 1};
}

/* Calls store(input, row) for each result of the tile, after the barrier that completes its values. */
template <typename Store> DEVICE void for_own_results(const tile &t, int inputs, Store store)
{
    __syncthreads();
    for (int input = warp_index(); input < inputs; input += block_warps())
        for (int row = lane_index(); row < t.rows; row += WARP_LANES)
            store(input, row);
}
