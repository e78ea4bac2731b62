/* Takes the place of the product's file of this name, which documents each function. */
#pragma once

#include "builtins.hpp"
#include "format/half.h"

#define KERNEL(name, threads, argument)                                                     \
    static void name(argument);                                                             \
    static const bool name##_registered = emu::register_kernel<name>(#name, threads, name); \
    static void name(argument)

/* Launches never overlap here. */
#define EARLY_KERNEL KERNEL

#define REGISTERS_FOR(threads) threads

#define DEVICE static inline

DEVICE void release_next()
{
}

DEVICE void await_previous()
{
}

DEVICE uint8_t *dynamic_shared()
{
    return emu::place.dynamic_shared;
}

DEVICE uint32_t read_lane()
{
    return threadIdx.x % 32;
}

DEVICE float widen_f16(uint16_t half)
{
    return f16_to_float(half);
}

DEVICE uint16_t narrow_f16(float value)
{
    return f16_from_float(value);
}

DEVICE uint32_t narrow_f16_pair(float low, float high)
{
    return narrow_f16(low) | (uint32_t)narrow_f16(high) << 16;
}

DEVICE uint32_t scale_f16_pair(uint32_t pair, uint16_t zero, uint16_t scale)
{
    const auto scaled = [=](uint16_t half) {
        return widen_f16(narrow_f16(widen_f16(half) - widen_f16(zero))) * widen_f16(scale);
    };
    return narrow_f16_pair(scaled((uint16_t)pair), scaled((uint16_t)(pair >> 16)));
}

DEVICE uint32_t saturate_f16_pair(float low, float high)
{
    const auto clamp = [](float value) { return fabsf(value) > 65504.0F ? copysignf(65504.0F, value) : value; };
    return narrow_f16_pair(clamp(low), clamp(high));
}

DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors)
{
    const uint32_t chosen = __byte_perm(low, high, selectors);
    const uint32_t signs = (chosen >> 7 & 0x01010101) * 0xff, spread = __byte_perm(0xff00, 0, selectors >> 3 & 0x1111);
    return (chosen & ~spread) | (signs & spread);
}

DEVICE void mma_int8_k16(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b)
{
    const uint32_t a[] = {a0, a1};
    emu::mma_int8(c, a, &b, 16);
}

DEVICE void mma_int8_k32(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    const uint32_t b[] = {b0, b1};
    emu::mma_int8(c, a, b, 32);
}

DEVICE void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    emu::mma_f16(c, a, {b0, b1});
}

DEVICE void load_tiles(uint32_t (&tiles)[4], const void *row)
{
    emu::load_tiles(tiles, row, false);
}

DEVICE void load_tiles_transposed(uint32_t (&tiles)[4], const void *row)
{
    emu::load_tiles(tiles, row, true);
}

DEVICE void copy_async(void *shared, const void *global)
{
    emu::start_copy(shared, global);
}

DEVICE void copy_async_once(void *shared, const void *global)
{
    copy_async(shared, global);
}

DEVICE void copy_async_cached(void *shared, const void *global)
{
    copy_async(shared, global);
}

DEVICE void await_copies()
{
    emu::finish_copies();
}

DEVICE void prefetch(const void *)
{
}

DEVICE void prefetch_bytes(const uint8_t *, uint32_t)
{
}

DEVICE uint64_t nanoseconds()
{
    return emu::nanoseconds();
}

DEVICE uint32_t load_flag(const uint32_t *flag)
{
    return emu::overlooks_flag() ? 0 : __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}

DEVICE void store_flag(uint32_t *flag, uint32_t value)
{
    __atomic_store_n(flag, value, __ATOMIC_RELEASE);
}

/* TSan does not know that a launch's end publishes what it wrote, so these are as strong as flags. */
DEVICE uint64_t load_word(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

DEVICE void store_word(int32_t *word, int32_t value)
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

/* Sleeps the whole stream, so a thread can wait for the host or for another stream, but not for its own launch. */
DEVICE void spin_pause()
{
    emu::pause();
}
