/* Reads a request to OpenAI's chat completions. */
#pragma once

#include "server/api/answer.h"

bool chat_read_request(struct answer *answer, struct error *err);
