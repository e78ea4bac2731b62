/* A remote stage that has been away has lost its part of every sequence. */
#pragma once

#include "serving/active_request.h"

/* Waits for the stage, and takes the request back to its last checkpoint. Prefill then computes the rest of its prompt
 * again, and its reply so far. */
bool recovery_rewind(struct engine *engine, struct prefix_cache *cache, struct active_request *active,
                     struct error *err);
