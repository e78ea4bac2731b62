/* The table of each tier. Only cpu_kernels_init hands them out. */
#pragma once

#include "device/cpu/kernels.h"

#define FLOAT_CHAINS 64 /* the a[j] of device/arithmetic.h */

extern const struct cpu_kernels cpu_reference_kernels, cpu_avx2_kernels, cpu_avx512_kernels;
