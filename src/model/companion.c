#include "model/companion.h"

#include <string.h>

#include "base/numbers.h"
#include "model/tensor_names.h"

static const struct label {
    const char *key, *value, *content;
} labels[] = {
    {"general.type", "adapter", "a LoRA adapter"},
    {"general.type", "imatrix", "an importance matrix"},
    {"general.architecture", "clip", "a vision or audio projector"},
    {"general.architecture", "dflash", "a DFlash drafter"},
    {"general.architecture", "dspark", "a DSpark drafter"},
    {"general.architecture", "eagle3", "an EAGLE-3 drafter"},
};

static bool has_only_draft_layers(const struct gguf *gguf)
{
    bool has_draft = false;
    for (size_t i = 0; i < gguf_tensor_count(gguf); i++) {
        const char *name = gguf_tensor_at(gguf, i)->name;
        if (strncmp(name, "blk.0.", strlen("blk.0.")) == 0)
            return false;
        has_draft = has_draft || strstr(name, DRAFT_JOIN);
    }
    return has_draft;
}

/* NULL for a model. */
static const char *content_of(const struct gguf *gguf)
{
    struct gguf_string text;
    for (const struct label *label = labels; label < labels + COUNT_OF(labels); label++)
        if (gguf_text(gguf_find(gguf, label->key), 0, &text) && gguf_string_equals(text, label->value))
            return label->content;
    if (gguf_tensor_count(gguf) == 1 && gguf_find_tensor(gguf, NGRAM_TABLE))
        return "only an n-gram table";
    return has_only_draft_layers(gguf) ? "only a draft layer, for --mtp" : NULL;
}

bool companion_check_is_model(const struct gguf *gguf, struct error *err)
{
    const char *content = content_of(gguf);
    return !content || error_set(err, ERROR_BAD_MODEL, "%s holds %s; give the GGUF of the model that it belongs to",
                                 gguf_path(gguf), content);
}
