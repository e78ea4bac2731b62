/* SHA-256, and the SHA-1 by which git names small files. */
#pragma once

#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>

#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

enum digest_kind { DIGEST_SHA1, DIGEST_SHA256 };

struct digest {
    const struct nettle_hash *hash;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } context;
};

struct digest_text {
    char text[SHA256_DIGITS + 1]; /* lower-case hexadecimal */
};

struct digest digest_start(enum digest_kind kind);
void digest_add(struct digest *digest, const void *bytes, size_t length);
struct digest_text digest_finish(struct digest digest);

/* Its first `length` bytes. */
void digest_finish_bytes(struct digest digest, uint8_t *bytes, size_t length);
