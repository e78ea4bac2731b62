#include "experts/chunk_state.h"

/* A wave must fill the GPU, but the last one of a layer runs with the link idle, so it should be a small part. */
#define LAYER_WAVES 16

int ring_wave_experts(const struct expert_set *set)
{
    return MIN(TRANSFER_EXPERTS, DIVIDE_UP(set->per_layer, LAYER_WAVES));
}

uint8_t *ring_slot(const struct chunk_service *service, int first_wave, int index)
{
    const struct expert_set *set = service->offload->setup.set;
    const int size = ring_wave_experts(set);
    const int slot = (first_wave * size + index) % (service->space.ring_waves * size);
    return service->space.ring + slot * service->offload->largest_slot;
}

void lane_fill(struct chunk_service *service, struct lane *lane, int layer)
{
    const struct expert_set *set = service->offload->setup.set;
    *lane = (struct lane){.layer = layer, .experts = lane->experts};
    if (layer == set->trunk_layers)
        return;
    const int32_t *places = expert_cache_places(service->offload->cache) + layer * set->per_layer;
    for (int expert = 0; expert < set->per_layer; expert++)
        if (places[expert] == PLACE_ABSENT)
            lane->experts[lane->count++] = expert;
}

static void send_wave(struct chunk_service *service, struct lane *lane)
{
    struct offload *offload = service->offload;
    const int place = service->waves_sent % service->space.ring_waves;
    struct shipment shipment = {.layer = lane->layer,
                                .count = MIN(ring_wave_experts(offload->setup.set), lane->count - lane->sent),
                                .experts = lane->experts + lane->sent};
    for (int i = 0; i < shipment.count; i++)
        shipment.slots[i] = ring_slot(service, service->waves_sent, i);
    gpu_queue_follow(offload->setup.gpu, QUEUE_SIDE, service->vacated[place]);
    uplink_send_experts(&offload->uplink, offload->host.store, &shipment);
    gpu_fence_mark(offload->setup.gpu, service->arrived[place], QUEUE_SIDE);
    lane->sent += shipment.count;
    service->waves_sent++;
}

void ring_top_up(struct chunk_service *service)
{
    while (service->waves_sent - service->waves_run < service->space.ring_waves) {
        if (service->current.sent < service->current.count)
            send_wave(service, &service->current);
        else if (service->space.way == CHUNK_STREAMED && service->next.sent < service->next.count)
            send_wave(service, &service->next);
        else
            return;
    }
}

void ring_acquire(struct chunk_service *service)
{
    gpu_queue_follow(service->offload->setup.gpu, QUEUE_MAIN,
                     service->arrived[service->waves_run % service->space.ring_waves]);
}

void ring_release(struct chunk_service *service)
{
    gpu_fence_mark(service->offload->setup.gpu, service->vacated[service->waves_run++ % service->space.ring_waves],
                   QUEUE_MAIN);
    ring_top_up(service);
}
