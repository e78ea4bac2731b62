#include "device/cpu/pool.h"

#include <stdalign.h>
#include <stdint.h>

#include "base/activity.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/thread.h"

/* An idle thread spins this long before it sleeps, because the next layer's work usually comes sooner than a sleeping
 * thread could wake. */
#define SPIN_SECONDS 1e-3

/* Two cache lines, because processors fetch them in pairs. */
#define APART 128

#define UNCLAIMED ((int64_t)1 << 32)

/* Each thread has a run of consecutive tasks, so that what one task prefetches is read by the same core. When that is
 * done it helps with the others' runs, from their far ends. */
struct worker {
    /* UNCLAIMED times the tasks of its run that are left, plus those that helpers took. The first count falls below
     * zero when threads race for the last task. */
    alignas(APART) _Atomic int64_t claims;
    struct pool *pool;
    struct thread thread;
};

/* A thread reads the job only after it has claimed a task, and the job stands until that task is reported finished.
 * So a thread that comes late works on the job of the moment, and nobody has to wait for it to turn up. */
struct pool {
    alignas(APART) struct counter calls; /* a change sends the workers looking for tasks */
    pool_task_fn *function;
    void *context;
    int tasks;
    atomic_bool closing;

    alignas(APART) struct counter finished; /* tasks of all jobs so far */

    alignas(APART) struct mutex lock; /* of the callers */
    atomic_int holders;

    alignas(APART) int threads;
    double spin_seconds;
    struct worker *workers; /* [threads]; the first stands for the caller of pool_run */
};

int pool_run_start(const struct pool *pool, int tasks, int thread)
{
    return (int)DIVIDE_UP((int64_t)tasks * thread, pool->threads);
}

static void run_tasks(struct pool *pool, int thread)
{
    for (int i = 0; i < pool->threads; i++) {
        const int owner = (thread + i) % pool->threads;
        const bool is_helping = owner != thread;
        _Atomic int64_t *claims = &pool->workers[owner].claims;
        if (atomic_load_explicit(claims, memory_order_relaxed) < UNCLAIMED)
            continue;
        unsigned done = 0;
        for (int64_t seen; (seen = atomic_fetch_add(claims, is_helping - UNCLAIMED)) >= UNCLAIMED; done++) {
            const int end = pool_run_start(pool, pool->tasks, owner + 1) - (int)(seen % UNCLAIMED);
            pool->function(pool->context, end - (is_helping ? 1 : (int)(seen / UNCLAIMED)), thread);
            activity_note();
        }
        if (done)
            counter_add(&pool->finished, done);
    }
}

static void *work(void *argument)
{
    const struct worker *worker = argument;
    struct pool *pool = worker->pool;
    for (unsigned calls = 0;;) {
        calls = counter_await(&pool->calls, calls, pool->spin_seconds);
        if (atomic_load(&pool->closing))
            return NULL;
        run_tasks(pool, (int)(worker - pool->workers));
    }
}

struct pool *pool_open(int threads, struct error *err)
{
    struct pool *pool = memory_allocate_aligned(APART, sizeof *pool);
    struct worker *workers = memory_allocate_aligned(APART, threads * sizeof *workers);
    if (!pool || !workers) {
        memory_free_aligned(pool);
        memory_free_aligned(workers);
        (void)error_no_memory(err, "the thread pool");
        return NULL;
    }
    *pool = (struct pool){
        .threads = 1, .spin_seconds = threads <= machine_usable_cpus() ? SPIN_SECONDS : 0, .workers = workers};
    mutex_init(&pool->lock);
    for (int i = 0; i < threads; i++)
        workers[i] = (struct worker){.pool = pool};
    for (; pool->threads < threads; pool->threads++) {
        struct worker *worker = &workers[pool->threads];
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
        thread_join(&pool->workers[i].thread);
    mutex_destroy(&pool->lock);
    memory_free_aligned(pool->workers);
    memory_free_aligned(pool);
}

int pool_threads(const struct pool *pool)
{
    return pool->threads;
}

void pool_run(struct pool *pool, pool_task_fn *function, void *context, int tasks)
{
    if (tasks <= 1 || pool->threads == 1) {
        for (int task = 0; task < tasks; task++) {
            function(context, task, 0);
            activity_note();
        }
        return;
    }
    mutex_lock(&pool->lock);
    const unsigned goal = atomic_load(&pool->finished.value) + (unsigned)tasks;
    pool->function = function;
    pool->context = context;
    pool->tasks = tasks;
    for (int i = 0; i < pool->threads; i++) {
        const int run = pool_run_start(pool, tasks, i + 1) - pool_run_start(pool, tasks, i);
        atomic_store_explicit(&pool->workers[i].claims, run * UNCLAIMED, memory_order_release);
    }
    counter_add(&pool->calls, 1);

    run_tasks(pool, 0);
    for (unsigned finished = atomic_load(&pool->finished.value); finished != goal;)
        finished = counter_await(&pool->finished, finished, pool->spin_seconds);
    mutex_unlock(&pool->lock);
}

void pool_rouse(struct pool *pool)
{
    if (pool->spin_seconds > 0)
        counter_add(&pool->calls, 1);
}

void pool_hold(struct pool *pool)
{
    atomic_fetch_add(&pool->holders, 1);
}

bool pool_try_hold(struct pool *pool)
{
    int nobody = 0;
    return atomic_compare_exchange_strong(&pool->holders, &nobody, 1);
}

void pool_release(struct pool *pool)
{
    atomic_fetch_sub(&pool->holders, 1);
}
