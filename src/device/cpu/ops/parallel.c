/* Hands an operation's items to the pool. */
#include <assert.h>

#include "device/cpu/ops/ops.h"

/* A few microseconds of work: less costs more to hand to another core than to do. */
#define TASK_VALUES 32768

struct shared_work {
    struct cpu_job job;
    struct work work;
    int task_items, tasks;
};

static void run_items(void *context, int task, int thread)
{
    const struct shared_work *shared = context;
    const struct cpu *cpu = shared->job.cpu;
    float *scratch = cpu->scratch + thread * SCRATCH_VALUES;
    const int first = task * shared->task_items, end = MIN(first + shared->task_items, shared->work.items);
    int run_first = pool_run_start(cpu->pool, shared->tasks, thread),
        run_end = pool_run_start(cpu->pool, shared->tasks, thread + 1);
    if (task < run_first || task >= run_end) {
        run_first = task;
        run_end = task + 1;
    }
    struct cpu_job job = shared->job;
    job.thread = thread;
    job.run_first = run_first * shared->task_items;
    job.run_end = MIN(run_end * shared->task_items, shared->work.items);
    for (int item = first; item < end; item++)
        shared->work.function(&job, item, scratch);
}

void cpu_parallel(struct device *device, const struct step *step, const void *op, struct work work)
{
    struct cpu *cpu = (struct cpu *)device;
    assert(work.scratch_values <= SCRATCH_VALUES);
    const int task_items = (int)DIVIDE_UP(TASK_VALUES, MAX(work.item_values, 1));
    struct shared_work shared = {
        {.cpu = cpu, .step = step, .op = op}, work, task_items, DIVIDE_UP(work.items, task_items)};
    pool_run(cpu->pool, run_items, &shared, shared.tasks);
}
