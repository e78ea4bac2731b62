/* The devices of this machine that a model will run on, each with its slice of the model, and the plan for them. */
#pragma once

#include "engine/plan/plan.h"

/* Start from {0} and any `driver_chunk`, and close it whatever the result. */
struct rig {
    struct pool *pool;
    struct site sites[MAX_STAGES];
    struct stage_devices devices[MAX_STAGES];
    int count;
    struct elsewhere elsewhere;
    struct plan plan;
};

/* Loads no weights. `whole` must outlive the rig. */
bool rig_open(struct rig *rig, const struct model *whole, const struct options *options, struct error *err);
void rig_close(struct rig *rig);

/* The site behind the loopback bridge as a rig of its own, which is not to be closed. */
struct rig rig_view(const struct rig *rig, int site);
