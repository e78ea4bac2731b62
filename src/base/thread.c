#include "base/thread.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"

#define POLLS_PER_CLOCK_READ 64

/* After this long a spinning thread offers its CPU, in case the thread that it waits for is queued behind it. */
#define YIELD_AFTER_SECONDS 50e-6

bool thread_start(pthread_t *thread, const char *name, void *(*function)(void *), void *argument, struct error *err)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int cause = pthread_create(thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return error_set(err, ERROR_MEMORY, "cannot start a thread: %s; ask for fewer with --threads", strerror(cause));
    pthread_setname_np(*thread, name);
    return true;
}

void thread_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds)
{
    const struct timespec deadline = clock_timespec(clock_seconds() + seconds);
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}

void counter_add(struct counter *counter, unsigned amount)
{
    /* Sequentially consistent: either this sees the sleeper, or the sleeper sees the new value. */
    atomic_fetch_add(&counter->value, amount);
    if (atomic_load(&counter->sleepers))
        syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static bool changes_soon(struct counter *counter, unsigned seen)
{
    for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
        if (atomic_load_explicit(&counter->value, memory_order_relaxed) != seen)
            return true;
        __builtin_ia32_pause();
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
            sched_yield();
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
            syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
        atomic_fetch_sub(&counter->sleepers, 1);
    }
    return atomic_load(&counter->value);
}
