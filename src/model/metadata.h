/* Reads an architecture's keys, each within its range. The first fault is kept and later reads give harmless values,
 * so a caller checks `failed` once. Keys are given without the architecture's prefix. */
#pragma once

#include "experts/loop.h"
#include "format/gguf.h"

struct metadata {
    const struct gguf *gguf;
    const char *prefix; /* NULL for keys that belong to no architecture */
    struct error *err;
    bool failed;
    struct loop listed_loop; /* if lists have an entry for each of its visits */
};

/* NULL if absent. */
const struct gguf_value *metadata_find(const struct metadata *keys, const char *key);
bool metadata_has_entries(const struct metadata *keys, const char *key);

int64_t metadata_element(struct metadata *keys, const char *key, size_t index, int64_t low, int64_t high);

/* Of a key that has one value for each layer, or one for all. */
int metadata_of_layer(struct metadata *keys, const char *key, int layer, int low, int high);

/* Files may repeat these values for each layer, but they must not differ. */
int metadata_int(struct metadata *keys, const char *key, int low, int high);
int metadata_int_or(struct metadata *keys, const char *key, int low, int high, int fallback);

/* A positive number. Converters write 0 for "not set", so that gives the fallback too. */
float metadata_real_or(struct metadata *keys, const char *key, float fallback);
float metadata_real(struct metadata *keys, const char *key);

/* Records why the key's value cannot be run. */
void metadata_reject(struct metadata *keys, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
