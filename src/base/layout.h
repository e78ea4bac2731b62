/* Cuts one allocation into buffers. Run the same code first with a NULL base, to learn the size. */
#pragma once

#include <stdint.h>

#include "base/numbers.h"

#define LAYOUT_ALIGNMENT ((size_t)256)

struct layout {
    uint8_t *base;
    size_t used;
};

static inline void *layout_take(struct layout *layout, size_t count, size_t element_bytes)
{
    const size_t offset = layout->used;
    layout->used += ROUND_UP(count * element_bytes, LAYOUT_ALIGNMENT);
    return layout->base ? layout->base + offset : NULL;
}

static inline float *layout_floats(struct layout *layout, size_t rows, size_t width)
{
    return layout_take(layout, rows * width, sizeof(float));
}
