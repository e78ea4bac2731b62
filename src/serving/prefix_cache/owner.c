#include "serving/prefix_cache/owner.h"

#include "base/digest.h"

struct owner owner_by_secret(struct owner parent, const char *secret, size_t length, bool has_rivals)
{
    struct digest digest = digest_start(DIGEST_SHA256);
    digest_add(&digest, parent.id.bytes, sizeof parent.id.bytes);
    digest_add(&digest, secret, length);
    struct owner owner = {.has_rivals = has_rivals};
    digest_finish_bytes(digest, owner.id.bytes, sizeof owner.id.bytes);
    return owner;
}
