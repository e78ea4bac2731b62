/* A JSON Schema validator that shares nothing with src/chat/constraint/: it follows the specification word by word,
 * and leaves patterns to PCRE2. It knows the keywords of docs/constraints.md, less `format`, the unevaluated ones,
 * ids, and what only draft 3 has. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* True only if that is certain. It is not where it meets one of those, where references form a circle, or where PCRE2
 * differs from ECMA-262. */
bool validator_refuses(const json_t *schema, const json_t *value);
