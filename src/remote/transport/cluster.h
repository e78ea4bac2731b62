/* The ranks of an MPI job. MPI itself lies in a plug-in, mpi_plugin.c, so that the program starts without it. */
#pragma once

#include "remote/transport/transport.h"

#define CLUSTER_PLUGIN "strata-mpi.so"
#define CLUSTER_SYMBOL "strata_cluster"

struct cluster_place {
    int rank, ranks;
    int local_rank, local_ranks; /* among those on this machine */
};

/* What the plug-in exports. A failure within MPI ends the whole job. */
struct cluster_ops {
    const char *version; /* of the Strata that it was built with */

    /* Fails if this MPI cannot be called from several threads. */
    bool (*start)(struct cluster_place *place);

    /* Gives every rank the record of each. */
    void (*gather)(const void *own, void *all, size_t record_bytes);

    /* NULL if out of memory. */
    struct transport *(*connect)(int rank);

    /* Waits for all the ranks. */
    void (*finish)(void);
};

/* Loads the plug-in and starts MPI, once in a process. */
const struct cluster_ops *cluster_start(struct cluster_place *place, struct error *err);

/* Fails unless the cluster has been started. */
struct transport *cluster_connect(int rank, struct error *err);
