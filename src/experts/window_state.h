/* Shared by window_service.c, which sets windows up, and window_misses.c, which answers one layer's post. */
#pragma once

#include "experts/share.h"
#include "experts/window_service.h"

struct window_service {
    struct offload *offload;

    void *device_memory;
    int32_t *device_places;
    struct exchange_state *state;

    void *host_memory;
    int32_t *sent_places;
    struct layer_post *posts;
    struct mailbox mailbox;
    struct activations hidden; /* the CPU's scratch */

    struct pick_groups misses;
    double carry;
    struct layer_record {
        struct miss_costs costs;
        int fetched; /* in this window */
    } * layers;

    /* Experts that the CPU computed, on their way to the cache. They count as present from the next step on. */
    struct arrival {
        int layer, expert;
        int32_t place;
    } * arrivals;
    int arrival_count, arrivals_sent;
    double next_admission;
};

/* One layer's misses while they are being answered. */
struct decision {
    int layer, rows;
    int32_t missed[WINDOW_PICKS]; /* the expert of each missed pick that is still the CPU's, or -1 */
    int cpu_experts, cpu_picks;
};

/* Once the layer's picks are there. */
void window_give_orders(struct window_service *service, struct decision *decision);

/* Once its input is there too. */
void window_compute(struct window_service *service, const struct decision *decision);

void window_send_arrivals(struct window_service *service);
