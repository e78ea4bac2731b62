/* A bump allocator, with the memory and the time that one constraint may take to compile. Whatever a schema says,
 * running out of either ends the work: the failure sticks, and every later request for memory or time is refused. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define REGION_MAX_STEPS 100000000

/* Start from {0}. */
struct region {
    struct region_block *blocks;
    size_t bytes, steps;
    bool failed;
    struct error failure; /* the first */
};

/* Zeroed, and NULL after a failure. */
void *region_allocate(struct region *region, size_t count, size_t size);
#define REGION_NEW(region, type, count) ((type *)region_allocate(region, count, sizeof(type)))

/* A copy with a NUL after it. */
char *region_copy(struct region *region, const char *text, size_t length);

/* A step is a few nanoseconds of work. */
bool region_spend(struct region *region, size_t steps);

/* Returns false. */
bool region_fail(struct region *region, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool region_fail_for_memory(struct region *region);

void region_free(struct region *region);
