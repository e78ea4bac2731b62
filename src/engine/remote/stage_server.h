/* A process that runs --stage-layers for a driver. */
#pragma once

#include <stdatomic.h>

#include "base/options.h"

/* Dials, loads the layers as the driver's terms say, and serves that driver and any that follows it, until `stop` is
 * set. Under --mpi the driver is rank 0, and the only one. Fails if a driver does not match, or the layers cannot run.
 */
bool stage_server_run(const struct options *options, const atomic_bool *stop, struct error *err);
