#include "experts/pinning.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/pages.h"
#include "device/cpu/pool.h"

#define MOST_THREADS 8

struct pinning {
    struct pin_run *runs;
    int count;
    atomic_int next; /* runs are taken in order, so that a limit leaves whole layers pinned */
    atomic_bool stopped;

    struct errand errand;
    bool errand_failed;
    struct error *err;

    pthread_mutex_t lock; /* for the rest */
    bool errand_ended;    /* until then the terminal's line is the errand's */
    size_t done;
    struct progress progress;
    struct error refusal;
};

static void run_errand(struct pinning *pinning)
{
    pinning->errand_failed = !pinning->errand.run(pinning->errand.context, pinning->err);
    if (pinning->errand_failed)
        pinning->stopped = true;
    pthread_mutex_lock(&pinning->lock);
    pinning->errand_ended = true;
    pthread_mutex_unlock(&pinning->lock);
}

static void pin_run(struct pinning *pinning, struct pin_run *run)
{
    if (run->in_file)
        pages_populate(run->start, run->bytes);
    struct error refusal;
    run->pinned = gpu_pin(run->gpu, run->start, run->bytes, run->in_file, &refusal);
    pthread_mutex_lock(&pinning->lock);
    pinning->done += run->bytes;
    if (!run->pinned) {
        pinning->refusal = refusal;
        pinning->stopped = true;
    } else if (pinning->errand_ended) {
        progress_update(&pinning->progress, pinning->done);
    }
    pthread_mutex_unlock(&pinning->lock);
}

static void work(void *context, int task, int thread)
{
    (void)thread;
    struct pinning *pinning = context;
    if (task == 0)
        run_errand(pinning);
    for (int index; !pinning->stopped && (index = pinning->next++) < pinning->count;)
        pin_run(pinning, &pinning->runs[index]);
}

static size_t unpinned_bytes(const struct pin_run *runs, int count)
{
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += runs[i].pinned ? 0 : runs[i].bytes;
    return bytes;
}

bool pin_runs(struct pin_run *runs, int count, struct errand errand, struct error *err)
{
    struct pool *pool = pool_open(1 + MIN(count, MIN(machine_usable_cpus(), MOST_THREADS)), err);
    if (!pool)
        return false;
    struct pinning pinning = {
        .runs = runs,
        .count = count,
        .errand = errand,
        .err = err,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .progress = progress_start("page-locking experts", NULL, 0, unpinned_bytes(runs, count)),
    };
    pool_run(pool, work, &pinning, pool_threads(pool));
    pool_close(pool);
    progress_finish(&pinning.progress);
    if (count)
        log_phase("page-locking the experts, which began with the dense weights");
    if (!pinning.errand_failed && unpinned_bytes(runs, count))
        log_warning("%s of experts could not be page-locked (%s); they reach the GPU several times more slowly, and "
                    "the CPU computes all their misses",
                    size_text(unpinned_bytes(runs, count)).text, pinning.refusal.message);
    return !pinning.errand_failed;
}
