/* The vectors that the SIMD tiers are written in. This folder is compiled once for each tier: C's own operators do
 * most of the work, and what they cannot say is in lanes_avx2.h and lanes_avx512.h under the same names. */
#pragma once

#include <immintrin.h>

#include "device/arithmetic.h"
#include "format/blocks.h"

/* INLINE is for functions whose callers pass constants that must fold, and EACH is a loop whose index becomes one.
 * Under a sanitizer both would only make compiling take minutes. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE static inline
#define EACH(i, count) for (int i = 0; i < (count); i++)
#else
#define INLINE static inline __attribute__((always_inline))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared here */
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#endif

#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif

typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef uint8_t octets __attribute__((vector_size(4 * LANES)));
typedef float floats __attribute__((vector_size(4 * LANES)));

/* Multiplying instructions take unsigned weights, so signed codes carry a bias. Their range then decides how many
 * products AVX2 can add in 16 bits. */
enum code_range {
    CODES_NARROW, /* 0..32 */
    CODES_MEDIUM, /* 0..128 */
    CODES_WIDE,   /* any int8, plus WIDE_BIAS */
};

#define EACH_BYTE(value) (0x01010101U * (uint8_t)(value))

#if LANES == 16
#include "device/cpu/simd/lanes_avx512.h"
#else
#include "device/cpu/simd/lanes_avx2.h"
#endif

INLINE words splat(uint32_t value)
{
    return (words){0} + value;
}

INLINE floats to_floats(words values)
{
    return __builtin_convertvector((integers)values, floats);
}

/* mxfp4_scale in each lane. */
INLINE floats mxfp4_scales(words exponents)
{
    const words subnormal = (words)((integers)exponents < 2);
    return (floats)((subnormal & (exponents + 1) << 21) | (~subnormal & (exponents - 1) << 23));
}

INLINE floats load_floats(const void *values)
{
    floats vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

/* The tree of arithmetic.h in each lane. */
INLINE floats tree(const floats t[8])
{
    return ((t[0] + t[1]) + (t[2] + t[3])) + ((t[4] + t[5]) + (t[6] + t[7]));
}

INLINE words move_bits(words value, int from, int to)
{
    return from > to ? value >> (from - to) : value << (to - from);
}

/* `count` bits from bit `from` of each byte, moved to bit `to`. */
INLINE words byte_fields(words bytes, int from, int count, int to)
{
#ifdef __GFNI__
    /* Byte 7 - i of the matrix says which bits make bit i. */
    uint64_t matrix = 0;
    EACH (bit, count)
        matrix |= 1ULL << (from + bit + 8 * (7 - to - bit));
    if (from != to)
        return map_bits(bytes, matrix);
#endif
    return move_bits(bytes, from, to) & EACH_BYTE(((1 << count) - 1) << to);
}

/* In each quad: out[w] has word w of each of the four. */
INLINE void transpose_quads(const words quads[4], words out[4])
{
    const words low[2] = {interleave(quads[0], quads[2], false), interleave(quads[1], quads[3], false)};
    const words high[2] = {interleave(quads[0], quads[2], true), interleave(quads[1], quads[3], true)};
    out[0] = interleave(low[0], low[1], false);
    out[1] = interleave(low[0], low[1], true);
    out[2] = interleave(high[0], high[1], false);
    out[3] = interleave(high[0], high[1], true);
}
