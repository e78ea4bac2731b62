/* The memory and the time that one constraint may take to compile. Whatever a schema says, running out of either ends
 * the work: the failure sticks, and every later request for memory or time is refused. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define ARENA_MAX_STEPS 100000000

/* Start from {0}. */
struct arena {
    struct arena_block *blocks;
    size_t bytes, steps;
    bool failed;
    struct error failure; /* the first */
};

/* Zeroed, and NULL after a failure. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);
#define ARENA_NEW(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))

/* A copy with a NUL after it. */
char *arena_copy(struct arena *arena, const char *text, size_t length);

/* A step is a few nanoseconds of work. */
bool arena_spend(struct arena *arena, size_t steps);

/* Returns false. */
bool arena_fail(struct arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool arena_fail_for_memory(struct arena *arena);

void arena_free(struct arena *arena);
