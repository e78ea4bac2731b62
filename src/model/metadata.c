#include "model/metadata.h"

#include <float.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

const struct gguf_value *metadata_find(const struct metadata *keys, const char *key)
{
    char name[128];
    snprintf(name, sizeof name, "%s.%s", keys->prefix, key);
    return gguf_find(keys->gguf, name);
}

void metadata_reject(struct metadata *keys, const char *key, const char *format, ...)
{
    if (keys->failed)
        return;
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    error_record(keys->err, ERROR_BAD_MODEL, "%s: key %s.%s %s; use another GGUF of this model", gguf_path(keys->gguf),
                 keys->prefix, key, reason);
    keys->failed = true;
}

int64_t metadata_element(struct metadata *keys, const char *key, size_t index, int64_t low, int64_t high)
{
    const struct gguf_value *value = metadata_find(keys, key);
    int64_t number;
    if (!value)
        metadata_reject(keys, key, "is missing");
    else if (index >= value->count)
        metadata_reject(keys, key, "has %zu entries, but needs at least %zu", value->count, index + 1);
    else if (!gguf_integer(value, index, &number))
        metadata_reject(keys, key, "is not an integer");
    else if (number < low || number > high)
        metadata_reject(keys, key, "is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, number, low, high);
    else
        return number;
    return low;
}

int metadata_int(struct metadata *keys, const char *key, int low, int high)
{
    return (int)metadata_element(keys, key, 0, low, high);
}

int metadata_int_or(struct metadata *keys, const char *key, int low, int high, int fallback)
{
    return metadata_find(keys, key) || fallback < low || fallback > high ? metadata_int(keys, key, low, high)
                                                                         : fallback;
}

float metadata_real_or(struct metadata *keys, const char *key, float fallback)
{
    const struct gguf_value *value = metadata_find(keys, key);
    double number = 0;
    if (value && !(gguf_real(value, 0, &number) && number >= 0 && number <= FLT_MAX)) {
        metadata_reject(keys, key, "is not a positive number");
        return fallback;
    }
    return number > 0 ? (float)number : fallback;
}
