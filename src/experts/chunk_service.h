/* A prompt chunk's experts, all computed on the GPU. Once a layer's routing is known the cached experts run, while the
 * absent ones cross the link in waves: through a ring of slots, or into the cache if they are hot enough to stay. */
#pragma once

#include "experts/offload.h"

/* Sets offload->chunks, which is to be closed whatever the result. */
bool chunk_service_open(struct offload *offload, struct error *err);
void chunk_service_close(struct chunk_service *service);

/* In the GPU's memory, for one chunk. */
struct chunk_space {
    uint8_t *ring;
    int32_t *picks;
    struct expert_task *tasks;
};
struct chunk_space chunk_space_lay_out(const struct expert_set *set, int rows, bool resident, struct layout *layout);

/* For one chunk. Call chunk_conclude once the GPU has finished it. */
struct expert_runner chunk_runner(struct chunk_service *service, struct chunk_space space);
void chunk_conclude(struct chunk_service *service, int rows);
