#include "base/fingerprint.h"

#include <nettle/base16.h>
#include <string.h>

void hasher_start(struct hasher *hasher)
{
    XXH3_128bits_reset(&hasher->state);
}

void hasher_add(struct hasher *hasher, const void *bytes, size_t length)
{
    XXH3_128bits_update(&hasher->state, bytes, length);
}

void hasher_add_field(struct hasher *hasher, const void *bytes, uint64_t length)
{
    hasher_add(hasher, &length, sizeof length);
    hasher_add(hasher, bytes, length);
}

struct fingerprint hasher_finish(const struct hasher *hasher)
{
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(&hasher->state));
    struct fingerprint fingerprint;
    memcpy(fingerprint.bytes, canonical.digest, sizeof fingerprint.bytes);
    return fingerprint;
}

bool fingerprints_equal(const struct fingerprint *a, const struct fingerprint *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

struct fingerprint_text fingerprint_text(const struct fingerprint *fingerprint)
{
    struct fingerprint_text result = {0};
    base16_encode_update(result.text, sizeof fingerprint->bytes, fingerprint->bytes);
    return result;
}
