/* Which layers each device gets: as --layer-split says, or as they would decode fastest. */
#pragma once

#include "engine/plan/plan.h"

/* How many stages the options ask for within `span`; 0 if that is left open. Refuses options that disagree. */
bool division_count_stages(const struct engine_options *options, struct layer_span span, int *count, struct error *err);

/* What this process is given of a model: all of it, or its --stage-layers. */
bool division_own_span(const struct engine_options *options, struct layer_span whole, struct layer_span *own,
                       struct error *err);

/* A coordinator's pipeline, in order. It always begins and ends with a local stage, which may have no layers. */
struct pipeline_spans {
    struct layer_span spans[MAX_STAGES];
    bool is_remote[MAX_STAGES];
    int count;
};
bool division_around_remotes(const struct engine_options *options, struct layer_span whole,
                             struct pipeline_spans *pipeline, struct error *err);

/* Gives the layer after each assignment's last; an assignment may get none. The assignments' models are not used. */
bool division_choose(const struct model *whole, struct layer_span span, const struct assignment *assignments, int count,
                     const struct engine_options *options, struct host host, int ends[MAX_STAGES], struct error *err);
