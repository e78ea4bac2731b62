#include "experts/host.h"

#include <stdlib.h>

#include "base/clock.h"

bool host_experts_init(struct host_experts *host, const struct expert_set *set, struct expert_store *store,
                       struct device *cpu, int most_rows, struct error *err)
{
    const size_t picks = (size_t)most_rows * expert_set_maxima(set).used;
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

void host_experts_compute(const struct host_experts *host, const struct step *step, struct experts_op *op,
                          const struct expert_list *list, struct expert_task *tasks)
{
    for (int i = 0; i < list->count; i++) {
        const uint8_t *parts[EXPERT_PARTS];
        expert_store_locate(host->store, list->layer, list->experts[i], parts);
        op->task_count += groups_write_tasks(list->groups, list->experts[i], parts, tasks + op->task_count);
        op->count += list->groups->counts[list->experts[i]];
    }
    op->tasks = tasks;
    op->first = tasks[0].first;
    struct workload *workload = list->layer < host->set->trunk_layers ? host->workload : NULL;
    const double start = workload ? clock_seconds() : 0;
    host->cpu->ops->experts(host->cpu, step, op);
    if (!workload)
        return;
    workload->seconds += clock_seconds() - start;
    workload->bytes += list->count * expert_weight_bytes(&op->shape);
    workload->operations += op->count * expert_pick_operations(&op->shape);
}

void host_experts_run(void *context, const struct step *step, const struct expert_work *work)
{
    struct host_experts *host = context;
    device_mark(host->cpu, PART_HITS);
    struct experts_op op = {
        .shape = host->set->layers[work->layer].shape,
        .picks = host->picks,
        .input = work->input,
        .hidden = work->hidden,
        .outputs = work->outputs,
    };
    const int pick_count = step->rows * op.shape.used;
    groups_count(&host->groups, work->chosen, pick_count);
    groups_sort(&host->groups, work->chosen, pick_count, host->picks);
    const struct expert_list list = {work->layer, &host->groups, host->groups.experts, host->groups.expert_count};
    host_experts_compute(host, step, &op, &list, host->tasks);
}
