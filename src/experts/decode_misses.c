#include "experts/decode_state.h"

/* An expert that the CPU computed is copied to the cache in the background if it is hot enough. Such copies may keep
 * the link busy for this fraction of the time, which leaves the rest to the misses that a layer waits for. From memory
 * that is not page-locked they block the caller, so they get less. */
#define PINNED_LINK_FRACTION 0.5
#define UNPINNED_LINK_FRACTION 0.1

/* So much unused time may be saved up for a burst of background copies. */
#define ADMISSION_BURST_SECONDS 200e-6

/* The most that fits the 32 bits of pace_nanoseconds. */
#define LONGEST_PACE_SECONDS 4.0

static int pick_count(const struct decode_service *service, const struct decision *decision)
{
    return decision->rows * service->offload->setup.set->layers[decision->layer].shape.used;
}

static void order_picks(struct decode_service *service, struct decision *decision, int expert, union order order)
{
    for (int pick = 0; pick < pick_count(service, decision); pick++) {
        if (decision->missed[pick] != expert)
            continue;
        __atomic_store_n(&service->posts[decision->layer].orders[pick].word, order.word, __ATOMIC_RELEASE);
        if (order.fields.place != PLACE_ABSENT)
            decision->missed[pick] = -1;
    }
}

static bool order_fetch(struct decode_service *service, struct decision *decision, int expert, double now)
{
    struct offload *offload = service->offload;
    const int layer = decision->layer, id = layer * offload->setup.set->per_layer + expert;
    struct admission admission;
    if (!expert_cache_admit(offload->cache, id, ADMIT_ALWAYS, &admission))
        return false;
    expert_cache_arrived(offload->cache, id);
    const double pace = pacer_book(offload->setup.pacer, offload->setup.set->layers[layer].shape.slot_bytes, now) - now;
    service->posts[layer].pace_nanoseconds = (uint32_t)(1e9 * fmin(pace, LONGEST_PACE_SECONDS));
    order_picks(service, decision, expert, (union order){{admission.place, admission.evicted}});
    offload->counts.fetched += service->misses.counts[expert];
    return true;
}

/* The victim's slot may be overwritten at once: the GPU reads these orders before it looks up another layer. */
static void order_cpu(struct decode_service *service, struct decision *decision, int expert, double now)
{
    struct offload *offload = service->offload;
    const int layer = decision->layer, id = layer * offload->setup.set->per_layer + expert;
    struct admission admission = {.evicted = -1};
    if (now >= service->next_admission && expert_cache_admit(offload->cache, id, ADMIT_IF_MUCH_HOTTER, &admission)) {
        const double fraction =
            expert_store_is_pinned(offload->host.store, layer) ? PINNED_LINK_FRACTION : UNPINNED_LINK_FRACTION;
        service->arrivals[service->arrival_count++] = (struct arrival){layer, expert, admission.place};
        service->next_admission =
            fmax(service->next_admission, now - ADMISSION_BURST_SECONDS) + service->layers[layer].costs.link / fraction;
    }
    order_picks(service, decision, expert, (union order){{PLACE_ABSENT, admission.evicted}});
    decision->cpu_experts++;
    decision->cpu_picks += service->misses.counts[expert];
}

/* The hottest misses cross the link, since they then stay in the cache. */
static void divide_misses(struct decode_service *service, struct decision *decision)
{
    struct offload *offload = service->offload;
    struct pick_groups *misses = &service->misses;
    struct layer_record *record = &service->layers[decision->layer];
    const int for_link = expert_store_is_pinned(offload->host.store, decision->layer)
                             ? miss_split_for_link(record->costs, misses->expert_count, &service->carry)
                             : 0;
    const double now = clock_seconds();
    expert_cache_rank(offload->cache, decision->layer, misses->experts, misses->expert_count);
    for (int i = 0; i < misses->expert_count; i++) {
        if (i < for_link && order_fetch(service, decision, misses->experts[i], now))
            record->fetched++;
        else
            order_cpu(service, decision, misses->experts[i], now);
    }
}

void decode_give_orders(struct decode_service *service, struct decision *decision)
{
    struct offload *offload = service->offload;
    const int layer = decision->layer, picks = pick_count(service, decision);
    const int32_t *chosen = service->posts[layer].chosen;
    const int32_t *places = expert_cache_places(offload->cache) + layer * offload->setup.set->per_layer;
    for (int pick = 0; pick < picks; pick++) {
        const bool hit = places[chosen[pick]] != PLACE_ABSENT; /* an expert that is fetched now is still a miss */
        decision->missed[pick] = hit ? -1 : chosen[pick];
        offload->counts.hits += hit;
    }
    expert_cache_record(offload->cache, layer, chosen, STEP_DECODE, decision->rows, offload->clock);
    groups_count(&service->misses, decision->missed, picks);
    if (service->misses.expert_count)
        divide_misses(service, decision);
}

void decode_send_arrivals(struct decode_service *service)
{
    struct offload *offload = service->offload;
    for (; service->arrivals_sent < service->arrival_count; service->arrivals_sent++) {
        const struct arrival *arrival = &service->arrivals[service->arrivals_sent];
        const double start = clock_seconds();
        pacer_book(offload->setup.pacer, offload->setup.set->layers[arrival->layer].shape.slot_bytes, start);
        expert_store_send(offload->host.store, QUEUE_BACKGROUND, arrival->layer, arrival->expert,
                          offload_slot(offload, arrival->place));
        if (!expert_store_is_pinned(offload->host.store, arrival->layer))
            miss_cost_observe(&service->layers[arrival->layer].costs.link, clock_seconds() - start, 1);
    }
}

/* A copy from memory that is not page-locked can block, which must not happen while the GPU waits for this thread. */
static bool arrivals_are_pinned(const struct decode_service *service)
{
    for (int i = service->arrivals_sent; i < service->arrival_count; i++)
        if (!expert_store_is_pinned(service->offload->host.store, service->arrivals[i].layer))
            return false;
    return true;
}

void decode_compute(struct decode_service *service, const struct decision *decision)
{
    struct offload *offload = service->offload;
    const struct mailbox *mailbox = &service->mailbox;
    const int inner = offload->setup.set->layers[decision->layer].shape.parts[EXPERT_GATE].rows;
    const struct expert_work work = {decision->layer, decision->missed, mailbox->input,
                                     activations_with_width(service->hidden, inner), .outputs = mailbox->outputs};
    const double start = clock_seconds();
    host_experts_run(&offload->host, &(struct step){.rows = decision->rows, .exact = offload->setup.exact}, &work);
    miss_cost_observe(&service->layers[decision->layer].costs.cpu, clock_seconds() - start, decision->cpu_experts);
    offload->counts.computed += decision->cpu_picks;
    pacer_wait(offload->setup.pacer, decision->cpu_picks * mailbox->input.width * sizeof(float));
    __atomic_store_n(&service->posts[decision->layer].computed, 1, __ATOMIC_RELEASE);
    /* The link is idle now, while the GPU works on dense weights. */
    if (arrivals_are_pinned(service))
        decode_send_arrivals(service);
}
