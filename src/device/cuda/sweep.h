/* Reads memory as fast as a GPU can, to no other end than timing it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SWEEP_THREADS 256

struct sweep_op {
    const void *memory; /* 16-byte aligned */
    size_t bytes;
    uint32_t *sink; /* may be written, which keeps the reads from being optimised away */
};

#ifndef __cplusplus
struct gpu;
void cuda_sweep(struct gpu *gpu, const struct sweep_op *op);
#endif
