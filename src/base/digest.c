#include "base/digest.h"

#include <cpuid.h>
#include <immintrin.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

/* The fractions of the cube roots of the first 64 primes. */
static const uint32_t sha256_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate_right(uint32_t word, int bits)
{
    return word >> bits | word << (32 - bits);
}

static void load_words(uint32_t *words, const uint8_t *block)
{
    memcpy(words, block, DIGEST_BLOCK_BYTES);
    for (int i = 0; i < 16; i++)
        words[i] = __builtin_bswap32(words[i]);
}

static uint32_t choose(uint32_t selector, uint32_t ones, uint32_t zeros)
{
    return zeros ^ (selector & (ones ^ zeros));
}

static uint32_t majority(uint32_t a, uint32_t b, uint32_t c)
{
    return choose(a ^ b, c, a);
}

static void compress_sha1(uint32_t *state, const uint8_t *block)
{
    static const uint32_t constants[] = {0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6};
    uint32_t w[80], a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
    load_words(w, block);
    for (int i = 0; i < 80; i++) {
        if (i >= 16)
            w[i] = rotate_right(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 31);
        const uint32_t mixed = i / 20 == 0 ? choose(b, c, d) : i / 20 == 2 ? majority(b, c, d) : b ^ c ^ d;
        const uint32_t next = rotate_right(a, 27) + mixed + e + constants[i / 20] + w[i];
        e = d, d = c, c = rotate_right(b, 2), b = a, a = next;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
}

static void compress_sha256(uint32_t *state, const uint8_t *block)
{
    uint32_t w[64];
    load_words(w, block);
    for (int i = 16; i < 64; i++)
        w[i] = w[i - 16] + (rotate_right(w[i - 15], 7) ^ rotate_right(w[i - 15], 18) ^ w[i - 15] >> 3) + w[i - 7] +
               (rotate_right(w[i - 2], 17) ^ rotate_right(w[i - 2], 19) ^ w[i - 2] >> 10);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    for (int i = 0; i < 64; i++) {
        const uint32_t first = h + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) + choose(e, f, g) +
                               sha256_constants[i] + w[i];
        const uint32_t second = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) + majority(a, b, c);
        h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

/* The portable code is slower than a fast network, so without this it would set the download rate. */
__attribute__((target("sha,sse4.1"))) static void compress_sha256_instructions(uint32_t *state, const uint8_t *block)
{
    const __m128i swap_bytes = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
    __m128i abef = _mm_set_epi32(state[0], state[1], state[4], state[5]);
    __m128i cdgh = _mm_set_epi32(state[2], state[3], state[6], state[7]);
    __m128i w[16]; /* four words each */
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) {
        if (i < 4) {
            w[i] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)block + i), swap_bytes);
        } else {
            const __m128i old = _mm_sha256msg1_epu32(w[i - 4], w[i - 3]);
            w[i] = _mm_sha256msg2_epu32(_mm_add_epi32(old, _mm_alignr_epi8(w[i - 1], w[i - 2], 4)), w[i - 1]);
        }
        const __m128i input = _mm_add_epi32(w[i], _mm_loadu_si128((const __m128i *)sha256_constants + i));
        cdgh = _mm_sha256rnds2_epu32(cdgh, abef, input);
        abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(input, 8));
    }
    state[0] += _mm_extract_epi32(abef, 3), state[1] += _mm_extract_epi32(abef, 2);
    state[2] += _mm_extract_epi32(cdgh, 3), state[3] += _mm_extract_epi32(cdgh, 2);
    state[4] += _mm_extract_epi32(abef, 1), state[5] += _mm_extract_epi32(abef, 0);
    state[6] += _mm_extract_epi32(cdgh, 1), state[7] += _mm_extract_epi32(cdgh, 0);
}

static bool has_sha_instructions(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_SHA;
}

struct digest digest_start(enum digest_kind kind)
{
    if (kind == DIGEST_SHA1)
        return (struct digest){compress_sha1, {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}, .words = 5};
    return (struct digest){
        kind == DIGEST_SHA256 && has_sha_instructions() ? compress_sha256_instructions : compress_sha256,
        {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19},
        .words = 8};
}

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    for (size_t done = 0, count; done < length; done += count) {
        const uint8_t *next = (const uint8_t *)bytes + done;
        const size_t filled = digest->length % DIGEST_BLOCK_BYTES;
        count = MIN(length - done, DIGEST_BLOCK_BYTES - filled);
        digest->length += count;
        if (count < DIGEST_BLOCK_BYTES)
            memcpy(digest->pending + filled, next, count);
        if (filled + count == DIGEST_BLOCK_BYTES)
            digest->compress(digest->state, filled ? digest->pending : next);
    }
}

struct digest_text digest_finish(struct digest digest)
{
    const uint64_t bits = __builtin_bswap64(8 * digest.length);
    digest_add(&digest, "\x80", 1);
    while ((digest.length + sizeof bits) % DIGEST_BLOCK_BYTES)
        digest_add(&digest, "", 1);
    digest_add(&digest, &bits, sizeof bits);
    struct digest_text result = {""};
    for (int i = 0; i < digest.words; i++)
        snprintf(result.text + 8 * i, sizeof "01234567", "%08x", digest.state[i]);
    return result;
}
