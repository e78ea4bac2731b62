/* An engine's time by part, for the stages in this process. Remote stages are not covered. */
#pragma once

#include "engine/engine.h"
#include "stage/profile.h"

struct profiled_stage {
    int number;         /* in the pipeline */
    const char *device; /* for people */
    struct layer_span span;
    bool on_gpu;

    /* In bytes a second, as measured at the start. The link's is within --link-limit, and 0 without a GPU. */
    double memory_rate, ram_rate, link_rate;
};

/* Lists the stages that are covered, measures their rates, and profiles them until the engine is closed. Returns their
 * number, or 0. */
int engine_start_profile(struct engine *engine, struct profiled_stage stages[MAX_STAGES], struct error *err);

/* Waits for those stages, and adds to each one's sum what it has done since the start or the last call. */
bool engine_collect_profile(struct engine *engine, struct stage_profile *sums, struct error *err);
