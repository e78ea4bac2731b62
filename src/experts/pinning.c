#include "experts/pinning.h"

#include <stdatomic.h>

#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/pages.h"
#include "base/thread.h"
#include "device/cpu/pool.h"

#define MOST_THREADS 8

struct pinning {
    struct pin_run *runs;
    int count;
    atomic_int next; /* runs are taken in order, so that a limit leaves whole layers pinned */
    atomic_bool stopped;

    struct callback callback;
    bool callback_failed;
    struct error *err;

    struct mutex lock;   /* for the rest */
    bool callback_ended; /* until then the terminal's line is the callback's */
    size_t done;
    struct progress progress;
    struct error refusal;
};

static void run_callback(struct pinning *pinning)
{
    pinning->callback_failed = !pinning->callback.run(pinning->callback.context, pinning->err);
    if (pinning->callback_failed)
        pinning->stopped = true;
    mutex_lock(&pinning->lock);
    pinning->callback_ended = true;
    mutex_unlock(&pinning->lock);
}

static void pin_run(struct pinning *pinning, struct pin_run *run)
{
    if (run->in_file)
        pages_populate(run->start, run->bytes);
    struct error refusal;
    run->pinned = gpu_pin(run->gpu, run->start, run->bytes, run->in_file, &refusal);
    mutex_lock(&pinning->lock);
    pinning->done += run->bytes;
    if (!run->pinned) {
        pinning->refusal = refusal;
        pinning->stopped = true;
    } else if (pinning->callback_ended) {
        progress_update(&pinning->progress, pinning->done);
    }
    mutex_unlock(&pinning->lock);
}

static void work(void *context, int task, int thread)
{
    (void)thread;
    struct pinning *pinning = context;
    if (task == 0)
        run_callback(pinning);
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

bool pin_runs(struct pin_run *runs, int count, struct callback callback, struct error *err)
{
    struct pool *pool = pool_open(1 + MIN(count, MIN(machine_usable_cpus(), MOST_THREADS)), err);
    if (!pool)
        return false;
    struct pinning pinning = {
        .runs = runs,
        .count = count,
        .callback = callback,
        .err = err,
        .lock = MUTEX_INIT,
        .progress = progress_start("page-locking experts", NULL, 0, unpinned_bytes(runs, count)),
    };
    pool_run(pool, work, &pinning, pool_threads(pool));
    pool_close(pool);
    progress_finish(&pinning.progress);
    if (count)
        log_phase("page-locking the experts, which began with the dense weights");
    if (!pinning.callback_failed && unpinned_bytes(runs, count))
        log_warning("%s of experts could not be page-locked (%s); they reach the GPU several times more slowly, and "
                    "the CPU computes all their misses",
                    size_text(unpinned_bytes(runs, count)).text, pinning.refusal.message);
    return !pinning.callback_failed;
}
