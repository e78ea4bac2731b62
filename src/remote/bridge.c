#include "remote/bridge.h"

#include "base/thread.h"
#include "remote/rpc_server.h"
#include "remote/transport/loopback.h"

struct bridge {
    struct engine *engine;
    struct prefix_cache *cache;
    struct connection *connection;
    struct thread thread;
    bool started;
    atomic_bool stop;
};

static void *serve(void *argument)
{
    struct bridge *bridge = argument;
    struct shared_settings known_already;
    struct error err;
    while (connection_dial(bridge->connection, &known_already, &err)) {
        if (!rpc_serve(bridge->engine, bridge->cache, bridge->connection, &err)) {
            connection_hang_up(bridge->connection, err.message);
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
    bridge->connection = connection_open(ends[1], ROLE_STAGE, greeting, "the coordinator", err);
    if (bridge->connection) {
        connection_watch(bridge->connection, &bridge->stop);
        bridge->started = thread_start(&bridge->thread, "strata-bridge", serve, bridge, err);
    }
    if (bridge->started)
        *end = ends[0];
    else
        ends[0]->ops->close(ends[0]);
    return bridge->started;
}

struct bridge *bridge_open(struct engine *coordinator, const struct greeting *greeting,
                           const struct engine_options *options, struct transport **end, struct error *err)
{
    struct bridge *bridge = calloc(1, sizeof *bridge);
    if (!bridge) {
        (void)error_no_memory(err, "the loopback bridge");
        return NULL;
    }
    const int assignment = coordinator->map.remote.bridged;
    bridge->engine = engine_open_guest(coordinator, assignment, err);
    bridge->cache = bridge->engine ? prefix_cache_open(bridge->engine, options, err) : NULL;
    if (!bridge->cache || !start(bridge, greeting, end, err)) {
        bridge_close(bridge);
        return NULL;
    }
    coordinator->local_stages[assignment] = bridge->engine->local_stages[0];
    return bridge;
}

void bridge_close(void *argument)
{
    struct bridge *bridge = argument;
    if (!bridge)
        return;
    atomic_store(&bridge->stop, true);
    if (bridge->started)
        thread_join(&bridge->thread);
    connection_close(bridge->connection, NULL);
    prefix_cache_close(bridge->cache);
    engine_close(bridge->engine);
    free(bridge);
}
