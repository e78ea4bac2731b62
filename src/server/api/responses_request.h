/* Reads a request to OpenAI's Responses API. The model sees every tool as a function with a name of its own; the
 * answer's notes map that name to the tool's {name, namespace, custom}. */
#pragma once

#include "server/api/answer.h"

/* The one parameter of a custom tool, which takes free text. */
#define CUSTOM_INPUT "input"

/* What comes before the reasoning in `encrypted_content`, which clients return unread. */
#define REASONING_PREFIX "strata-1:"

bool responses_read_request(struct answer *answer, struct error *err);

/* Whether the request's `include` lists this. */
bool responses_include(const struct answer *answer, const char *extra);
