/* How an engine reaches the stages that other processes run. remote/ implements it. */
#pragma once

#include "engine/engine_options.h"

struct engine;
struct coordinator;

struct connector {
    /* Starts to listen for each remote stage of the engine's device map. The options must last until `await` returns.
     */
    struct coordinator *(*open)(const struct engine *engine, const struct engine_options *options, struct error *err);

    /* The caller closes the stage. Its name lasts as long as the coordinator. */
    struct stage *(*take_stage)(struct coordinator *coordinator, int index, const char **name);

    /* Loads the stage that lies behind the loopback bridge. The caller closes it. */
    struct stage *(*open_bridge)(struct coordinator *coordinator, struct engine *engine, struct error *err);

    /* Returns once every stage has called and has loaded its layers. */
    bool (*await)(struct coordinator *coordinator, struct engine *engine, struct error *err);

    /* Closes the stages that were not taken. */
    void (*close)(struct coordinator *coordinator);
};
