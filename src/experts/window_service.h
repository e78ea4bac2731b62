/* The host's side of a window's experts (device/cuda/exchange.h). Record the runner's work into a graph once; for each
 * window call window_prepare, launch the graph, call window_serve, wait for the GPU, and call window_conclude. */
#pragma once

#include "experts/offload.h"

/* Sets offload->windows, which is to be closed whatever the result. */
bool window_service_open(struct offload *offload, struct error *err);
void window_service_close(struct window_service *service);

size_t window_service_device_bytes(const struct expert_set *set);

struct layer_range {
    int first, end;
};

struct expert_runner window_runner(struct window_service *service);
void window_prepare(struct window_service *service, struct layer_range layers, int rows);
bool window_serve(struct window_service *service, struct layer_range layers, int rows, struct error *err);
bool window_conclude(struct window_service *service, struct error *err);
