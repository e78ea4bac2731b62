/* A copy shared by `threads` threads, with enough loads in flight to read host memory at the link's speed. */
#pragma once

#include <stddef.h>

#include "device/cuda/kernels/intrinsics.cuh"
#include "device/operations.h"

#define LOADS_IN_FLIGHT 4

/* The link carries reads of whole lines best. */
#define LINE_BYTES 128

template <typename Unit>
DEVICE void copy_units(Unit *destination, const Unit *source, size_t count, size_t thread, size_t threads)
{
    const size_t lead = (uintptr_t)source % LINE_BYTES / sizeof(Unit);
    for (size_t at = thread; at < lead + count; at += LOADS_IN_FLIGHT * threads) {
        const size_t first = at - lead; /* wraps around before the start */
        Unit units[LOADS_IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; i++)
            if (first + i * threads < count)
                units[i] = source[first + i * threads];
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; i++)
            if (first + i * threads < count)
                destination[first + i * threads] = units[i];
    }
}

DEVICE void copy_bytes(void *destination, const void *source, size_t bytes, size_t thread, size_t threads)
{
    const uintptr_t edges = (uintptr_t)destination | (uintptr_t)source | bytes;
    if (edges % sizeof(uint4) == 0)
        copy_units((uint4 *)destination, (const uint4 *)source, bytes / sizeof(uint4), thread, threads);
    else if (edges % sizeof(uint32_t) == 0)
        copy_units((uint32_t *)destination, (const uint32_t *)source, bytes / sizeof(uint32_t), thread, threads);
    else
        copy_units((uint8_t *)destination, (const uint8_t *)source, bytes, thread, threads);
}

/* Shared by all blocks along x. */
DEVICE void copy_expert(const expert_shape &shape, uint8_t *slot, const uint8_t *const (&parts)[EXPERT_PARTS])
{
    const size_t thread = (size_t)blockIdx.x * blockDim.x + threadIdx.x, threads = (size_t)gridDim.x * blockDim.x;
    for (int part = 0; part < EXPERT_PARTS; part++)
        copy_bytes(slot + shape.offsets[part], parts[part],
                   (size_t)shape.parts[part].rows * shape.parts[part].row_bytes, thread, threads);
}
