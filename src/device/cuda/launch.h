/* How the files of this folder start kernels, and the operations that they supply. */
#pragma once

#include "device/cuda/expert_jobs.h"
#include "device/cuda/gpu.h"

struct gpu *gpu_of(struct device *device);

struct gpu_limits {
    int multiprocessors;
    size_t shared_bytes;        /* for one block; never above 99 KiB, which is what RTX cards have */
    size_t paired_shared_bytes; /* for each of two blocks on a multiprocessor */
    size_t l2_bytes;
};
const struct gpu_limits *gpu_limits(const struct gpu *gpu);

/* Scratch of the main queue's products: a tile of totals for each block that the card holds at once. */
float *gpu_partials(struct gpu *gpu);
size_t gpu_partial_bytes(const struct gpu *gpu);

/* For the blocks of one kernel at a time to count themselves. They are zero, and must be left so. */
#define GPU_COUNTERS 1024
uint32_t *gpu_counters(struct gpu *gpu);

/* Fields left at zero mean the main queue, one block along that axis, and no dynamic shared memory. */
struct launch {
    const char *kernel; /* the name given to KERNEL */
    int blocks[3];
    int threads;
    size_t shared_bytes;
    enum gpu_queue queue;
};

/* Every kernel takes one struct, which is copied before this returns. */
void gpu_launch(struct gpu *gpu, struct launch launch, const void *arguments);

void cuda_multiply(struct device *device, const struct step *step, const struct multiply_op *op);
void cuda_residual(struct device *device, const struct step *step, const struct residual_op *op);
void cuda_activate(struct device *device, const struct step *step, const struct activate_op *op);
void cuda_mix(struct device *device, const struct step *step, const struct mix_op *op);
void cuda_post_norm(struct device *device, const struct step *step, const struct post_norm_op *op);
void cuda_read_streams(struct device *device, const struct step *step, const struct read_streams_op *op);
void cuda_blend(struct device *device, const struct step *step, const struct blend_op *op);
void cuda_hyper(struct device *device, const struct step *step, const struct hyper_op *op);
void cuda_ngram_gate(struct device *device, const struct step *step, const struct ngram_gate_op *op);
void cuda_join(struct device *device, const struct step *step, const struct join_op *op);
void cuda_convolve(struct device *device, const struct step *step, const struct convolve_op *op);
void cuda_short_convolve(struct device *device, const struct step *step, const struct short_convolve_op *op);
void cuda_delta(struct device *device, const struct step *step, const struct delta_op *op);
void cuda_gate_heads(struct device *device, const struct step *step, const struct gate_heads_op *op);
void cuda_prepare_heads(struct device *device, const struct step *step, const struct prepare_heads_op *op);
void cuda_select(struct device *device, const struct step *step, const struct select_op *op);
void cuda_attend(struct device *device, const struct step *step, const struct attend_op *op);
void cuda_route(struct device *device, const struct step *step, const struct route_op *op);
void cuda_experts(struct device *device, const struct step *step, const struct experts_op *op);
void cuda_combine(struct device *device, const struct step *step, const struct combine_op *op);
void cuda_block_maxima(struct device *device, const struct step *step, const struct block_maxima_op *op);

extern const struct tower_ops cuda_tower_ops;

/* Fills the spans of rows, if they have any, from their values. */
void cuda_quantize(struct gpu *gpu, const struct step *step, const struct activations *rows);

/* False, with nothing queued, unless the step is so small that each block of the product can activate for itself. */
bool cuda_activate_within_product(struct gpu *gpu, const struct step *step, const struct activate_op *op);
