#include "device/cpu/ops/loops_body.h"

const struct cpu_loops cpu_loops_avx512 = LOOPS_OF_THIS_TIER;
