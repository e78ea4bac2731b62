/* The stage's side of the operations: does what a coordinator asks, and trusts none of its numbers. */
#pragma once

#include "remote/connection.h"
#include "serving/prefix_cache.h"

/* Accepts the session that was dialled, with empty sequences, and serves it to its end. Fails only if the stage itself
 * did, and then leaves it to the caller to tell the coordinator. */
bool rpc_serve(struct engine *engine, struct prefix_cache *cache, struct connection *connection, struct error *err);
