#include "base/activity.h"

#include <stdatomic.h>

static atomic_bool noted;

/* Reading first keeps the threads from passing the cache line around. */
void activity_note(void)
{
    if (!atomic_load_explicit(&noted, memory_order_relaxed))
        atomic_store_explicit(&noted, true, memory_order_relaxed);
}

bool activity_take(void)
{
    return atomic_exchange_explicit(&noted, false, memory_order_relaxed);
}
