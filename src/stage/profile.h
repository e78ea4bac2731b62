/* Where a local stage's time goes, and what each part had to read and compute. */
#pragma once

#include "stage/local.h"

struct stage_profile {
    struct workload parts[PART_COUNT]; /* one after another on the stage's device, so their times add up */
    struct workload pool, link;        /* a GPU's misses in the trunk's layers; these run beside the parts */
    uint64_t rows;                     /* of the trunk */
};

/* How fast a stage on a GPU reads its own memory, in bytes a second. */
bool stage_probe_vram_rate(struct local_stage *stage, double *rate, struct error *err);

/* Profiles from now until the stage is closed. */
bool stage_start_profile(struct local_stage *stage, struct error *err);

/* Waits for the stage, and adds to `sum` what has happened since the start or the last call. */
bool stage_collect_profile(struct local_stage *stage, struct stage_profile *sum, struct error *err);
