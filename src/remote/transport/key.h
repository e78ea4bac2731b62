/* The secret that a coordinator shares with its stages. Any file of 16 bytes or more will do, but for UTF-16. */
#pragma once

#include <stdint.h>

#include "base/disk.h"

struct stage_key {
    uint8_t secret[32];
};

/* `given` may be NULL, for the file in the user's configuration folder. */
struct path key_path(const char *given);

/* Makes a random one that only its owner may read, unless the file exists. */
bool key_create(const char *path, struct error *err);

bool key_read(const char *path, struct stage_key *key, struct error *err);
