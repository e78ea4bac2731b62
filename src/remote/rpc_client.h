/* A stage that another process runs, behind a connection. Its checkpoints stay with it, and it finds them by their
 * tokens. */
#pragma once

#include "remote/connection.h"

struct remote_setup {
    size_t row_values; /* of the residual */
    size_t experts;    /* of all its layers */
    bool is_recurrent;

    void (*after_close)(void *context); /* may be NULL */
    void *context;
};

/* Takes over the connection, whatever the result. The stage is away until it has been asked to rejoin. */
struct stage *remote_open(struct connection *connection, struct remote_setup setup, struct error *err);

/* The median time that ECHO_BYTES take there and back. */
bool remote_time_round_trip(struct stage *stage, double *seconds, struct error *err);
