/* How much RAM the driver will lock. */
#pragma once

#include "device/cuda/gpu.h"

struct pin_limit {
    size_t bytes;
    bool reached; /* if not, the probe stopped first, and the limit is higher */
};

/* Locked pages cannot be reclaimed, so it always leaves half of `ram`, the available memory, alone. */
struct pin_limit probe_pin_limit(struct gpu *gpu, size_t ram);
