#include "experts/chunk_service.h"

#include <stdlib.h>

/* Enough experts to fill the GPU. The ring holds two waves, so that one crosses the link while the other runs. */
#define WAVE_EXPERTS 32
#define RING_WAVES 2

struct chunk_service {
    struct offload *offload;
    struct chunk_space space;
    struct pick_groups groups;

    /* Page-locked. A layer may overwrite them once its routing has come down, which follows all earlier copies. */
    void *host_memory;
    int32_t *chosen, *picks;
    struct expert_task *tasks;
    int32_t *hit_places; /* by expert, from before the layer's trade */

    struct gpu_fence *routed, *hits_done, *sent, *ring_free[RING_WAVES];
};

/* One layer's work. groups.experts holds the hits, then the absent experts that pass through, then those that stay. */
struct layer_plan {
    const struct step *step;
    const struct expert_work *work;
    int hits, passing;
};

static int wave_experts(const struct expert_set *set)
{
    return MIN(WAVE_EXPERTS, DIVIDE_UP(set->per_layer, 2 * RING_WAVES));
}

struct chunk_space chunk_space_lay_out(const struct expert_set *set, int rows, bool resident, struct layout *layout)
{
    const size_t picks = (size_t)rows * set->layers[0].shape.used;
    struct chunk_space space;
    space.ring = layout_take(layout, resident ? 0 : RING_WAVES * wave_experts(set), expert_largest_slot(set));
    space.picks = layout_take(layout, picks, sizeof *space.picks);
    space.tasks = layout_take(layout, groups_most_tasks(set->per_layer, picks), sizeof *space.tasks);
    return space;
}

static size_t lay_out_host(struct chunk_service *service)
{
    const struct offload_setup *setup = &service->offload->setup;
    const size_t picks = (size_t)setup->chunk * setup->set->layers[0].shape.used;
    struct layout layout = {.base = service->host_memory};
    service->chosen = layout_take(&layout, picks, sizeof *service->chosen);
    service->picks = layout_take(&layout, picks, sizeof *service->picks);
    service->tasks = layout_take(&layout, groups_most_tasks(setup->set->per_layer, picks), sizeof *service->tasks);
    service->hit_places = layout_take(&layout, setup->set->per_layer, sizeof *service->hit_places);
    return layout.used;
}

bool chunk_service_open(struct offload *offload, struct error *err)
{
    struct chunk_service *service = offload->chunks = calloc(1, sizeof *service);
    if (!service)
        return error_no_memory(err, "routing tables");
    service->offload = offload;
    struct gpu *gpu = offload->setup.gpu;
    service->host_memory = gpu_allocate_host(gpu, lay_out_host(service), "routing tables", err);
    if (!service->host_memory)
        return false;
    lay_out_host(service);
    service->routed = gpu_fence_create(gpu, err);
    service->hits_done = gpu_fence_create(gpu, err);
    service->sent = gpu_fence_create(gpu, err);
    for (int i = 0; i < RING_WAVES; i++) {
        service->ring_free[i] = gpu_fence_create(gpu, err);
        if (!service->ring_free[i])
            return false;
    }
    return service->routed && service->hits_done && service->sent &&
           groups_init(&service->groups, offload->setup.set->per_layer, err);
}

void chunk_service_close(struct chunk_service *service)
{
    if (!service)
        return;
    struct gpu *gpu = service->offload->setup.gpu;
    gpu_fence_destroy(gpu, service->routed);
    gpu_fence_destroy(gpu, service->hits_done);
    gpu_fence_destroy(gpu, service->sent);
    for (int i = 0; i < RING_WAVES; i++)
        gpu_fence_destroy(gpu, service->ring_free[i]);
    gpu_free_host(gpu, service->host_memory);
    groups_free(&service->groups);
    free(service);
}

static int pick_count(const struct chunk_service *service, const struct step *step)
{
    return step->rows * service->offload->setup.set->layers[0].shape.used;
}

static void fetch_routing(void *context, const struct step *step, const struct expert_work *work)
{
    struct chunk_service *service = context;
    struct gpu *gpu = service->offload->setup.gpu;
    struct device *device = gpu_device(gpu);
    device->ops->download(device, service->chosen, work->chosen, pick_count(service, step) * sizeof(int32_t));
    gpu_fence_mark(gpu, service->routed, QUEUE_MAIN);
}

static void swap(int *experts, int i, int j)
{
    const int expert = experts[i];
    experts[i] = experts[j];
    experts[j] = expert;
}

static void plan_layer(struct chunk_service *service, struct layer_plan *plan)
{
    struct offload *offload = service->offload;
    struct pick_groups *groups = &service->groups;
    const int layer = plan->work->layer, picks = pick_count(service, plan->step);
    const int32_t *places = expert_cache_places(offload->cache) + layer * offload->setup.set->per_layer;
    groups_count(groups, service->chosen, picks);
    for (int i = 0; i < groups->expert_count; i++) {
        const int expert = groups->experts[i];
        if (places[expert] == PLACE_ABSENT) {
            offload->counts.fetched += groups->counts[expert];
            continue;
        }
        offload->counts.hits += groups->counts[expert];
        service->hit_places[expert] = places[expert];
        swap(groups->experts, i, plan->hits++);
    }
    if (!offload->setup.resident) {
        int *absent = groups->experts + plan->hits;
        const int count = groups->expert_count - plan->hits;
        expert_cache_record(offload->cache, layer, service->chosen, plan->step->rows, offload->clock);
        plan->passing = count - expert_cache_trade(offload->cache, layer, absent, count);
        for (int i = 0; i < count / 2; i++)
            swap(absent, i, count - 1 - i);
    }
    groups_sort(groups, service->chosen, picks, service->picks);
}

/* Where entry `index` of groups.experts is computed. */
static uint8_t *slot_for(const struct chunk_service *service, const struct layer_plan *plan, int index)
{
    const struct offload *offload = service->offload;
    const struct expert_set *set = offload->setup.set;
    const int expert = service->groups.experts[index], layer = plan->work->layer;
    if (index < plan->hits)
        return offload_slot(offload, service->hit_places[expert]);
    if (index < plan->hits + plan->passing)
        return service->space.ring + (index - plan->hits) % (RING_WAVES * wave_experts(set)) * expert_largest_slot(set);
    return offload_slot(offload, expert_cache_places(offload->cache)[layer * set->per_layer + expert]);
}

static void send_wave(struct chunk_service *service, const struct layer_plan *plan, int first, int end)
{
    const struct offload *offload = service->offload;
    const struct offload_setup *setup = &offload->setup;
    for (int i = first; i < end; i++) {
        if (i == plan->hits + plan->passing) /* the slots that were traded may have held hits */
            gpu_queue_follow(setup->gpu, QUEUE_SIDE, service->hits_done);
        pacer_wait(setup->pacer, setup->set->layers[plan->work->layer].shape.slot_bytes);
        expert_store_send(offload->host.store, QUEUE_SIDE, plan->work->layer, service->groups.experts[i],
                          slot_for(service, plan, i));
    }
    gpu_fence_mark(setup->gpu, service->sent, QUEUE_SIDE);
    gpu_queue_follow(setup->gpu, QUEUE_MAIN, service->sent);
}

/* All lists go up before any expert does, or they would wait for the copy engine behind a whole wave. */
static void send_lists(struct chunk_service *service, const struct layer_plan *plan)
{
    const struct offload_setup *setup = &service->offload->setup;
    const struct expert_shape *shape = &setup->set->layers[plan->work->layer].shape;
    int task_count = 0;
    for (int i = 0; i < service->groups.expert_count; i++) {
        const uint8_t *slot = slot_for(service, plan, i), *parts[EXPERT_PARTS];
        for (int part = 0; part < EXPERT_PARTS; part++)
            parts[part] = slot + shape->offsets[part];
        task_count +=
            groups_write_tasks(&service->groups, service->groups.experts[i], parts, service->tasks + task_count);
    }
    const size_t pick_bytes = pick_count(service, plan->step) * sizeof *service->picks;
    const size_t task_bytes = task_count * sizeof *service->tasks;
    pacer_wait(setup->pacer, pick_bytes + task_bytes);
    gpu_send(setup->gpu, QUEUE_MAIN, service->space.picks, service->picks, pick_bytes);
    gpu_send(setup->gpu, QUEUE_MAIN, service->space.tasks, service->tasks, task_bytes);
}

/* Moves `op` on to the entries [first, end), which follow those that it covered, and runs them. */
static void run_wave(struct chunk_service *service, const struct step *step, struct experts_op *op, int first, int end)
{
    op->tasks += op->task_count;
    op->first += op->count;
    op->task_count = op->count = 0;
    for (int i = first; i < end; i++) {
        const int picks = service->groups.counts[service->groups.experts[i]];
        op->task_count += DIVIDE_UP(picks, TASK_PICKS);
        op->count += picks;
    }
    struct device *device = gpu_device(service->offload->setup.gpu);
    if (op->count)
        device->ops->experts(device, step, op);
}

static void run_experts(void *context, const struct step *step, const struct expert_work *work)
{
    struct chunk_service *service = context;
    const struct offload_setup *setup = &service->offload->setup;
    struct error kept_by_the_device;
    if (!gpu_fence_wait(setup->gpu, service->routed, &kept_by_the_device))
        return;
    struct layer_plan plan = {.step = step, .work = work};
    plan_layer(service, &plan);
    send_lists(service, &plan);

    struct experts_op op = {
        .shape = setup->set->layers[work->layer].shape,
        .tasks = service->space.tasks,
        .picks = service->space.picks,
        .input = work->input,
        .hidden = work->hidden,
        .outputs = work->outputs,
    };
    run_wave(service, step, &op, 0, plan.hits);
    gpu_fence_mark(setup->gpu, service->hits_done, QUEUE_MAIN);
    const int size = wave_experts(setup->set), count = service->groups.expert_count;
    for (int first = plan.hits, wave = 0; first < count; first += size, wave++) {
        struct gpu_fence *ring_free = service->ring_free[wave % RING_WAVES];
        const int end = MIN(first + size, count);
        gpu_queue_follow(setup->gpu, QUEUE_SIDE, ring_free);
        send_wave(service, &plan, first, end);
        run_wave(service, step, &op, first, end);
        gpu_fence_mark(setup->gpu, ring_free, QUEUE_MAIN);
    }
}

struct expert_runner chunk_runner(struct chunk_service *service, struct chunk_space space)
{
    service->space = space;
    return (struct expert_runner){fetch_routing, run_experts, service};
}

void chunk_conclude(struct chunk_service *service, int rows)
{
    service->offload->clock += rows;
}
