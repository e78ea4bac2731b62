/* From f32 to the types that Strata writes, rounding as ggml does so that the bytes are the same. */
#pragma once

#include "format/quant.h"

/* `type` is F32, BF16, Q8_0 or Q4_0, and `count` a whole number of its blocks. The values must be finite. */
void quant_quantize(enum quant_type type, const float *values, size_t count, void *blocks);
