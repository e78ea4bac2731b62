/* AVX2's part of simd/codebook.h: a load for each entry. avx512/codebook.h says what each function means. */
#pragma once

#include "base/numbers.h"
#include "format/codebooks.h"

/* Indices on their way to scalar registers. Through memory that takes one load each, and no vector unit. */
struct indices {
    uint16_t at[2][2][2][4]; /* [lane / 2 % 2][lane / 4][lane % 2][entry] */
};

INLINE void store_indices(vec_u32 low, vec_u32 high, struct indices *indices)
{
    _mm256_storeu_si256((void *)indices->at[0], _mm256_unpacklo_epi8((__m256i)low, (__m256i)high));
    _mm256_storeu_si256((void *)indices->at[1], _mm256_unpackhi_epi8((__m256i)low, (__m256i)high));
    __asm__("" : "+m"(*indices));
}

INLINE size_t index_of(const struct indices *indices, int lane, int e)
{
    return indices->at[lane / 2 % 2][lane / 4][lane % 2][e];
}

/* Entry e of lanes `first` and first + 1 in each quad. A broadcast costs only a load, and a blend runs anywhere. */
INLINE __m256 load_long_entries(const uint64_t *grid, const struct indices *indices, int first, int e)
{
    __m256i entries[4];
    EACH (i, 4)
        entries[i] = (__m256i)opaque(
            (vec_u32)_mm256_set1_epi64x((long long)grid[index_of(indices, i / 2 * 4 + first + i % 2, e)]));
    return (__m256)_mm256_blend_epi32(_mm256_blend_epi32(entries[0], entries[1], 0xcc),
                                      _mm256_blend_epi32(entries[2], entries[3], 0xcc), 0xf0);
}

INLINE void look_up_long_entries(const uint64_t *grid, vec_u32 low, vec_u32 high, vec_u32 codes[GROUP_WORDS])
{
    struct indices indices;
    store_indices(low, high, &indices);
    EACH (e, 4) {
        const __m256 first = load_long_entries(grid, &indices, 0, e), second = load_long_entries(grid, &indices, 2, e);
        codes[2 * e] = (vec_u32)_mm256_shuffle_ps(first, second, 0x88);
        codes[2 * e + 1] = (vec_u32)_mm256_shuffle_ps(first, second, 0xdd);
    }
}

INLINE vec_u32 load_short_entries(const uint32_t *grid, const struct indices *indices, int e)
{
    __m256i entries[LANES], pairs[LANES / 2];
    EACH (lane, LANES)
        entries[lane] = (__m256i)opaque(splat(grid[index_of(indices, lane, e)]));
    EACH (i, LANES / 2)
        pairs[i] = _mm256_blend_epi32(entries[2 * i], entries[2 * i + 1], 0xaa);
    return (vec_u32)_mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0xcc),
                                       _mm256_blend_epi32(pairs[2], pairs[3], 0xcc), 0xf0);
}

INLINE vec_u32 with_signs(vec_u32 magnitudes, vec_u32 signs, int w, uint8_t bias)
{
    const vec_u8 mask = (vec_u8)flag_bytes(signs, 4 * w);
    return (vec_u32)(((vec_u8)magnitudes ^ mask) - mask + bias);
}

INLINE void look_up_iq1(vec_u32 low, vec_u32 high, vec_u32 codes[GROUP_WORDS])
{
    look_up_long_entries(iq1_grid, low, high, codes);
    EACH (w, GROUP_WORDS)
        codes[w] = (vec_u32)((vec_u8)codes[w] + 1) << 3;
}

INLINE void look_up_iq2(int entries, vec_u32 low, vec_u32 high, vec_u32 signs, vec_u32 codes[GROUP_WORDS])
{
    look_up_long_entries(entries == COUNT_OF(iq2_xxs_grid)  ? iq2_xxs_grid
                         : entries == COUNT_OF(iq2_xs_grid) ? iq2_xs_grid
                                                            : iq2_s_grid,
                         low, high, codes);
    EACH (w, GROUP_WORDS)
        codes[w] = with_signs(codes[w], signs, w, GRID_BIAS);
}

INLINE void look_up_iq3(int entries, vec_u32 low, vec_u32 high, vec_u32 signs, int h, vec_u32 codes[GROUP_WORDS])
{
    struct indices indices;
    store_indices(low, high, &indices);
    EACH (e, 4)
        codes[4 * h + e] =
            with_signs(load_short_entries(entries == COUNT_OF(iq3_xxs_grid) ? iq3_xxs_grid : iq3_s_grid, &indices, e),
                       signs, 4 * h + e, entries == 256 ? GRID_BIAS : IQ3_S_BIAS);
}
