/* A decode step's experts, whose places only the GPU knows. */
#pragma once

#include "device/operations.h"

#define MAX_DECODE_PICKS (MAX_DECODE_ROWS * MAX_USED_EXPERTS)

/* One expert and all the picks that chose it, in rising order. */
struct expert_job {
    uint8_t *slot;
    const uint8_t *sources[EXPERT_PARTS]; /* in host memory, to be copied to the slot; NULL if that holds the expert */

    /* Of a divided expert: so many of its first hidden values come from the CPU, and their weights are not copied. */
    int cpu_rows;

    int pick_count;
    struct job_pick {
        uint16_t number, row;
    } picks[MAX_DECODE_ROWS];
};

/* A divided expert's cpu_rows are a multiple of this, or all its rows. */
#define DIVISION_ROWS 16

struct expert_jobs {
    int fetched, count; /* those with sources come first */
    struct expert_job list[MAX_DECODE_PICKS];
};

struct decode_experts_op {
    struct expert_shape shape;
    const struct expert_jobs *jobs;
    bool fetches; /* whether any may have sources */
    struct activations input;
    float *hidden;         /* scratch: a row of the experts' inner width for each pick */
    float *outputs;        /* a row of input.width for each pick */
    const int32_t *chosen; /* the expert of each pick */
};
