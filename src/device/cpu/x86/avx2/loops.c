#define LANES 8
#include "device/cpu/ops/loops_body.h"
#include "device/cpu/x86/tiers.h"
#include "device/cpu/x86/vector.h"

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

static inline void store_scaled_codes(float *output, vector scale, sixteen_bytes codes)
{
    vector_store(output, scale * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32((__m128i)codes)));
    vector_store(output + LANES,
                 scale * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_srli_si128((__m128i)codes, LANES))));
}

const struct cpu_loops cpu_avx2_loops = LOOPS_OF_THIS_TIER;
