/* Where a model does more around a sublayer than to normalise its input and add its output. The grid's second axis is
 * the row. A thread keeps the same columns from pass to pass, so it needs no barrier to read what it has written. */
#include "device/cuda/kernels/blocks.cuh"

/* Calls visit(span, first) with all the lanes of a warp, for each one's eight columns of the warp's spans. */
template <typename Visit> DEVICE void for_own_spans(int width, Visit visit)
{
    for (int span = warp_index(); span < span_count(width); span += block_warps())
        visit(span, span * SPAN_VALUES + lane_index() * LANE_VALUES);
}

DEVICE float own_squares(const float *row, int width)
{
    float squares = 0.0F, values[LANE_VALUES];
    for_own_spans(width, [&](int, int first) {
        load_lane_values(values, row, first, width);
        squares = add_squares(squares, values);
    });
    return squares;
}

/* values = factor * row . norm */
DEVICE void load_normed(float (&values)[LANE_VALUES], const float *row, float factor, const float *norm, int first,
                        int width)
{
    float weights[LANE_VALUES];
    load_lane_values(values, row, first, width);
    load_lane_values(weights, norm, first, width);
    scale_lane_values(values, factor, weights);
}

/* output = scale * rms(row) . norm, given the thread's share of the row's squares */
DEVICE void store_normed(const activations &output, const float *row, float squares, float scale, const float *norm,
                         float epsilon)
{
    float sums[1] = {squares}, values[LANE_VALUES];
    block_sums(sums);
    const float factor = scale * inverse_rms(sums[0], output.width, epsilon);
    for_own_spans(output.width, [&](int span, int first) {
        load_normed(values, row, factor, norm, first, output.width);
        store_span(output, blockIdx.y, span, values);
    });
}

/* Leaves the sum in the branch, and returns the thread's share of its squares. */
DEVICE float join_branches(const post_norm_op &op, float *branch, const float *beside)
{
    float sums[2] = {own_squares(branch, op.width), own_squares(beside, op.width)}, squares = 0.0F;
    block_sums(sums);
    for_own_spans(op.width, [&](int, int first) {
        float values[LANE_VALUES], others[LANE_VALUES];
        load_normed(values, branch, inverse_rms(sums[0], op.width, op.epsilon), op.branch_norm, first, op.width);
        load_normed(others, beside, inverse_rms(sums[1], op.width, op.epsilon), op.beside_norm, first, op.width);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            values[i] += others[i];
        store_lane_values(branch, first, op.width, values);
        squares = add_squares(squares, values);
    });
    __syncthreads();
    return squares;
}

EARLY_KERNEL(normalize_branch, MAX_BLOCK_THREADS, const post_norm_op &op)
{
    release_next();
    prefetch_weights(op.norm, op.width);
    prefetch_weights(op.branch_norm, op.width);
    prefetch_weights(op.beside_norm, op.width);
    const size_t start = (size_t)blockIdx.y * op.width;
    float *branch = op.branch + start;
    const float scale = op.scale ? *op.scale : 1.0F;
    await_previous();
    const float squares = op.beside ? join_branches(op, branch, op.beside + start) : own_squares(branch, op.width);
    store_normed({op.branch, nullptr, op.width}, branch, squares, scale, op.norm, op.epsilon);
    if (!op.scale)
        return;
    for_own_spans(op.width, [&](int, int first) {
        float values[LANE_VALUES];
        load_lane_values(values, op.residual + start, first, op.width);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            values[i] *= scale;
        store_lane_values(op.residual + start, first, op.width, values);
    });
}

struct stream_scores {
    float scores[MAX_STREAMS], inverses[MAX_STREAMS];
};

DEVICE bool has_stream(const stream_choice &choice, int stream)
{
    return choice.query && choice.streams >> stream & 1;
}

/* By one warp. */
DEVICE void score_stream(stream_scores &all, const read_streams_op &op, const float *residual, int stream,
                         const float *query)
{
    float squares = 0.0F, dot = 0.0F;
#pragma unroll 3
    for (int first = lane_index() * LANE_VALUES; first < op.width; first += SPAN_VALUES) {
        float values[LANE_VALUES], weights[LANE_VALUES];
        load_lane_values(values, residual + (size_t)stream * op.width, first, op.width);
        load_lane_values(weights, query, first, op.width);
        squares = add_squares(squares, values);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            dot = fmaf(weights[i], values[i], dot);
    }
    const float inverse = inverse_rms(lanes_sum(squares), op.width, op.epsilon);
    const float score = lanes_sum(dot) * inverse / sqrtf((float)op.width);
    if (lane_index() == 0)
        all.inverses[stream] = inverse, all.scores[stream] = score;
}

/* Returns the thread's share of the mix's squares. */
DEVICE float store_mix(float *mix, const stream_scores &all, const read_streams_op &op, const float *residual,
                       const stream_choice &choice)
{
    const bool is_chosen = lane_index() < op.streams && has_stream(choice, lane_index());
    const float score = is_chosen ? all.scores[lane_index()] : -INFINITY, top = lanes_max(score);
    const float share = is_chosen ? exponential(score - top) : 0.0F, total = lanes_sum(share);
    const float lane_factor = is_chosen ? share / total * all.inverses[lane_index()] : 0.0F;
    float squares = 0.0F;
    for_own_spans(op.width, [&](int, int first) {
        float sums[LANE_VALUES] = {}, values[LANE_VALUES];
        for (uint32_t left = choice.streams; left; left &= left - 1) {
            const int stream = __ffs((int)left) - 1;
            const float factor = __shfl_sync(ALL_LANES, lane_factor, stream);
            load_lane_values(values, residual + (size_t)stream * op.width, first, op.width);
#pragma unroll
            for (int i = 0; i < LANE_VALUES; i++)
                sums[i] = fmaf(factor, values[i], sums[i]);
        }
        store_lane_values(mix, first, op.width, sums);
        squares = add_squares(squares, sums);
    });
    return squares;
}

/* A span may hold the end of one mix and the start of the other. */
DEVICE void store_both_normed(const read_streams_op &op, const activations &output, const float *mixes,
                              float (&squares)[2])
{
    block_sums(squares);
    __syncthreads();
    const float of_own = inverse_rms(squares[0], op.width, op.epsilon);
    const float of_message = inverse_rms(squares[1], op.width, op.epsilon);
    for_own_spans(output.width, [&](int span, int first) {
        float values[LANE_VALUES];
        load_lane_values(values, mixes, first, output.width);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            values[i] *= first + i < op.width ? of_own : of_message;
        store_span(output, blockIdx.y, span, values);
    });
}

/* A block for each reading. */
EARLY_KERNEL(read_streams, MAX_BLOCK_THREADS, const read_streams_op &op)
{
    static_assert(MAX_STREAMS <= WARP_LANES, "store_mix has a lane for each stream");
    __shared__ stream_scores all;
    const auto &reading = op.readings[blockIdx.x];
    const float *residual = op.residual + (size_t)blockIdx.y * op.streams * op.width;
    release_next();
    prefetch_weights(reading.own.query, op.width);
    prefetch_weights(reading.message.query, op.width);
    prefetch_weights(reading.norm, op.width);
    await_previous();
    if (!reading.own.query)
        return store_normed(reading.output, residual, own_squares(residual, op.width), reading.scale, reading.norm,
                            op.epsilon);
    for (int stream = warp_index(); stream < op.streams; stream += block_warps())
        if (has_stream(reading.own, stream) || has_stream(reading.message, stream))
            score_stream(all, op, residual, stream,
                         has_stream(reading.own, stream) ? reading.own.query : reading.message.query);
    __syncthreads();
    float *mixes = reading.mixes + (size_t)blockIdx.y * 2 * op.width;
    float squares[2] = {store_mix(mixes, all, op, residual, reading.own)};
    if (!reading.message.query)
        return store_normed(reading.output, mixes, squares[0], reading.scale, reading.norm, op.epsilon);
    squares[1] = store_mix(mixes + op.width, all, op, residual, reading.message);
    store_both_normed(op, reading.output, mixes, squares);
}

/* A block for each blend. */
EARLY_KERNEL(blend_messages, MAX_BLOCK_THREADS, const blend_op &op)
{
    const auto &blend = op.blends[blockIdx.x];
    const size_t start = (size_t)blockIdx.y * op.width;
    float *blended = blend.output.values + start, squares = 0.0F;
    release_next();
    prefetch_weights(blend.norm, op.width);
    await_previous();
    for_own_spans(op.width, [&](int, int first) {
        float own[LANE_VALUES], message[LANE_VALUES], forget[LANE_VALUES], gain[LANE_VALUES];
        load_lane_values(own, blend.mixes + 2 * start, first, op.width);
        load_lane_values(message, blend.mixes + 2 * start + op.width, first, op.width);
        load_lane_values(forget, blend.forget + start, first, op.width);
        load_lane_values(gain, blend.gain + start, first, op.width);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            own[i] = fmaf(hyperbolic_tangent(gain[i]), message[i], own[i] - hyperbolic_tangent(forget[i]) * own[i]);
        store_lane_values(blended, first, op.width, own);
        squares = add_squares(squares, own);
    });
    store_normed(blend.output, blended, squares, 1.0F, blend.norm, op.epsilon);
}
