/* The connection's two layers, each in a file of its own. */
#pragma once

#include "remote/connection.h"
#include "support.h"

/* The packets reach a real connection, and the requests go round it. */
WRAP(connection_accept);
WRAP(connection_read);

void fuzz_packets(enum connection_role role, struct gguf_string lines);
void fuzz_requests(bool is_recurrent, struct gguf_string lines);
