/* A growing list of token ids. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Start from {0}. */
struct token_list {
    int32_t *ids;
    size_t count, capacity;
    size_t limit; /* of a prompt: unless 0, appending fails once there are this many */
};

bool token_list_append(struct token_list *list, int32_t id, struct error *err);
void token_list_free(struct token_list *list);

/* Refuses an id outside the vocabulary. */
bool token_list_check(const struct token_list *list, size_t vocabulary, struct error *err);

/* How many tokens the two begin with alike. */
size_t tokens_common_prefix(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count);
