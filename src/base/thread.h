/* Starting threads, and waiting for them. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"

/* The new thread blocks the signals that are sent to the process, which so reach the program's own threads. */
bool thread_start(pthread_t *thread, const char *name, void *(*function)(void *), void *argument, struct error *err);

/* As pthread_cond_wait, but for at most that long. */
void thread_wait_for(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);

/* A number that only grows, and that threads can wait on. Start from {0}. What a thread wrote before it added is
 * visible to those that see the sum. */
struct counter {
    atomic_uint value;
    atomic_uint sleepers;
};

void counter_add(struct counter *counter, unsigned amount);

/* Returns the value once it differs from `seen`. Spins for that long first, and then sleeps. */
unsigned counter_await(struct counter *counter, unsigned seen, double spin_seconds);
