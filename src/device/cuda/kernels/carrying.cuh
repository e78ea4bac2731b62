/* Bringing a decode step's missed experts over the link. */
#pragma once

#include "device/cuda/kernels/copy.cuh"
#include "device/cuda/products.h"

DEVICE bool is_fetched(const expert_job &job)
{
    return job.sources[0] != nullptr;
}

/* Parts [first, end) of every fetched expert, shared by the first `carriers` blocks along x. */
DEVICE void carry_parts(const decode_experts &experts, int first, int end)
{
    const expert_shape &shape = experts.op.shape;
    const expert_job *jobs = experts.op.jobs;
    for (const expert_job *job = jobs; job < jobs + experts.job_count && is_fetched(*job); job++)
        for (int part = first; part < end; part++)
            copy_bytes(job->slot + shape.offsets[part], job->sources[part],
                       (size_t)shape.parts[part].rows * shape.parts[part].row_bytes,
                       (size_t)blockIdx.x * blockDim.x + threadIdx.x, (size_t)experts.carriers * blockDim.x);
}
