/* Heads on their way into and out of attention and the delta rule. The grid's second axis is the row. */
#include "device/cuda/kernels/heads.cuh"

using head_set = prepare_heads_op::head_set;

DEVICE float squares_of_all_heads(const head_set &set, const float *row, int first)
{
    float squares = 0.0F;
#pragma unroll 4
    for (int head = 0; head < set.heads; head++) {
        float values[LANE_VALUES];
        load_lane_values(values, row + (size_t)head * set.input_stride, first, set.head_width);
        squares = add_squares(squares, values);
    }
    return squares;
}

DEVICE void load_norm(float (&norm)[LANE_VALUES], const head_set &set, int head, int first)
{
    const int width = set.head_width;
    if (set.norm)
        return load_lane_values(norm, set.norm + (set.norm_kind == HEAD_NORM_EACH ? 0 : head * width), first, width);
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++)
        norm[i] = 1.0F;
}

/* The lane's share of the squares that the head's norm needs. */
DEVICE float squares_of_part(const head_set &set, const float *row, const lane_head &own, int first)
{
    if (set.norm_kind == HEAD_NORM_WHOLE)
        return squares_of_all_heads(set, row, first);
    if (set.norm_kind == HEAD_NORM_EACH)
        return add_squares(0.0F, own.values);
    lane_head weighted = own;
    scale_lane_values(weighted.values, 1.0F, own.norm);
    return add_squares(0.0F, weighted.values);
}

template <int parts>
DEVICE void normalize_head(lane_head (&own)[parts], const head_set &set, const float *row, float epsilon, int position)
{
    float squares = 0.0F;
#pragma unroll
    for (int part = 0; part < parts; part++)
        squares += squares_of_part(set, row, own[part], part * MAX_HEAD_WIDTH + lane_index() * LANE_VALUES);
    squares = lanes_sum(squares);
    const int count = set.norm_kind == HEAD_NORM_WHOLE ? set.heads * set.head_width : set.head_width;
    const float factor = set.norm_kind == HEAD_NORM_CLIP
                             ? clip_factor(squares, set.longest) * growth_at(set.growth, position)
                             : inverse_rms(squares, count, epsilon);
#pragma unroll
    for (int part = 0; part < parts; part++)
        scale_lane_values(own[part].values, factor, own[part].norm);
}

/* A warp for each head, counted through the sets. */
template <int parts> DEVICE void prepare_head(const prepare_heads_args &args)
{
    const prepare_heads_op &op = args.op;
    release_next();
    int head = grid_warp_index(), set_index = 0;
    while (set_index < op.count && head >= op.sets[set_index].heads)
        head -= op.sets[set_index++].heads;
    if (set_index == op.count)
        return;

    const head_set &set = op.sets[set_index];
    const int row = (int)blockIdx.y, width = set.head_width;
    const float *input = set.input + (size_t)row * set.heads * set.input_stride;
    rope rotation = op.rope;
    rotation.pairs = set.rotate ? rotation.pairs : 0;

    lane_head own[parts];
#pragma unroll
    for (int part = 0; part < parts; part++) {
        load_frequencies(own[part], rotation, part);
        load_norm(own[part].norm, set, head, part * MAX_HEAD_WIDTH + lane_index() * LANE_VALUES);
    }
    const row_place place = place_of_row(&args.step, row);
    const rope_position position = position_of_row(&args.step, row, place);
    const cached_head destination =
        set.output ? cached_head{(uint8_t *)(set.output + (size_t)row * set.heads * width), head, width, KV_F32}
                   : find_cached_head(args.step.pages.format, find_key(args.step, op.group, op.window, place),
                                      set.cache, head, width);
    await_previous();
#pragma unroll
    for (int part = 0; part < parts; part++)
        load_lane_values(own[part].values, input + (size_t)head * set.input_stride,
                         part * MAX_HEAD_WIDTH + lane_index() * LANE_VALUES, width);
    if (set.norm_kind != HEAD_NORM_NONE)
        normalize_head(own, set, input, op.epsilon, place.position);
    rotate_and_store<parts>(destination, own, rotation, position);
}

EARLY_KERNEL(prepare_heads, INDEPENDENT_THREADS, const prepare_heads_args &args)
{
    prepare_head<1>(args);
}

EARLY_KERNEL(prepare_wide_heads, INDEPENDENT_THREADS, const prepare_heads_args &args)
{
    prepare_head<MAX_ATTENTION_WIDTH / MAX_HEAD_WIDTH>(args);
}

/* head_lanes lanes for each head. With spans the heads fill their lanes, so a warp holds one span. */
EARLY_KERNEL(gate_heads, INDEPENDENT_THREADS, const gate_heads_args &args)
{
    const gate_heads_op &op = args.op;
    const int warp = grid_warp_index(), grid_lane = warp * WARP_LANES + lane_index();
    release_next();
    if (op.norm && lane_index() * LANE_VALUES < op.head_width)
        prefetch(op.norm + lane_index() * LANE_VALUES);
    await_previous();
    if (warp * WARP_LANES >= op.heads * args.head_lanes)
        return;
    const int head = grid_lane / args.head_lanes, first = grid_lane % args.head_lanes * LANE_VALUES;
    const int width = head < op.heads ? op.head_width : 0;
    const size_t row = blockIdx.y, row_head = row * op.heads + min(head, op.heads - 1);

    float values[LANE_VALUES], gates[LANE_VALUES] = {};
    load_lane_values(values, op.input + row_head * op.head_width, first, width);
    if (op.function != GATE_NONE)
        load_lane_values(gates, op.gate + row_head * op.gate_stride, first, width);
    if (op.norm) {
        float norm[LANE_VALUES];
        load_lane_values(norm, op.norm, first, width);
        float squares = add_squares(0.0F, values);
        for (int distance = 1; distance < args.head_lanes; distance *= 2)
            squares += __shfl_xor_sync(ALL_LANES, squares, distance);
        scale_lane_values(values, width ? inverse_rms(squares, width, op.epsilon) : 0.0F, norm);
    }
    if (op.function != GATE_NONE) {
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            values[i] *= op.function == GATE_SILU ? silu(gates[i]) : sigmoid(gates[i]);
    }
    store_lane_values(op.output.values + row_head * op.head_width, first, width, values);
    if (op.output.spans)
        quantize_span(&op.output.spans[row * span_count(op.output.width) + warp], values);
}
