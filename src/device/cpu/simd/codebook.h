/* Looks up the entries of the I-quants' codebooks.
 *
 * A call takes four entries for each lane: entry e has the index byte e of `low` plus 256 times byte e of `high`.
 * Value i of a group is negative if `signs` has bit i. Codes come out with the type's bias. */
#pragma once

#include "device/cpu/simd/lanes.h"

#define GROUP_WORDS (GROUP_VALUES / 4)

/* Above the largest magnitude of IQ1's 8T +- 1, of IQ2 and IQ3_XXS, and of IQ3_S. */
#define IQ1_BIAS 9
#define GRID_BIAS 64
#define IQ3_S_BIAS 16

/* Completes 7 signs in each byte with an eighth, which makes the count of negatives even. */
INLINE vec_u32 even_signs(vec_u32 sevens)
{
    vec_u32 parity = sevens ^ sevens << 4;
    parity ^= parity << 2;
    parity ^= parity << 1;
    return sevens | (parity & EACH_BYTE(0x80));
}

#if LANES == 16
#include "device/cpu/x86/avx512/codebook.h"
#else
#include "device/cpu/x86/avx2/codebook.h"
#endif
