/* How a recorded window gets at its experts with no call from the host in between.
 *
 * For each layer the main queue looks the picks up in a table of places and computes the hits. Beside it, the side
 * queue posts the routing to host memory. If there are misses it posts their input too and waits for orders, which
 * send each miss over the link or leave it to the CPU; it fetches and computes the first kind, and collects the
 * second. A flag is raised by storing the window's ticket in it. */
#pragma once

#include "device/operations.h"

#define WINDOW_PICKS (WINDOW_ROWS * MAX_USED_EXPERTS)

/* A place is the offset of a slot in the arena. */
#define PLACE_BYTES 256
#define PLACE_ABSENT (-1)

/* Long enough for a hard disk to deliver a layer's misses. */
#define EXCHANGE_TIMEOUT_SECONDS 30

/* In host memory, one for each layer. Each side's flags have a cache line to themselves. */
struct layer_post {
    uint32_t posted;
    uint32_t fetch_nanoseconds;
    int32_t chosen[WINDOW_PICKS];
    uint32_t gap_before[14];
    uint32_t ordered, computed;
    uint32_t pace_nanoseconds; /* the fetch may not end sooner */
    uint32_t gap_after[13];
};

/* What is to happen to one missed pick. */
struct order {
    const uint8_t *parts[EXPERT_PARTS]; /* to be copied to the place; NULL if another pick's order does that */
    int32_t place;                      /* PLACE_ABSENT if the CPU computes it */
    int32_t evicted;                    /* an entry of the table of places to clear, or -1 */
};

/* In host memory, used by one layer at a time. */
struct mailbox {
    struct order *orders;     /* by pick */
    struct activations input; /* only the forms that the layer's experts read are written */
    float *outputs;           /* by pick */
    uint32_t *timed_out;
};

/* In the GPU's memory: what one layer's kernels pass on. */
struct exchange_state {
    const uint8_t *hit_slots[WINDOW_PICKS], *fetched_slots[WINDOW_PICKS];
    const uint8_t *sources[WINDOW_PICKS][EXPERT_PARTS];
    uint8_t on_cpu[WINDOW_PICKS];
    uint64_t fetch_start;
    uint32_t pace_nanoseconds;
    uint32_t fetching;
    uint32_t failed; /* after one timeout nothing waits again */
};

struct exchange_op {
    struct step step;
    struct expert_shape shape;
    const int32_t *chosen;
    struct activations input;
    float *hidden, *outputs;

    uint8_t *arena;
    int32_t *places; /* by layer and expert */
    int first_id;    /* this layer's first entry */
    struct exchange_state *state;
    struct layer_post *post;
    struct mailbox mailbox;
    bool post_values, post_spans;
};

struct gpu;

#ifndef __cplusplus
void cuda_queue_hits(struct gpu *gpu, const struct exchange_op *op);
void cuda_queue_misses(struct gpu *gpu, const struct exchange_op *op);
#endif
