/* Reads a request to OpenAI's Responses API. */
#pragma once

#include "server/api/answer.h"

/* What comes before the reasoning in `encrypted_content`, which clients return unread. */
#define REASONING_PREFIX "strata-1:"

bool responses_read_request(struct answer *answer, struct error *err);

/* Whether the request's `include` lists this. */
bool responses_include(const struct answer *answer, const char *extra);
