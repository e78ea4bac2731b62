/* The draft side-car of a pulled model. The model runs without it, so a failure is a warning. */
#pragma once

#include "hub/pull/cache.h"

/* Fetches the side-car of the cached file `model`, if that has no draft layer and is of the listing's revision. */
void hub_pull_sidecar(const struct hub_cache *cache, struct hub_client *client, struct hub_listing *listing,
                      const char *model);

/* Asks the hub only if an earlier hub_pull_sidecar failed or was interrupted. */
void hub_resume_sidecar(const struct hub_cache *cache, const char *model);
