/* Holds the calls that a model makes by its own choice to the request's rules while they are sampled: the name to the
 * allowed tools, and a strict tool's arguments to its schema. The reply's parser says where such a part begins, so text
 * and quoted calls stay free. */
#pragma once

#include "chat/constraint/constraint.h"
#include "chat/reply_parser.h"

struct call_guard;

/* `request` has the tools that may be called. The parser must be given each token after the guide has advanced. `inner`
 * is another guide to obey as well, or all zero. A strict schema that cannot be enforced is ERROR_USAGE. */
struct call_guard *call_guard_create(struct reply_parser *parser, const struct token_trie *trie,
                                     const struct constraint_request *request, struct guide inner, struct error *err);
void call_guard_destroy(struct call_guard *guard);

struct guide call_guard_guide(struct call_guard *guard);
