/* A decode step's hyper-connection, as device/cuda/hyper.h divides it. The weights arrive while earlier kernels run. */
#include "device/cuda/hyper.h"
#include "device/cuda/kernels/blocks.cuh"
#include "device/cuda/kernels/formats.cuh"

/* The inputs' groups lie this far apart, so that the two teams of a warp read different banks. */
#define INPUT_GROUP_PITCH (GROUP_VALUES + VECTOR_VALUES)

struct hyper_shared {
    uint8_t *weights;
    float *inputs; /* [input][group][INPUT_GROUP_PITCH] */
    float *sums;   /* [input][group][row] */
};

DEVICE hyper_shared divide_shared(const hyper_layout &layout, int inputs)
{
    float *floats = (float *)(dynamic_shared() + layout.weight_bytes);
    return {dynamic_shared(), floats, floats + inputs * layout.groups * INPUT_GROUP_PITCH};
}

/* Of a whole number of vectors or blocks. */
DEVICE int bytes_of(const matrix &weights, int values)
{
    return weights.type == QUANT_Q8_0 ? values / GROUP_VALUES * format_q8_0::block_bytes
                                      : values * (weights.type == QUANT_F32 ? 4 : 2);
}

/* A warp copies a row at a time, which keeps its skew from a boundary of COPY_BYTES. */
template <typename Stored> DEVICE void start_rows(uint8_t *shared, int pitch, int rows, int bytes, Stored stored)
{
#pragma unroll 1
    for (int row = warp_index(); row < rows && bytes > 0; row += block_warps()) {
        const uint8_t *first = stored(row);
        const int skew = (int)((uintptr_t)first % COPY_BYTES);
#pragma unroll 1
        for (int at = lane_index() * COPY_BYTES; at < skew + bytes; at += WARP_LANES * COPY_BYTES)
            copy_async_once(shared + row * pitch + at, first - skew + at);
    }
}

/* It comes after the inputs' loads, so that a card whose kernels do not overlap waits for both at once. */
DEVICE void await_weights()
{
    await_copies();
    __syncthreads();
}

template <typename Stored> DEVICE const uint8_t *shared_row(const uint8_t *shared, int pitch, int row, Stored stored)
{
    return shared + row * pitch + (uintptr_t)stored(row) % COPY_BYTES;
}

template <typename Format> DEVICE void load_vector(float (&w)[VECTOR_VALUES], Format, const uint8_t *row, int col)
{
    const auto vector = float_vector<Format>::load(row, col, col + 1);
#pragma unroll
    for (int i = 0; i < VECTOR_VALUES; i++)
        w[i] = vector[i];
}

/* A code in the low byte of a large float's bits is converted by one subtraction. */
DEVICE void load_vector(float (&w)[VECTOR_VALUES], format_q8_0, const uint8_t *row, int col)
{
    const uint8_t *block = row + col / GROUP_VALUES * format_q8_0::block_bytes;
    const float scale = load_f16(block), offset = 0x1p23F;
    uint32_t words[2];
    load_words<2>(words, block + 2 + col % GROUP_VALUES);
#pragma unroll
    for (int i = 0; i < VECTOR_VALUES; i++) {
        const uint32_t bits = permute_bytes(words[i / 4] ^ each_byte(128), __float_as_uint(offset), 0x7440 + i % 4);
        w[i] = scale * (__uint_as_float(bits) - (offset + 128));
    }
}

/* A lane's two rows times one group of each input, of which `cols` columns exist. */
template <typename Format, int count>
DEVICE void multiply_group(float (&sums)[count][2], const uint8_t *const (&rows)[2], int group, int cols,
                           const float *inputs, int groups)
{
#pragma unroll
    for (int col = 0; col < GROUP_VALUES; col += VECTOR_VALUES) {
        if (group * GROUP_VALUES + col >= cols)
            break;
        float w[2][VECTOR_VALUES];
        load_vector(w[0], Format(), rows[0], group * GROUP_VALUES + col);
        load_vector(w[1], Format(), rows[1], group * GROUP_VALUES + col);
#pragma unroll
        for (int input = 0; input < count; input++) {
            const float *own = inputs + (input * groups + group) * INPUT_GROUP_PITCH;
            const auto x = float_vector<format_f32>::load(own, col, GROUP_VALUES);
#pragma unroll
            for (int i = 0; i < 2 * VECTOR_VALUES; i++)
                sums[input][i % 2] = fmaf(w[i % 2][i / 2], x[i / 2], sums[input][i % 2]);
        }
    }
}

template <typename Use> DEVICE void with_hyper_format(quant_type type, Use use)
{
    if (type == QUANT_Q8_0)
        use(format_q8_0());
    else
        with_float_format(type, use);
}

DEVICE float add_groups(const float *sums, int groups, int stride)
{
    float total = 0.0F;
#pragma unroll 5
    for (int group = 0; group < groups; group++)
        total += sums[group * stride];
    return total;
}

DEVICE float *partials_of(const hyper_args &args, int input, int stream, int row)
{
    return args.partials + ((input * HYPER_STREAMS + stream) * hyper_partial_rows(&args.op) + row) * HYPER_SLICES;
}

/* A thread's two columns of the updated stream, for inputs from `first` on. Inputs past the last repeat it. */
template <int count> DEVICE void load_updated(float2 (&values)[count], const hyper_args &args, int first, int column)
{
    const residual_op &op = args.op.update;
    const int stream = (int)blockIdx.z;
    const bool exists = column < op.width;
    const int own_input = min(first + lane_index() % count, args.inputs - 1);
    const float inject = op.inject ? op.inject[own_input * op.streams + stream] : 0.0F;
    float2 branch[count];
#pragma unroll
    for (int i = 0; i < count; i++) {
        const int input = min(first + i, args.inputs - 1);
        const float2 zero = {0.0F, 0.0F};
        values[i] = exists && !op.restart
                        ? *(const float2 *)(op.residual + (input * op.streams + stream) * op.width + column)
                        : zero;
        branch[i] = exists && op.branch ? *(const float2 *)(op.branch + input * op.width + column) : zero;
    }
    const float own_factor = op.inject ? 2.0F * sigmoid(inject / (float)op.streams) : op.scale;
#pragma unroll
    for (int i = 0; i < count; i++) {
        const float factor = count == 1 ? own_factor : __shfl_sync(ALL_LANES, own_factor, i);
        values[i] = {fmaf(factor, branch[i].x, values[i].x), fmaf(factor, branch[i].y, values[i].y)};
    }
}

/* The grid is (tiles, slices, streams). The last tile is the injection's. It also sums the squares, as its row
 * HYPER_STREAMS, and leaves the updated stream in update.output, since other blocks may still want the old one. */
template <typename Format, int count> DEVICE void lower_slice(const hyper_args &args)
{
    const hyper_op &op = args.op;
    const hyper_shared shared = divide_shared(args.layout, count);
    const bool is_last = blockIdx.x == gridDim.x - 1;
    const matrix &weights = is_last ? op.inject.weights : op.down.weights;
    const int groups = args.layout.groups, pitch = is_last ? args.inject_pitch : args.layout.row_pitch;
    const int width = op.update.width, stream = (int)blockIdx.z, first_column = (int)blockIdx.y * groups * GROUP_VALUES;
    const int cols = max(min(groups * GROUP_VALUES, width - first_column), 0);
    const int first_row = is_last ? 0 : (int)blockIdx.x * HYPER_TILE_ROWS,
              rows = min(weights.rows - first_row, HYPER_TILE_ROWS);
    const uint8_t *corner =
        weights.data + (size_t)first_row * weights.row_bytes + bytes_of(weights, stream * width + first_column);
    const auto stored = [&](int row) { return corner + (size_t)row * weights.row_bytes; };
    start_rows(shared.weights, pitch, rows, bytes_of(weights, cols), stored);

    const int group = (int)threadIdx.x / HYPER_TEAM_LANES, lane = (int)threadIdx.x % HYPER_TEAM_LANES;
    const int column = 2 * (int)threadIdx.x < cols ? first_column + 2 * (int)threadIdx.x : width;
    const float2 norm =
        column < width ? *(const float2 *)(op.update.norm + stream * width + column) : float2{0.0F, 0.0F};
    const uint8_t *const own_rows[2] = {
        shared_row(shared.weights, pitch, max(min(lane, rows - 1), 0), stored),
        shared_row(shared.weights, pitch, max(min(lane + HYPER_TEAM_LANES, rows - 1), 0), stored)};

#pragma unroll 1
    for (int first = 0; first < args.inputs; first += count) {
        await_previous(); /* here, so that what the compiler takes out of the loop comes before it */
        float2 values[count];
        load_updated(values, args, first, column);
#pragma unroll
        for (int i = 0; i < count && group < groups; i++)
            *(float2 *)(shared.inputs + (i * groups + group) * INPUT_GROUP_PITCH + 2 * lane) = {values[i].x * norm.x,
                                                                                                values[i].y * norm.y};
        await_weights();
        float sums[count][2] = {};
        multiply_group<Format>(sums, own_rows, group, rows > 0 ? cols : 0, shared.inputs, groups);
#pragma unroll
        for (int i = 0; i < count && is_last; i++) {
            const float squares =
                lanes_sum<HYPER_TEAM_LANES>(fmaf(values[i].x, values[i].x, values[i].y * values[i].y));
            sums[i][0] = lane == HYPER_STREAMS ? squares : sums[i][0];
            if (first + i < args.inputs && column < width)
                *(float2 *)(op.update.output.values + ((first + i) * op.update.streams + stream) * width + column) =
                    values[i];
        }
#pragma unroll
        for (int i = 0; i < 2 * count && group < groups; i++)
            shared.sums[(i / 2 * groups + group) * HYPER_TILE_ROWS + lane + i % 2 * HYPER_TEAM_LANES] =
                sums[i / 2][i % 2];
        __syncthreads();
        for (int i = warp_index(); i < count && first + i < args.inputs; i += block_warps())
            if (lane_index() < (is_last ? HYPER_STREAMS + 1 : rows))
                partials_of(args, first + i, stream,
                            (is_last ? op.down.weights.rows : first_row) + lane_index())[blockIdx.y] =
                    add_groups(shared.sums + i * groups * HYPER_TILE_ROWS + lane_index(), groups, HYPER_TILE_ROWS);
        __syncthreads();
    }
}

DEVICE float add_slices(const float *partials)
{
    const float4 slices = *(const float4 *)partials;
    return (slices.x + slices.y) + (slices.z + slices.w);
}
static_assert(HYPER_SLICES == 4);

/* One row of the down matrix or the injection, times the normalised streams of the inputs from `first` on. It returns,
 * in lane HYPER_STREAMS * i + s, the factor of input i's stream s. */
template <int count> DEVICE float finish_lowering(float (&lowered)[count], const hyper_args &args, int first, int row)
{
    const residual_op &op = args.op.update;
    const auto input_of = [&](int i) { return min(first + i, args.inputs - 1); };
    const int own_stream = min(lane_index() % HYPER_STREAMS, op.streams - 1);
    const float squares = add_slices(partials_of(args, input_of(lane_index() / HYPER_STREAMS % count), own_stream,
                                                 hyper_partial_rows(&args.op) - 1));
    float sums[count][HYPER_STREAMS];
#pragma unroll
    for (int i = 0; i < count; i++)
#pragma unroll
        for (int stream = 0; stream < HYPER_STREAMS; stream++)
            sums[i][stream] = stream < op.streams ? add_slices(partials_of(args, input_of(i), stream, row)) : 0.0F;
    const float inverse = inverse_rms(squares, op.width, op.epsilon);
#pragma unroll
    for (int i = 0; i < count; i++) {
        lowered[i] = 0.0F;
#pragma unroll
        for (int stream = 0; stream < HYPER_STREAMS; stream++)
            lowered[i] = fmaf(sums[i][stream], __shfl_sync(ALL_LANES, inverse, i * HYPER_STREAMS + stream), lowered[i]);
    }
    return inverse;
}

DEVICE void finish_injection(const hyper_args &args)
{
    const int rows = args.op.inject.weights.rows;
    await_previous();
    for (int input = warp_index(); input < args.inputs; input += block_warps()) {
        float lowered[1];
        finish_lowering(lowered, args, input, args.op.down.weights.rows + lane_index() % HYPER_STREAMS);
        if (lane_index() < rows)
            args.op.inject.output[input * rows + lane_index()] = lowered[0];
    }
}

DEVICE float activate_lowered(const hyper_op &op, float lowered)
{
    return silu(1.0F / (float)op.update.streams * lowered);
}

/* A thread for each row of the down matrix and the injection. The grid's second axis is the input. */
KERNEL(hyper_finish, INDEPENDENT_THREADS, const hyper_args &args)
{
    const hyper_op &op = args.op;
    const int row = (int)(blockIdx.x * blockDim.x + threadIdx.x), input = (int)blockIdx.y;
    const int rank = op.down.weights.rows, injected = op.inject.weights.rows;
    float lowered[1];
    const float inverse = finish_lowering(lowered, args, input, min(row, rank + HYPER_STREAMS - 1));
    if (row < HYPER_STREAMS)
        op.down.output[input * rank + row] = inverse;
    if (row < rank)
        op.low.values[input * rank + row] = activate_lowered(op, lowered[0]);
    else if (row < rank + injected)
        op.inject.output[input * injected + row - rank] = lowered[0];
}

/* One row of the activations of the inputs from `first` on. Returns the factor of one stream of input first + own. */
template <int count>
DEVICE float take_activations(float (&low)[count], const hyper_args &args, int first, int row, int own, int stream)
{
    const hyper_op &op = args.op;
    if constexpr (count > HYPER_FEW_INPUTS) {
        const auto start_of = [&](int i) { return min(first + i, args.inputs - 1) * op.down.weights.rows; };
#pragma unroll
        for (int i = 0; i < count; i++)
            low[i] = op.low.values[start_of(i) + row];
        return op.down.output[start_of(own) + stream];
    } else {
        const float inverses = finish_lowering(low, args, first, row);
#pragma unroll
        for (int i = 0; i < count; i++)
            low[i] = activate_lowered(op, low[i]);
        return __shfl_sync(ALL_LANES, inverses, own * HYPER_STREAMS + stream);
    }
}

/* Row r of a block is column r / HYPER_STREAMS of stream r % HYPER_STREAMS, and in the end thread
 * HYPER_UP_ROWS * i + r has it for input i. */
template <typename Format, int count> DEVICE void raise_and_mix(const hyper_args &args)
{
    const hyper_op &op = args.op;
    const matrix &weights = op.up.weights;
    const hyper_shared shared = divide_shared(args.layout, count);
    const int groups = args.layout.groups, pitch = args.layout.row_pitch, thread = (int)threadIdx.x;
    const int width = op.update.width, streams = op.update.streams, first_column = (int)blockIdx.x * HYPER_UP_COLUMNS;
    const auto index_of = [&](int row) {
        return min(row % HYPER_STREAMS, streams - 1) * width + min(first_column + row / HYPER_STREAMS, width - 1);
    };
    const auto stored = [&](int row) { return weights.data + (size_t)index_of(row) * weights.row_bytes; };
    start_rows(shared.weights, pitch, HYPER_UP_ROWS, weights.row_bytes, stored);

    const int group = warp_index(), row = thread % HYPER_UP_ROWS, index = index_of(row);
    const bool exists = row % HYPER_STREAMS < streams && first_column + row / HYPER_STREAMS < width;
    const float norm = op.update.norm[index], per_stream = 1.0F / (float)streams;
    const uint8_t *const own_rows[2] = {shared_row(shared.weights, pitch, lane_index(), stored),
                                        shared_row(shared.weights, pitch, lane_index() + WARP_LANES, stored)};

#pragma unroll 1
    for (int first = 0; first < args.inputs; first += count) {
        await_previous();
        const int own = min(thread / HYPER_UP_ROWS, count - 1), input = first + thread / HYPER_UP_ROWS;
        const bool mixes = exists && thread < count * HYPER_UP_ROWS && input < args.inputs;
        const float updated = mixes ? op.update.output.values[input * streams * width + index] : 0.0F;
        float low[count], sums[count][2] = {};
        const float inverse =
            take_activations(low, args, first, min(thread, weights.cols - 1), own, row % HYPER_STREAMS);
#pragma unroll
        for (int i = 0; i < count && group < groups; i++)
            shared.inputs[(i * groups + group) * INPUT_GROUP_PITCH + lane_index()] = low[i];
        await_weights();
        multiply_group<Format>(sums, own_rows, group, weights.cols, shared.inputs, groups);
#pragma unroll
        for (int i = 0; i < 2 * count && group < groups; i++)
            shared.sums[(i / 2 * groups + group) * HYPER_UP_ROWS + lane_index() + i % 2 * WARP_LANES] =
                sums[i / 2][i % 2];
        __syncthreads();
        if (thread < count * HYPER_UP_ROWS) {
            const float gate = add_groups(shared.sums + own * groups * HYPER_UP_ROWS + row, groups, HYPER_UP_ROWS);
            const float mixed = lanes_sum<HYPER_STREAMS>(mixes ? sigmoid(gate) * (updated * inverse * norm) : 0.0F);
            if (mixes)
                op.update.residual[input * streams * width + index] = updated;
            if (mixes && row % HYPER_STREAMS == 0)
                op.output.values[input * width + index] = mixed * per_stream;
        }
        __syncthreads();
    }
}
static_assert(HYPER_UP_ROWS == 2 * WARP_LANES && GROUP_VALUES == WARP_LANES,
              "in hyper_up a warp has a group, and a lane two rows");

template <int count> DEVICE void hyper_down(const hyper_args &args)
{
    release_next();
    const auto &own = blockIdx.x == gridDim.x - 1 ? args.op.inject : args.op.down;
    with_hyper_format(own.weights.type, [&](auto format) { lower_slice<decltype(format), count>(args); });
}

/* For a few inputs, the grid's last block finishes the injection. */
template <int count> DEVICE void hyper_up(const hyper_args &args)
{
    release_next();
    if (count <= HYPER_FEW_INPUTS && blockIdx.x == gridDim.x - 1)
        return finish_injection(args);
    with_hyper_format(args.op.up.weights.type, [&](auto format) { raise_and_mix<decltype(format), count>(args); });
}

/* Four inputs need more registers than two of the largest blocks leave. */
#define HYPER_KERNELS(count, threads)                                                \
    EARLY_KERNEL(hyper_down_##count, REGISTERS_FOR(threads), const hyper_args &args) \
    {                                                                                \
        hyper_down<count>(args);                                                     \
    }                                                                                \
    EARLY_KERNEL(hyper_up_##count, REGISTERS_FOR(threads), const hyper_args &args)   \
    {                                                                                \
        hyper_up<count>(args);                                                       \
    }
HYPER_KERNELS(1, TWO_BLOCKS_OF(HYPER_MOST_THREADS))
HYPER_KERNELS(2, TWO_BLOCKS_OF(HYPER_MOST_THREADS))
HYPER_KERNELS(4, 640)
