/* Reads a request to Anthropic's Messages API. */
#pragma once

#include "server/api/answer.h"

bool messages_read_request(struct answer *answer, struct error *err);
