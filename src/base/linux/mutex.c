/* Mutexes, and the conditions that wait on them. */
#include "base/clock.h"
#include "base/linux/timespec.h"
#include "base/thread.h"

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
    const struct timespec deadline = timespec_of(clock_seconds() + seconds);
    pthread_cond_clockwait(&condition->state, &mutex->state, CLOCK_MONOTONIC, &deadline);
}
