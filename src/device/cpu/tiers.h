/* The tiers of this build. The processor's folder, x86/ or else generic/, lists them and defines cpu_best_tier. */
#pragma once

#include "device/cpu/kernels.h"

struct tier_tables {
    const struct cpu_kernels *kernels;
    const struct cpu_loops *loops;
};

/* Both are NULL for another processor's tier. */
extern const struct tier_tables cpu_tiers[CPU_TIER_COUNT];

extern const struct cpu_kernels cpu_reference_kernels;
extern const struct cpu_loops cpu_reference_loops;
