/* An NVIDIA GPU as a device, and what it can do beyond a device's operations. The driver is loaded at run time.
 *
 * A device's operations go to the main queue. */
#pragma once

#include "device/device.h"

struct gpu;

/* 0 where no GPU can be used; `why` then says whether the driver, a card or this build's kernels are lacking. */
int gpu_count(struct error *why);

/* Loads every kernel, so that the memory report is complete. Closed through its device. */
struct gpu *gpu_open(int ordinal, struct error *err);
struct device *gpu_device(struct gpu *gpu);

/* A card that drives a display is reset if one launch or graph takes about 2 s. It may then wait only this long. */
bool gpu_has_watchdog(const struct gpu *gpu);
#define WATCHDOG_PATIENCE_SECONDS 0.5

/* False, with its first failure, once there is one; it lasts until the process ends. Any thread may call it. */
bool gpu_report(struct gpu *gpu, struct error *err);

/* For a failure after which the card's memory cannot be trusted. Returns false. */
bool gpu_fail(struct gpu *gpu, const struct error *failure);

struct gpu_memory {
    size_t total;
    size_t free;      /* within the display driver's budget, if it reports one */
    double bandwidth; /* bytes a second, by its data sheet */
    size_t driver;    /* what this process held once the GPU was open: its context and the kernels */
};
struct gpu_memory gpu_memory(struct gpu *gpu);

/* What a context is taken to hold, if the card's use grew by so much while it was made. Other programs may have taken
 * or freed memory meanwhile, so a growth that is none or far too large gives way to the estimate. */
size_t gpu_own_share(size_t growth, size_t estimate);

/* Zeroed, page-locked host memory that kernels reach at the same address. Freeing accepts NULL. */
void *gpu_allocate_host(struct gpu *gpu, size_t bytes, const char *what, struct error *err);
void gpu_free_host(struct gpu *gpu, void *memory);

/* Page-locks whole pages, for every GPU. A refusal leaves the GPU usable. A mapped file needs `read_only`. */
bool gpu_pin(struct gpu *gpu, const void *pages, size_t bytes, bool read_only, struct error *err);
void gpu_unpin(struct gpu *gpu, const void *pages);

/* How much more may be page-locked within the display driver's budget; SIZE_MAX if it reports none. The driver needs
 * such memory too, as for graphs, so whoever meets a limit leaves it the spare. This has left it already. */
size_t gpu_lockable_bytes(struct gpu *gpu);
size_t gpu_spare_locked_bytes(size_t limit);

/* The address at which this GPU's kernels reach page-locked memory; NULL if they cannot. */
const uint8_t *gpu_reach(struct gpu *gpu, const void *pinned);

enum gpu_queue { QUEUE_MAIN, QUEUE_SIDE, QUEUE_BACKGROUND, QUEUE_COMMIT, QUEUE_COUNT };

/* Copy from the host, and to it. With memory that is not page-locked they are slow and may block. */
void gpu_send(struct gpu *gpu, enum gpu_queue queue, void *destination, const void *source, size_t bytes);
void gpu_receive(struct gpu *gpu, enum gpu_queue queue, void *destination, const void *source, size_t bytes);

/* Windows' display driver holds work back until the host waits for it. This starts it, for a host that is about to
 * spin or to be busy. Launching a graph, marking a fence and a copy in the background flush by themselves. */
void gpu_flush(struct gpu *gpu, enum gpu_queue queue);

bool gpu_queue_wait(struct gpu *gpu, enum gpu_queue queue, struct error *err);

/* A fence stands for the work that a queue held when it was last marked. One that was never marked has passed. */
struct gpu_fence;
struct gpu_fence *gpu_fence_create(struct gpu *gpu, struct error *err);
void gpu_fence_destroy(struct gpu *gpu, struct gpu_fence *fence);
void gpu_fence_mark(struct gpu *gpu, struct gpu_fence *fence, enum gpu_queue queue);
void gpu_queue_follow(struct gpu *gpu, enum gpu_queue queue, struct gpu_fence *fence);
bool gpu_fence_wait(struct gpu *gpu, struct gpu_fence *fence, struct error *err);

/* Between these two calls the main queue's work, and that of queues which follow it, is recorded instead of run.
 * The host's side of a recorded upload or download must come from gpu_allocate_host. */
struct gpu_graph;
void gpu_record_begin(struct gpu *gpu);
struct gpu_graph *gpu_record_end(struct gpu *gpu, struct error *err);
void gpu_graph_launch(struct gpu *gpu, struct gpu_graph *graph, enum gpu_queue queue);
void gpu_graph_destroy(struct gpu *gpu, struct gpu_graph *graph);

/* Does not block. False once the GPU has failed, which `wait` then explains. */
bool gpu_is_healthy(struct gpu *gpu);
