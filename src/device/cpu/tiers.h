/* Each tier's entry: it overwrites the kernels that it has. Only kernels.c calls these, once the CPU is known fit. */
#pragma once

#include "device/cpu/kernels.h"

void cpu_kernels_use_reference(struct cpu_kernels *kernels);
