/* Short measurements of how fast memory can be read, in bytes a second. Each gives the best of its tries. */
#pragma once

#include "device/cuda/gpu.h"

/* It takes only a part of `ram`, the memory that is available to it. */
bool probe_ram_rate(int threads, size_t ram, double *rate, struct error *err);

/* From page-locked RAM to the card. */
bool probe_link_rate(struct gpu *gpu, double *rate, struct error *err);

/* Reads an allocation that the caller has already, since a loaded card has no room for a sample larger than its cache.
 */
bool probe_vram_rate(struct gpu *gpu, const void *memory, size_t bytes, double *rate, struct error *err);
