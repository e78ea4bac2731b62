/* The caches' formats, and a warp's way from a raw head to a normalised and turned one. */
#pragma once

#include "device/cuda/kernels/blocks.cuh"

DEVICE uint16_t saturate_f16(float value)
{
    const float largest = 65504.0F;
    return narrow_f16(fabsf(value) > largest ? copysignf(largest, value) : value);
}

DEVICE uint32_t pack_f16(uint16_t low, uint16_t high)
{
    return low | (uint32_t)high << 16;
}

DEVICE float read_cache(const void *cache, size_t index, bool exact)
{
    return exact ? ((const float *)cache)[index] : widen_f16(((const uint16_t *)cache)[index]);
}

/* One thread's product of f32 values with a cached head. Four sums, since one would lose accuracy over 256 values. */
DEVICE float dot_with_cache(const float *values, const void *cache, size_t first, int width, bool exact)
{
    float sums[4] = {};
    for (int base = 0; base < width; base += 4)
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (base + i < width)
                sums[i] = fmaf(values[base + i], read_cache(cache, first + base + i, exact), sums[i]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

#define LANE_PAIRS (MAX_HEAD_WIDTH / 2 / WARP_LANES)

/* A lane's share of a head and of its weights, which are loaded together so that they wait for memory only once. */
struct lane_head {
    float values[LANE_VALUES], norm[LANE_VALUES];
    float frequencies[LANE_PAIRS];
};

DEVICE void load_frequencies(lane_head &head, const rope &turn)
{
#pragma unroll
    for (int i = 0; i < LANE_PAIRS; i++) {
        const int pair = i * WARP_LANES + lane_index();
        head.frequencies[i] = pair < turn.pairs ? turn.frequencies[pair] : 0.0F;
    }
}

/* Turns the head, and writes it from element `first` of an array of f32 or f16. */
DEVICE void turn_and_store(void *destination, size_t first, bool as_f32, const lane_head &head, int width,
                           const rope &turn, int position)
{
    __shared__ __align__(16) float of_warps[INDEPENDENT_WARPS][MAX_HEAD_WIDTH];
    float *values = of_warps[warp_index()];
    store_lane_values(values, lane_index() * LANE_VALUES, MAX_HEAD_WIDTH, head.values);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < LANE_PAIRS; i++) {
        const int pair = i * WARP_LANES + lane_index();
        if (pair < turn.pairs) {
            const int a = turn.interleaved ? 2 * pair : pair, b = turn.interleaved ? a + 1 : a + turn.pairs;
            const float x = values[a], y = values[b];
            float sine, cosine;
            sincosf((float)position * head.frequencies[i], &sine, &cosine);
            values[a] = x * cosine - y * sine;
            values[b] = x * sine + y * cosine;
        }
    }
    __syncwarp();
    for (int i = lane_index(); i < width; i += WARP_LANES) {
        if (as_f32)
            ((float *)destination)[first + i] = values[i];
        else
            ((uint16_t *)destination)[first + i] = saturate_f16(values[i]);
    }
}
