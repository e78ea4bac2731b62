/* STRATA_BRIDGE_LOOPBACK: one of this process's stages, served by a thread as another PC would serve it. */
#pragma once

#include "engine/internals.h"
#include "link/line.h"

struct bridge;

/* Loads the driver's bridged site, and gives the driver's end of the transport. */
struct bridge *bridge_open(struct engine *driver, const struct greeting *greeting, const struct options *options,
                           struct transport **end, struct error *err);

/* Takes a struct bridge, or NULL. */
void bridge_close(void *argument);
