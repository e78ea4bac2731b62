/* What a stretch of the engine's work cost. */
#pragma once

#include "serving/request.h"

struct meter {
    struct engine *engine;
    double started; /* moved on by time that should not count */
    struct expert_counts experts;
    size_t disk_bytes;
};

struct meter meter_start(struct engine *engine);
double meter_seconds(const struct meter *meter);

/* The cost so far, as a phase without tokens, of work that served this many requests. */
struct phase meter_read(const struct meter *meter, int requests);
