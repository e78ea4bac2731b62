#include "server/shortage.h"

#include <jansson.h>
#include <stdlib.h>

static _Thread_local bool denied;

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    shortage_note(!memory);
    return memory;
}

void shortage_watch(void)
{
    json_set_alloc_funcs(allocate, free);
}

void shortage_note(bool lacked)
{
    denied |= lacked;
}

bool shortage_take(void)
{
    const bool was_denied = denied;
    denied = false;
    return was_denied;
}
