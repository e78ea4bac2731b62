/* The table of each tier. Only cpu_kernels_init hands them out. */
#pragma once

#include "device/cpu/kernels.h"

extern const struct cpu_kernels cpu_reference_kernels, cpu_avx2_kernels, cpu_avx512_kernels;
