/* The residual streams and the activations between products. The grid's second axis is the row. */
#include "device/cuda/kernels/blocks.cuh"

KERNEL(quantize_values, INDEPENDENT_THREADS, const activations &rows)
{
    const int span = grid_warp_index();
    if (span < span_count(rows.width))
        quantize_stored_span(rows, blockIdx.y, span);
}

/* A lane's share of one span of a stream. */
struct stream_piece {
    float values[LANE_VALUES], branch[LANE_VALUES], norm[LANE_VALUES];
};

DEVICE void load_stream_piece(stream_piece &piece, const residual_op &op, const float *residual, int span)
{
    const int first = span * SPAN_VALUES + lane_index() * LANE_VALUES;
    load_lane_values(piece.values, residual, first, op.restart ? 0 : op.width);
    if (op.branch)
        load_lane_values(piece.branch, op.branch + (size_t)blockIdx.y * op.width, first, op.width);
    if (op.norm)
        load_lane_values(piece.norm, op.norm + (size_t)blockIdx.x * op.width, first, op.width);
}

/* A block for each stream, which is a row of op.output. A warp normally has one span, which it loads before it waits
 * for anything, and keeps in registers. */
EARLY_KERNEL(update_residual, MAX_BLOCK_THREADS, const residual_op &op)
{
    const size_t stream = (size_t)blockIdx.y * op.streams + blockIdx.x;
    const int spans = span_count(op.width), offset = lane_index() * LANE_VALUES;
    float *residual = op.residual + stream * op.width;
    stream_piece piece = {};
    release_next();
    if (op.norm)
        prefetch_weights(op.norm + (size_t)blockIdx.x * op.width, op.width);
    await_previous();
    load_stream_piece(piece, op, residual, warp_index());
    const float factor = op.inject ? 2.0F * sigmoid(op.inject[stream] / (float)op.streams) : op.scale;

    float squares[1] = {};
    for (int span = warp_index(); span < spans; span += block_warps()) {
        if (span > warp_index())
            load_stream_piece(piece, op, residual, span);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            piece.values[i] = op.branch ? fmaf(factor, piece.branch[i], piece.values[i]) : piece.values[i];
        if (op.branch || op.restart)
            store_lane_values(residual, span * SPAN_VALUES + offset, op.width, piece.values);
        squares[0] = add_squares(squares[0], piece.values);
    }
    if (!op.norm)
        return;

    block_sums(squares);
    const float inverse = inverse_rms(squares[0], op.width, op.epsilon);
    for (int span = warp_index(); span < spans; span += block_warps()) {
        if (spans > block_warps()) {
            load_lane_values(piece.values, residual, span * SPAN_VALUES + offset, op.width);
            load_lane_values(piece.norm, op.norm + (size_t)blockIdx.x * op.width, span * SPAN_VALUES + offset,
                             op.width);
        }
        scale_lane_values(piece.values, inverse, piece.norm);
        store_span(op.output, stream, span, piece.values);
    }
}

KERNEL(activate_rows, INDEPENDENT_THREADS, const activate_op &op)
{
    const int span = grid_warp_index(), width = op.output.width;
    const int first = span * SPAN_VALUES + lane_index() * LANE_VALUES;
    const size_t row = blockIdx.y;
    if (span >= span_count(width))
        return;
    float values[LANE_VALUES], up[LANE_VALUES] = {1, 1, 1, 1, 1, 1, 1, 1};
    load_lane_values(values, op.gate + row * width, first, width);
    if (op.up)
        load_lane_values(up, op.up + row * width, first, width);
    apply_glu_to_lane(values, op.glu, op.scale, up);
    store_span(op.output, row, span, values);
}

KERNEL(activate_decode, SPAN_VALUES, const activate_op &op)
{
    const int width = op.output.width, column = (int)(blockIdx.x * SPAN_VALUES + threadIdx.x);
    const size_t index = (size_t)blockIdx.y * width + min(column, width - 1);
    const float gate = op.gate[index], up = op.up ? op.up[index] : 1.0F;
    store_block_span(op.output, column < width ? apply_glu(op.glu, op.scale * gate, up) : 0.0F);
}

KERNEL(mix_streams, SPAN_VALUES, const mix_op &op)
{
    constexpr int batch = 4;
    const int width = op.output.width, column = (int)(blockIdx.x * SPAN_VALUES + threadIdx.x);
    const size_t row = blockIdx.y;

    const int all = op.streams * width;
    float sum = 0.0F;
    for (int first = column; first < all && column < width; first += batch * width) {
        float gates[batch], normed[batch];
        load_strided(gates, op.gates + row * all, first, width, all, 0.0F);
        load_strided(normed, op.normed + row * all, first, width, all, 0.0F);
#pragma unroll
        for (int i = 0; i < batch; i++)
            sum = fmaf(sigmoid(gates[i]), normed[i], sum);
    }
    store_block_span(op.output, sum / (float)op.streams);
}

/* A block for each stream, which is a row of op.output. A span may hold the end of one half and the start of the other.
 */
KERNEL(join_streams, MAX_BLOCK_THREADS, const join_op &op)
{
    const size_t stream = (size_t)blockIdx.y * op.streams + blockIdx.x;
    const float *embedding = op.embedding + (size_t)blockIdx.y * op.width, *hidden = op.hidden + stream * op.width;
    const float *hidden_norm = op.hidden_norm + (size_t)blockIdx.x * op.width;
    float values[LANE_VALUES], squares[2] = {};
    for (int first = (int)threadIdx.x * LANE_VALUES; first < op.width; first += (int)blockDim.x * LANE_VALUES) {
        load_lane_values(values, embedding, first, op.width);
        squares[0] = add_squares(squares[0], values);
        load_lane_values(values, hidden, first, op.width);
        squares[1] = add_squares(squares[1], values);
    }
    block_sums(squares);

    const float of_embedding = inverse_rms(squares[0], op.width, op.epsilon);
    const float of_hidden = inverse_rms(squares[1], op.width, op.epsilon);
    for (int span = warp_index(); span < span_count(2 * op.width); span += block_warps()) {
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++) {
            const int column = span * SPAN_VALUES + lane_index() * LANE_VALUES + i;
            const bool is_hidden = column >= op.width;
            const int index = is_hidden ? min(column - op.width, op.width - 1) : column;
            const float value = (is_hidden ? hidden : embedding)[index] * (is_hidden ? of_hidden : of_embedding) *
                                (is_hidden ? hidden_norm : op.embedding_norm)[index];
            values[i] = column < 2 * op.width ? value : 0.0F;
        }
        store_span(op.output, stream, span, values);
    }
}

/* A block for each stream. The norms are factors that can be applied to the sums, so one pass gathers all four. */
KERNEL(gate_ngram, MAX_BLOCK_THREADS, const ngram_gate_op &op)
{
    enum { KEY_SQUARES, QUERY_SQUARES, VALUE_SQUARES, DOT, SUMS };
    const size_t row = blockIdx.y, in_norm = (size_t)blockIdx.x * op.width;
    const size_t in_rows = row * op.streams * op.width + in_norm;
    const int own = (int)threadIdx.x * LANE_VALUES, stride = (int)blockDim.x * LANE_VALUES;
    float key[LANE_VALUES], query[LANE_VALUES], value[LANE_VALUES], norm[LANE_VALUES], query_norm[LANE_VALUES];

    float sums[SUMS] = {};
    for (int first = own; first < op.width; first += stride) {
        load_lane_values(key, op.keys + in_rows, first, op.width);
        load_lane_values(query, op.residual + in_rows, first, op.width);
        load_lane_values(value, op.value + row * op.width, first, op.width);
        load_lane_values(norm, op.key_norm + in_norm, first, op.width);
        load_lane_values(query_norm, op.query_norm + in_norm, first, op.width);
        sums[KEY_SQUARES] = add_squares(sums[KEY_SQUARES], key);
        sums[QUERY_SQUARES] = add_squares(sums[QUERY_SQUARES], query);
        sums[VALUE_SQUARES] = add_squares(sums[VALUE_SQUARES], value);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            sums[DOT] = fmaf(key[i] * norm[i], query[i] * query_norm[i], sums[DOT]);
    }
    block_sums(sums);

    const float dot = sums[DOT] * inverse_rms(sums[KEY_SQUARES], op.width, op.epsilon) *
                      inverse_rms(sums[QUERY_SQUARES], op.width, op.epsilon) / sqrtf((float)op.width);
    const float gate = sigmoid(dot == 0.0F ? 0.0F : copysignf(sqrtf(larger_magnitude(fabsf(dot), 1e-6F)), dot));
    const float inverse = inverse_rms(gate * gate * sums[VALUE_SQUARES], op.width, op.epsilon);
    for (int first = own; first < op.width; first += stride) {
        load_lane_values(query, op.residual + in_rows, first, op.width);
        load_lane_values(value, op.value + row * op.width, first, op.width);
        load_lane_values(norm, op.output_norm + in_norm, first, op.width);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++) {
            value[i] *= gate;
            query[i] += value[i];
        }
        scale_lane_values(value, inverse, norm);
        store_lane_values(op.residual + in_rows, first, op.width, query);
        store_lane_values(op.output + in_rows, first, op.width, value);
    }
}
