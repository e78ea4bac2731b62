/* AVX-512's part of simd/codebook.h. Packed to two bytes an entry, a codebook is small enough for byte permutations,
 * each of which serves 64 indices from 128 entries. */
#pragma once

#include "device/cpu/x86/avx512/codebook_planes.h"

#define MAX_PAGES (2048 / 256)

/* As in scripts/generate_codebooks.py. */
#define LARGE_CODEBOOK 1024
#define MAX_RUNS 128

INLINE __mmask64 has_bit(vec_u32 bytes, int bit)
{
    return _mm512_movepi8_mask((__m512i)(bytes << (7 - bit)));
}

/* A byte from a table of 128, or of whole pages of 256. */
INLINE vec_u32 look_up_bytes(const uint8_t *table, int size, vec_u32 low, vec_u32 high)
{
    const __m512i *vectors = (const void *)table;
    if (size == 128)
        return (vec_u32)_mm512_permutex2var_epi8(vectors[0], (__m512i)low, vectors[1]);
    const __mmask64 is_late = has_bit(low, 7);
    __m512i found[MAX_PAGES];
    EACH (page, size / 256) {
        const __m512i *quarters = vectors + 4 * page;
        /* A permutation leaves the indices that its mask excludes, so the second half of a page needs no blend. */
        const __m512i early =
            _mm512_mask2_permutex2var_epi8(quarters[0], (__m512i)low, _knot_mask64(is_late), quarters[1]);
        found[page] = _mm512_mask2_permutex2var_epi8(quarters[2], early, is_late, quarters[3]);
    }
    EACH (bit, 3)
        EACH (i, size / 256 >> (bit + 1))
            found[i] = _mm512_mask_blend_epi8(has_bit(high, bit), found[2 * i], found[2 * i + 1]);
    return (vec_u32)found[0];
}

/* A byte from a plane that is stored as runs. */
INLINE vec_u32 look_up_runs(const uint8_t *table, int entries, vec_u32 low, vec_u32 high)
{
    const int octaves = entries / 8;
    const vec_u32 octave = byte_fields(low, 3, 5, 0) | byte_fields(high, 0, 3, 5);
    const __m512i up_to_entry = _mm512_permutexvar_epi8((__m512i)low, _mm512_set1_epi64((long long)0xff7f3f1f0f070301));
    const vec_u32 begun = look_up_bytes(table + octaves, octaves, octave, splat(0)) & (vec_u32)up_to_entry;
    const vec_u32 run = look_up_bytes(table, octaves, octave, splat(0)) + (vec_u32)_mm512_popcnt_epi8((__m512i)begun);
    return look_up_bytes(table + 2 * octaves, MAX_RUNS, run, splat(0));
}

/* Both bytes of the packed entries. Bits of `high` that no index needs may hold anything. */
INLINE void look_up_planes(const uint64_t *table, int entries, vec_u32 low, vec_u32 high, vec_u32 planes[2])
{
    const uint8_t *bytes = (const uint8_t *)table;
    planes[0] = look_up_bytes(bytes, entries, low, high);
    planes[1] = entries >= LARGE_CODEBOOK ? look_up_runs(bytes + entries, entries, low, high)
                                          : look_up_bytes(bytes + entries, entries, low, high);
}

/* Mirrors biased magnitudes about the bias. */
INLINE vec_u32 with_signs(__m512i codes, vec_u32 signs, int w, int bias)
{
    const __mmask64 is_negative = _mm512_bitshuffle_epi64_mask((__m512i)signs, bit_places(4 * w, 1));
    return (vec_u32)_mm512_mask_sub_epi8(codes, is_negative, _mm512_set1_epi8((char)(2 * bias)), codes);
}

/* The codes 8T, which lack their offset of +- 1 and so have a bias of 8. */
INLINE void look_up_iq1(vec_u32 low, vec_u32 high, vec_u32 codes[GROUP_WORDS])
{
    vec_u32 planes[2];
    look_up_planes(iq1_planes, 2048, low, high, planes);
    EACH (w, GROUP_WORDS)
        codes[w] = bytes_from_bits(planes[w % 2], (w / 2 * 8 - 3) & 63, 2) & EACH_BYTE(3 << 3);
}

/* A byte's two lowest bits choose among the magnitudes 8, 25 and 43. That is an affine map of bits, which needs no
 * shuffle unit: the first bit flips 8 ^ 25, and the second 8 ^ 43. Byte 7 - i of the matrix makes bit i. */
INLINE __m512i iq2_magnitudes(vec_u32 ranks)
{
    return _mm512_gf2p8affine_epi64_epi8((__m512i)ranks, _mm512_set1_epi64(0x0302000001020000), GRID_BIAS + 8);
}

INLINE void look_up_iq2(int entries, vec_u32 low, vec_u32 high, vec_u32 signs, vec_u32 codes[GROUP_WORDS])
{
    vec_u32 planes[2];
    const uint64_t *table = entries == 256 ? iq2_xxs_planes : entries == 512 ? iq2_xs_planes : iq2_s_planes;
    look_up_planes(table, entries, low, high, planes);
    EACH (w, GROUP_WORDS)
        codes[w] = with_signs(iq2_magnitudes(bytes_from_bits(planes[w % 2], w / 2 * 8, 2)), signs, w, GRID_BIAS);
}

/* An entry has four values, so this makes half h of a group. */
INLINE void look_up_iq3(int entries, vec_u32 low, vec_u32 high, vec_u32 signs, int h, vec_u32 codes[GROUP_WORDS])
{
    const int bias = entries == 256 ? GRID_BIAS : IQ3_S_BIAS;
    const long long levels = entries == 256 ? 0x3e342c241c140c04 : 0x0f0d0b0907050301;
    const __m512i magnitudes = _mm512_set1_epi64(levels + 0x0101010101010101 * bias);
    vec_u32 planes[2];
    look_up_planes(entries == 256 ? iq3_xxs_planes : iq3_s_planes, entries, low, high, planes);
    const vec_u32 evens = (planes[0] & 0x00ff00ff) | (planes[1] << 8 & 0xff00ff00);
    const vec_u32 odds = (planes[0] >> 8 & 0x00ff00ff) | (planes[1] & 0xff00ff00);
    EACH (e, 4) {
        const vec_u32 ranks = bytes_from_bits(e % 2 ? odds : evens, e / 2 * 16, 4);
        codes[4 * h + e] = with_signs(_mm512_permutexvar_epi8((__m512i)ranks, magnitudes), signs, 4 * h + e, bias);
    }
}
