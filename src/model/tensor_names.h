/* Tensors whose presence or shape says what a file holds, before anything is bound. */
#pragma once

#include <stdio.h>

#include "format/gguf.h"

#define NGRAM_TABLE "per_layer_token_embd.weight"
#define DRAFT_JOIN "nextn.eh_proj"

/* The weight `part` of a layer, or NULL. */
static inline const struct gguf_tensor *layer_tensor(const struct gguf *gguf, int layer, const char *part)
{
    char name[96];
    snprintf(name, sizeof name, "blk.%d.%s.weight", layer, part);
    return gguf_find_tensor(gguf, name);
}

static inline bool layer_has_tensor(const struct gguf *gguf, int layer, const char *part)
{
    return layer_tensor(gguf, layer, part) != NULL;
}
