/* The HTTP server of one model. */
#pragma once

#include <stdatomic.h>

#include "options/options.h"
#include "server/listener.h"
#include "serving/scheduler.h"

struct server;

/* Listens at once, so that a busy port shows before a long load, and answers 503 until server_attach. `options` must
 * outlive the server. Setting `stop`, which a signal handler may do, ends server_run. */
struct server *server_open(const struct options *options, const atomic_bool *stop, struct error *err);
const struct listener *server_listener(const struct server *server);

/* Starts accepting requests. The engine and its scheduler must stay open until after server_close. */
bool server_attach(struct server *server, struct engine *engine, struct scheduler *scheduler, struct error *err);

/* Runs the requests on the calling thread. */
void server_run(struct server *server);
void server_close(struct server *server);
