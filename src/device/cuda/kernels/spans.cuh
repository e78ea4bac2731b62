/* Warp reductions, and the writing of activations in both their forms. */
#pragma once

#include "device/cuda/kernels/intrinsics.cuh"
#include "device/cuda/layer_kernels.h"

#define ALL_LANES 0xffffffffU
#define LANE_VALUES (SPAN_VALUES / WARP_LANES)

/* Over aligned runs of `lanes` lanes, neighbours first. Every lane gets the result. */
template <int lanes = WARP_LANES, typename T> DEVICE T lanes_sum(T value)
{
#pragma unroll
    for (int distance = 1; distance < lanes; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <int lanes = WARP_LANES> DEVICE float lanes_max(float value)
{
#pragma unroll
    for (int distance = 1; distance < lanes; distance *= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

DEVICE bool is_whole_vector(const float *row, int first, int width)
{
    return first + LANE_VALUES <= width && (uintptr_t)(row + first) % sizeof(float4) == 0;
}

/* row[first .. first + 8), with zeros from `width` on. */
DEVICE void load_lane_values(float (&values)[LANE_VALUES], const float *row, int first, int width)
{
    if (is_whole_vector(row, first, width)) {
        const float4 low = *(const float4 *)(row + first), high = *(const float4 *)(row + first + 4);
        values[0] = low.x, values[1] = low.y, values[2] = low.z, values[3] = low.w;
        values[4] = high.x, values[5] = high.y, values[6] = high.z, values[7] = high.w;
        return;
    }
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++)
        values[i] = first + i < width ? row[first + i] : 0.0F;
}

DEVICE void store_lane_values(float *row, int first, int width, const float (&values)[LANE_VALUES])
{
    if (is_whole_vector(row, first, width)) {
        *(float4 *)(row + first) = make_float4(values[0], values[1], values[2], values[3]);
        *(float4 *)(row + first + 4) = make_float4(values[4], values[5], values[6], values[7]);
        return;
    }
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++)
        if (first + i < width)
            row[first + i] = values[i];
}

/* A warp quantises one span, of which lane l holds values [8l, 8l + 8). */
DEVICE void quantize_span(q8_span *span, const float (&values)[LANE_VALUES])
{
    const int lane = (int)threadIdx.x % WARP_LANES;
    float group_max = 0.0F;
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++)
        group_max = larger_magnitude(group_max, fabsf(values[i]));
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2)
        group_max = larger_magnitude(group_max, __shfl_xor_sync(ALL_LANES, group_max, distance));
    float span_max = group_max;
#pragma unroll
    for (int distance = 4; distance < WARP_LANES; distance *= 2)
        span_max = larger_magnitude(span_max, __shfl_xor_sync(ALL_LANES, span_max, distance));
    const float scale = span_scale(span_max);
    const int step = group_step(group_max, span_max);
    const float inverse = group_inverse(scale, step);

    uint32_t words[2] = {0, 0};
    int sum = 0;
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++) {
        const int code = __float2int_rn(values[i] * inverse);
        words[i / 4] |= (uint32_t)(code & 0xff) << 8 * (i % 4);
        sum += code;
    }
    sum = lanes_sum<2>(sum);
    ((uint2 *)span->codes)[lane] = make_uint2(words[0], words[1]);
    if (lane % 2 == 0)
        span->sums[lane / 2] = (int16_t)(sum * step);
    if (lane % 4 == 0)
        span->steps[lane / 4] = (int16_t)step;
    if (lane == 0)
        span->scale = scale;
}

/* The same for one span of a row whose values are in memory. */
DEVICE void quantize_stored_span(const activations &rows, size_t row, int span)
{
    const int first = span * SPAN_VALUES + (int)threadIdx.x % WARP_LANES * LANE_VALUES;
    float values[LANE_VALUES];
    load_lane_values(values, rows.values + row * rows.width, first, rows.width);
    quantize_span(&rows.spans[row * span_count(rows.width) + span], values);
}

/* A warp writes one span of a row. Values past the row's end must be zero. */
DEVICE void store_span(const activations &output, size_t row, int span, const float (&values)[LANE_VALUES])
{
    const int first = span * SPAN_VALUES + (int)threadIdx.x % WARP_LANES * LANE_VALUES;
    store_lane_values(output.values + row * output.width, first, output.width, values);
    if (output.spans)
        quantize_span(&output.spans[row * span_count(output.width) + span], values);
}
