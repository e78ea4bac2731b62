#include "format/quantize.h"

#include <assert.h>
#include <float.h>
#include <math.h>

#include "base/numbers.h"
#include "format/blocks.h"

static void store_half(uint8_t *bytes, uint16_t half)
{
    memcpy(bytes, &half, sizeof half);
}

/* Stores a block's scale and returns its inverse, which is 0 where it would overflow. */
static float store_scale(uint8_t *bytes, float scale)
{
    store_half(bytes, f16_from_float(scale));
    return fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
}

static float largest_magnitude(const float *values)
{
    /* Magnitudes order as their bits do, and integer maxima are vectorised. */
    int32_t largest = 0;
    for (int i = 0; i < GROUP_VALUES; i++)
        largest = MAX(largest, (int32_t)(float_to_bits(values[i]) & INT32_MAX));
    return float_from_bits((uint32_t)largest);
}

static void quantize_q8_0(const float *restrict values, struct block_q8_0 *restrict block)
{
    const float inverse = store_scale(block->scale, largest_magnitude(values) / 127);
    const float just_under_half = 0x1.fffffep-2F; /* Adding it and truncating is roundf without the call. */
    for (int i = 0; i < GROUP_VALUES; i++) {
        const float scaled = values[i] * inverse;
        block->codes[i] = (uint8_t)(int)(scaled + copysignf(just_under_half, scaled));
    }
}

static void quantize_q4_0(const float *restrict values, struct block_q4_0 *restrict block)
{
    /* The first value of the largest magnitude becomes -8, the one level that has no opposite. */
    const float largest = largest_magnitude(values);
    const float *extreme = values;
    while (fabsf(*extreme) != largest)
        extreme++;
    const float inverse = store_scale(block->scale, *extreme / -8);
    for (int i = 0; i < GROUP_VALUES / 2; i++) {
        const int low = (int)(values[i] * inverse + 8.5F), high = (int)(values[i + GROUP_VALUES / 2] * inverse + 8.5F);
        block->codes[i] = (uint8_t)(MIN(low, 15) | MIN(high, 15) << 4);
    }
}

void quant_quantize(enum quant_type type, const float *values, size_t count, void *blocks)
{
    switch (type) {
    case QUANT_BF16:
        for (size_t i = 0; i < count; i++)
            store_half((uint8_t *)blocks + 2 * i, bf16_from_float(values[i]));
        break;
    case QUANT_Q8_0:
        for (size_t i = 0; i < count / GROUP_VALUES; i++)
            quantize_q8_0(values + i * GROUP_VALUES, (struct block_q8_0 *)blocks + i);
        break;
    case QUANT_Q4_0:
        for (size_t i = 0; i < count / GROUP_VALUES; i++)
            quantize_q4_0(values + i * GROUP_VALUES, (struct block_q4_0 *)blocks + i);
        break;
    default:
        assert(type == QUANT_F32);
        memcpy(blocks, values, count * sizeof *values);
    }
}
