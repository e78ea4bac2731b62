/* Whose a request is. It reuses only its owner's state, since what was reused tells what was asked before. */
#pragma once

#include "base/fingerprint.h"

struct owner {
    struct fingerprint id; /* zero for nobody in particular */
    bool has_rivals;       /* otherwise it may also have what was stored for nobody */
};

/* The one among `parent`'s users who knows this secret. Its id is stored, and so does not give the secret away. */
struct owner owner_by_secret(struct owner parent, const char *secret, size_t length, bool has_rivals);
