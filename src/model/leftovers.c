#include "model/leftovers.h"

#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/numbers.h"
#include "model/metadata.h"
#include "model/tensor_names.h"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Returns -1 for a tensor of no layer. `part` gets what follows the layer's number. */
static long layer_of(const char *name, const char **part)
{
    *part = name;
    if (!starts_with(name, "blk."))
        return -1;
    char *end;
    const long layer = strtol(name + strlen("blk."), &end, 10);
    if (layer < 0 || *end != '.')
        return -1;
    *part = end + 1;
    return layer;
}

static bool is_harmless_global(const char *name, const struct metadata *keys, const struct model_config *config)
{
    /* Ollama keeps the vision and audio towers in the model's file, and the checkpoint's draft layer as it was. */
    static const char *const starts[] = {"v.", "a.", "mm.", "mtp."};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (starts_with(name, starts[i]))
            return true;
    /* A model that was cut short before its n-gram layer may still have the table. */
    return strcmp(name, NGRAM_TABLE) == 0 && config->ngram.layer < 0 && metadata_has_entries(keys, "ple.layers");
}

static bool refuse(const struct gguf_tensor *tensor, const struct model_config *config, struct error *err)
{
    return error_set(err, ERROR_BAD_MODEL,
                     "%s: tensor %s is no part of %s as Strata runs it, and the output would be wrong without it; use "
                     "another GGUF of this model",
                     tensor->file->path, tensor->name, config->architecture->name);
}

bool leftovers_check_trunk(const struct gguf *gguf, const bool *bound, const struct model_config *config,
                           struct error *err)
{
    struct metadata keys = {.gguf = gguf, .prefix = config->architecture->name, .err = err};
    const int blocks = MAX(metadata_int(&keys, "block_count", 1, MAX_LAYERS),
                           config->layers + layer_has_tensor(gguf, config->layers, DRAFT_JOIN));
    const bool has_ratios = metadata_has_entries(&keys, "attention.compress_ratios");
    for (size_t i = 0; i < gguf_tensor_count(gguf); i++) {
        const struct gguf_tensor *tensor = gguf_tensor_at(gguf, i);
        const char *part;
        const long layer = layer_of(tensor->name, &part);
        /* An input's scale is for engines that round activations to four bits. */
        if (bound[i] || path_ends_with(tensor->name, ".input_scale") ||
            (layer < 0 && is_harmless_global(tensor->name, &keys, config)))
            continue;
        if (layer >= blocks) {
            metadata_reject(&keys, "block_count", "is %d, but the file has tensor %s", blocks, tensor->name);
            return false;
        }
        const bool is_draft = layer >= config->layers && !config->loop.repeats; /* block_count may count laps */
        const bool is_indexer_switched_off = layer >= 0 && !is_draft && has_ratios &&
                                             !config->layer[layer].block_tokens && starts_with(part, "indexer.");
        if (!is_draft && !is_indexer_switched_off)
            return refuse(tensor, config, err);
    }
    return true;
}

bool leftovers_check_draft_layer(const struct gguf *source, const bool *bound, const struct model_config *config,
                                 struct error *err)
{
    for (size_t i = 0; i < gguf_tensor_count(source); i++) {
        const struct gguf_tensor *tensor = gguf_tensor_at(source, i);
        const char *part;
        if (bound[i] || layer_of(tensor->name, &part) != config->layers)
            continue;
        /* Drafts use the trunk's head, and attend densely where the trunk does. */
        const bool is_harmless = starts_with(part, "nextn.shared_head_head.") ||
                                 (starts_with(part, "indexer.") && !config->layer[config->layers].block_tokens);
        if (!is_harmless)
            return refuse(tensor, config, err);
    }
    return true;
}
