/* Compares a prompt with the conversations that are held somewhere: in a sequence, in RAM or on disk. */
#pragma once

#include "format/token_list.h"

/* Start from {.prompt, .rewinds}, and offer it every candidate. */
struct match {
    struct token_list prompt; /* borrowed, and not empty */
    bool rewinds;             /* the model has no recurrent state, so it can resume anywhere */
    size_t usable;            /* the most tokens that need not be read; never the last, whose logits are wanted */
    size_t common, length;    /* the longest beginning shared with a conversation, and that conversation's length */
};

/* True if these tokens raised `usable`. */
bool match_consider(struct match *match, const int32_t *tokens, size_t count);

size_t match_common_prefix(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count);
