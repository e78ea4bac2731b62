/* The types with a codebook, in two passes over a row. The first brings each block to one form, with vectors. The
 * second loads the entries one by one, which beats a gather on most processors if their indices have long been stored.
 */
#pragma once

#include "device/cpu/simd/codebook.h"
#include "device/cpu/x86/avx2/by_row/input.h"

struct grid_block {
    uint16_t indices[SPAN_VALUES / 4];
    uint32_t signs[SPAN_GROUPS]; /* a bit for each value; for IQ1, a byte for each entry: 0 for plus, 4 for minus */
    vec_i16 sub_scales;          /* in BY_GROUPS' order */
    uint32_t scale;
};

typedef void grid_block_fn(const void *span, struct grid_block *out);

INLINE vec_u32 widen_bytes(const uint8_t bytes[LANES])
{
    return (vec_u32)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)bytes));
}

/* 32 indices, from their low and high bytes. */
INLINE void join_indices(uint16_t *indices, vec_u32 low, vec_u32 high)
{
    const __m256i first = _mm256_unpacklo_epi8((__m256i)low, (__m256i)high),
                  second = _mm256_unpackhi_epi8((__m256i)low, (__m256i)high);
    _mm256_storeu2_m128i((void *)(indices + 16), (void *)indices, first);
    _mm256_storeu2_m128i((void *)(indices + 24), (void *)(indices + 8), second);
}

/* A stored n means 2n + 1. */
INLINE vec_i16 odd(vec_i16 stored)
{
    return stored + stored + 1;
}

/* From a word for each group to an int16 for each of its halves. */
INLINE vec_i16 for_both_halves(vec_u32 values)
{
    return (vec_i16)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)values, (__m256i)values), 0x88);
}

/* IQ2_XS and IQ2_S have a nibble for each half. */
INLINE vec_i16 nibble_sub_scales(const uint8_t bytes[SPAN_GROUPS])
{
    const vec_u32 spread = pick_bytes((vec_u32)_mm256_set1_epi64x((long long)load_u64(bytes)),
                                      QUAD(WIDEN(0, 1), WIDEN(2, 3), WIDEN(4, 5), WIDEN(6, 7)));
    return odd((vec_i16)(spread >> QUADS(0, 4)) & 0x0f);
}

/* IQ2_XXS and IQ3_XXS have a word for each group: 4 x 7 signs, then a sub-scale. */
INLINE void read_sign_words(vec_u32 packed, struct grid_block *out)
{
    _mm256_storeu_si256((void *)out->signs, (__m256i)even_signs(spread_fields(packed, 0, 7)));
    out->sub_scales = odd(for_both_halves(packed >> 28));
}

INLINE void read_iq1_s(const void *span, struct grid_block *out)
{
    const struct block_iq1_s *block = span;
    const vec_u32 packed = (vec_u32)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)block->groups));
    join_indices(out->indices, load_words(block->indices), spread_fields(packed, 0, 3));
    _mm256_storeu_si256((void *)out->signs, (__m256i)(-(packed >> 15) & EACH_BYTE(4)));
    out->sub_scales = odd((vec_i16)(repeat_quad(block->groups) >> 12) & 7);
    out->scale = load_u16(block->scale);
}

INLINE void read_iq1_m(const void *span, struct grid_block *out)
{
    const struct block_iq1_m *block = span;
    const vec_u32 bytes = (vec_u32)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)block->high_bits));
    const vec_u32 nibbles = bytes | bytes << 4;
    join_indices(out->indices, load_words(block->indices), nibbles & EACH_BYTE(7));
    _mm256_storeu_si256((void *)out->signs, (__m256i)byte_fields(nibbles, 3, 1, 2));
    const vec_u32 packed =
        (vec_u32)_mm256_cvtepu16_epi32(_mm_set1_epi64x((long long)load_u64(block->sub_scales))) >> QUADS(0, 3);
    out->sub_scales = odd((vec_i16)((packed & 7) | (packed << 10 & 7 << 16)));
    out->scale = iq1_m_scale_bits(block);
}

INLINE void read_iq2_xxs(const void *span, struct grid_block *out)
{
    const struct block_iq2_xxs *block = span;
    const vec_f32 first = load_floats(block->groups), second = load_floats(block->groups + 4);
    join_indices(out->indices, join_quads((__m256i)_mm256_shuffle_ps(first, second, 0x88)), splat(0));
    read_sign_words(join_quads((__m256i)_mm256_shuffle_ps(first, second, 0xdd)), out);
    out->scale = load_u16(block->scale);
}

INLINE void read_iq2_xs(const void *span, struct grid_block *out)
{
    const struct block_iq2_xs *block = span;
    __m256i sevens[2];
    EACH (h, 2) {
        const vec_u32 entries = load_words(block->entries + 16 * h);
        _mm256_storeu_si256((void *)(out->indices + 16 * h), (__m256i)(entries & 0x01ff01ff));
        sevens[h] = _mm256_srli_epi16((__m256i)entries, 9);
    }
    _mm256_storeu_si256((void *)out->signs, (__m256i)even_signs(join_quads(_mm256_packus_epi16(sevens[0], sevens[1]))));
    out->sub_scales = nibble_sub_scales(block->sub_scales);
    out->scale = load_u16(block->scale);
}

INLINE void read_iq2_s(const void *span, struct grid_block *out)
{
    const struct block_iq2_s *block = span;
    join_indices(out->indices, load_words(block->indices), spread_fields(widen_bytes(block->high_bits), 0, 2));
    memcpy(out->signs, block->signs, sizeof out->signs);
    out->sub_scales = nibble_sub_scales(block->sub_scales);
    out->scale = load_u16(block->scale);
}

INLINE void read_iq3_xxs(const void *span, struct grid_block *out)
{
    const struct block_iq3_xxs *block = span;
    EACH (h, 2)
        join_indices(out->indices + 32 * h, load_words(block->indices + 32 * h), splat(0));
    read_sign_words(load_words(block->signs), out);
    out->scale = load_u16(block->scale);
}

INLINE void read_iq3_s(const void *span, struct grid_block *out)
{
    const struct block_iq3_s *block = span;
    const vec_u32 nibble_places = {0, 4, 8, 12, 16, 20, 24, 28};
    EACH (h, 2)
        join_indices(out->indices + 32 * h, load_words(block->indices + 32 * h),
                     spread_fields(splat(load_u32(block->high_bits + 4 * h)) >> nibble_places, 0, 1));
    memcpy(out->signs, block->signs, sizeof out->signs);
    out->sub_scales = odd(for_both_halves(splat(load_u32(block->sub_scales)) >> nibble_places & 0x0f));
    out->scale = load_u16(block->scale);
}

INLINE vec_u32 long_entries(const uint64_t *grid, const uint16_t indices[4])
{
    __m128 halves[2];
    EACH (h, 2)
        halves[h] = _mm_loadh_pi((__m128)_mm_loadl_epi64((const void *)&grid[indices[2 * h]]),
                                 (const void *)&grid[indices[2 * h + 1]]);
    return (vec_u32)_mm256_set_m128(halves[1], halves[0]);
}

/* A broadcast costs only a load, and a blend runs on any vector unit. */
INLINE vec_u32 short_entries(const uint32_t *grid, const uint16_t indices[8])
{
    __m256i pairs[4];
    EACH (i, 4)
        pairs[i] = _mm256_blend_epi32((__m256i)opaque(splat(grid[indices[2 * i]])),
                                      (__m256i)opaque(splat(grid[indices[2 * i + 1]])), 0xaa);
    return (vec_u32)_mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0xcc),
                                       _mm256_blend_epi32(pairs[2], pairs[3], 0xcc), 0xf0);
}

/* Each of a group's four bytes of signs, eight times. */
INLINE vec_u32 sign_bytes(const struct grid_block *block, int g)
{
    return pick_bytes(splat(block->signs[g]), (vec_u32){0, 0, 1, 1, 2, 2, 3, 3} * EACH_BYTE(1));
}

/* Only one of the two codebooks is given. */
INLINE struct span_sums sum_signed(const struct grid_block *block, const uint64_t *long_grid,
                                   const uint32_t *short_grid, const struct arranged_span *input)
{
    const vec_u32 bits = QUAD(0x08040201, 0x80402010, 0x08040201, 0x80402010);
    struct span_sums sums = {.scales = block->scale};
    EACH (g, SPAN_GROUPS) {
        const vec_u32 magnitudes = long_grid ? long_entries(long_grid, block->indices + 4 * g)
                                             : short_entries(short_grid, block->indices + 8 * g);
        const vec_u32 signs = (vec_u32)((vec_u8)(sign_bytes(block, g) & bits) == (vec_u8)bits) | EACH_BYTE(1);
        sums.products = add_group(sums.products, byte_products(magnitudes, times_signs(input->codes[g], signs)),
                                  block->sub_scales * input->steps, g);
    }
    return sums;
}

INLINE struct span_sums sum_iq1(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    const struct grid_block *block = span;
    const vec_u32 levels = QUAD(0x120a02, 0x100800, 0, 0); /* 8T + 1 and 8T - 1, with the bias */
    struct span_sums sums = {.products = without_bias(block->sub_scales, IQ1_BIAS, input), .scales = block->scale};
    EACH (g, SPAN_GROUPS) {
        const vec_u8 choices =
            (vec_u8)long_entries(iq1_grid, block->indices + 4 * g) + (vec_u8)sign_bytes(block, g) + 1;
        sums.products = add_group(sums.products, byte_products(pick_bytes(levels, (vec_u32)choices), input->codes[g]),
                                  block->sub_scales * input->steps, g);
    }
    return sums;
}

INLINE struct span_sums sum_iq2_xxs(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    return sum_signed(span, iq2_xxs_grid, NULL, input);
}

INLINE struct span_sums sum_iq2_xs(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    return sum_signed(span, iq2_xs_grid, NULL, input);
}

INLINE struct span_sums sum_iq2_s(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    return sum_signed(span, iq2_s_grid, NULL, input);
}

INLINE struct span_sums sum_iq3_xxs(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    return sum_signed(span, NULL, iq3_xxs_grid, input);
}

INLINE struct span_sums sum_iq3_s(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    return sum_signed(span, NULL, iq3_s_grid, input);
}
