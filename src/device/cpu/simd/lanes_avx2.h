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

INLINE words join_words(words low, words high, int first)
{
    return low >> first | high << (32 - first);
}

INLINE words spread_fields(words value, int first, int width)
{
    const words fields = value >> first & ((1 << 4 * width) - 1);
    const uint32_t half = (1 << 2 * width) - 1, field = 0x10001 * ((1 << width) - 1);
    if (width <= 2) { /* so narrow that what the copies leave behind falls between the fields */
        const words twice = fields | fields << (16 - 2 * width);
        return (twice | twice << (8 - width)) & EACH_BYTE((1 << width) - 1);
    }
    const words halves = (fields & half) | (fields << (16 - 2 * width) & half << 16);
    return (halves & field) | (halves << (8 - width) & field << 8);
}

/* Swaps the bits under `mask` with those `distance` above them. */
INLINE words swap_bits(words value, uint32_t mask, int distance)
{
    const words difference = (value ^ value >> distance) & mask;
    return value ^ difference ^ difference << distance;
}

/* Transposes 4 x 4 fields, so that neighbours lie in neighbouring bytes. */
INLINE void spread_bit_pairs(words value, words out[4])
{
    const words planes = swap_bits(swap_bits(value, 0x00cc00cc, 6), 0x0000f0f0, 12);
    EACH (w, 4)
        out[w] = planes >> 2 * w & EACH_BYTE(3);
}

/* All ones in byte i if `flags` has bit first + i. */
INLINE words flag_bytes(words flags, int first)
{
    const words places = {0, EACH_BYTE(4), EACH_BYTE(8), EACH_BYTE(12), 0, EACH_BYTE(4), EACH_BYTE(8), EACH_BYTE(12)};
    const words bits = (words){0} + (0x08040201U << first % 8);
    return (words)((octets)(pick_bytes(flags, places + EACH_BYTE(first / 8)) & bits) == (octets)bits);
}

INLINE words add_where(words codes, words flags, int first, uint8_t amount)
{
    return (words)((octets)codes + ((octets)flag_bytes(flags, first) & amount));
}

/* Hides from the compiler how a value came about. */
INLINE words opaque(words value)
{
    __asm__("" : "+x"(value));
    return value;
}

/* Puts the 64-bit quarters in the order 0 2 1 3, which undoes what working within quads does to two vectors. */
INLINE words join_quads(__m256i mixed)
{
    return (words)_mm256_permute4x64_epi64(mixed, 0xd8);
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
