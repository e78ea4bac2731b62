/* An open GPU from the inside, for the files that call the driver. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "device/cuda/driver.h"
#include "device/cuda/launch.h"
#include "device/cuda/wddm.h"

#define KERNEL_BUCKETS 256

struct gpu {
    struct device device; /* first, so that the two convert */
    const struct cuda_driver *driver;
    int card;
    struct cu_context *context;
    struct gpu_limits limits;
    bool has_watchdog, batches_launches;
    struct wddm wddm;
    size_t driver_bytes;
    uint8_t *scratch; /* the partial sums, and then the counters */

    struct cu_stream *queues[QUEUE_COUNT];
    struct cu_stream *zeroing; /* clears new memory without waiting for the queues */
    atomic_bool recording;
    bool overlaps_kernels; /* recorded ones: see release_next in kernels/intrinsics.cuh */

    struct mutex lock; /* for `kernels` and for writing `failure` */
    struct cu_module **modules;
    int module_count;
    struct known_kernel *kernels[KERNEL_BUCKETS];

    atomic_bool failed; /* once set, `failure` no longer changes */
    struct error failure;
};

/* Makes the GPU current on this thread. False once it has failed, when calls should do nothing but free. */
bool gpu_enter(struct gpu *gpu);

/* Keeps the first failure, named by `action`. Returns whether `status` is success. */
bool gpu_check(struct gpu *gpu, int status, const char *action);

/* Enters, and waits for every queue, so that memory which they use can be given up. */
void gpu_drain(struct gpu *gpu);

/* Whether this build has kernels that the card and its driver can run. */
bool gpu_has_kernels_for(const struct cuda_driver *driver, int card, struct error *why);
bool gpu_load_kernels(struct gpu *gpu, struct error *err);
void gpu_unload_kernels(struct gpu *gpu);

/* The device's calls of the same names. */
void *cuda_allocate(struct device *device, size_t bytes, const char *what, struct error *err);
void cuda_release(struct device *device, void *memory, size_t bytes);
void cuda_upload(struct device *device, void *destination, const void *source, size_t bytes);
void cuda_download(struct device *device, void *destination, const void *source, size_t bytes);
void cuda_copy(struct device *device, void *destination, const void *source, size_t bytes);
void cuda_zero(struct device *device, void *memory, size_t bytes);
bool cuda_wait(struct device *device, struct error *err);
