/* AVX-512's part of simd/lanes.h. A quad is 16 bytes of a vector. */
#pragma once

#include <immintrin.h>

#define LANES 16
#include "device/cpu/simd/vectors.h"

#define HAS_MAP_BITS
#define INPUT_TILE 8 /* inputs whose sums stay in registers */
#define WIDE_BIAS 128

/* Quad q comes from rows[4q] + offset. */
INLINE vec_u32 load_quads(const uint8_t *const volatile *rows, size_t offset)
{
    __m512i quads = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(rows[0] + offset)));
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(rows[4] + offset)), 1);
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(rows[8] + offset)), 2);
    return (vec_u32)_mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(rows[12] + offset)), 3);
}

/* The same for `offset` and for the quads that follow, with half as many loads. */
INLINE void load_two_quads(const uint8_t *const volatile *rows, size_t offset, vec_u32 *first, vec_u32 *second)
{
    __m512i halves[2];
    EACH (h, 2)
        halves[h] = _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)(rows[8 * h] + offset))),
                                       _mm256_loadu_si256((const void *)(rows[8 * h + 4] + offset)), 1);
    *first = (vec_u32)_mm512_shuffle_i32x4(halves[0], halves[1], 0x88);
    *second = (vec_u32)_mm512_shuffle_i32x4(halves[0], halves[1], 0xdd);
}

INLINE vec_u32 repeat_quad(const void *quad)
{
    return (vec_u32)_mm512_broadcast_i32x4(_mm_loadu_si128(quad));
}

/* In each quad: a0 b0 a1 b1, or a2 b2 a3 b3. */
INLINE vec_u32 interleave(vec_u32 a, vec_u32 b, bool high)
{
    return (vec_u32)(high ? _mm512_unpackhi_epi32((__m512i)a, (__m512i)b)
                          : _mm512_unpacklo_epi32((__m512i)a, (__m512i)b));
}

/* Each byte of `indices` picks a byte of the same quad of `table`. */
INLINE vec_u32 pick_bytes(vec_u32 table, vec_u32 indices)
{
    return (vec_u32)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

/* The 32 bits from bit `first` of a pair of words. */
INLINE vec_u32 join_words(vec_u32 low, vec_u32 high, int first)
{
    return (vec_u32)_mm512_shrdv_epi32((__m512i)low, (__m512i)high, _mm512_set1_epi32(first));
}

/* Multiplies the bits of each byte by a matrix of 8 x 8 bits. */
INLINE vec_u32 map_bits(vec_u32 bytes, uint64_t matrix)
{
    return (vec_u32)_mm512_gf2p8affine_epi64_epi8((__m512i)bytes, _mm512_set1_epi64((long long)matrix), 0);
}

/* Names a bit of its own word for each byte, to instructions that count within 64 bits. */
INLINE __m512i bit_places(int first, int stride)
{
    const uint64_t places = (EACH_BYTE(first) + 0x03020100U * stride) & EACH_BYTE(63);
    return _mm512_set1_epi64((long long)(places | (places ^ EACH_BYTE(32)) << 32));
}

/* Byte i of each word begins at the word's bit first + i * stride. Bits from outside the word hold anything. */
INLINE vec_u32 bytes_from_bits(vec_u32 value, int first, int stride)
{
    return (vec_u32)_mm512_multishift_epi64_epi8(bit_places(first, stride), (__m512i)value);
}

/* Four neighbouring fields of less than 8 bits, from bit `first` on, each in a byte. */
INLINE vec_u32 spread_fields(vec_u32 value, int first, int width)
{
    return bytes_from_bits(value, first, width) & EACH_BYTE((1 << width) - 1);
}

/* A word's 16 fields of two bits, each in a byte. */
INLINE void spread_bit_pairs(vec_u32 value, vec_u32 out[4])
{
    EACH (w, 4)
        out[w] = spread_fields(value, 8 * w, 2);
}

/* Byte i of `codes`, plus `amount` if `flags` has bit first + i; first is a multiple of 4. */
INLINE vec_u32 add_where(vec_u32 codes, vec_u32 flags, int first, uint8_t amount)
{
    const __mmask64 is_set = _mm512_bitshuffle_epi64_mask((__m512i)flags, bit_places(first, 1));
    return (vec_u32)_mm512_mask_add_epi8((__m512i)codes, is_set, (__m512i)codes, _mm512_set1_epi8((char)amount));
}

INLINE vec_f32 splat_float(float value)
{
    return _mm512_set1_ps(value);
}

INLINE vec_f32 multiply_add(vec_f32 a, vec_f32 b, vec_f32 c)
{
    return _mm512_fmadd_ps(a, b, c);
}

/* The sums of neighbours in a, then those in b. */
INLINE vec_f32 add_neighbours(vec_f32 a, vec_f32 b)
{
    const vec_u32 evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)evens, b) + _mm512_permutex2var_ps(a, (__m512i)(evens + 1), b);
}

/* Each lane holds 16 bits. */
INLINE vec_f32 from_f16(vec_u32 halves)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

INLINE vec_f32 load_f16(const void *halves)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE vec_f32 load_bf16(const void *halves)
{
    return (vec_f32)((vec_u32)_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)) << 16);
}

/* total + the dot product of each lane's two int16 with those at `pair`. */
INLINE vec_u32 add_pair_dot(vec_u32 total, vec_u32 pairs, const int16_t *pair)
{
    return (vec_u32)_mm512_dpwssd_epi32((__m512i)total, (__m512i)pairs, _mm512_set1_epi32((int)load_u32(pair)));
}

/* A dot product is a run of add_dot from zero, which add_scaled then multiplies by a factor and adds to a total.
 * This is the most words that a run may have. */
INLINE int longest_run(enum code_range range)
{
    (void)range;
    return 8;
}

/* Each lane's four codes times the four activations. As an intrinsic, GCC copies the sum at every step. */
INLINE vec_u32 add_dot(vec_u32 run, vec_u32 codes, const int8_t *activations, enum code_range range)
{
    (void)range;
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(run) : "v"(codes), "m"(*(const int8_t(*)[4])activations));
    return run;
}

INLINE vec_u32 add_scaled(vec_u32 total, vec_u32 run, vec_u32 factor)
{
    return total + run * factor;
}

/* Reads 32 bits, since a broadcast of that size costs only a load. */
INLINE vec_u32 step_factor(const struct q8_span *span, int g)
{
    return (vec_u32)_mm512_set1_epi32((int)load_u32((const uint8_t *)span + offsetof(struct q8_span, steps) + 2 * g)) &
           0xffff;
}

/* A step's factor times the low or the high int16 of each lane. */
INLINE vec_u32 scale_factor(vec_u32 factor, vec_u32 pairs, bool high)
{
    return (vec_u32)_mm512_madd_epi16((__m512i)factor, (__m512i)(high ? pairs >> 16 : pairs));
}
