#include "device/cpu/pool.h"

#include <stdalign.h>
#include <stdlib.h>

#include "base/machine.h"
#include "base/thread.h"

#define SPIN_SECONDS 1e-3

/* Two cache lines, because processors fetch them in pairs. */
#define APART 128

struct worker {
    struct pool *pool;
    pthread_t thread;
};

/* A thread reads the job only after it has claimed a task, and the job stands until that task is reported finished.
 * So a thread that comes late works on the job of the moment, and nobody has to wait for it to turn up. */
struct pool {
    alignas(APART) atomic_int unclaimed; /* falls below zero when threads race for the last task */
    int tasks;
    pool_task_fn *function;
    void *context;
    struct counter calls; /* a change sends the workers looking for tasks */
    atomic_bool closing;

    alignas(APART) struct counter finished; /* tasks of all jobs so far */

    alignas(APART) int threads;
    double spin_seconds;
    struct worker *workers; /* [threads]; the first stands for the caller of pool_run */
};

static void run_tasks(struct pool *pool, int thread)
{
    unsigned done = 0;
    for (int left; (left = atomic_fetch_sub(&pool->unclaimed, 1)) > 0; done++)
        pool->function(pool->context, pool->tasks - left, thread);
    if (done)
        counter_add(&pool->finished, done);
}

static void *work(void *argument)
{
    const struct worker *worker = argument;
    struct pool *pool = worker->pool;
    for (unsigned calls = 0;;) {
        calls = counter_await(&pool->calls, calls, pool->spin_seconds);
        if (atomic_load(&pool->closing))
            return NULL;
        if (atomic_load(&pool->unclaimed) > 0)
            run_tasks(pool, (int)(worker - pool->workers));
    }
}

struct pool *pool_open(int threads, struct error *err)
{
    struct pool *pool = aligned_alloc(APART, sizeof *pool);
    struct worker *workers = calloc(threads, sizeof *workers);
    if (!pool || !workers) {
        free(pool);
        free(workers);
        (void)error_no_memory(err, "the thread pool");
        return NULL;
    }
    *pool = (struct pool){
        .threads = 1, .spin_seconds = threads <= machine_usable_cpus() ? SPIN_SECONDS : 0, .workers = workers};
    for (; pool->threads < threads; pool->threads++) {
        struct worker *worker = &workers[pool->threads];
        worker->pool = pool;
        if (!thread_start(&worker->thread, "strata-pool", work, worker, err)) {
            pool_close(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_close(struct pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    counter_add(&pool->calls, 1);
    for (int i = 1; i < pool->threads; i++)
        pthread_join(pool->workers[i].thread, NULL);
    free(pool->workers);
    free(pool);
}

int pool_threads(const struct pool *pool)
{
    return pool->threads;
}

void pool_run(struct pool *pool, pool_task_fn *function, void *context, int tasks)
{
    if (tasks <= 1 || pool->threads == 1) {
        for (int task = 0; task < tasks; task++)
            function(context, task, 0);
        return;
    }
    const unsigned goal = atomic_load(&pool->finished.value) + (unsigned)tasks;
    pool->function = function;
    pool->context = context;
    pool->tasks = tasks;
    atomic_store_explicit(&pool->unclaimed, tasks, memory_order_release);
    counter_add(&pool->calls, 1);

    run_tasks(pool, 0);
    for (unsigned finished = atomic_load(&pool->finished.value); finished != goal;)
        finished = counter_await(&pool->finished, finished, pool->spin_seconds);
}

void pool_rouse(struct pool *pool)
{
    if (pool->spin_seconds > 0)
        counter_add(&pool->calls, 1);
}
