/* The choice of a row's experts, and the sum of their outputs. */
#include "device/cuda/kernels/blocks.cuh"

/* A number that is larger for a better pick, different for every expert, and never zero. NaN ranks as -infinity. */
DEVICE uint64_t merit_of(float logit, int expert)
{
    const uint32_t bits = __float_as_uint(fmaxf(logit, -INFINITY) + 0.0F); /* the sum turns -0 into 0 */
    const uint32_t rising = bits >> 31 ? ~bits : bits | 0x80000000U;
    return (uint64_t)rising << 32 | (uint32_t)~expert;
}

DEVICE int count_better(const uint64_t *merits, int count, uint64_t merit)
{
    int better = 0;
#pragma unroll 8
    for (int i = 0; i < count; i++)
        better += merits[i] > merit;
    return better;
}

/* Calls visit(logit, expert) for this lane's experts, having loaded many at a time. */
template <typename Visit> DEVICE void visit_lane_logits(const float *logits, int count, Visit visit)
{
    constexpr int batch = 16;
    for (int first = lane_index(); first < count; first += batch * WARP_LANES) {
        float loaded[batch];
#pragma unroll
        for (int i = 0; i < batch; i++)
            loaded[i] = logits[min(first + i * WARP_LANES, count - 1)];
#pragma unroll
        for (int i = 0; i < batch; i++)
            if (first + i * WARP_LANES < count)
                visit(loaded[i], first + i * WARP_LANES);
    }
}

/* A warp for each row. No pick is worse than the `used`th best of the lanes' own best experts, and only a few experts
 * reach that bar, so those are ranked against each other in one go. */
KERNEL(route_rows, WARP_LANES, route_op op)
{
    __shared__ uint64_t lane_bests[WARP_LANES], bar;
    __shared__ int candidate_count, picks[MAX_USED_EXPERTS];
    uint64_t *candidates = (uint64_t *)dynamic_shared();
    const int lane = lane_index();
    const size_t row = blockIdx.x;
    const float *logits = op.logits + row * op.expert_count;

    uint64_t best = 0;
    visit_lane_logits(logits, op.expert_count, [&](float logit, int expert) {
        const uint64_t merit = merit_of(logit, expert);
        best = merit > best ? merit : best;
    });
    lane_bests[lane] = best;
    __syncwarp();
    if (count_better(lane_bests, WARP_LANES, best) == op.used - 1) {
        bar = best;
        candidate_count = 0;
    }
    __syncwarp();

    const uint64_t least = bar;
    visit_lane_logits(logits, op.expert_count, [&](float logit, int expert) {
        if (merit_of(logit, expert) >= least)
            candidates[atomicAdd(&candidate_count, 1)] = merit_of(logit, expert);
    });
    __syncwarp();
    for (int i = lane; i < candidate_count; i += WARP_LANES) {
        const int rank = count_better(candidates, candidate_count, candidates[i]);
        if (rank < op.used)
            picks[rank] = (int)~(uint32_t)candidates[i];
    }
    __syncwarp();

    const float top = logits[picks[0]], share = lane < op.used ? exponential(logits[picks[lane]] - top) : 0.0F;
    float total = op.renormalize ? share : 0.0F;
    if (!op.renormalize)
        for (int expert = lane; expert < op.expert_count; expert += WARP_LANES)
            total += exponential(logits[expert] - top);
    total = lanes_sum(total);
    if (lane < op.used) {
        op.experts[row * op.used + lane] = picks[lane];
        op.weights[row * op.used + lane] = share / total;
    }
}

KERNEL(combine_experts, COMBINE_THREADS, combine_op op)
{
    constexpr int batch = 12;
    const int column = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    const size_t row = blockIdx.y;
    if (column >= op.width)
        return;
    const float shared = op.shared ? op.shared[row * op.width + column] : 0.0F;
    const float shared_gate = op.shared_gate ? op.shared_gate[row] : 0.0F;

    float sum = 0.0F;
    for (int first = 0; first < op.used; first += batch) {
        float weights[batch], outputs[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) {
            const size_t pick = row * op.used + min(first + i, op.used - 1);
            weights[i] = op.weights[pick];
            outputs[i] = op.outputs[pick * op.width + column];
        }
#pragma unroll
        for (int i = 0; i < batch; i++)
            sum = first + i < op.used ? fmaf(weights[i], outputs[i], sum) : sum;
    }
    if (op.shared)
        sum = fmaf(op.shared_gate ? sigmoid(shared_gate) : 1.0F, shared, sum);
    op.output[row * op.width + column] = sum;
}
