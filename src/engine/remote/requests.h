/* The stage's side of the verbs: does what a driver asks, and trusts none of its numbers. */
#pragma once

#include "engine/conversations.h"
#include "link/line.h"

/* Accepts the session that was dialled, with empty sequences, and serves it to its end. Fails only if the stage itself
 * did, and then leaves it to the caller to tell the driver. */
bool requests_serve(struct engine *engine, struct conversations *cache, struct line *line, struct error *err);
