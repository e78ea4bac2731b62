/* The CPU as a device. Its memory is the host's, and every call has finished when it returns. */
#pragma once

#include "device/cpu/kernels.h"
#include "device/cpu/pool.h"
#include "device/device.h"

/* `pool` must outlive the device. Results never depend on its size. */
struct device *cpu_open(struct pool *pool, enum cpu_tier tier, struct error *err);
