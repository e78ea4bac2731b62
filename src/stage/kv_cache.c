#include "stage/kv_cache.h"

#include "base/numbers.h"

static uint8_t *page_address(const struct kv_cache *kv, int number)
{
    return kv->arena_end - (number + 1) * kv->state.page_bytes;
}

static uint8_t *recurrent_state(const struct kv_cache *kv, int sequence)
{
    return kv->state.recurrent + sequence * kv->state.recurrent_bytes;
}

struct pages kv_cache_pages(const struct kv_cache *kv)
{
    return (struct pages){page_address(kv, 0), kv->state.page_bytes, kv->device_table, kv->table.width, kv->format};
}

size_t kv_cache_extent(const struct kv_cache *kv)
{
    return kv->table.extent * kv->state.page_bytes;
}

static void reserve_segment(struct kv_cache *kv, const struct segment *segment)
{
    struct device *device = kv->device;
    const int end = MIN(segment->position + segment->rows + kv->lookahead, kv->context);
    const int first = segment->position / PAGE_TOKENS;
    page_table_grow(&kv->table, segment->sequence, DIVIDE_UP(end, PAGE_TOKENS));
    const int shared = page_table_unshare(&kv->table, segment->sequence, first);
    if (shared >= 0)
        device->ops->copy(device, page_address(kv, page_table_row(&kv->table, segment->sequence)[first]),
                          page_address(kv, shared), kv->state.page_bytes);
    if (segment->position == 0 && kv->state.recurrent_bytes)
        device->ops->zero(device, recurrent_state(kv, segment->sequence), kv->state.recurrent_bytes);
}

void kv_cache_reserve(struct kv_cache *kv, const struct batch *batch)
{
    for (int i = 0; i < batch->count; i++)
        reserve_segment(kv, &batch->segments[i]);
    if (kv->table.changed)
        kv->device->ops->upload(kv->device, kv->device_table, kv->table.numbers,
                                sizeof(int32_t) * kv->sequences * kv->table.width);
    kv->table.changed = false;
}

void kv_cache_truncate(struct kv_cache *kv, int sequence, int count)
{
    page_table_cut(&kv->table, sequence, DIVIDE_UP(count, PAGE_TOKENS));
}

void kv_cache_save(const struct kv_cache *kv, const struct stage_saving *saving)
{
    struct device *device = kv->device;
    if (saving->state && kv->state.recurrent_bytes)
        device->ops->download(device, saving->state, recurrent_state(kv, saving->sequence), kv->state.recurrent_bytes);
    const int32_t *numbers = page_table_row(&kv->table, saving->sequence) + saving->first_page;
    for (int i = 0; i < saving->page_count && kv->state.page_bytes; i++)
        device->ops->download(device, (uint8_t *)saving->pages[i] + saving->page_offset, page_address(kv, numbers[i]),
                              kv->state.page_bytes);
}

size_t kv_cache_place(struct kv_cache *kv, const struct stage_restoration *saved)
{
    const int pages = DIVIDE_UP(saved->count, PAGE_TOKENS);
    page_table_share(&kv->table, saved->sequence, saved->source, saved->shared_pages);
    page_table_grow(&kv->table, saved->sequence, pages);
    return (pages - saved->shared_pages) * kv->state.page_bytes + kv->state.recurrent_bytes;
}

void kv_cache_restore(const struct kv_cache *kv, const struct stage_restoration *saved)
{
    struct device *device = kv->device;
    const int32_t *numbers = page_table_row(&kv->table, saved->sequence);
    for (int i = saved->shared_pages; i < DIVIDE_UP(saved->count, PAGE_TOKENS) && kv->state.page_bytes; i++)
        device->ops->upload(device, page_address(kv, numbers[i]), (const uint8_t *)saved->pages[i] + saved->page_offset,
                            kv->state.page_bytes);
    if (saved->count && kv->state.recurrent_bytes)
        device->ops->upload(device, recurrent_state(kv, saved->sequence), saved->state, kv->state.recurrent_bytes);
}
