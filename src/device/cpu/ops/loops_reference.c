#define LANES 4
#include "device/cpu/ops/loops_body.h"
#include "device/cpu/tiers.h"

static inline vector vector_fma(vector a, vector b, vector sum)
{
    for (int i = 0; i < LANES; i++)
        sum[i] = fmaf(a[i], b[i], sum[i]);
    return sum;
}

static inline float vector_sum(vector lanes)
{
    return sum_of_4(lanes);
}

static inline vector vector_splat_half(uint16_t half)
{
    return vector_splat(f16_to_float(half));
}

static inline vector vector_load_halves(const uint16_t *halves)
{
    return (vector){f16_to_float(halves[0]), f16_to_float(halves[1]), f16_to_float(halves[2]), f16_to_float(halves[3])};
}

static inline void vector_store_halves(uint16_t *halves, vector source)
{
    for (int i = 0; i < LANES; i++)
        halves[i] = f16_from_float(source[i]);
}

static inline void store_scaled_codes(float *output, vector scale, sixteen_bytes codes)
{
    int8_t bytes[sizeof codes];
    memcpy(bytes, &codes, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        output[i] = scale[0] * (float)bytes[i];
}

const struct cpu_loops cpu_reference_loops = LOOPS_OF_THIS_TIER;
