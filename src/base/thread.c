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

bool thread_start(struct thread *thread, const char *name, void *(*function)(void *), void *argument, struct error *err)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int cause = pthread_create(&thread->handle, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return error_set(err, ERROR_MEMORY, "cannot start a thread: %s; ask for fewer with --threads", strerror(cause));
    pthread_setname_np(thread->handle, name);
    return true;
}

void thread_join(struct thread *thread)
{
    pthread_join(thread->handle, NULL);
}

void thread_once(struct once *once, void (*function)(void))
{
    pthread_once(&once->state, function);
}

void mutex_init(struct mutex *mutex)
{
    pthread_mutex_init(&mutex->state, NULL);
}

void mutex_destroy(struct mutex *mutex)
{
    pthread_mutex_destroy(&mutex->state);
}

void mutex_lock(struct mutex *mutex)
{
    pthread_mutex_lock(&mutex->state);
}

void mutex_unlock(struct mutex *mutex)
{
    pthread_mutex_unlock(&mutex->state);
}

void condition_init(struct condition *condition)
{
    pthread_cond_init(&condition->state, NULL);
}

void condition_destroy(struct condition *condition)
{
    pthread_cond_destroy(&condition->state);
}

void condition_signal(struct condition *condition)
{
    pthread_cond_signal(&condition->state);
}

void condition_broadcast(struct condition *condition)
{
    pthread_cond_broadcast(&condition->state);
}

void condition_wait(struct condition *condition, struct mutex *mutex)
{
    pthread_cond_wait(&condition->state, &mutex->state);
}

void condition_wait_for(struct condition *condition, struct mutex *mutex, double seconds)
{
    const struct timespec deadline = clock_timespec(clock_seconds() + seconds);
    pthread_cond_clockwait(&condition->state, &mutex->state, CLOCK_MONOTONIC, &deadline);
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
