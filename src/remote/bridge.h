/* STRATA_BRIDGE_LOOPBACK: one of this process's stages, served by a thread as another PC would serve it. */
#pragma once

#include "engine/internals.h"
#include "remote/connection.h"

struct bridge;

/* Loads the coordinator's bridged assignment, and gives the coordinator's end of the transport. */
struct bridge *bridge_open(struct engine *coordinator, const struct greeting *greeting,
                           const struct engine_options *options, struct transport **end, struct error *err);

/* Takes a struct bridge, or NULL. */
void bridge_close(void *argument);
