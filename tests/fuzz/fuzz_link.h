/* The link's two layers, each in a file of its own. */
#pragma once

#include "link/line.h"
#include "support.h"

/* The packets reach a real line, and the requests go round it. */
WRAP(line_accept);
WRAP(line_read);

void fuzz_packets(enum line_role role, struct gguf_string lines);
void fuzz_requests(bool is_recurrent, struct gguf_string lines);
