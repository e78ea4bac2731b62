/* Where a device's time goes, for `strata bench --profile`. */
#pragma once

#include <stdint.h>

#include "device/arithmetic.h"

enum time_part {
    PART_IDLE,
    PART_DENSE,
    PART_HITS,    /* the routed experts that the device itself computes */
    PART_WAITING, /* for the host, the pool or the link */
    PART_DRAFT,
    PART_SAMPLING,
    PART_COUNT,
};

/* In the device's memory, so that a recorded decode step needs no help from the host. Start from zeros. */
struct timeline {
    uint64_t since; /* the last mark, by the device's own clock */
    enum time_part part;
    uint64_t nanoseconds[PART_COUNT];
};

struct mark_op {
    struct timeline *timeline;
    enum time_part part;
};

ANY_DEVICE void timeline_mark(struct timeline *timeline, enum time_part part, uint64_t now)
{
    if (timeline->since)
        timeline->nanoseconds[timeline->part] += now - timeline->since;
    timeline->since = now;
    timeline->part = part;
}
