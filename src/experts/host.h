/* Computes experts on the CPU, where they lie in the store: all of them without a GPU, and some misses with one. */
#pragma once

#include "experts/groups.h"
#include "experts/runner.h"
#include "experts/store.h"

struct host_experts {
    const struct expert_set *set;
    struct expert_store *store;
    struct device *cpu;
    struct pick_groups groups;
    int32_t *picks;
    struct expert_task *tasks;
};

/* Takes over the store. Call host_experts_free whatever the result. */
bool host_experts_init(struct host_experts *host, const struct expert_set *set, struct expert_store *store,
                       struct device *cpu, int most_rows, struct error *err);
void host_experts_free(struct host_experts *host);

/* A runner's `finish`, with the struct as its context. Picks of a negative expert are skipped. */
void host_experts_run(void *context, const struct step *step, const struct expert_work *work);
