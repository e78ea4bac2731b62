/* Gives each rank of an MPI job its part of a model. */
#pragma once

#include "engine/engine_options.h"
#include "remote/transport/cluster.h"

/* All ranks call it with the same options. It rewrites rank 0's options into a coordinator's, and those
 * of the other ranks into a stage's. */
bool ranks_assign(const struct cluster_ops *cluster, struct cluster_place place, struct engine_options *options,
                  struct error *err);
