/* Compares a prompt with the conversations that are held somewhere: in a sequence, in RAM or on disk. */
#pragma once

#include "format/token_list.h"
#include "serving/prefix_cache/owner.h"

/* Start from {.prompt, .rewinds, .owner}, and offer it every candidate of that owner. */
struct match {
    struct token_list prompt; /* borrowed, and not empty */
    bool rewinds;             /* the model has no recurrent state, so it can resume anywhere */
    struct owner owner;
    size_t usable;         /* the most tokens that need not be read; never the last, whose logits are wanted */
    size_t common, length; /* the longest beginning shared with a conversation, and that conversation's length */
};

/* For a conversation that is known, but cannot be gone on with. Returns the tokens in common. */
size_t match_note(struct match *match, const int32_t *tokens, size_t count);

/* True if these tokens raised `usable`. */
bool match_consider(struct match *match, const int32_t *tokens, size_t count);
