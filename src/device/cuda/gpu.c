/* Opening and closing a GPU, and its failures. */
#include "device/cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "device/cuda/context.h"
#include "device/cuda/products.h"

#define RTX_SHARED_BYTES (99 * KIB)

/* A generous guess at a context: a fixed part, and a stack for each thread that the card can hold. */
#define CONTEXT_FIXED_BYTES (320 * MIB)
#define CONTEXT_THREAD_BYTES KIB

bool gpu_fail(struct gpu *gpu, const struct error *failure)
{
    mutex_lock(&gpu->lock);
    if (!gpu->failed) {
        gpu->failure = *failure;
        gpu->failed = true;
    }
    mutex_unlock(&gpu->lock);
    return false;
}

bool gpu_check(struct gpu *gpu, int status, const char *action)
{
    if (status == CUDA_SUCCESS)
        return true;
    const bool is_full = status == CUDA_ERROR_OUT_OF_MEMORY;
    struct error failure;
    error_record(&failure, is_full ? ERROR_MEMORY : ERROR_DEVICE, "%s reported %s at %s; %s", gpu->device.name,
                 cuda_status_name(gpu->driver, status), action,
                 is_full ? "close other programs that use it, or lower --vram"
                         : "start Strata again, or run without it by --devices cpu");
    return gpu_fail(gpu, &failure);
}

bool gpu_report(struct gpu *gpu, struct error *err)
{
    if (!gpu->failed)
        return true;
    *err = gpu->failure;
    return false;
}

bool gpu_enter(struct gpu *gpu)
{
    return gpu_check(gpu, gpu->driver->cuCtxSetCurrent(gpu->context), "entering its context") && !gpu->failed;
}

size_t gpu_partial_bytes(const struct gpu *gpu)
{
    return sizeof(float) * BATCH_INPUTS * CHUNK_TILE_ROWS * CHUNK_BLOCKS * gpu->limits.multiprocessors;
}

static size_t scratch_bytes(const struct gpu *gpu)
{
    return gpu_partial_bytes(gpu) + GPU_COUNTERS * sizeof(uint32_t);
}

static void close_device(struct device *device)
{
    struct gpu *gpu = gpu_of(device);
    if (gpu->context) {
        gpu_drain(gpu);
        cuda_release(device, gpu->scratch, scratch_bytes(gpu));
        for (int queue = 0; queue < QUEUE_COUNT; queue++)
            if (gpu->queues[queue])
                gpu->driver->cuStreamDestroy_v2(gpu->queues[queue]);
        if (gpu->zeroing)
            gpu->driver->cuStreamDestroy_v2(gpu->zeroing);
        gpu_unload_kernels(gpu);
        gpu->driver->cuCtxSetCurrent(NULL);
        gpu->driver->cuDevicePrimaryCtxRelease_v2(gpu->card);
    }
    wddm_close(&gpu->wddm);
    mutex_destroy(&gpu->lock);
    free(gpu);
}

static void mark(struct device *device, enum time_part part)
{
    gpu_launch(gpu_of(device), (struct launch){"mark_time", .threads = 1}, &(struct mark_op){device->timeline, part});
}

static const struct device_ops cuda_ops = {
    .allocate = cuda_allocate,
    .release = cuda_release,
    .upload = cuda_upload,
    .download = cuda_download,
    .copy = cuda_copy,
    .zero = cuda_zero,
    .wait = cuda_wait,
    .mark = mark,
    .close = close_device,
    .residual = cuda_residual,
    .activate = cuda_activate,
    .mix = cuda_mix,
    .post_norm = cuda_post_norm,
    .read_streams = cuda_read_streams,
    .blend = cuda_blend,
    .hyper = cuda_hyper,
    .ngram_gate = cuda_ngram_gate,
    .join = cuda_join,
    .convolve = cuda_convolve,
    .short_convolve = cuda_short_convolve,
    .delta = cuda_delta,
    .gate_heads = cuda_gate_heads,
    .prepare_heads = cuda_prepare_heads,
    .select = cuda_select,
    .attend = cuda_attend,
    .route = cuda_route,
    .combine = cuda_combine,
    .block_maxima = cuda_block_maxima,
    .multiply = cuda_multiply,
    .experts = cuda_experts,
    .tower = &cuda_tower_ops,
};

static int count_cards(const struct cuda_driver *driver)
{
    int count = 0;
    return driver->cuDeviceGetCount(&count) == CUDA_SUCCESS ? count : 0;
}

static bool find_card(const struct cuda_driver *driver, int ordinal, int *card, struct error *err)
{
    if (driver->cuDeviceGet(card, ordinal) != CUDA_SUCCESS)
        return error_set(err, ERROR_DEVICE, "there is no cuda:%d: the NVIDIA driver sees %d card(s), numbered from 0",
                         ordinal, count_cards(driver));
    return gpu_has_kernels_for(driver, *card, err);
}

int gpu_count(struct error *why)
{
    const struct cuda_driver *driver = cuda_load_driver(why);
    if (!driver)
        return 0;
    const int count = count_cards(driver);
    int ordinal = 0, card = 0;
    while (!find_card(driver, ordinal, &card, why))
        if (++ordinal >= count)
            return 0;
    return count;
}

/* The driver takes this much shared memory for each block, besides what the block may ask for. */
#define BLOCK_RESERVED_BYTES KIB

static void describe_card(struct gpu *gpu, int ordinal)
{
    char name[72] = "";
    gpu->driver->cuDeviceGetName(name, sizeof name, gpu->card);
    snprintf(gpu->device.name, sizeof gpu->device.name, "CUDA%d (%s)", ordinal, name);
    const size_t shared = cuda_attribute(gpu->driver, gpu->card, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    gpu->limits.shared_bytes = MIN(shared, RTX_SHARED_BYTES);
    gpu->limits.paired_shared_bytes = (shared - BLOCK_RESERVED_BYTES) / 2;
    gpu->limits.l2_bytes = cuda_attribute(gpu->driver, gpu->card, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    gpu->limits.multiprocessors = cuda_attribute(gpu->driver, gpu->card, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

/* Only Windows names a card by a LUID. Its watchdog can be turned off, and a Linux desktop has one too. A flush costs
 * so little that either sign is enough. */
static void find_display_driver(struct gpu *gpu)
{
    const struct cuda_driver *driver = gpu->driver;
    struct wddm_luid luid = {0};
    unsigned nodes = 0;
    const bool has_luid = driver->cuDeviceGetLuid &&
                          driver->cuDeviceGetLuid(&luid, &nodes, gpu->card) == CUDA_SUCCESS && (luid.low || luid.high);
    if (has_luid)
        gpu->wddm = wddm_open(luid);
    gpu->has_watchdog = cuda_attribute(driver, gpu->card, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);
    gpu->batches_launches = has_luid || gpu->has_watchdog;
}

static bool create_stream(struct gpu *gpu, struct cu_stream **stream, int priority)
{
    return gpu_check(gpu, gpu->driver->cuStreamCreateWithPriority(stream, CU_STREAM_NON_BLOCKING, priority),
                     "creating a queue");
}

static bool create_context(struct gpu *gpu, struct error *err)
{
    int low = 0, high = 0;
    bool created =
        gpu_check(gpu, gpu->driver->cuDevicePrimaryCtxRetain(&gpu->context, gpu->card), "creating its context") &&
        gpu_enter(gpu) && gpu_check(gpu, gpu->driver->cuCtxGetStreamPriorityRange(&low, &high), "reading priorities") &&
        create_stream(gpu, &gpu->zeroing, low);
    for (int queue = 0; created && queue < QUEUE_COUNT; queue++)
        created = create_stream(gpu, &gpu->queues[queue], queue == QUEUE_SIDE ? high : low);
    return gpu_report(gpu, err);
}

static size_t estimate_context(const struct gpu *gpu)
{
    const int threads = cuda_attribute(gpu->driver, gpu->card, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    return CONTEXT_FIXED_BYTES + CONTEXT_THREAD_BYTES * threads * gpu->limits.multiprocessors;
}

size_t gpu_own_share(size_t growth, size_t estimate)
{
    return growth && growth <= 2 * estimate ? growth : estimate;
}

/* Only Windows' display driver tells what this process holds. Elsewhere the growth of the card's use is taken as ours,
 * since NVML's figures for a process cannot be matched to it in a container. */
static bool start_and_measure(struct gpu *gpu, struct error *err)
{
    size_t before = 0, after = 0;
    const bool measurable = cuda_card_usage(gpu->driver, gpu->card, &before);
    if (!create_context(gpu, err) || !gpu_load_kernels(gpu, err))
        return false;
    gpu->scratch = cuda_allocate(&gpu->device, scratch_bytes(gpu), "partial sums", err);
    if (!gpu->scratch)
        return false;
    const bool measured = measurable && cuda_card_usage(gpu->driver, gpu->card, &after) && after > before;
    const struct gpu_memory memory = gpu_memory(gpu);
    const struct wddm_budget own = wddm_read_budget(&gpu->wddm, WDDM_VRAM);
    const size_t guess =
        MIN(gpu_own_share(measured ? after - before : 0, estimate_context(gpu)), memory.total - memory.free);
    gpu->driver_bytes = own.bytes ? own.bytes - own.left : guess;
    return gpu_report(gpu, err);
}

struct gpu *gpu_open(int ordinal, struct error *err)
{
    const struct cuda_driver *driver = cuda_load_driver(err);
    int card = 0;
    if (!driver || !find_card(driver, ordinal, &card, err))
        return NULL;
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        (void)error_no_memory(err, "a GPU's records");
        return NULL;
    }
    gpu->device.ops = &cuda_ops;
    gpu->driver = driver;
    gpu->card = card;
    mutex_init(&gpu->lock);
    describe_card(gpu, ordinal);
    find_display_driver(gpu);
    if (start_and_measure(gpu, err))
        return gpu;
    close_device(&gpu->device);
    return NULL;
}

struct device *gpu_device(struct gpu *gpu)
{
    return &gpu->device;
}

struct gpu *gpu_of(struct device *device)
{
    return (struct gpu *)device;
}

bool gpu_has_watchdog(const struct gpu *gpu)
{
    return gpu->has_watchdog;
}

const struct gpu_limits *gpu_limits(const struct gpu *gpu)
{
    return &gpu->limits;
}

float *gpu_partials(struct gpu *gpu)
{
    return (float *)gpu->scratch;
}

uint32_t *gpu_counters(struct gpu *gpu)
{
    return (uint32_t *)(gpu->scratch + gpu_partial_bytes(gpu));
}
