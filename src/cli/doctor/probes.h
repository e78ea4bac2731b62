/* Short measurements of the machine. Rates are in bytes a second. `ram` is the memory that is available to them, of
 * which each takes only a part. */
#pragma once

#include "device/cuda/gpu.h"

bool probe_ram_rate(int threads, size_t ram, double *rate, struct error *err);

/* From page-locked RAM to the card. */
bool probe_link_rate(struct gpu *gpu, double *rate, struct error *err);

struct pin_limit {
    size_t bytes;
    bool reached; /* if not, the probe stopped first, and the limit is higher */
};

/* Locked pages cannot be reclaimed, so it always leaves half of the RAM alone. */
struct pin_limit probe_pin_limit(struct gpu *gpu, size_t ram);
