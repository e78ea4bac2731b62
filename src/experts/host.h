/* Computes experts on the CPU, where they lie in the store: all of them without a GPU, and some misses with one. */
#pragma once

#include "experts/counts.h"
#include "experts/groups.h"
#include "experts/runner.h"
#include "experts/store.h"

/* Guesses for one thread until the first measurement: bytes of weights, and multiplications, a second. */
#define LIKELY_READ_RATE 4e9
#define LIKELY_PRODUCT_RATE 5e10

struct host_experts {
    const struct expert_set *set;
    struct expert_store *store;
    struct device *cpu;
    struct pick_groups groups;
    int32_t *picks;
    struct expert_task *tasks;
    struct workload *workload; /* of the trunk's layers; NULL unless profiling */
};

/* Takes over the store. Call host_experts_free whatever the result. */
bool host_experts_init(struct host_experts *host, const struct expert_set *set, struct expert_store *store,
                       struct device *cpu, int most_rows, struct error *err);
void host_experts_free(struct host_experts *host);

/* A runner's `finish`, with the struct as its context. Picks of a negative expert are skipped. */
void host_experts_run(void *context, const struct step *step, const struct expert_work *work);

/* Some consecutive entries of groups->experts, once their picks are sorted. */
struct expert_list {
    int layer;
    const struct pick_groups *groups;
    const int *experts;
    int count;
};

/* Fills in the operation's tasks and entries, and runs it. */
void host_experts_compute(const struct host_experts *host, const struct step *step, struct experts_op *op,
                          const struct expert_list *list, struct expert_task *tasks);
