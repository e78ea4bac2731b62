/* SHA-256, and the SHA-1 by which git names small files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define DIGEST_BLOCK_BYTES 64
#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

/* DIGEST_SHA256 uses the CPU's SHA instructions where it has them. */
enum digest_kind { DIGEST_SHA1, DIGEST_SHA256, DIGEST_SHA256_PORTABLE };

struct digest {
    void (*compress)(uint32_t *state, const uint8_t *block);
    uint32_t state[8];
    int words;
    uint64_t length;
    uint8_t pending[DIGEST_BLOCK_BYTES];
};

struct digest_text {
    char text[SHA256_DIGITS + 1]; /* lower-case hexadecimal */
};

struct digest digest_start(enum digest_kind kind);
void digest_add(struct digest *digest, const void *bytes, size_t length);
struct digest_text digest_finish(struct digest digest);
