#include "device/cpu/ops/loops_body.h"

const struct cpu_loops cpu_loops_reference = LOOPS_OF_THIS_TIER;
