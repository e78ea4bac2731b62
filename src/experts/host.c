#include "experts/host.h"

#include <stdlib.h>

bool host_experts_init(struct host_experts *host, const struct expert_set *set, struct expert_store *store,
                       struct device *cpu, int most_rows, struct error *err)
{
    const size_t picks = (size_t)most_rows * set->layers[0].shape.used;
    *host = (struct host_experts){
        .set = set,
        .store = store,
        .cpu = cpu,
        .picks = calloc(picks, sizeof *host->picks),
        .tasks = calloc(groups_most_tasks(set->per_layer, picks), sizeof *host->tasks),
    };
    if (!host->picks || !host->tasks)
        return error_no_memory(err, "routing tables");
    return groups_init(&host->groups, set->per_layer, err);
}

void host_experts_free(struct host_experts *host)
{
    expert_store_close(host->store);
    groups_free(&host->groups);
    free(host->picks);
    free(host->tasks);
}

void host_experts_run(void *context, const struct step *step, const struct expert_work *work)
{
    struct host_experts *host = context;
    struct experts_op op = {
        .shape = host->set->layers[work->layer].shape,
        .tasks = host->tasks,
        .picks = host->picks,
        .input = work->input,
        .hidden = work->hidden,
        .outputs = work->outputs,
    };
    const int pick_count = step->rows * op.shape.used;
    groups_count(&host->groups, work->chosen, pick_count);
    groups_sort(&host->groups, work->chosen, pick_count, host->picks);
    for (int i = 0; i < host->groups.expert_count; i++) {
        const int expert = host->groups.experts[i];
        const uint8_t *parts[EXPERT_PARTS];
        expert_store_locate(host->store, work->layer, expert, parts);
        op.task_count += groups_write_tasks(&host->groups, expert, parts, host->tasks + op.task_count);
        op.count += host->groups.counts[expert];
    }
    host->cpu->ops->experts(host->cpu, step, &op);
}
