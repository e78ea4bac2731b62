/* Routed experts for a GPU: a cache of them in its memory, and the store, the link and the CPU behind it. */
#pragma once

#include "base/layout.h"
#include "experts/cache.h"
#include "experts/counts.h"
#include "experts/host.h"
#include "experts/pacer.h"

struct offload_setup {
    const struct expert_set *set;
    struct gpu *gpu;
    struct device *cpu;
    struct pool *pool;
    struct pacer *pacer;
    uint8_t *arena; /* in the GPU's memory, with room for the slots */
    int slots;
    bool resident; /* the slots hold every expert and are never lent, so the host keeps none */
    enum store_mode store;
    int chunk;
    bool exact;
};

/* What the windows' and the chunks' halves both work on. */
struct offload {
    struct offload_setup setup;
    struct expert_cache *cache;
    struct host_experts host;
    struct expert_counts counts;
    uint64_t clock; /* tokens before the current step */
    struct window_service *windows;
    struct chunk_service *chunks;
};

/* Loads the store and fills the cache. */
struct offload *offload_open(const struct offload_setup *setup, struct error *err);
void offload_close(struct offload *offload);

static inline uint8_t *offload_slot(const struct offload *offload, int32_t place)
{
    return offload->setup.arena + (size_t)place * PLACE_BYTES;
}
