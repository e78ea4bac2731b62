/* CUDA's functions of numbers. The approximate ones are exact here. */
#pragma once

#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's */

template <typename A, typename B> auto min(A a, B b)
{
    using T = decltype(a + b);
    return (T)b < (T)a ? (T)b : (T)a;
}

template <typename A, typename B> auto max(A a, B b)
{
    using T = decltype(a + b);
    return (T)b > (T)a ? (T)b : (T)a;
}

inline float rsqrtf(float x)
{
    return 1.0F / sqrtf(x);
}

inline unsigned __float_as_uint(float value)
{
    return __builtin_bit_cast(unsigned, value);
}

inline float __uint_as_float(unsigned bits)
{
    return __builtin_bit_cast(float, bits);
}

inline float __fdividef(float dividend, float divisor)
{
    return dividend / divisor;
}

/* Saturates, and turns NaN into 0. */
inline int __float2int_rn(float value)
{
    if (fabsf(value) < 0x1p31F)
        return (int)rintf(value);
    return value > 0 ? INT_MAX : value < 0 ? INT_MIN : 0;
}

inline int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

inline int __ffs(unsigned bits)
{
    return __builtin_ffs((int)bits);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift)
{
    return ((uint64_t)high << 32 | low) >> shift % 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    const uint64_t bytes = (uint64_t)high << 32 | low;
    const auto pick = [=](int i) { return (unsigned)(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

template <typename Byte> unsigned emu_dot_bytes(unsigned a, unsigned b, unsigned sum)
{
    const auto product = [=](int shift) { return (Byte)(a >> shift) * (Byte)(b >> shift); };
    return sum + product(0) + product(8) + product(16) + product(24);
}

inline int __dp4a(int a, int b, int sum)
{
    return (int)emu_dot_bytes<int8_t>(a, b, sum);
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum)
{
    return emu_dot_bytes<uint8_t>(a, b, sum);
}

inline int __dp2a_lo(int halves, int bytes, int sum)
{
    return sum + (int16_t)halves * (int8_t)bytes + (halves >> 16) * (int8_t)(bytes >> 8);
}

inline int __dp2a_hi(int halves, int bytes, int sum)
{
    return __dp2a_lo(halves, bytes >> 16, sum);
}

using emu_bytes = uint8_t __attribute__((vector_size(4)));

inline unsigned __vsub4(unsigned a, unsigned b)
{
    return (unsigned)((emu_bytes)a - (emu_bytes)b);
}

inline unsigned __vcmpeq4(unsigned a, unsigned b)
{
    return (unsigned)((emu_bytes)a == (emu_bytes)b);
}

inline unsigned __vcmpne4(unsigned a, unsigned b)
{
    return ~__vcmpeq4(a, b);
}

/* NOLINTEND(bugprone-reserved-identifier) */
