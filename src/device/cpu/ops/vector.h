/* The widest vector of floats that the including file's compiler flags allow, with what C's operators lack. */
#pragma once

#include <immintrin.h>
#include <math.h>

#include "format/half.h"

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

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

static inline vector vector_splat_half(uint16_t half)
{
#ifdef __F16C__
    return vector_splat(_cvtsh_ss(half));
#else
    return vector_splat(f16_to_float(half));
#endif
}

/* Sums add the upper half of the lanes to the lower until one is left. */
static inline float sum_of_4(__m128 lanes)
{
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

#if LANES >= 8
static inline float sum_of_8(__m256 lanes)
{
    return sum_of_4(_mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1));
}
#endif

#if LANES == 16

static inline vector vector_fma(vector a, vector b, vector sum)
{
    return _mm512_fmadd_ps(a, b, sum);
}

static inline float vector_sum(vector lanes)
{
    return sum_of_8(_mm512_castps512_ps256(lanes) + _mm512_extractf32x8_ps(lanes, 1));
}

static inline vector vector_load_halves(const uint16_t *halves)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)halves));
}

static inline void vector_store_halves(uint16_t *halves, vector source)
{
    _mm256_storeu_si256((__m256i *)halves, _mm512_cvtps_ph(source, _MM_FROUND_TO_NEAREST_INT));
}

static inline void store_scaled_codes(float *output, vector scale, __m128i codes)
{
    vector_store(output, scale * _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(codes)));
}

#elif LANES == 8

static inline vector vector_fma(vector a, vector b, vector sum)
{
    return _mm256_fmadd_ps(a, b, sum);
}

static inline float vector_sum(vector lanes)
{
    return sum_of_8(lanes);
}

static inline vector vector_load_halves(const uint16_t *halves)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves));
}

static inline void vector_store_halves(uint16_t *halves, vector source)
{
    _mm_storeu_si128((__m128i *)halves, _mm256_cvtps_ph(source, _MM_FROUND_TO_NEAREST_INT));
}

static inline void store_scaled_codes(float *output, vector scale, __m128i codes)
{
    vector_store(output, scale * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(codes)));
    vector_store(output + LANES, scale * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_srli_si128(codes, LANES))));
}

#else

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

static inline vector vector_load_halves(const uint16_t *halves)
{
    return (vector){f16_to_float(halves[0]), f16_to_float(halves[1]), f16_to_float(halves[2]), f16_to_float(halves[3])};
}

static inline void vector_store_halves(uint16_t *halves, vector source)
{
    for (int i = 0; i < LANES; i++)
        halves[i] = f16_from_float(source[i]);
}

/* Sixteen signed bytes, times a scale that is the same in every lane. */
static inline void store_scaled_codes(float *output, vector scale, __m128i codes)
{
    int8_t bytes[sizeof codes];
    memcpy(bytes, &codes, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        output[i] = scale[0] * (float)bytes[i];
}

#endif
