#include "experts/chunk_state.h"

#include <stdlib.h>

/* Results go up batch by batch, so only the last batch's cross after the CPU has finished. */
#define BATCH_EXPERTS 24

/* Only quantised experts have the same bits on the CPU as on the GPU's tensor cores. */
bool share_applies(const struct chunk_service *service, int layer)
{
    const struct expert_shape *shape = &service->offload->setup.set->layers[layer].shape;
    for (int part = 0; part < EXPERT_PARTS; part++)
        if (quant_is_float(shape->parts[part].type))
            return false;
    return service->space.way == CHUNK_SHARED;
}

static struct expert_cost *cpu_cost(const struct chunk_service *service, int layer)
{
    return &service->cpu_costs[expert_class(service->offload->setup.set, layer)];
}

static int compare_fewer_rows(const void *left, const void *right, void *counts)
{
    const int a = *(const int *)left, b = *(const int *)right, *rows = counts;
    return rows[a] != rows[b] ? rows[a] - rows[b] : a - b;
}

int share_take(struct chunk_service *service, int *taken)
{
    const struct offload *offload = service->offload;
    struct lane *lane = &service->current;
    const struct expert_shape *shape = &offload->setup.set->layers[lane->layer].shape;
    qsort_r(lane->experts, lane->count, sizeof *lane->experts, compare_fewer_rows, service->groups.counts);
    for (int i = 0; i < lane->count; i++)
        service->scratch[i] = service->groups.counts[lane->experts[i]];
    const struct share_costs costs = {
        .cpu = *cpu_cost(service, lane->layer),
        .link_expert = offload->uplink.seconds_per_byte * (double)shape->slot_bytes,
        .link_pick = offload->uplink.seconds_per_byte * sizeof(float) * shape->parts[EXPERT_DOWN].rows,
    };
    const int count = chunk_policy_cpu_experts(&offload->policy, service->scratch, lane->count, costs);
    if (!count && lane->count && offload->policy.share == SHARE_AUTO)
        expert_cost_fade(cpu_cost(service, lane->layer));

    /* Both sides go from the most rows to the fewest, so that little is left to do when the last has crossed. */
    for (int i = 0; i < count; i++)
        taken[i] = lane->experts[count - 1 - i];
    for (int i = count; i < lane->count; i++)
        service->scratch[lane->count - 1 - i] = lane->experts[i];
    lane->count -= count;
    memcpy(lane->experts, service->scratch, lane->count * sizeof *lane->experts);
    return count;
}

static void run_batch(struct chunk_service *service, const struct step *step, const struct expert_work *work,
                      const int *experts, int count, struct expert_task *tasks)
{
    struct offload *offload = service->offload;
    struct experts_op op = {
        .shape = offload->setup.set->layers[work->layer].shape,
        .picks = service->picks,
        .input = {.spans = service->inputs, .width = work->input.width},
        .hidden = service->hidden,
        .outputs = service->outputs,
    };
    const double start = clock_seconds();
    host_experts_compute(&offload->host, step, &op, &(struct host_batch){work->layer, &service->groups, experts, count},
                         tasks);
    expert_cost_observe(cpu_cost(service, work->layer), count, op.count, clock_seconds() - start);
    offload->counts.computed += op.count;
    uplink_send_rows(&offload->uplink, (struct row_transfer){.rows = service->space.picks + op.first,
                                                             .count = op.count,
                                                             .width = work->input.width,
                                                             .source = service->outputs,
                                                             .destination = work->outputs});
}

void share_run(struct chunk_service *service, const struct step *step, const struct expert_work *work, int first,
               struct expert_task *tasks)
{
    struct gpu *gpu = service->offload->setup.gpu;
    const struct pick_groups *groups = &service->groups;
    struct error kept_by_the_device;
    if (!gpu_fence_wait(gpu, service->inputs_down, &kept_by_the_device))
        return;
    gpu_queue_follow(gpu, QUEUE_SIDE, service->listed);
    for (int i = first; i < groups->expert_count; i += BATCH_EXPERTS)
        run_batch(service, step, work, groups->experts + i, MIN(BATCH_EXPERTS, groups->expert_count - i), tasks);
    gpu_fence_mark(gpu, service->outputs_up, QUEUE_SIDE);
    gpu_queue_follow(gpu, QUEUE_MAIN, service->outputs_up);
}
