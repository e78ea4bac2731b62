#include "engine/remote/stage_server.h"

#include <stdio.h>

#include "base/clock.h"
#include "engine/plan/division.h"
#include "engine/remote/links.h"
#include "engine/remote/requests.h"
#include "engine/remote/terms.h"
#include "link/cluster.h"
#include "link/tcp.h"

#define KEY_POLL_SECONDS 0.2

struct stage_server {
    const struct options *options;
    const atomic_bool *stop;
    struct greeting greeting;
    struct line *line;

    struct terms terms; /* under which the layers were loaded */
    struct engine *engine;
    struct conversations *cache;
};

/* Also refuses at once what would otherwise fail only when a driver has answered. */
static bool write_greeting(struct stage_server *server, struct error *err)
{
    const struct options *options = server->options;
    struct greeting *greeting = &server->greeting;
    struct model *model = model_open(options->model, "off", err);
    struct identity *identity = model ? identity_open(model, err) : NULL;
    struct layer_span span = {0};
    int stages;
    const bool written = identity && division_own_span(options, model->config.span, &span, err) &&
                         division_count_stages(options, span, &stages, err) &&
                         terms_name_model(greeting, model, identity, server->stop, err);
    identity_close(identity);
    model_close(model);
    greeting->first_layer = span.first;
    greeting->end_layer = span.end;
    greeting->terms = terms_of_stage(options);
    return written;
}

/* A stage may start before the driver has made the key. */
static bool await_key(const struct stage_server *server, struct link_key *key, struct error *err)
{
    const struct path path = key_path(server->options->stage_key);
    size_t bytes = 0;
    if (!disk_has_file(path.text, &bytes) || !bytes)
        log_warning("waiting for the key %s; the driver makes it, and says where to copy it from", path.text);
    while ((!disk_has_file(path.text, &bytes) || !bytes) && !atomic_load(server->stop))
        clock_sleep(KEY_POLL_SECONDS);
    return key_read(path.text, key, err);
}

static struct transport *open_transport(const struct stage_server *server, struct error *err)
{
    const struct options *options = server->options;
    if (options->mpi)
        return cluster_connect(0, err);
    struct tcp_address address;
    if (!tcp_parse_address("--stage-server", options->stage_server, &address, err))
        return NULL;
    if (!*address.host || !address.port) {
        error_record(err, ERROR_USAGE, "--stage-server must be the driver's HOST:PORT, not '%s'",
                     options->stage_server);
        return NULL;
    }
    if (options->stage_plain) {
        links_warn_of_plain_tcp();
        return tcp_dial(&address, NULL, err);
    }
    struct link_key key;
    return await_key(server, &key, err) ? tcp_dial(&address, &key, err) : NULL;
}

static void unload(struct stage_server *server)
{
    conversations_close(server->cache);
    engine_close(server->engine);
    server->cache = NULL;
    server->engine = NULL;
}

/* The layers are loaded by the file's name, and much later than the greeting was written. */
static bool check_model(const struct stage_server *server, struct error *err)
{
    const struct engine_info *info = engine_info(server->engine);
    struct model_digests digests;
    return identity_compute(info->identity, server->stop, &digests, err) &&
           (memcmp(digests.model.bytes, server->greeting.model, sizeof digests.model.bytes) == 0 ||
            error_set(err, ERROR_IO, "%s is another model than when the stage started; start the stage again",
                      gguf_path(info->gguf)));
}

/* A driver with the terms of the last one finds the layers loaded, and the checkpoints still there. */
static bool load(struct stage_server *server, struct terms terms, struct error *err)
{
    terms.timeout_ms = 0;
    if (server->engine && memcmp(&terms, &server->terms, sizeof terms) == 0)
        return true;
    unload(server);
    server->terms = terms;
    struct options options = *server->options;
    server->engine = terms_adopt(&server->terms, &options, err) ? engine_open_stage(&options, terms.chunk, err) : NULL;
    server->cache = server->engine ? conversations_open(server->engine, &options, err) : NULL;
    return server->cache;
}

static bool serve_drivers(struct stage_server *server, const char *driver, struct error *err)
{
    do {
        log_info("dialling %s", driver);
        struct terms terms;
        if (!line_dial(server->line, &terms, err))
            return err->code == ERROR_AWAY;
        if (!load(server, terms, err) || !check_model(server, err))
            return atomic_load(server->stop);
        log_info("serving %s", driver);
        if (!requests_serve(server->engine, server->cache, server->line, err))
            return false;
        log_info("%s", err->message);
    } while (!atomic_load(server->stop) && !(server->options->mpi && line_was_dismissed(server->line)));
    return true;
}

bool stage_server_run(const struct options *options, const atomic_bool *stop, struct error *err)
{
    if (!links_check_options(options, err))
        return false;
    if (!options->stage_server && !options->mpi)
        return error_set(err, ERROR_USAGE, "--stage-layers needs --stage-server HOST:PORT, where the driver waits");
    struct stage_server server = {options, .stop = stop};
    struct transport *transport = write_greeting(&server, err) ? open_transport(&server, err) : NULL;
    if (!transport)
        return atomic_load(stop);
    char driver[sizeof transport->name + 16];
    snprintf(driver, sizeof driver, "the driver at %s", transport->name);
    server.line = line_open(transport, LINE_STAGE, &server.greeting, driver, err);
    if (!server.line)
        return false;
    line_watch(server.line, stop);
    const bool served = serve_drivers(&server, driver, err);
    line_close(server.line, served ? NULL : err->message);
    unload(&server);
    return served;
}
