/* The argument of the kernels in probes.cu, by which test_gpu.c tries a driver. */
#pragma once

#include <stdint.h>

struct probe {
    void *output;
    const void *input;
    uint32_t value;
};

/* What one thread learns from its warp and its block, when thread t holds 100 + t. */
struct neighbours {
    uint32_t flipped, first_of_eight, above, below;
    uint32_t thirds_in_warp, same_fourth;
    uint32_t thirds_in_block, mirrored;
};

/* The operands of c = a * transpose(b): int8 values, or half as many f16 values. */
struct tile_operands {
    uint8_t a[16][32], b[16][32];
};
