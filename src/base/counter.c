/* The counter of thread.h, whose waiters spin before they sleep. */
#include "base/clock.h"
#include "base/futex.h"
#include "base/thread.h"

#define POLLS_PER_CLOCK_READ 64

/* After this long a spinning thread offers its CPU, in case the thread that it waits for is queued behind it. */
#define YIELD_AFTER_SECONDS 50e-6

void counter_add(struct counter *counter, unsigned amount)
{
    /* Sequentially consistent: either this sees the sleeper, or the sleeper sees the new value. */
    atomic_fetch_add(&counter->value, amount);
    if (atomic_load(&counter->sleepers))
        futex_wake_all(&counter->value);
}

static bool changes_soon(struct counter *counter, unsigned seen)
{
    for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
        if (atomic_load_explicit(&counter->value, memory_order_relaxed) != seen)
            return true;
        cpu_relax();
    }
    return false;
}

static bool changes_within(struct counter *counter, unsigned seen, double seconds)
{
    if (changes_soon(counter, seen))
        return true;
    const double start = clock_seconds();
    for (double spun; (spun = clock_seconds() - start) < seconds;) {
        if (spun > YIELD_AFTER_SECONDS)
            thread_yield();
        if (changes_soon(counter, seen))
            return true;
    }
    return false;
}

unsigned counter_await(struct counter *counter, unsigned seen, double spin_seconds)
{
    if (!changes_within(counter, seen, spin_seconds)) {
        atomic_fetch_add(&counter->sleepers, 1);
        while (atomic_load(&counter->value) == seen)
            futex_wait(&counter->value, seen);
        atomic_fetch_sub(&counter->sleepers, 1);
    }
    return atomic_load(&counter->value);
}
