#include "chat/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEPTH = 400 };

struct allocation {
    struct allocation *previous;
    max_align_t bytes[];
};

void jinja_fail(struct run *run, const char *format, ...)
{
    char cause[sizeof run->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_record(run->err, run->blame, "line %d: %s", run->line, cause);
    longjmp(run->escape, 1);
}

void *jinja_allocate(struct run *run, size_t count, size_t size)
{
    const size_t overhead = 2 * sizeof(struct allocation); /* ours and malloc's */
    if (count > JINJA_MAX_MEMORY / size || run->memory + overhead + count * size > JINJA_MAX_MEMORY)
        jinja_fail(run, "rendering needs more than %zu MiB of memory; shorten the conversation",
                   JINJA_MAX_MEMORY / MIB);
    struct allocation *allocation = calloc(1, sizeof *allocation + count * size);
    if (!allocation) {
        run->blame = ERROR_MEMORY;
        jinja_fail(run, "out of memory; close other programs");
    }
    allocation->previous = run->allocations;
    run->allocations = allocation;
    run->memory += overhead + count * size;
    return allocation->bytes;
}

void jinja_release(struct run *run)
{
    while (run->allocations) {
        struct allocation *last = run->allocations;
        run->allocations = last->previous;
        free(last);
    }
}

void jinja_spend(struct run *run, size_t steps)
{
    run->steps += steps;
    if (run->steps > JINJA_MAX_STEPS)
        jinja_fail(run, "rendering takes more than %d steps; shorten the conversation", JINJA_MAX_STEPS);
}

void jinja_enter(struct run *run)
{
    jinja_spend(run, 1);
    if (++run->depth > MAX_DEPTH)
        jinja_fail(run, "nesting or recursion goes deeper than %d levels", MAX_DEPTH);
}

void jinja_leave(struct run *run)
{
    run->depth--;
}
