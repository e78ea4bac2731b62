#include "device/cuda/sweep.h"

#include "device/cuda/launch.h"

#define BLOCKS_PER_MULTIPROCESSOR 8

void cuda_sweep(struct gpu *gpu, const struct sweep_op *op)
{
    const int blocks = BLOCKS_PER_MULTIPROCESSOR * gpu_limits(gpu)->multiprocessors;
    gpu_launch(gpu, (struct launch){"sweep_memory", {blocks}, .threads = SWEEP_THREADS}, op);
}
