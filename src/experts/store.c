#include "experts/store.h"

#include <stdlib.h>

#include "base/machine.h"
#include "base/numbers.h"
#include "base/pages.h"

/* One part of all of a layer's experts. */
struct stored_tensor {
    const uint8_t *data, *pinned; /* of expert 0, for the CPU and for kernels */
    size_t stride, extent;
    struct expert_store *store;
};

struct expert_store {
    const struct expert_set *set;
    enum store_mode mode;
    struct gpu *gpu;
    uint8_t *copy; /* of all experts, with STORE_COPIED */
    struct stored_tensor (*tensors)[EXPERT_PARTS];
    const uint8_t **pins;
    int pin_count;
};

static size_t layer_copy_bytes(const struct expert_set *set, int layer)
{
    return ROUND_UP(set->layers[layer].shape.slot_bytes * set->per_layer, page_size());
}

size_t expert_store_copy_bytes(const struct expert_set *set)
{
    size_t bytes = 0;
    for (int layer = 0; layer < set->layer_count; layer++)
        bytes += layer_copy_bytes(set, layer);
    return bytes;
}

static void locate_tensors(struct expert_store *store)
{
    const struct expert_set *set = store->set;
    size_t offset = 0;
    for (int i = 0; i < set->layer_count; offset += layer_copy_bytes(set, i++)) {
        const struct expert_layer *layer = &set->layers[i];
        for (int part = 0; part < EXPERT_PARTS; part++) {
            struct stored_tensor *tensor = &store->tensors[i][part];
            tensor->store = store;
            tensor->data = store->copy ? store->copy + offset + layer->shape.offsets[part] : layer->sources[part].data;
            tensor->stride = store->copy ? layer->shape.slot_bytes : layer->sources[part].stride;
            tensor->extent = (set->per_layer - 1) * tensor->stride + expert_part_range(layer, 0, part).bytes;
        }
    }
}

static void forget_layer(const struct expert_set *set, const struct expert_layer *layer)
{
    for (const struct expert_source *source = layer->sources; source < layer->sources + EXPERT_PARTS; source++)
        file_forget(source->file, source->data, set->per_layer * source->stride);
}

/* The system's copy of the file makes the next start quick. Without room for both, it would push ours to swap. */
static bool copy_experts(struct expert_store *store, struct pool *pool, struct error *err)
{
    const struct expert_set *set = store->set;
    const size_t bytes = expert_store_copy_bytes(set);
    const bool fits_twice = machine_available_memory() / 2 > bytes;
    store->copy = pages_allocate(bytes);
    if (!store->copy)
        return error_set(err, ERROR_MEMORY, "cannot allocate %s of RAM for the experts; use --mmap-experts",
                         size_text(bytes).text);
    struct loader *loader = loader_open(pool, NULL, "loading experts", bytes, err);
    if (!loader)
        return false;
    uint8_t *start = store->copy;
    for (int i = 0; i < set->layer_count; start += layer_copy_bytes(set, i++)) {
        for (int expert = 0; expert < set->per_layer; expert++)
            expert_load(loader, &set->layers[i], expert, start + expert * set->layers[i].shape.slot_bytes);
        if (!fits_twice) {
            loader_flush(loader);
            forget_layer(set, &set->layers[i]);
        }
    }
    return loader_close(loader, err);
}

static const uint8_t *first_page(const struct stored_tensor *tensor)
{
    return tensor->data - (uintptr_t)tensor->data % page_size();
}

static size_t pages_through(const uint8_t *start, const struct stored_tensor *tensor)
{
    return ROUND_UP((uintptr_t)tensor->data + tensor->extent - (uintptr_t)start, page_size());
}

static int compare_addresses(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)(*(struct stored_tensor *const *)left)->data;
    const uintptr_t b = (uintptr_t)(*(struct stored_tensor *const *)right)->data;
    return (a > b) - (a < b);
}

/* Lists the tensors that should be pinned in the order of their addresses, and returns their number. */
static int sort_tensors(struct expert_store *const *stores, int count, struct stored_tensor **sorted)
{
    int tensors = 0;
    for (int i = 0; i < count; i++)
        for (int j = 0; stores[i]->mode != STORE_PAGED && j < stores[i]->set->layer_count * EXPERT_PARTS; j++)
            sorted[tensors++] = &stores[i]->tensors[j / EXPERT_PARTS][j % EXPERT_PARTS];
    qsort(sorted, tensors, sizeof(struct stored_tensor *), compare_addresses);
    return tensors;
}

static bool begins_in(const struct stored_tensor *tensor, const struct pin_run *run)
{
    return (uintptr_t)tensor->data < (uintptr_t)run->start + run->bytes;
}

static struct expert_store *lock_holder(const struct stored_tensor *tensor, struct expert_store *first_store)
{
    return tensor->store->copy ? tensor->store : first_store;
}

/* A page can be pinned only once, so tensors that share one are pinned as a run. Returns the number of runs. */
static int form_runs(struct expert_store *first_store, struct stored_tensor *const *sorted, int count,
                     struct pin_run *runs)
{
    int formed = 0;
    for (int i = 0; i < count; i++) {
        if (!formed || !begins_in(sorted[i], &runs[formed - 1]))
            runs[formed++] = (struct pin_run){lock_holder(sorted[i], first_store)->gpu, first_page(sorted[i]),
                                              .in_file = !sorted[i]->store->copy};
        struct pin_run *run = &runs[formed - 1];
        run->bytes = MAX(run->bytes, pages_through(run->start, sorted[i]));
    }
    return formed;
}

static void note_pins(struct expert_store *first_store, struct stored_tensor *const *sorted, int count,
                      const struct pin_run *run)
{
    for (int i = 0; i < count; run++) {
        struct expert_store *holder = lock_holder(sorted[i], first_store);
        if (run->pinned)
            holder->pins[holder->pin_count++] = run->start;
        for (; i < count && begins_in(sorted[i], run); i++)
            sorted[i]->pinned = run->pinned ? gpu_reach(sorted[i]->store->gpu, sorted[i]->data) : NULL;
    }
}

bool expert_stores_pin(struct expert_store *const *stores, int count, struct callback callback, struct error *err)
{
    int most = 0;
    for (int i = 0; i < count; i++)
        most += stores[i]->set->layer_count * EXPERT_PARTS;
    if (!most)
        return callback.run(callback.context, err);
    struct stored_tensor **sorted = calloc(most, sizeof(struct stored_tensor *));
    struct pin_run *runs = calloc(most, sizeof *runs);
    bool ok = sorted && runs;
    for (int i = 0; ok && i < count; i++) {
        stores[i]->pins = calloc(most, sizeof *stores[i]->pins);
        ok = stores[i]->pins;
    }
    if (ok) {
        const int tensors = sort_tensors(stores, count, sorted);
        ok = pin_runs(runs, form_runs(stores[0], sorted, tensors, runs), callback, err);
        note_pins(stores[0], sorted, tensors, runs);
    } else {
        (void)error_no_memory(err, "the list of experts");
    }
    free(runs);
    free(sorted);
    return ok;
}

static bool load_store(struct expert_store *store, struct pool *pool, struct error *err)
{
    store->tensors = calloc(store->set->layer_count, sizeof *store->tensors);
    if (!store->tensors)
        return error_no_memory(err, "the list of experts");
    if (store->mode == STORE_COPIED && !copy_experts(store, pool, err))
        return false;
    locate_tensors(store);
    return true;
}

struct expert_store *expert_store_open(const struct expert_set *set, enum store_mode mode, struct pool *pool,
                                       struct gpu *gpu, struct error *err)
{
    struct expert_store *store = malloc(sizeof *store);
    if (!store) {
        (void)error_no_memory(err, "the list of experts");
        return NULL;
    }
    *store = (struct expert_store){.set = set, .mode = mode, .gpu = gpu};
    if (load_store(store, pool, err))
        return store;
    expert_store_close(store);
    return NULL;
}

void expert_store_close(struct expert_store *store)
{
    if (!store)
        return;
    for (int i = 0; i < store->pin_count; i++)
        gpu_unpin(store->gpu, store->pins[i]);
    if (store->copy)
        pages_free(store->copy, expert_store_copy_bytes(store->set));
    free(store->tensors);
    free(store->pins);
    free(store);
}

void expert_store_locate(const struct expert_store *store, int layer, int expert, const uint8_t *parts[EXPERT_PARTS])
{
    for (int part = 0; part < EXPERT_PARTS; part++) {
        parts[part] = store->tensors[layer][part].data + expert * store->tensors[layer][part].stride;
        if (store->mode == STORE_PAGED) {
            const struct file_range range = expert_part_range(&store->set->layers[layer], expert, part);
            file_prefetch(range.file, range.data, range.bytes);
        }
    }
}

bool expert_store_is_pinned(const struct expert_store *store, int layer)
{
    const struct stored_tensor *tensors = store->tensors[layer];
    return tensors[EXPERT_GATE].pinned && tensors[EXPERT_UP].pinned && tensors[EXPERT_DOWN].pinned;
}

void expert_store_locate_pinned(const struct expert_store *store, int layer, int expert,
                                const uint8_t *parts[EXPERT_PARTS])
{
    for (int part = 0; part < EXPERT_PARTS; part++)
        parts[part] = store->tensors[layer][part].pinned + expert * store->tensors[layer][part].stride;
}

void expert_store_send(const struct expert_store *store, enum gpu_queue queue, int layer, int expert, uint8_t *slot)
{
    const struct expert_layer *source = &store->set->layers[layer];
    const uint8_t *parts[EXPERT_PARTS];
    expert_store_locate(store, layer, expert, parts);
    if (store->copy) {
        gpu_send(store->gpu, queue, slot, parts[0], source->shape.slot_bytes);
        return;
    }
    for (int part = 0; part < EXPERT_PARTS; part++)
        gpu_send(store->gpu, queue, slot + source->shape.offsets[part], parts[part],
                 expert_part_range(source, expert, part).bytes);
}
