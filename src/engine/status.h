/* How the stages are doing, for a monitor. */
#pragma once

#include "engine/engine.h"
#include "stage/stage.h"

struct stage_status {
    const char *name; /* of its device; it lasts as long as the engine */
    int first_layer, end_layer;
    bool away;
    struct error reason; /* if it is away */
    struct stage_report report;
};

struct engine_status {
    struct stage_status stages[MAX_STAGES];
    int count;
    int layers, experts; /* of the expert map; `experts` is 0 in a dense model */
};

/* These two are for the thread that runs the engine. They never wait for a stage, so while a prompt is passing through
 * several they give the figures of the last call, and leave the cells as they are. */
void engine_status(struct engine *engine, struct engine_status *status);

/* [layer][expert]: 0 if it is not in VRAM, and otherwise 1 to 255 by its recent use. */
void engine_expert_map(struct engine *engine, uint8_t *cells);

/* Warns, once, of a card that is much fuller than the plan left it. For the thread that runs the engine. */
void engine_watch_vram(struct engine *engine);

/* Fails while a stage is away, and once its GPU has failed. Any thread may call it. */
bool engine_check_stages(const struct engine *engine, struct error *err);
