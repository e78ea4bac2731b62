/* The process that has the model's head, and its connections to the stages that others run: over TCP, MPI or the
 * loopback bridge. */
#pragma once

#include "engine/connector.h"

extern const struct connector remote_connector;

/* Said by either side. */
void coordinator_warn_of_plain_tcp(void);
