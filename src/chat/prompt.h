/* Turns a conversation into the tokens that a model expects, by the Jinja template in its GGUF. */
#pragma once

#include "format/gguf.h"
#include "format/tokenizer.h"

struct chat_message {
    const char *role, *content;
};

bool chat_has_template(const struct gguf *gguf);

/* Appends the conversation and the opening of the assistant's reply, with one BOS if the model wants it. What a message
 * says stays text, even where it spells a control token. */
bool chat_encode(const struct gguf *gguf, const struct tokenizer *tokenizer, const struct chat_message *messages,
                 size_t count, struct token_list *tokens, struct error *err);
