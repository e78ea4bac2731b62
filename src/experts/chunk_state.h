/* Shared by the files of the chunk service: chunk_service.c sets it up, chunk_layer.c runs a layer, chunk_ring.c keeps
 * the ring full, and chunk_share.c runs the CPU's share. */
#pragma once

#include "experts/chunk_service.h"

#define MOST_RING_WAVES 8

/* The experts of one layer that are to cross the link, in order. */
struct lane {
    int layer;
    int *experts;
    int count, sent;
};

struct chunk_service {
    struct offload *offload;

    /* Page-locked. A layer may overwrite them once its routing has come down, which follows all earlier copies. */
    void *host_memory;
    int32_t *chosen, *picks;
    struct expert_task *tasks;
    struct q8_span *inputs; /* the CPU share's, by row */
    float *outputs;         /* by pick */
    struct activations hidden;
    int32_t *hit_places;           /* by expert, from before the layer's trade */
    int *scratch;                  /* one for each of a layer's experts */
    struct expert_cost *cpu_costs; /* by class */

    /* groups.experts lists the hits, then the current lane, then the CPU's experts. */
    struct pick_groups groups;
    struct lane current, next;

    struct gpu_fence *routed, *inputs_down, *listed, *outputs_up;
    struct gpu_fence *arrived[MOST_RING_WAVES], *vacated[MOST_RING_WAVES];

    /* The current chunk. Wave w lies in place w % space.ring_waves of the ring. */
    struct chunk_space space;
    int waves_sent, waves_run;
    size_t absent_bytes;
    double started;
};

int ring_wave_experts(const struct expert_set *set);

/* Of the expert at `index` of a lane whose first wave is `first_wave`. */
uint8_t *ring_slot(const struct chunk_service *service, int first_wave, int index);

/* Lists a layer's absent experts; past the last layer there are none. */
void lane_fill(struct chunk_service *service, struct lane *lane, int layer);

/* Sends waves, first of the current lane and then of the next, until the ring is full. */
void ring_top_up(struct chunk_service *service);

/* Around the main queue's work on the oldest wave. */
void ring_acquire(struct chunk_service *service);
void ring_release(struct chunk_service *service);

/* Whether this layer of this chunk has a CPU share. */
bool share_applies(const struct chunk_service *service, int layer);

/* Moves the CPU's experts from the current lane to `taken`, and returns their number. */
int share_take(struct chunk_service *service, int *taken);

/* Computes groups.experts from `first` on, writing their tasks to `tasks`, and has the main queue await the results. */
void share_run(struct chunk_service *service, const struct step *step, const struct expert_work *work, int first,
               struct expert_task *tasks);

/* The runner's two halves. */
void chunk_fetch_routing(void *context, const struct step *step, const struct expert_work *work);
void chunk_run_layer(void *context, const struct step *step, const struct expert_work *work);
