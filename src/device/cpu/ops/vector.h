/* The vector of floats that loops_body.h is written in, with what C's operators lack. The including tier has defined
 * LANES, and goes on to define the functions that are only declared here. */
#pragma once

#include <math.h>

#include "format/half.h"

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));
typedef float four_floats __attribute__((vector_size(4 * sizeof(float))));
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

static inline vector vector_fma(vector a, vector b, vector sum);

/* Adds the upper half of the lanes to the lower until one is left. */
static inline float vector_sum(vector lanes);

static inline vector vector_splat_half(uint16_t half);
static inline vector vector_load_halves(const uint16_t *halves);
static inline void vector_store_halves(uint16_t *halves, vector source);

/* The codes are signed, and the scale is the same in every lane. */
static inline void store_scaled_codes(float *output, vector scale, sixteen_bytes codes);

static inline vector vector_load(const float *values)
{
    vector result;
    memcpy(&result, values, sizeof result);
    return result;
}

static inline void vector_store(float *values, vector source)
{
    memcpy(values, &source, sizeof source);
}

static inline vector vector_splat(float value)
{
    return value - (vector){0};
}

static inline sixteen_bytes load_sixteen_bytes(const void *bytes)
{
    sixteen_bytes result;
    memcpy(&result, bytes, sizeof result);
    return result;
}

static inline float sum_of_4(four_floats lanes)
{
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}
