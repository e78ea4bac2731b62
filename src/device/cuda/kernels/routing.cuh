/* The choice of a row's experts. */
#pragma once

#include "device/cuda/kernels/blocks.cuh"

#define LANE_LOGITS 16 /* loaded at once */

/* A number that is larger for a better pick, and different for every expert. NaN ranks as -infinity. */
DEVICE uint64_t merit_of(float logit, int expert)
{
    const uint32_t bits = __float_as_uint(fmaxf(logit, -INFINITY) + 0.0F); /* the sum turns -0 into 0 */
    const uint32_t rising = bits >> 31 ? ~bits : bits | 0x80000000U;
    return (uint64_t)rising << 32 | (uint32_t)~expert;
}

template <typename T> DEVICE int count_greater(const T *values, int count, T value)
{
    int greater = 0;
#pragma unroll 8
    for (int i = 0; i < count; i++)
        greater += values[i] > value;
    return greater;
}

/* The `used`th largest of the lanes' own largest logits. No pick is below it, and few other experts reach it. */
DEVICE float find_bar(const float *logits, const route_op &op)
{
    __shared__ __align__(16) float of_lanes[WARP_LANES];
    float largest = -INFINITY;
    for (int first = lane_index(); first < op.expert_count; first += LANE_LOGITS * WARP_LANES) {
        float loaded[LANE_LOGITS];
        load_strided(loaded, logits, first, WARP_LANES, op.expert_count, -INFINITY);
#pragma unroll
        for (int i = 0; i < LANE_LOGITS; i++)
            largest = fmaxf(largest, loaded[i]);
    }
    of_lanes[lane_index()] = largest;
    __syncwarp();
    return -lanes_max(count_greater(of_lanes, WARP_LANES, largest) < op.used ? -largest : -INFINITY);
}

/* Lists, in any order, the merits of the experts that are not below the bar. Returns how many they are. */
DEVICE int list_candidates(uint64_t *candidates, const float *logits, int expert_count, float bar)
{
    __shared__ int count;
    if (lane_index() == 0)
        count = 0;
    __syncwarp();
    for (int first = lane_index(); first < expert_count; first += LANE_LOGITS * WARP_LANES) {
        float loaded[LANE_LOGITS];
        load_strided(loaded, logits, first, WARP_LANES, expert_count, -INFINITY);
        uint32_t reached = 0;
#pragma unroll
        for (int i = 0; i < LANE_LOGITS; i++)
            reached |= loaded[i] < bar ? 0 : 1U << i;
        for (; reached; reached &= reached - 1) {
            const int expert = first + (__ffs((int)reached) - 1) * WARP_LANES;
            if (expert < expert_count)
                candidates[atomicAdd(&count, 1)] = merit_of(logits[expert], expert);
        }
    }
    __syncwarp();
    return count;
}

DEVICE const float *biased_scores(const route_op &op, const float *logits)
{
    float *scores = (float *)(dynamic_shared() + route_merit_bytes(&op));
#pragma unroll 4
    for (int expert = lane_index(); expert < op.expert_count; expert += WARP_LANES)
        scores[expert] = sigmoid(logits[expert]) + op.bias[expert];
    __syncwarp();
    return scores;
}

/* These two give the weight of the lane's pick, if it has one. */
DEVICE float sigmoid_weight(const route_op &op, const float *logits, const int *picks)
{
    const float share = lane_index() < op.used ? sigmoid(logits[picks[lane_index()]]) : 0.0F;
    return share / (lanes_sum(share) + 1e-20F) * op.total;
}

DEVICE float softmax_weight(const route_op &op, const float *logits, const int *picks)
{
    const int lane = lane_index();
    const float top = logits[picks[0]], share = lane < op.used ? exponential(logits[picks[lane]] - top) : 0.0F;
    float total = op.renormalize ? share : 0.0F;
    if (!op.renormalize)
        for (int expert = lane; expert < op.expert_count; expert += WARP_LANES)
            total += exponential(logits[expert] - top);
    return share / lanes_sum(total);
}

/* For the first warp of a block, whose row is blockIdx.x. The few candidates are ranked against each other in one go,
 * and each pick is announced before its weight is known. */
template <typename Announce> DEVICE void route_row(const route_op &op, Announce announce)
{
    __shared__ int picks[MAX_USED_EXPERTS];
    uint64_t *candidates = (uint64_t *)dynamic_shared();
    const int lane = lane_index();
    const size_t row = blockIdx.x;
    const float *logits = op.logits + row * op.expert_count;

    const float *scores = op.bias ? biased_scores(op, logits) : logits;
    const int count = list_candidates(candidates, scores, op.expert_count, find_bar(scores, op));
    for (int i = lane; i < count; i += WARP_LANES) {
        const int rank = count_greater(candidates, count, candidates[i]);
        if (rank < op.used)
            picks[rank] = (int)~(uint32_t)candidates[i];
    }
    __syncwarp();
    if (lane < op.used)
        announce((int)row * op.used + lane, picks[lane]);

    const float weight = op.bias ? sigmoid_weight(op, logits, picks) : softmax_weight(op, logits, picks);
    if (lane < op.used) {
        op.experts[row * op.used + lane] = picks[lane];
        op.weights[row * op.used + lane] = weight;
    }
}
