/* A model's chat template, and what its source and the vocabulary say about how the model thinks and calls tools. It
 * owns nothing and never changes, so any thread may use it. */
#pragma once

#include "chat/conversation.h"
#include "chat/tags.h"
#include "format/tokenizer.h"

struct chat_template {
    struct gguf_string source;
    const struct tokenizer *tokenizer;
    enum call_form call_form;
    bool lists_tools, writes_calls;  /* where the template does not, plain_tools.c does */
    int32_t think_open, think_close; /* both -1 for a model that does not think */
    int32_t call_open;               /* -1 if the model spells it out */
};

bool chat_has_template(const struct gguf *gguf);

/* The file and the tokenizer must outlive the template. */
bool chat_template_open(struct chat_template *template, const struct gguf *gguf, const struct tokenizer *tokenizer,
                        struct error *err);

/* The level nearest to `effort` that the template knows, or NULL to leave the choice to it. */
const char *chat_template_effort(const struct chat_template *template, enum effort effort);
