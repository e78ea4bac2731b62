#include <signal.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/connect.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/stage.h"
#include "remote/coordinator.h"
#include "server/server.h"

static bool announce_and_run(struct server *server, struct engine *engine, struct scheduler *scheduler,
                             const struct options *options, struct error *err)
{
    /* Until here a signal ends the process at once, which is what one wants of a long load. */
    interrupt_catch(SIGINT);
    interrupt_catch(SIGTERM);
    if (!server_attach(server, engine, scheduler, err))
        return false;
    log_phase("preparing the server");
    printf("listening on %s\n", server_listener(server)->url);
    if (!output_flush_standard(err))
        return false;
    if (!options->quiet)
        connect_print_lines(options, server_listener(server)->local_url, engine_info(engine)->context);
    server_run(server);
    return true;
}

static bool serve(struct options *options, struct error *err)
{
    if (options->engine.stage_server || options->engine.stage_layers.count)
        return stage_command_run(options, err);
    log_set_name("strata serve");
    struct server *server = server_open(options, &interrupt_received, err);
    if (!server)
        return false;
    struct engine *engine = engine_open(&options->engine, &remote_connector, err);
    struct scheduler *scheduler = engine ? scheduler_open(engine, &options->engine, err) : NULL;
    const bool ok = scheduler && announce_and_run(server, engine, scheduler, options, err);
    server_close(server);
    scheduler_close(scheduler);
    engine_close(engine);
    return ok;
}

const struct command command_serve = {
    .name = "serve",
    .synopsis = "-m MODEL [OPTION...]",
    .summary = "Serve the OpenAI and Anthropic APIs, and a web page.",
    .groups = OPTIONS_SERVE | OPTIONS_LOADING | OPTIONS_STAGE | OPTIONS_CLUSTER | OPTIONS_REPLY,
    .run = serve,
};
