/* Reproduces a narrow PCIe link: all traffic to the GPU queues for one budget of bytes a second. */
#pragma once

#include <stddef.h>

#include "base/clock.h"
#include "base/numbers.h"

/* A guess until the first measurement, in bytes a second. `limit` is 0 for none. */
static inline double likely_link_rate(double limit)
{
    const double usual = 25e9;
    return limit > 0 ? MIN(limit, usual) : usual;
}

struct pacer {
    double rate;    /* 0 for no limit */
    double free_at; /* when all that was booked will have crossed */
};

/* Returns when bytes sent now will have crossed. */
static inline double pacer_book(struct pacer *pacer, size_t bytes, double now)
{
    if (pacer->rate <= 0)
        return now;
    pacer->free_at = MAX(pacer->free_at, now) + (double)bytes / pacer->rate;
    return pacer->free_at;
}

/* Call it before the real transfer. */
static inline void pacer_wait(struct pacer *pacer, size_t bytes)
{
    if (pacer->rate > 0)
        clock_wait_until(pacer_book(pacer, bytes, clock_seconds()));
}
