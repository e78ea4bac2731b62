/* Bringing the CPU's results of a decode step's layer over the link, by one block. */
#pragma once

#include "device/cuda/kernels/copy.cuh"
#include "device/cuda/kernels/host_wait.cuh"

DEVICE const expert_job *find_divided_job(const expert_jobs &jobs)
{
    for (const expert_job *job = jobs.list; job < jobs.list + jobs.fetched; job++)
        if (job->cpu_rows)
            return job;
    return nullptr;
}

/* A single thread waits: reads of one line of host memory cross the link one after the other, and hold up all that
 * queues behind them. Then groups of threads take rows in turn, so that their reads wait for the link together. */
DEVICE void collect_results(const exchange_op &op)
{
    constexpr int groups = 2;
    const expert_job *divided = find_divided_job(op.state->jobs);
    int cpu_picks = 0;
    for (int row = 0; row < op.rows; row++)
        cpu_picks += __popc(op.state->cpu_ranks[row]);
    const auto is_computed = [&] { return load_flag(&op.post->computed); };
    if ((!cpu_picks && !divided) || !__syncthreads_or(threadIdx.x == 0 && await_host(op, is_computed)))
        return;

    const uint32_t group_threads = blockDim.x / groups;
    uint32_t taken = 0;
    const auto take = [&](float *destination, const float *source, size_t count) {
        if (taken++ % groups == threadIdx.x / group_threads)
            copy_bytes(destination, source, count * sizeof(float), threadIdx.x % group_threads, group_threads);
    };
    const size_t width = op.experts.input.width, inner = op.experts.shape.parts[EXPERT_DOWN].cols;
    for (int i = 0; divided && i < divided->pick_count; i++)
        take(op.experts.hidden + divided->picks[i].number * inner, op.mailbox.hidden + (cpu_picks + i) * inner,
             divided->cpu_rows);
    for (int row = 0; row < op.rows; row++) {
        for (uint32_t ranks = op.state->cpu_ranks[row]; ranks; ranks &= ranks - 1) {
            const size_t first = (row * op.route.used + __ffs((int)ranks) - 1) * width;
            take(op.experts.outputs + first, op.mailbox.outputs + first, width);
        }
    }
}
