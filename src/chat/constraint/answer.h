/* The grammar of what follows the reasoning: a JSON value, or tool calls in the model's own form. */
#pragma once

#include "chat/constraint/constraint.h"
#include "chat/constraint/grammar.h"

/* The request must have a schema or a tool. The grammar's arena is to be freed even after a failure. */
const struct rule *answer_compile(struct grammar *grammar, const struct token_trie *trie,
                                  const struct constraint_request *request, struct error *err);
