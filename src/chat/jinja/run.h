/* One rendering: its memory, its limits and its way out. Everything is allocated here and released together, so a
 * failure anywhere jumps straight back to jinja_render, and no other function of the interpreter returns an error. */
#pragma once

#include <setjmp.h>
#include <stddef.h>

#include "base/error.h"
#include "base/numbers.h"

#define JINJA_MAX_MEMORY (256 * MIB)
#define JINJA_MAX_STEPS 50000000

struct run {
    jmp_buf escape;
    struct error *err;
    enum error_code blame; /* for a failure in the present phase */
    int line;              /* of the template, for messages */
    struct allocation *allocations;
    size_t memory, steps;
    int depth;
};

_Noreturn void jinja_fail(struct run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Zeroed. */
void *jinja_allocate(struct run *run, size_t count, size_t size) __attribute__((returns_nonnull));
void jinja_release(struct run *run);

/* Whatever takes time without allocating pays for it in steps. */
void jinja_spend(struct run *run, size_t steps);

/* Brackets every recursion, and costs a step. */
void jinja_enter(struct run *run);
void jinja_leave(struct run *run);
