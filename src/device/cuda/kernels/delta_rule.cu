/* The delta rule row by row. Its bits do not depend on how rows are divided into steps. */
#include "device/cuda/kernels/convolution.cuh"

/* The state is [head][column][key], and stays in registers through the step. A team of lanes holds a
 * vector over the keys in interleaved quads. Each team owns TEAM_COLUMNS columns, and prepares one row of each tile. */
#define TEAM_LANES 8
#define TEAMS (DELTA_THREADS / TEAM_LANES)
#define TEAM_COLUMNS (DELTA_COLUMNS / TEAMS)
#define QUAD_STRIDE (4 * TEAM_LANES)

DEVICE int team_index()
{
    return (int)threadIdx.x / TEAM_LANES;
}

DEVICE int team_lane()
{
    return (int)threadIdx.x % TEAM_LANES;
}

/* Where in a vector a lane's ith value is. */
DEVICE int team_place(int i)
{
    return i / 4 * QUAD_STRIDE + team_lane() * 4 + i % 4;
}

template <int count> DEVICE void load_quads(float (&values)[count], const float *vector)
{
#pragma unroll
    for (int i = 0; i < count; i += 4) {
        const float4 quad = *(const float4 *)(vector + team_place(i));
        values[i] = quad.x, values[i + 1] = quad.y, values[i + 2] = quad.z, values[i + 3] = quad.w;
    }
}

template <int count> DEVICE void store_quads(float *vector, const float (&values)[count], float factor = 1.0F)
{
#pragma unroll
    for (int i = 0; i < count; i += 4)
        *(float4 *)(vector + team_place(i)) =
            make_float4(values[i] * factor, values[i + 1] * factor, values[i + 2] * factor, values[i + 3] * factor);
}

template <int count> DEVICE bool fills_quads(const float *vector, int width)
{
    return width >= count * TEAM_LANES && (uintptr_t)vector % sizeof(float4) == 0;
}

/* With zeros from `width` on. */
template <int count> DEVICE void load_team_vector(float (&values)[count], const float *vector, int width)
{
    if (fills_quads<count>(vector, width))
        return load_quads(values, vector);
#pragma unroll
    for (int i = 0; i < count; i++)
        values[i] = team_place(i) < width ? vector[team_place(i)] : 0.0F;
}

template <int count> DEVICE void store_team_vector(float *vector, int width, const float (&values)[count])
{
    if (fills_quads<count>(vector, width))
        return store_quads(vector, values);
#pragma unroll
    for (int i = 0; i < count; i++)
        if (team_place(i) < width)
            vector[team_place(i)] = values[i];
}

template <int count> DEVICE float team_dot(const float (&a)[count], const float (&b)[count])
{
    float even = 0.0F, odd = 0.0F;
#pragma unroll
    for (int i = 0; i < count; i += 2) {
        even = fmaf(a[i], b[i], even);
        odd = fmaf(a[i + 1], b[i + 1], odd);
    }
    return lanes_sum<TEAM_LANES>(even + odd);
}

/* A lane's share of a row as it comes from memory, and the whole row as the recurrence wants it. */
template <int width> struct raw_delta_row {
    float query[width / TEAM_LANES], key[width / TEAM_LANES], value[DELTA_COLUMNS / TEAM_LANES];
    float alpha, beta;
};

template <int width> struct alignas(16) delta_row {
    float query[width], key[width], value[DELTA_COLUMNS];
    float decay, strength;
};

template <int width> DEVICE void fetch_delta_row(raw_delta_row<width> &raw, const delta_op &op, size_t row)
{
    const int head = (int)blockIdx.y, first_column = (int)blockIdx.x * DELTA_COLUMNS;
    const int all_keys = op.key_heads * op.key_width, own_keys = head % op.key_heads * op.key_width;
    const float *mixed = op.mixed + row * (2 * all_keys + op.value_heads * op.value_width);
    load_team_vector(raw.query, mixed + own_keys, op.key_width);
    load_team_vector(raw.key, mixed + all_keys + own_keys, op.key_width);
    load_team_vector(raw.value, mixed + 2 * all_keys + head * op.value_width + first_column,
                     op.value_width - first_column);
    raw.alpha = op.alpha[row * op.value_heads + head];
    raw.beta = op.beta[row * op.value_heads + head];
}

template <int width>
DEVICE void prepare_delta_row(delta_row<width> &row, const raw_delta_row<width> &raw, int key_width, float decay,
                              float alpha_bias)
{
    const float query_length = sqrtf(team_dot(raw.query, raw.query) + 1e-6F) * sqrtf((float)key_width);
    store_quads(row.query, raw.query, 1.0F / query_length);
    store_quads(row.key, raw.key, 1.0F / sqrtf(team_dot(raw.key, raw.key) + 1e-6F));
    store_quads(row.value, raw.value);
    if (team_lane() == 0) {
        row.decay = exponential(decay * softplus(raw.alpha + alpha_bias));
        row.strength = sigmoid(raw.beta);
    }
}

/* Returns, in a team's first lanes, the outputs of its columns. */
template <int width>
DEVICE float advance_columns(float (&state)[TEAM_COLUMNS][width / TEAM_LANES], const delta_row<width> &row)
{
    float query[width / TEAM_LANES], key[width / TEAM_LANES], output = 0.0F;
    load_quads(key, row.key);
    load_quads(query, row.query);
#pragma unroll
    for (int column = 0; column < TEAM_COLUMNS; column++) {
        const float value = row.value[team_index() * TEAM_COLUMNS + column];
        const float correction = row.strength * fmaf(-row.decay, team_dot(state[column], key), value);
#pragma unroll
        for (int i = 0; i < width / TEAM_LANES; i++)
            state[column][i] = fmaf(key[i], correction, state[column][i] * row.decay);
    }
#pragma unroll
    for (int column = 0; column < TEAM_COLUMNS; column++) {
        const float read = team_dot(state[column], query);
        output = team_lane() == column ? read : output;
    }
    return output;
}

/* A team's columns of one head's state, and their outputs. */
template <int width> struct team_columns {
    float state[TEAM_COLUMNS][width / TEAM_LANES];
    float *stored, *output;
    int first;
};

template <int width> DEVICE team_columns<width> load_columns(const delta_args &args, const segment &own)
{
    const delta_op &op = args.op;
    team_columns<width> columns = {};
    columns.first = (int)blockIdx.x * DELTA_COLUMNS + team_index() * TEAM_COLUMNS;
    const size_t head_column = (size_t)blockIdx.y * op.value_width + columns.first;
    columns.output = op.output + (size_t)own.first_row * op.value_heads * op.value_width + head_column + team_lane();
    columns.stored = step_state(&args.step, (int)blockIdx.z, op.state) + head_column * op.key_width;
#pragma unroll
    for (int i = 0; i < TEAM_COLUMNS; i++)
        if (columns.first + i < op.value_width)
            load_team_vector(columns.state[i], columns.stored + i * op.key_width, op.key_width);
    return columns;
}

template <int width>
DEVICE void apply_rows(team_columns<width> &columns, const delta_op &op, const delta_row<width> *tile, int rows)
{
    const bool writes = team_lane() < TEAM_COLUMNS && columns.first + team_lane() < op.value_width;
#pragma unroll 2
    for (int i = 0; i < rows; i++) {
        const float value = advance_columns(columns.state, tile[i]);
        if (writes)
            *columns.output = value;
        columns.output += op.value_heads * op.value_width;
    }
}

template <int width> DEVICE void store_columns(const team_columns<width> &columns, const delta_op &op)
{
#pragma unroll
    for (int i = 0; i < TEAM_COLUMNS; i++)
        if (columns.first + i < op.value_width)
            store_team_vector(columns.stored + i * op.key_width, op.key_width, columns.state[i]);
}

/* For keys of at most `width`. The next tile's rows are fetched while this one's are applied. */
template <int width> DEVICE void delta_rule(const delta_args &args)
{
    __shared__ delta_row<width> tile[TEAMS];
    const delta_op &op = args.op;
    release_next();
    const float decay = op.decay[blockIdx.y], alpha_bias = op.alpha_bias[blockIdx.y];
    const segment own = segment_of_block(args.step, blockIdx.z);
    if (own.rows == 0)
        return await_previous();
    if (args.step.kind == STEP_PREFILL) /* In a decode step no other kernel touches the state. */
        await_previous();
    team_columns<width> columns = load_columns<width>(args, own);
    await_previous();

    const int end_row = own.first_row + own.rows;
    raw_delta_row<width> raw;
    fetch_delta_row(raw, op, min(own.first_row + team_index(), end_row - 1));
    for (int first = own.first_row; first < end_row; first += TEAMS) {
        prepare_delta_row(tile[team_index()], raw, op.key_width, decay, alpha_bias);
        __syncthreads();
        if (first + TEAMS < end_row)
            fetch_delta_row(raw, op, min(first + TEAMS + team_index(), end_row - 1));
        apply_rows(columns, op, tile, min(TEAMS, end_row - first));
        __syncthreads();
    }
    if (!args.step.tentative)
        store_columns(columns, op);
}

EARLY_KERNEL(delta_rule_32, DELTA_THREADS, const delta_args &args)
{
    delta_rule<32>(args);
}

EARLY_KERNEL(delta_rule_128, DELTA_THREADS, const delta_args &args)
{
    delta_rule<128>(args);
}

EARLY_KERNEL(delta_rule_256, DELTA_THREADS, const delta_args &args)
{
    delta_rule<256>(args);
}

/* A thread convolves one channel of the queries and one of the keys, and in the first warp one of the values. */
enum { QUERY_CHANNEL, KEY_CHANNEL, VALUE_CHANNEL, OWN_CHANNELS };
using convolved_row = delta_row<DELTA_THREADS>;
static_assert(MAX_DECODE_ROWS <= TEAMS, "a decode step's segment is one tile");

DEVICE void convolve_rows(convolved_row *tile, running_channel (&channels)[OWN_CHANNELS], const convolve_op &op,
                          const segment &own)
{
    constexpr int together = 4;
#pragma unroll 1
    for (int first = 0; first < own.rows; first += together) {
        float inputs[OWN_CHANNELS][together];
#pragma unroll
        for (int c = 0; c < OWN_CHANNELS; c++)
            load_strided(inputs[c], op.input + own.first_row * op.channels, first * op.channels + channels[c].index,
                         op.channels, own.rows * op.channels, 0.0F);
#pragma unroll
        for (int i = 0; i < together; i++) {
            if (first + i == own.rows)
                break;
            convolved_row &row = tile[first + i];
            row.query[threadIdx.x] = advance_channel(channels[QUERY_CHANNEL], inputs[QUERY_CHANNEL][i]);
            row.key[threadIdx.x] = advance_channel(channels[KEY_CHANNEL], inputs[KEY_CHANNEL][i]);
            const float value = advance_channel(channels[VALUE_CHANNEL], inputs[VALUE_CHANNEL][i]);
            if (threadIdx.x < DELTA_COLUMNS)
                row.value[threadIdx.x] = value;
        }
    }
}

/* A decode step's convolution and delta rule, for keys of DELTA_THREADS values. All the blocks of a key head convolve
 * its queries and keys, and the last one to have read their history moves it. */
EARLY_KERNEL(convolve_and_apply_delta, DELTA_THREADS, const delta_args &args)
{
    __shared__ convolved_row tile[TEAMS];
    const delta_op &op = args.op;
    const int head = (int)blockIdx.y, key_head = head % op.key_heads, thread = (int)threadIdx.x;
    const float decay = op.decay[head], alpha_bias = op.alpha_bias[head];
    const segment own = segment_of_block(args.step, blockIdx.z);
    if (own.rows == 0)
        return await_previous();
    float *history = step_state(&args.step, (int)blockIdx.z, op.convolution.history);
    const int all_keys = op.key_heads * DELTA_THREADS, query = key_head * DELTA_THREADS + thread;
    const int value = 2 * all_keys + head * op.value_width + (int)blockIdx.x * DELTA_COLUMNS + thread % DELTA_COLUMNS;
    running_channel channels[OWN_CHANNELS] = {start_channel(op.convolution, history, query),
                                              start_channel(op.convolution, history, all_keys + query),
                                              start_channel(op.convolution, history, value)};
    team_columns<DELTA_THREADS> columns = load_columns<DELTA_THREADS>(args, own);
    await_previous();
    release_next(); /* any earlier, and the state would queue behind the next product's weights */

    raw_delta_row<DELTA_THREADS> raw = {};
    const int gate = (own.first_row + min(team_index(), own.rows - 1)) * op.value_heads + head;
    raw.alpha = op.alpha[gate], raw.beta = op.beta[gate];
    convolve_rows(tile, channels, op.convolution, own);
    __syncthreads();
    uint32_t *readers = args.counters + blockIdx.z * op.key_heads + key_head;
    const uint32_t place = thread == 0 && !args.step.tentative ? atomicAdd(readers, 1) + 1 : 0;
    convolved_row &row = tile[team_index()];
    if (team_index() < own.rows) {
        load_quads(raw.query, row.query);
        load_quads(raw.key, row.key);
        load_quads(raw.value, row.value);
    }
    prepare_delta_row(row, raw, DELTA_THREADS, decay, alpha_bias);
    __syncthreads();
    apply_rows(columns, op, tile, own.rows);
    if (args.step.tentative)
        return;

    store_columns(columns, op);
    if (thread < DELTA_COLUMNS)
        store_history(op.convolution, history, channels[VALUE_CHANNEL]);
    if (__syncthreads_or(place == gridDim.x * (op.value_heads / op.key_heads))) {
        store_history(op.convolution, history, channels[QUERY_CHANNEL]);
        store_history(op.convolution, history, channels[KEY_CHANNEL]);
        if (thread == 0)
            *readers = 0;
    }
}
