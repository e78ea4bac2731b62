/* Where the host keeps all experts, for the CPU to compute and the GPU to fetch. */
#pragma once

#include "experts/expert_set.h"
#include "experts/pinning.h"

enum store_mode {
    STORE_COPIED, /* copied to huge pages, each expert in one piece, and page-locked */
    STORE_MAPPED, /* in the mapped files, page-locked read-only if there is a GPU */
    STORE_PAGED,  /* in the mapped files, of which RAM can hold only a part */
};

struct expert_store;

/* `gpu` may be NULL. */
struct expert_store *expert_store_open(const struct expert_set *set, enum store_mode mode, struct pool *pool,
                                       struct gpu *gpu, struct error *err);
void expert_store_close(struct expert_store *store);

/* For stores with a GPU. What the driver refuses to page-lock stays usable, with a warning. The first store holds
 * the locks on the files for all. */
bool expert_stores_pin(struct expert_store *const *stores, int count, struct callback callback, struct error *err);

size_t expert_store_copy_bytes(const struct expert_set *set);

/* An expert's parts, as the CPU reads them. Starts reading them from disk if they may not be in RAM. */
void expert_store_locate(const struct expert_store *store, int layer, int expert, const uint8_t *parts[EXPERT_PARTS]);

/* Only then can kernels read the layer's experts, at the addresses that expert_store_locate_pinned gives. */
bool expert_store_is_pinned(const struct expert_store *store, int layer);
void expert_store_locate_pinned(const struct expert_store *store, int layer, int expert,
                                const uint8_t *parts[EXPERT_PARTS]);

/* Queues the copy of an expert to a slot. */
void expert_store_send(const struct expert_store *store, enum gpu_queue queue, int layer, int expert, uint8_t *slot);
