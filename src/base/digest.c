#include "base/digest.h"

#include <nettle/base16.h>
#include <nettle/version.h>
#include <string.h>

struct digest digest_start(enum digest_kind kind)
{
    struct digest digest = {.hash = kind == DIGEST_SHA1 ? &nettle_sha1 : &nettle_sha256};
    digest.hash->init(&digest.context);
    return digest;
}

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    digest->hash->update(&digest->context, length, bytes);
}

void digest_finish_bytes(struct digest digest, uint8_t *bytes, size_t length)
{
    uint8_t whole[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR < 4
    digest.hash->digest(&digest.context, digest.hash->digest_size, whole);
#else
    digest.hash->digest(&digest.context, whole);
#endif
    memcpy(bytes, whole, length);
}

struct digest_text digest_finish(struct digest digest)
{
    uint8_t bytes[SHA256_DIGEST_SIZE];
    struct digest_text result = {0};
    digest_finish_bytes(digest, bytes, digest.hash->digest_size);
    base16_encode_update(result.text, digest.hash->digest_size, bytes);
    return result;
}
