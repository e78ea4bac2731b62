#include "model/metadata.h"

#include <float.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

struct key_name {
    char text[128];
};

static struct key_name full_name(const struct metadata *keys, const char *key)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s", keys->prefix ? keys->prefix : "", keys->prefix ? "." : "", key);
    return name;
}

const struct gguf_value *metadata_find(const struct metadata *keys, const char *key)
{
    return gguf_find(keys->gguf, full_name(keys, key).text);
}

bool metadata_has_entries(const struct metadata *keys, const char *key)
{
    const struct gguf_value *value = metadata_find(keys, key);
    return value && value->count;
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
    error_record(keys->err, ERROR_BAD_MODEL, "%s: key %s %s; use another GGUF of this model", gguf_path(keys->gguf),
                 full_name(keys, key).text, reason);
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

int metadata_of_layer(struct metadata *keys, const char *key, int layer, int low, int high)
{
    const struct gguf_value *value = metadata_find(keys, key);
    if (value && value->count == 1)
        return (int)metadata_element(keys, key, 0, low, high);
    const struct loop loop = keys->listed_loop;
    const int number = (int)metadata_element(keys, key, loop_visit(loop, layer, 0), low, high);
    for (int lap = 1; lap < loop_laps_of(loop, layer); lap++)
        if (metadata_element(keys, key, loop_visit(loop, layer, lap), low, high) != number)
            metadata_reject(keys, key, "is not the same in every lap of layer %d", layer);
    return number;
}

static void check_uniform(struct metadata *keys, const char *key)
{
    const struct gguf_value *value = metadata_find(keys, key);
    double first, other;
    for (size_t i = 1; gguf_real(value, 0, &first) && gguf_real(value, i, &other); i++)
        if (other != first)
            metadata_reject(keys, key,
                            "is %g in layer 0 and %g in layer %zu, but Strata needs one value for all layers", first,
                            other, i);
}

int metadata_int(struct metadata *keys, const char *key, int low, int high)
{
    check_uniform(keys, key);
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
    check_uniform(keys, key);
    if (value && !(gguf_real(value, 0, &number) && number >= 0 && number <= FLT_MAX)) {
        metadata_reject(keys, key, "is not a positive number");
        return fallback;
    }
    return number > 0 ? (float)number : fallback;
}

float metadata_real(struct metadata *keys, const char *key)
{
    const float value = metadata_real_or(keys, key, 0);
    if (value == 0)
        metadata_reject(keys, key, "is missing or 0, but must be a positive number");
    return value == 0 ? 1 : value;
}
