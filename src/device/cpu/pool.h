/* Threads that share out numbered tasks. They spin for a moment after a job and then sleep. */
#pragma once

#include "base/error.h"

struct pool;

/* `thread` is below pool_threads and belongs to one running task at a time, so it can index scratch memory. */
typedef void pool_task_fn(void *context, int task, int thread);

/* The count includes the thread that calls pool_run. */
struct pool *pool_open(int threads, struct error *err);
void pool_close(struct pool *pool);
int pool_threads(const struct pool *pool);

/* Returns when every task has run. Tasks go to whichever thread is free, so a slow or sleeping one holds up nothing
 * but a task that it has begun. Neighbouring tasks mostly run in order on one thread. One caller runs at a time. */
void pool_run(struct pool *pool, pool_task_fn *function, void *context, int tasks);

/* The first of the tasks that a thread takes in order, unless it is late. They end where the next thread's begin. */
int pool_run_start(const struct pool *pool, int tasks, int thread);

/* Has the threads spin for a moment again, because a job is likely to come. Cheap if they are awake. */
void pool_rouse(struct pool *pool);

/* Says that the caller will keep the pool busy until pool_release, so that work which can do without it stays away.
 * pool_try_hold does so only if nobody else has. Neither waits. */
void pool_hold(struct pool *pool);
bool pool_try_hold(struct pool *pool);
void pool_release(struct pool *pool);
