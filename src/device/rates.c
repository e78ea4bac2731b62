#include "device/rates.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/pages.h"
#include "device/cpu/pool.h"
#include "device/cuda/sweep.h"

/* Long enough for an idle card to bring its link up to speed. */
#define RATE_SECONDS 0.25

/* The best pass counts, since other programs may disturb any one. */
#define FEWEST_PASSES 3

/* Several times the largest caches of a PC's CPU. */
#define RAM_SAMPLE_BYTES (512 * MIB)
#define RAM_TASK_BYTES (2 * MIB)
#define CACHE_LINE_BYTES 64

#define LINK_SAMPLE_BYTES (32 * MIB)

struct ram_sample {
    uint8_t *bytes;
    atomic_uint sum; /* keeps the reads from being optimised away */
};

/* Pages that were never written are all the same page of zeros. */
static void fill_part(void *context, int task, int thread)
{
    (void)thread;
    const struct ram_sample *sample = context;
    memset(sample->bytes + task * RAM_TASK_BYTES, 1, RAM_TASK_BYTES);
}

static void read_part(void *context, int task, int thread)
{
    (void)thread;
    struct ram_sample *sample = context;
    const uint8_t *part = sample->bytes + task * RAM_TASK_BYTES;
    unsigned sum = 0;
    for (size_t i = 0; i < RAM_TASK_BYTES; i += CACHE_LINE_BYTES)
        sum += part[i];
    sample->sum += sum;
}

static double best_read_rate(struct pool *pool, struct ram_sample *sample, int tasks)
{
    double best = 0;
    pool_run(pool, fill_part, sample, tasks);
    const double deadline = clock_seconds() + RATE_SECONDS;
    for (int pass = 0; pass < FEWEST_PASSES || clock_seconds() < deadline; pass++) {
        const double start = clock_seconds();
        pool_run(pool, read_part, sample, tasks);
        best = fmax(best, (double)(tasks * RAM_TASK_BYTES) / (clock_seconds() - start));
    }
    return best;
}

bool probe_ram_rate(int threads, size_t ram, double *rate, struct error *err)
{
    const int tasks = (int)MAX(MIN(ram / 8, RAM_SAMPLE_BYTES) / RAM_TASK_BYTES, 1);
    struct ram_sample sample = {.bytes = pages_allocate(tasks * RAM_TASK_BYTES)};
    if (!sample.bytes)
        return error_no_memory(err, "measuring the RAM");
    struct pool *pool = pool_open(threads, err);
    const bool ok = pool != NULL;
    if (ok)
        *rate = best_read_rate(pool, &sample, tasks);
    pool_close(pool);
    pages_free(sample.bytes, tasks * RAM_TASK_BYTES);
    return ok;
}

static bool time_copies(struct gpu *gpu, void *destination, const void *source, double *rate, struct error *err)
{
    const double deadline = clock_seconds() + RATE_SECONDS;
    *rate = 0;
    for (int pass = 0; pass < FEWEST_PASSES || clock_seconds() < deadline; pass++) {
        const double start = clock_seconds();
        gpu_send(gpu, QUEUE_MAIN, destination, source, LINK_SAMPLE_BYTES);
        if (!gpu_queue_wait(gpu, QUEUE_MAIN, err))
            return false;
        *rate = fmax(*rate, (double)LINK_SAMPLE_BYTES / (clock_seconds() - start));
    }
    return true;
}

bool probe_link_rate(struct gpu *gpu, double *rate, struct error *err)
{
    struct device *device = gpu_device(gpu);
    void *source = gpu_allocate_host(gpu, LINK_SAMPLE_BYTES, "test data", err);
    void *destination = source ? device->ops->allocate(device, LINK_SAMPLE_BYTES, "test data", err) : NULL;
    const bool ok = destination && time_copies(gpu, destination, source, rate, err);
    device->ops->release(device, destination, LINK_SAMPLE_BYTES);
    gpu_free_host(gpu, source);
    return ok;
}

bool probe_vram_rate(struct gpu *gpu, const void *memory, size_t bytes, double *rate, struct error *err)
{
    struct device *device = gpu_device(gpu);
    const struct sweep_op op = {memory, bytes, device->ops->allocate(device, sizeof *op.sink, "test data", err)};
    if (!op.sink)
        return false;
    const double deadline = clock_seconds() + RATE_SECONDS;
    bool ok;
    *rate = 0;
    do {
        const double start = clock_seconds();
        cuda_sweep(gpu, &op);
        ok = device->ops->wait(device, err);
        *rate = fmax(*rate, (double)bytes / (clock_seconds() - start));
    } while (ok && clock_seconds() < deadline);
    device->ops->release(device, op.sink, sizeof *op.sink);
    return ok;
}
