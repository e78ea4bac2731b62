/* A transport within one process. */
#pragma once

#include "remote/transport/transport.h"

/* Each end is closed by itself. */
bool loopback_open(struct transport *ends[2], struct error *err);
