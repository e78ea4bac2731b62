/* Shared by products.c, which launches the products of chunks, and the files that launch those of decode steps. */
#pragma once

#include "device/cuda/launch.h"
#include "device/cuda/layer_kernels.h"
#include "device/cuda/products.h"

/* Whether anything faster than the plain kernel can read these weights and inputs. */
bool product_is_regular(const struct matrix *weights, const struct activations *input);

/* Without its batches. */
struct batched_product expert_product(const struct expert_shape *shape, enum expert_part part, struct activations input,
                                      float *output);

/* For a chunk: a hyper-connection's up product and its mix, which leaves the output's spans to the caller. */
bool product_can_mix(const struct step *step, const struct hyper_op *op);
void cuda_multiply_and_mix(struct gpu *gpu, const struct step *step, const struct hyper_op *op);

void cuda_multiply_plainly(struct gpu *gpu, const struct batched_product *job);
void cuda_multiply_decode(struct gpu *gpu, const struct step *step, const struct multiply_op *op);
