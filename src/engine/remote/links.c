#include "engine/remote/links.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/printable.h"
#include "engine/remote/bridge.h"
#include "engine/remote/terms.h"
#include "link/cluster.h"
#include "link/remote.h"
#include "link/tcp.h"

#define RETRY_SECONDS 0.2

struct links {
    const struct options *options;
    const char *model_path;
    struct greeting greeting; /* but for the layers */
    struct link {
        struct stage *stage;
        bool taken;
        struct phrase name;
    } items[MAX_STAGES];
    int count;
};

static bool check_ranges(const struct layer_ranges *ranges, struct error *err)
{
    for (const struct layer_range_option *range = ranges->items + 1; range < ranges->items + ranges->count; range++)
        if (range->first < range[-1].end)
            return error_set(err, ERROR_USAGE, "--remote-layers %d,%d %s %d,%d; give ranges that follow each other",
                             range->first, range->end, range->end > range[-1].first ? "overlaps" : "comes before",
                             range[-1].first, range[-1].end);
    return true;
}

bool links_check_options(const struct options *options, struct error *err)
{
    const int ports = options->remote_stages.count, ranges = options->remote_layers.count;
    const bool drives = ports || ranges, serves = options->stage_server || options->stage_layers.count;
    if (drives && serves)
        return error_set(err, ERROR_USAGE,
                         "a process is a stage (--stage-server, --stage-layers) or a driver (--remote-stage, "
                         "--remote-layers), not both");
    if (options->loopback != OPTION_AUTO && (drives || serves))
        return error_set(err, ERROR_USAGE, "STRATA_BRIDGE_LOOPBACK is for a split within one process; unset it");
    if (options->stage_plain && options->stage_key)
        return error_set(err, ERROR_USAGE, "--stage-plain uses no key; leave it out, or --stage-key");
    if (options->stage_layers.count > 1)
        return error_set(err, ERROR_USAGE, "a stage has one range of --stage-layers; start a process for each");
    if (options->stage_server && !options->stage_layers.count)
        return error_set(err, ERROR_USAGE, "--stage-server needs --stage-layers A,B, as the driver's --remote-layers");
    if (ports != ranges && !options->mpi)
        return error_set(
            err, ERROR_USAGE,
            "each --remote-stage needs its --remote-layers, but there are %d of the one and %d of the other", ports,
            ranges);
    struct tcp_address address;
    for (int i = 0; i < ports; i++)
        if (!tcp_parse_address("--remote-stage", options->remote_stages.items[i], &address, err))
            return false;
    return check_ranges(&options->remote_layers, err);
}

void links_warn_of_plain_tcp(void)
{
    log_warning("--stage-plain: anyone who can reach the link can read the conversations and pose as either side; use "
                "it only on a direct cable");
}

static void tell_how_to_call(const struct links *links, struct tcp_address address, struct layer_span span)
{
    const struct options *options = links->options;
    const int port = address.port;
    if (!*address.host || strcmp(address.host, "0.0.0.0") == 0)
        gethostname(address.host, sizeof address.host - 1);
    log_info("waiting on port %d for a stage with layers %d to %d", port, span.first, span.end - 1);
    if (options->stage_key)
        log_info("  copy %s to its PC, and run there:", shell_word(options->stage_key).text);
    else if (!options->stage_plain)
        log_info("  copy %s to ~/.config/strata/ on its PC, and run there:", shell_word(key_path(NULL).text).text);
    char driver[sizeof address.host + sizeof ":65535"];
    snprintf(driver, sizeof driver, "%s:%d", address.host, port);
    log_info("  strata serve -m %s --stage-server %s --stage-layers %d,%d%s%s",
             shell_word(path_last_part(links->model_path)).text, shell_word(driver).text, span.first, span.end,
             options->stage_plain ? " --stage-plain"
             : options->stage_key ? " --stage-key "
                                  : "",
             options->stage_key ? shell_word(path_last_part(options->stage_key)).text : "");
}

static struct transport *listen_for(const struct links *links, int index, struct layer_span span, struct error *err)
{
    const struct options *options = links->options;
    if (options->mpi)
        return cluster_connect(1 + index, err);
    const struct path path = key_path(options->stage_key);
    struct link_key key;
    struct tcp_address address;
    if (!tcp_parse_address("--remote-stage", options->remote_stages.items[index], &address, err) ||
        (!options->stage_plain && !(key_create(path.text, err) && key_read(path.text, &key, err))))
        return NULL;
    struct transport *transport = tcp_listen(&address, options->stage_plain ? NULL : &key, err);
    if (transport)
        tell_how_to_call(links, address, span);
    return transport;
}

static struct greeting greeting_for(const struct links *links, const struct site *site)
{
    struct greeting greeting = links->greeting;
    greeting.first_layer = site->model->config.span.first;
    greeting.end_layer = site->model->config.span.end;
    return greeting;
}

/* Takes over the transport. */
static struct stage *open_remote(const struct links *links, const struct site *site, struct transport *transport,
                                 struct remote_setup setup, struct error *err)
{
    const struct model_config *config = &site->model->config;
    setup.row_values = (size_t)config_residual_width(config);
    setup.experts = (size_t)config->layers * config->ffn.experts;
    setup.is_recurrent = plan_first_budget(site, links->options, 0).sizes.recurrent;
    char name[sizeof(struct phrase) + sizeof transport->name + 8];
    snprintf(name, sizeof name, "%s on %s", site_name(site).text, transport->name);
    const struct greeting greeting = greeting_for(links, site);
    struct line *line = line_open(transport, LINE_DRIVER, &greeting, name, err);
    return line ? remote_open(line, setup, err) : NULL;
}

static bool listen_for_all(struct links *links, const struct engine *engine, struct error *err)
{
    const struct elsewhere *elsewhere = &engine->rig.elsewhere;
    links->greeting.terms = terms_of_driver(&engine->rig.plan, links->options);
    if (elsewhere->count && !terms_name_model(&links->greeting, engine->model, engine->identity, NULL, err))
        return false;
    if (elsewhere->count && links->options->stage_plain)
        links_warn_of_plain_tcp();
    for (; links->count < elsewhere->count; links->count++) {
        const struct site *site = &elsewhere->sites[links->count];
        struct link *link = &links->items[links->count];
        struct transport *transport = listen_for(links, links->count, site->model->config.span, err);
        if (!transport)
            return false;
        snprintf(link->name.text, sizeof link->name.text, "remote, on %s", transport->name);
        link->stage = open_remote(links, site, transport, (struct remote_setup){0}, err);
        if (!link->stage)
            return false;
    }
    return true;
}

struct links *links_open(const struct engine *engine, const struct options *options, struct error *err)
{
    struct links *links = calloc(1, sizeof *links);
    if (!links) {
        (void)error_no_memory(err, "the link");
        return NULL;
    }
    links->options = options;
    links->model_path = gguf_path(engine->model->gguf);
    if (listen_for_all(links, engine, err))
        return links;
    links_close(links);
    return NULL;
}

void links_close(struct links *links)
{
    for (int i = 0; links && i < links->count; i++)
        if (!links->items[i].taken)
            links->items[i].stage->ops->close(links->items[i].stage);
    free(links);
}

struct stage *links_take(struct links *links, int index)
{
    links->items[index].taken = true;
    return links->items[index].stage;
}

const char *links_name(const struct links *links, int index)
{
    return links->items[index].name.text;
}

struct stage *links_bridge(struct links *links, struct engine *engine, struct error *err)
{
    const struct site *site = &engine->rig.sites[engine->rig.elsewhere.bridged];
    const struct greeting greeting = greeting_for(links, site);
    struct transport *transport;
    struct bridge *bridge = bridge_open(engine, &greeting, links->options, &transport, err);
    if (!bridge)
        return NULL;
    const struct remote_setup setup = {.after_close = bridge_close, .context = bridge};
    struct stage *stage = open_remote(links, site, transport, setup, err);
    if (!stage)
        bridge_close(bridge);
    return stage;
}

static bool time_links(const struct links *links, const struct engine *engine, struct error *err)
{
    for (int i = 0; i < links->count; i++) {
        double seconds;
        if (!remote_time_round_trip(links->items[i].stage, &seconds, err))
            return false;
        log_info("%s: %d KiB take %.2f ms there and back", site_name(&engine->rig.elsewhere.sites[i]).text,
                 (int)(ECHO_BYTES / KIB), 1e3 * seconds);
    }
    return true;
}

/* A stage that goes away again meanwhile is no reason to give up a model that has been loaded. */
bool links_await(struct links *links, struct engine *engine, struct error *err)
{
    while (!engine_rejoin(engine, err) || !time_links(links, engine, err)) {
        if (err->code != ERROR_AWAY)
            return false;
        clock_sleep(RETRY_SECONDS);
    }
    return true;
}
