/* AVX2's part of lanes.h. lanes_avx512.h says what each function means. */
#pragma once

#define INPUT_TILE 4
#define WIDE_BIAS 0 /* A biased int8 would saturate, so add_dot moves its sign to the activation. */

INLINE words load_quads(const uint8_t *const volatile *rows, size_t offset)
{
    return (words)_mm256_loadu2_m128i((const void *)(rows[4] + offset), (const void *)(rows[0] + offset));
}

INLINE void load_two_quads(const uint8_t *const volatile *rows, size_t offset, words *first, words *second)
{
    *first = load_quads(rows, offset);
    *second = load_quads(rows, offset + 16);
}

INLINE words repeat_quad(const void *quad)
{
    return (words)_mm256_broadcastsi128_si256(_mm_loadu_si128(quad));
}

INLINE words interleave(words a, words b, bool high)
{
    return (words)(high ? _mm256_unpackhi_epi32((__m256i)a, (__m256i)b)
                        : _mm256_unpacklo_epi32((__m256i)a, (__m256i)b));
}

INLINE words pick_bytes(words table, words indices)
{
    return (words)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

INLINE words choose_bytes(words flags, words bit, words set, words clear)
{
    const __m256i is_set = _mm256_cmpeq_epi8((__m256i)(flags & bit), (__m256i)bit);
    return (words)_mm256_blendv_epi8((__m256i)clear, (__m256i)set, is_set);
}

/* Hides from the compiler how a value came about. */
INLINE words opaque(words value)
{
    __asm__("" : "+x"(value));
    return value;
}

INLINE __m256i every_lane(void)
{
    return (__m256i)opaque(~(words){0});
}

INLINE words gather(const uint32_t *table, words indices)
{
    return (words)_mm256_mask_i32gather_epi32(_mm256_setzero_si256(), (const int *)table, (__m256i)indices,
                                              every_lane(), 4);
}

INLINE __m256 gather_half(const uint64_t *table, __m128i indices)
{
    return (__m256)_mm256_mask_i32gather_epi64(_mm256_setzero_si256(), (const long long *)table, indices, every_lane(),
                                               8);
}

/* Puts the 64-bit quarters in the order 0 2 1 3, which undoes what working within quads does to two vectors. */
INLINE words join_quads(__m256i mixed)
{
    return (words)_mm256_permute4x64_epi64(mixed, 0xd8);
}

INLINE void gather_pairs(const uint64_t *table, words indices, words out[2])
{
    const __m256i mixed = (__m256i)join_quads((__m256i)indices);
    const __m256 first = gather_half(table, _mm256_castsi256_si128(mixed));
    const __m256 second = gather_half(table, _mm256_extracti128_si256(mixed, 1));
    out[0] = (words)_mm256_shuffle_ps(first, second, 0x88);
    out[1] = (words)_mm256_shuffle_ps(first, second, 0xdd);
}

INLINE floats splat_float(float value)
{
    return _mm256_set1_ps(value);
}

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats add_neighbours(floats a, floats b)
{
    return (floats)join_quads((__m256i)(_mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd)));
}

INLINE floats from_f16(words halves)
{
    const words packed = join_quads(_mm256_packus_epi32((__m256i)halves, (__m256i)halves));
    return _mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)packed));
}

INLINE floats load_f16(const void *halves)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

INLINE floats load_bf16(const void *halves)
{
    return (floats)((words)_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)) << 16);
}

INLINE words add_pair_dot(words total, words pairs, const int16_t *pair)
{
    return total + (words)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi32((int)load_u32(pair)));
}

/* A run is two int16 in each lane, and so is a factor. */
INLINE int longest_run(enum code_range range)
{
    return range == CODES_NARROW ? 4 : 1;
}

/* The sums are opaque, or GCC forms all products first and runs out of registers. */
INLINE words add_dot(words run, words codes, const int8_t *activations, enum code_range range)
{
    __m256i left = (__m256i)codes, right = _mm256_set1_epi32((int)load_u32(activations));
    if (range == CODES_WIDE) {
        right = _mm256_sign_epi8(right, left);
        left = _mm256_abs_epi8(left);
    }
    return opaque((words)((shorts)run + (shorts)_mm256_maddubs_epi16(left, right)));
}

INLINE words add_scaled(words total, words run, words factor)
{
    return opaque(total + (words)_mm256_madd_epi16((__m256i)run, (__m256i)factor));
}

INLINE words step_factor(const struct q8_span *span, int g)
{
    return (words)_mm256_set1_epi16(span->steps[g]);
}

INLINE words scale_factor(words factor, words pairs, bool high)
{
    const words low = {0x01000100, 0x05040504, 0x09080908, 0x0d0c0d0c, 0x01000100, 0x05040504, 0x09080908, 0x0d0c0d0c};
    return (words)_mm256_mullo_epi16((__m256i)factor, (__m256i)pick_bytes(pairs, high ? low + EACH_BYTE(2) : low));
}
