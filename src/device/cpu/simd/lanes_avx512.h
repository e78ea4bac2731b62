/* AVX-512's part of lanes.h. A quad is 16 bytes of a vector. */
#pragma once

#define INPUT_TILE 8 /* inputs whose sums stay in registers */
#define WIDE_BIAS 128

/* Quad q comes from rows[4q] + offset. */
INLINE words load_quads(const uint8_t *const volatile *rows, size_t offset)
{
    __m512i quads = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(rows[0] + offset)));
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(rows[4] + offset)), 1);
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(rows[8] + offset)), 2);
    return (words)_mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(rows[12] + offset)), 3);
}

/* The same for `offset` and for the quads that follow, with half as many loads. */
INLINE void load_two_quads(const uint8_t *const volatile *rows, size_t offset, words *first, words *second)
{
    __m512i halves[2];
    EACH (h, 2)
        halves[h] = _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)(rows[8 * h] + offset))),
                                       _mm256_loadu_si256((const void *)(rows[8 * h + 4] + offset)), 1);
    *first = (words)_mm512_shuffle_i32x4(halves[0], halves[1], 0x88);
    *second = (words)_mm512_shuffle_i32x4(halves[0], halves[1], 0xdd);
}

INLINE words repeat_quad(const void *quad)
{
    return (words)_mm512_broadcast_i32x4(_mm_loadu_si128(quad));
}

/* In each quad: a0 b0 a1 b1, or a2 b2 a3 b3. */
INLINE words interleave(words a, words b, bool high)
{
    return (words)(high ? _mm512_unpackhi_epi32((__m512i)a, (__m512i)b)
                        : _mm512_unpacklo_epi32((__m512i)a, (__m512i)b));
}

/* Each byte of `indices` picks a byte of the same quad of `table`. */
INLINE words pick_bytes(words table, words indices)
{
    return (words)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

/* Bytes of `set` where `flags` has the bit that `bit` has, and of `clear` elsewhere. */
INLINE words choose_bytes(words flags, words bit, words set, words clear)
{
    const __mmask64 is_set = _mm512_test_epi8_mask((__m512i)flags, (__m512i)bit);
    return (words)_mm512_mask_blend_epi8(is_set, (__m512i)clear, (__m512i)set);
}

/* A gather waits for whatever its register held before. GCC clears that only if it cannot see that the mask is full. */
INLINE __mmask16 every_lane(void)
{
    __mmask16 mask = 0xffff;
    __asm__("" : "+k"(mask));
    return mask;
}

INLINE words gather(const uint32_t *table, words indices)
{
    return (words)_mm512_mask_i32gather_epi32(_mm512_setzero_si512(), every_lane(), (__m512i)indices, table, 4);
}

INLINE __m512i gather_half(const uint64_t *table, __m256i indices)
{
    return _mm512_mask_i32gather_epi64(_mm512_setzero_si512(), (__mmask8)every_lane(), indices, table, 8);
}

/* The low and the high word of each entry. */
INLINE void gather_pairs(const uint64_t *table, words indices, words out[2])
{
    const __m512i first = gather_half(table, _mm512_castsi512_si256((__m512i)indices));
    const __m512i second = gather_half(table, _mm512_extracti64x4_epi64((__m512i)indices, 1));
    const words evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    out[0] = (words)_mm512_permutex2var_epi32(first, (__m512i)evens, second);
    out[1] = (words)_mm512_permutex2var_epi32(first, (__m512i)(evens + 1), second);
}

INLINE floats splat_float(float value)
{
    return _mm512_set1_ps(value);
}

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

/* The sums of neighbours in a, then those in b. */
INLINE floats add_neighbours(floats a, floats b)
{
    const words evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)evens, b) + _mm512_permutex2var_ps(a, (__m512i)(evens + 1), b);
}

/* Each lane holds 16 bits. */
INLINE floats from_f16(words halves)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

INLINE floats load_f16(const void *halves)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE floats load_bf16(const void *halves)
{
    return (floats)((words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)) << 16);
}

/* total + the dot product of each lane's two int16 with those at `pair`. */
INLINE words add_pair_dot(words total, words pairs, const int16_t *pair)
{
    return (words)_mm512_dpwssd_epi32((__m512i)total, (__m512i)pairs, _mm512_set1_epi32((int)load_u32(pair)));
}

/* A dot product is a run of add_dot from zero, which add_scaled then multiplies by a factor and adds to a total.
 * This is the most words that a run may have. */
INLINE int longest_run(enum code_range range)
{
    (void)range;
    return 8;
}

/* Each lane's four codes times the four activations. As an intrinsic, GCC copies the sum at every step. */
INLINE words add_dot(words run, words codes, const int8_t *activations, enum code_range range)
{
    (void)range;
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(run) : "v"(codes), "m"(*(const int8_t(*)[4])activations));
    return run;
}

INLINE words add_scaled(words total, words run, words factor)
{
    return total + run * factor;
}

/* Reads 32 bits, since a broadcast of that size costs only a load. */
INLINE words step_factor(const struct q8_span *span, int g)
{
    return (words)_mm512_set1_epi32((int)load_u32((const uint8_t *)span + offsetof(struct q8_span, steps) + 2 * g)) &
           0xffff;
}

/* A step's factor times the low or the high int16 of each lane. */
INLINE words scale_factor(words factor, words pairs, bool high)
{
    return (words)_mm512_madd_epi16((__m512i)factor, (__m512i)(high ? pairs >> 16 : pairs));
}
