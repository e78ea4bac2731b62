/* A stage's part of every sequence: the paged KV cache, which grows down from the arena's end, and the recurrent state
 * of the layers that have no attention. Its copies are queued on the device, and not waited for. */
#pragma once

#include "device/device.h"
#include "model/state.h"
#include "stage/pages.h"
#include "stage/stage.h"

struct kv_cache {
    struct device *device;
    enum kv_format format;
    int sequences, context;
    int lookahead; /* positions beyond a step that the draft layer may write */

    struct sequence_state state;
    uint8_t *arena_end;
    struct page_table table;
    int32_t *device_table;
};

/* For the operations. */
struct pages kv_cache_pages(const struct kv_cache *kv);

/* What the pages take of the arena. */
size_t kv_cache_extent(const struct kv_cache *kv);

/* Gives each segment's rows pages of their own, and clears the state of a sequence that starts afresh. */
void kv_cache_reserve(struct kv_cache *kv, const struct batch *batch);

void kv_cache_truncate(struct kv_cache *kv, int sequence, int count);
void kv_cache_save(const struct kv_cache *kv, const struct stage_saving *saving);

/* Restoring has two halves, between which the expert cache must give up the pages' room. The first returns the bytes
 * that the second will upload. */
size_t kv_cache_place(struct kv_cache *kv, const struct stage_restoration *saved);
void kv_cache_restore(const struct kv_cache *kv, const struct stage_restoration *saved);
