/* The host's side of a decode step's experts (device/cuda/exchange.h). Record the runner's work into a graph once; for
 * each decode step call decode_prepare, launch the graph, call decode_serve, wait for the GPU, and call
 * decode_conclude. */
#pragma once

#include "experts/offload.h"

/* Sets offload->decodes, which is to be closed whatever the result. */
bool decode_service_open(struct offload *offload, struct error *err);
void decode_service_close(struct decode_service *service);

size_t decode_service_device_bytes(const struct expert_set *set);

/* Layers of the expert set. */
struct layer_range {
    int first, end;
};

struct expert_runner decode_runner(struct decode_service *service);
void decode_prepare(struct decode_service *service, struct layer_range layers, int rows);
bool decode_serve(struct decode_service *service, struct layer_range layers, int rows, struct error *err);
bool decode_conclude(struct decode_service *service, struct error *err);
