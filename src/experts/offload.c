#include "experts/offload.h"

#include <stdlib.h>

#include "experts/chunk_service.h"
#include "experts/window_service.h"

static bool open_host(struct offload *offload, struct error *err)
{
    const struct offload_setup *setup = &offload->setup;
    if (setup->resident)
        return true;
    struct expert_store *store = expert_store_open(setup->set, setup->store, setup->pool, setup->gpu, err);
    return store && host_experts_init(&offload->host, setup->set, store, setup->cpu, WINDOW_ROWS, err);
}

static bool fill_cache(struct offload *offload, struct error *err)
{
    const struct offload_setup *setup = &offload->setup;
    const struct expert_set *set = setup->set;
    offload->cache = expert_cache_open(set, setup->slots, err);
    if (!offload->cache)
        return false;
    struct loader *loader =
        loader_open(setup->pool, setup->gpu, "filling the expert cache", expert_slots_bytes(set, setup->slots), err);
    if (!loader)
        return false;
    const int32_t *places = expert_cache_places(offload->cache);
    for (int slot = 0; slot < setup->slots; slot++) {
        const int layer = slot % set->layer_count, expert = slot / set->layer_count;
        expert_load(loader, &set->layers[layer], expert,
                    offload_slot(offload, places[layer * set->per_layer + expert]));
    }
    return loader_close(loader, err);
}

struct offload *offload_open(const struct offload_setup *setup, struct error *err)
{
    struct offload *offload = calloc(1, sizeof *offload);
    if (!offload) {
        (void)error_no_memory(err, "the expert cache's tables");
        return NULL;
    }
    offload->setup = *setup;
    /* The store is last, since it may page-lock all that the driver allows. */
    if (window_service_open(offload, err) && chunk_service_open(offload, err) && fill_cache(offload, err) &&
        open_host(offload, err))
        return offload;
    offload_close(offload);
    return NULL;
}

void offload_close(struct offload *offload)
{
    if (!offload)
        return;
    window_service_close(offload->windows);
    chunk_service_close(offload->chunks);
    host_experts_free(&offload->host);
    expert_cache_close(offload->cache);
    free(offload);
}
