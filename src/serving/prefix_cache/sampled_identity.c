#include "serving/prefix_cache/sampled_identity.h"

#include <string.h>

#include "base/numbers.h"

#define SAMPLE_BYTES 1024

static void add_value(struct hasher *hasher, const struct gguf_value *value)
{
    hasher_add_field(hasher, value->key, strlen(value->key));
    if (value->numbers)
        hasher_add_field(hasher, value->numbers, value->count * gguf_number_bytes(value->type));
    for (size_t i = 0; value->strings && i < value->count; i++)
        hasher_add_field(hasher, value->strings[i].data, value->strings[i].length);
}

/* The samples are its start, its middle and its end. */
static bool add_tensor(struct hasher *hasher, const struct gguf_tensor *tensor, struct error *err)
{
    const uint32_t type = tensor->type;
    hasher_add_field(hasher, tensor->name, strlen(tensor->name));
    hasher_add_field(hasher, &type, sizeof type);
    hasher_add_field(hasher, tensor->shape, sizeof tensor->shape);
    uint8_t sample[SAMPLE_BYTES];
    const size_t bytes = MIN(sizeof sample, tensor->bytes);
    for (size_t halves = 0; halves <= 2; halves++) {
        if (!file_read(tensor->file, tensor->data + (tensor->bytes - bytes) * halves / 2, bytes, sample, err))
            return false;
        hasher_add_field(hasher, sample, bytes);
    }
    return true;
}

bool sampled_identity(const struct gguf *gguf, const char *state_layout, struct fingerprint *model, struct error *err)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add_field(&hasher, state_layout, strlen(state_layout));
    for (size_t i = 0; i < gguf_value_count(gguf); i++)
        add_value(&hasher, gguf_value_at(gguf, i));
    for (size_t i = 0; i < gguf_tensor_count(gguf); i++)
        if (!add_tensor(&hasher, gguf_tensor_at(gguf, i), err))
            return false;
    *model = hasher_finish(&hasher);
    return true;
}
