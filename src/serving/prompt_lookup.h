/* Prompt lookup: guesses that the text goes on as it did the last time that it ended this way. It needs no weights. */
#pragma once

#include "format/token_list.h"

#define LOOKUP_SHORTEST 2
#define LOOKUP_LONGEST 24 /* longer matches count as this long */

/* Finds the longest earlier match of the end of `history` and `next`, the latest among equals, and writes the `count`
 * tokens that would follow. Returns the match's length, or 0 if there is none. */
int prompt_lookup(const struct token_list *history, int32_t next, int32_t *tokens, int count);
