/* The kernels of a profile: device/timeline.h and device/cuda/sweep.h. */
#include "device/cuda/kernels/copy.cuh"
#include "device/cuda/sweep.h"
#include "device/timeline.h"

KERNEL(mark_time, 32, const mark_op &op)
{
    timeline_mark(op.timeline, op.part, nanoseconds());
}

KERNEL(sweep_memory, SWEEP_THREADS, const sweep_op &op)
{
    const uint4 *memory = (const uint4 *)op.memory;
    const size_t count = op.bytes / sizeof(uint4), threads = (size_t)gridDim.x * blockDim.x;
    uint32_t folded = 0;
    for (size_t first = (size_t)blockIdx.x * blockDim.x + threadIdx.x; first < count;
         first += LOADS_IN_FLIGHT * threads) {
        uint4 units[LOADS_IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; i++)
            if (first + i * threads < count)
                units[i] = memory[first + i * threads];
#pragma unroll
        for (const uint4 &unit : units)
            folded ^= unit.x ^ unit.y ^ unit.z ^ unit.w;
    }
    if (folded == UINT32_MAX)
        atomicAdd(op.sink, 1U);
}
