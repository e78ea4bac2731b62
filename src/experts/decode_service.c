#include "experts/decode_state.h"

#include <stdlib.h>

#include "base/thread.h"

/* A layer normally posts within this time. After it the wait gives way to other threads, and much later it sleeps. */
#define SPIN_SECONDS 200e-6
#define YIELD_SECONDS 5e-3
#define NAP_SECONDS 200e-6

/* The part of a step's layers during which the expert cache's next victims go down to RAM. */
#define WRITE_BACK_PART 0.9

static void lay_out_device(struct decode_service *service, const struct expert_set *set, struct layout *layout)
{
    service->device_places = layout_take(layout, expert_set_count(set), sizeof(int32_t));
    service->state = layout_take(layout, 1, sizeof *service->state);
}

size_t decode_service_device_bytes(const struct expert_set *set)
{
    struct layout layout = {0};
    lay_out_device(&(struct decode_service){0}, set, &layout);
    return layout.used;
}

static size_t lay_out_host(struct decode_service *service)
{
    const struct offload_setup *setup = &service->offload->setup;
    const struct expert_maxima most = expert_set_maxima(setup->set);
    const size_t picks = MAX_DECODE_ROWS * most.used;
    struct layout layout = {.base = service->host_memory};
    service->sent_places = layout_take(&layout, expert_set_count(setup->set), sizeof(int32_t));
    service->posts = layout_take(&layout, expert_set_visits(setup->set), sizeof *service->posts);
    service->link_loads = layout_take(&layout, expert_set_visits(setup->set), sizeof *service->link_loads);
    service->mailbox.input = activations_lay_out(&layout, MAX_DECODE_ROWS, most.width, setup->exact);
    service->mailbox.outputs = layout_floats(&layout, picks, most.width);
    service->mailbox.timed_out = layout_take(&layout, 1, sizeof(uint32_t));
    service->hidden = activations_lay_out(&layout, picks, most.inner, setup->exact);
    service->mailbox.hidden = service->hidden.values;
    service->layers = layout_take(&layout, setup->set->layer_count, sizeof *service->layers);
    service->arrivals = layout_take(&layout, expert_set_visits(setup->set) * picks, sizeof *service->arrivals);
    return layout.used;
}

static void guess_costs(struct decode_service *service)
{
    const struct offload_setup *setup = &service->offload->setup;
    for (int layer = 0; layer < setup->set->layer_count; layer++) {
        const struct expert_shape *shape = &setup->set->layers[layer].shape;
        const double bytes = (double)expert_weight_bytes(shape);
        const double down = (double)shape->parts[EXPERT_DOWN].rows * shape->parts[EXPERT_DOWN].row_bytes;
        const double cpu_rate = LIKELY_READ_RATE * pool_threads(setup->pool);
        service->layers[layer].costs = (struct miss_costs){bytes * service->offload->uplink.seconds_per_byte,
                                                           (bytes - down) / cpu_rate, down / cpu_rate, down / bytes};
    }
}

bool decode_service_open(struct offload *offload, struct error *err)
{
    struct decode_service *service = offload->decodes = calloc(1, sizeof *service);
    if (!service)
        return error_no_memory(err, "the expert cache's tables");
    service->offload = offload;
    const struct expert_set *set = offload->setup.set;
    struct gpu *gpu = offload->setup.gpu;
    struct device *device = gpu_device(gpu);
    service->device_memory = device->ops->allocate(device, decode_service_device_bytes(set), "the expert table", err);
    if (!service->device_memory)
        return false;
    lay_out_device(service, set, &(struct layout){.base = service->device_memory});
    service->host_memory = gpu_allocate_host(gpu, lay_out_host(service), "the experts' mailbox", err);
    if (!service->host_memory)
        return false;
    lay_out_host(service);
    guess_costs(service);
    return groups_init(&service->misses, set->per_layer, err);
}

void decode_service_close(struct decode_service *service)
{
    if (!service)
        return;
    const struct offload_setup *setup = &service->offload->setup;
    struct device *device = gpu_device(setup->gpu);
    gpu_free_host(setup->gpu, service->host_memory);
    device->ops->release(device, service->device_memory, decode_service_device_bytes(setup->set));
    groups_free(&service->misses);
    free(service);
}

static struct exchange_op describe_exchange(const struct decode_service *service, const struct step *step,
                                            const struct expert_work *work)
{
    const struct offload_setup *setup = &service->offload->setup;
    const struct expert_shape *shape = &setup->set->layers[work->layer].shape;
    struct exchange_op op = {
        .rows = step->rows,
        .route = *work->route,
        .experts = {*shape, &service->state->jobs, false, work->input, work->hidden.values, work->outputs,
                    work->chosen},
        .quantizes = work->quantizes && work->input.spans,
        .arena = setup->arena,
        .places = service->device_places,
        .first_id = work->layer * setup->set->per_layer,
        .state = service->state,
    };
    if (setup->resident)
        return op;
    const int float_parts =
        quant_is_float(shape->parts[EXPERT_GATE].type) + quant_is_float(shape->parts[EXPERT_UP].type);
    op.post = &service->posts[loop_visit(setup->set->loop, work->layer, work->lap)];
    op.mailbox = service->mailbox;
    op.upcoming = work->upcoming;
    op.is_paced = setup->pacer->rate > 0;
    op.post_values = step->exact || float_parts > 0;
    op.post_spans = !step->exact && float_parts < 2;
    op.experts.fetches = expert_store_map_sources(service->offload->host.store, work->layer, &op.sources);
    return op;
}

static void clear_post(struct layer_post *post, int picks)
{
    for (int pick = 0; pick < picks; pick++) {
        post->chosen[pick] = PICK_PENDING;
        post->orders[pick].word = ORDER_PENDING;
        post->sources[pick] = SOURCE_PENDING;
    }
    memset(post->has_input, 0, sizeof post->has_input);
    post->divided.word = ORDER_PENDING;
    post->computed = 0;
}

void decode_prepare(struct decode_service *service, struct layer_range layers, int rows)
{
    const struct offload_setup *setup = &service->offload->setup;
    const int32_t *places = expert_cache_places(service->offload->cache);
    const size_t bytes = expert_set_count(setup->set) * sizeof *places;
    decode_watch_step(service, layers, rows);
    if (setup->resident && memcmp(service->sent_places, places, bytes) == 0)
        return;
    memcpy(service->sent_places, places, bytes);
    pacer_wait(setup->pacer, bytes);
    gpu_send(setup->gpu, QUEUE_MAIN, service->device_places, service->sent_places, bytes);
    for (int visit = layers.first; visit < layers.end; visit++)
        clear_post(&service->posts[visit], rows * expert_shape_of_visit(setup->set, visit)->used);
}

static bool is_pending(const int32_t *words, int count, int32_t pending)
{
    for (int i = count - 1; i >= 0; i--)
        if (__atomic_load_n(&words[i], __ATOMIC_ACQUIRE) == pending)
            return true;
    return false;
}

/* Until the GPU has replaced each of some words of a layer's post. */
static bool await_words(const struct decode_service *service, int layer, const int32_t *words, int count,
                        int32_t pending, struct error *err)
{
    const struct offload_setup *setup = &service->offload->setup;
    const double start = clock_seconds();
    while (is_pending(words, count, pending)) {
        const double waited = clock_seconds() - start;
        if (waited < SPIN_SECONDS)
            cpu_relax();
        else if (waited < YIELD_SECONDS)
            thread_yield();
        else if (!gpu_is_healthy(setup->gpu))
            return gpu_device(setup->gpu)->ops->wait(gpu_device(setup->gpu), err);
        else if (waited < 2 * EXCHANGE_TIMEOUT_SECONDS)
            clock_sleep(NAP_SECONDS);
        else {
            error_record(err, ERROR_DEVICE, "%s did not reach layer %d within %.0f s; check the GPU and start again",
                         gpu_device(setup->gpu)->name, layer, waited);
            return gpu_fail(setup->gpu, err);
        }
    }
    return true;
}

static bool serve_layer(struct decode_service *service, int visit, int rows, struct error *err)
{
    const struct offload_setup *setup = &service->offload->setup;
    const struct layer_post *post = &service->posts[visit];
    const int layer = loop_layer(setup->set->loop, visit);
    struct decision decision = {layer, visit, rows, .divided = {{.expert = -1}}};
    pool_rouse(setup->pool);
    decode_expect_layer(service, &decision);
    if (!await_words(service, layer, post->chosen, rows * setup->set->layers[layer].shape.used, PICK_PENDING, err))
        return false;
    if (decode_gpu_gave_up(service))
        return true;
    decode_give_orders(service, &decision);
    if (!decision.cpu_experts && !decision.divided.fields.cpu_rows)
        return true;
    if (!await_words(service, layer, (const int32_t *)post->has_input, rows, 0, err))
        return false;
    decode_compute(service, &decision);
    return true;
}

static void queue_routing(void *context, const struct step *step, const struct expert_work *work)
{
    const struct decode_service *service = context;
    const struct exchange_op op = describe_exchange(service, step, work);
    cuda_exchange_route(service->offload->setup.gpu, &op);
}

static void queue_experts(void *context, const struct step *step, const struct expert_work *work)
{
    struct decode_service *service = context;
    const struct exchange_op op = describe_exchange(service, step, work);
    if (service->in_lockstep) {
        struct error kept_by_the_device;
        gpu_flush(service->offload->setup.gpu, QUEUE_MAIN);
        serve_layer(service, loop_visit(service->offload->setup.set->loop, work->layer, work->lap), step->rows,
                    &kept_by_the_device);
    }
    cuda_exchange_finish(service->offload->setup.gpu, step, &op, work->shared);
}

struct expert_runner decode_runner(struct decode_service *service)
{
    return (struct expert_runner){queue_routing, queue_experts, service, .fuses = true};
}

bool decode_serve(struct decode_service *service, struct layer_range layers, int rows, struct error *err)
{
    struct offload *offload = service->offload;
    const struct expert_set *set = offload->setup.set;
    if (offload->setup.resident) {
        for (int visit = layers.first; visit < layers.end; visit++)
            offload->counts.hits += (uint64_t)rows * expert_shape_of_visit(set, visit)->used;
        return true;
    }
    for (int visit = layers.first; visit < layers.end; visit++) {
        if (!service->in_lockstep && !serve_layer(service, visit, rows, err))
            return false;
        if (visit >= expert_set_trunk_visits(set))
            continue;
        /* A few at a time, while the GPU works on dense weights, and all well before the step's end. */
        write_backs_send_victims(&offload->write_backs, (visit + 1) / (WRITE_BACK_PART * expert_set_trunk_visits(set)));
    }
    if (layers.first > 0) /* only the trunk's tokens count, not the draft layer's */
        return true;
    offload->clock += rows;
    /* The GPU needs nothing more from the host now, and is busy with the head. */
    if (!write_backs_await(&offload->write_backs, err))
        return false;
    write_backs_choose_victims(&offload->write_backs, service->admitted);
    service->admitted = 0;
    return true;
}

static bool await_arrivals(struct decode_service *service, struct error *err)
{
    const struct offload_setup *setup = &service->offload->setup;
    if (!service->arrival_count)
        return true;
    decode_send_arrivals(service);
    if (!gpu_queue_wait(setup->gpu, QUEUE_BACKGROUND, err))
        return false;
    for (int i = 0; i < service->arrival_count; i++)
        if (service->arrivals[i].cpu_rows && decode_step_is_lost(service)) /* the GPU's share may be missing */
            expert_cache_evict(service->offload->cache, service->arrivals[i].id);
        else
            expert_cache_arrived(service->offload->cache, service->arrivals[i].id);
    service->arrival_count = service->arrivals_sent = 0;
    return true;
}

static void observe_fetch(struct decode_service *service, int visit)
{
    struct offload *offload = service->offload;
    const struct expert_set *set = offload->setup.set;
    const int layer = loop_layer(set->loop, visit);
    const double load = service->link_loads[visit];
    if (load == 0)
        return;
    const double seconds = 1e-9 * service->posts[visit].fetch_nanoseconds;
    service->link_loads[visit] = 0;
    miss_costs_observe_link(&service->layers[layer].costs, seconds, load);
    if (layer < set->trunk_layers) {
        offload->fetches.bytes += load * (double)expert_weight_bytes(&set->layers[layer].shape);
        offload->fetches.seconds += seconds;
    }
}

bool decode_conclude(struct decode_service *service, struct error *err)
{
    struct offload *offload = service->offload;
    decode_review_step(service);
    if (*service->mailbox.timed_out) { /* Experts that the cache counts on have never arrived. */
        error_record(err, ERROR_DEVICE,
                     "%s waited %d s for experts from the host and gave up; the process was stopped, the machine is "
                     "overloaded, or its disk is too slow for a model larger than RAM; start Strata again",
                     gpu_device(offload->setup.gpu)->name, EXCHANGE_TIMEOUT_SECONDS);
        return gpu_fail(offload->setup.gpu, err);
    }
    for (int visit = 0; visit < expert_set_visits(offload->setup.set); visit++)
        observe_fetch(service, visit);
    if (!await_arrivals(service, err))
        return false;
    for (int layer = 0; !offload->setup.resident && layer < offload->setup.set->layer_count; layer++)
        expert_store_release(offload->host.store, layer);
    return host_experts_conclude(&offload->host, err);
}
