/* How the forward pass has a layer's routed experts computed, wherever they are. Between `begin` and `finish` it
 * queues other work, which overlaps with them. Like a device's, a failure is reported when the step ends. A runner
 * marks its own parts of the timeline. */
#pragma once

#include "device/fused_experts.h"

/* Buffers have room for the widest layer. Each layer packs rows of its own width into that room. */
static inline struct activations activations_with_width(struct activations room, int width)
{
    room.width = width;
    return room;
}

/* Pointers are in the device's memory. */
struct expert_work {
    int layer;             /* of the expert set */
    const int32_t *chosen; /* the expert of each pick */
    struct activations input;
    struct activations hidden; /* scratch: a row for each pick */
    float *outputs;            /* a row for each pick */
    const struct route_op *route;
    int lap;

    /* For a runner that `fuses`. */
    const struct shared_expert *shared; /* or NULL */
    bool quantizes;                     /* the input has only its values so far, and `begin` makes its spans */
    struct upcoming_weights upcoming;
};

struct expert_runner {
    void (*begin)(void *context, const struct step *step, const struct expert_work *work); /* may be NULL */
    void (*finish)(void *context, const struct step *step, const struct expert_work *work);
    void *context;
    bool fuses; /* it also runs the router and the shared expert, so the pass must not */
};
