#define LANES 16
#include "device/cpu/ops/loops_body.h"
#include "device/cpu/x86/tiers.h"
#include "device/cpu/x86/vector.h"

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

static inline void store_scaled_codes(float *output, vector scale, sixteen_bytes codes)
{
    vector_store(output, scale * _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32((__m128i)codes)));
}

const struct cpu_loops cpu_avx512_loops = LOOPS_OF_THIS_TIER;
