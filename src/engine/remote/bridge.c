#include "engine/remote/bridge.h"

#include "base/thread.h"
#include "engine/remote/requests.h"
#include "link/loopback.h"

struct bridge {
    struct engine *engine;
    struct conversations *cache;
    struct line *line;
    pthread_t thread;
    bool started;
    atomic_bool stop;
};

static void *serve(void *argument)
{
    struct bridge *bridge = argument;
    struct terms known_already;
    struct error err;
    while (line_dial(bridge->line, &known_already, &err)) {
        if (!requests_serve(bridge->engine, bridge->cache, bridge->line, &err)) {
            line_hang_up(bridge->line, err.message);
            break;
        }
    }
    return NULL;
}

static bool start(struct bridge *bridge, const struct greeting *greeting, struct transport **end, struct error *err)
{
    struct transport *ends[2];
    if (!loopback_open(ends, err))
        return false;
    bridge->line = line_open(ends[1], LINE_STAGE, greeting, "the driver", err);
    if (bridge->line) {
        line_watch(bridge->line, &bridge->stop);
        bridge->started = thread_start(&bridge->thread, "strata-bridge", serve, bridge, err);
    }
    if (bridge->started)
        *end = ends[0];
    else
        ends[0]->ops->close(ends[0]);
    return bridge->started;
}

struct bridge *bridge_open(struct engine *driver, const struct greeting *greeting, const struct options *options,
                           struct transport **end, struct error *err)
{
    struct bridge *bridge = calloc(1, sizeof *bridge);
    if (!bridge) {
        (void)error_no_memory(err, "the loopback bridge");
        return NULL;
    }
    const int site = driver->rig.elsewhere.bridged;
    bridge->engine = engine_open_guest(driver, site, err);
    bridge->cache = bridge->engine ? conversations_open(bridge->engine, options, err) : NULL;
    if (!bridge->cache || !start(bridge, greeting, end, err)) {
        bridge_close(bridge);
        return NULL;
    }
    driver->stages[site] = bridge->engine->stages[0];
    return bridge;
}

void bridge_close(void *argument)
{
    struct bridge *bridge = argument;
    if (!bridge)
        return;
    atomic_store(&bridge->stop, true);
    if (bridge->started)
        pthread_join(bridge->thread, NULL);
    line_close(bridge->line, NULL);
    conversations_close(bridge->cache);
    engine_close(bridge->engine);
    free(bridge);
}
