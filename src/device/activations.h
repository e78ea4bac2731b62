/* Room for rows of activations. */
#pragma once

#include "base/layout.h"
#include "device/operations.h"

/* Exact steps have no int8 form. */
static inline struct activations activations_lay_out(struct layout *layout, size_t rows, int width, bool exact)
{
    float *values = layout_floats(layout, rows, width);
    struct q8_span *spans = exact ? NULL : layout_take(layout, rows * span_count(width), sizeof *spans);
    return (struct activations){values, spans, width};
}
