#include "stage/parts.h"

static uint8_t *page_address(const struct local_stage *stage, int number)
{
    return stage->arena + stage->plan.arena_bytes - (number + 1) * stage->state.page_bytes;
}

static uint8_t *recurrent_state(const struct local_stage *stage, int sequence)
{
    return stage->state.recurrent + sequence * stage->state.recurrent_bytes;
}

size_t stage_unpaged_bytes(const struct local_stage *stage)
{
    return stage->plan.arena_bytes - stage->pages.extent * stage->state.page_bytes;
}

void stage_reserve_pages(struct local_stage *stage, const struct stage_part *part)
{
    const int guesses = config_has_draft_layer(&stage->model->config) ? MAX_DECODE_ROWS : 0;
    const int end = MIN(part->position + part->rows + guesses, stage->plan.context);
    const int first = part->position / PAGE_TOKENS;
    page_table_grow(&stage->pages, part->sequence, DIVIDE_UP(end, PAGE_TOKENS));
    const int shared = page_table_unshare(&stage->pages, part->sequence, first);
    if (shared >= 0)
        stage->device->ops->copy(stage->device,
                                 page_address(stage, page_table_row(&stage->pages, part->sequence)[first]),
                                 page_address(stage, shared), stage->state.page_bytes);
    if (part->position == 0 && stage->state.recurrent_bytes)
        stage->device->ops->zero(stage->device, recurrent_state(stage, part->sequence), stage->state.recurrent_bytes);
}

void stage_upload_page_table(struct local_stage *stage)
{
    if (stage->pages.changed)
        stage->device->ops->upload(stage->device, stage->decode.page_numbers, stage->pages.numbers,
                                   sizeof(int32_t) * stage->plan.sequences * stage->pages.width);
    stage->pages.changed = false;
}

/* The last step's buffers may be about to become pages, or its pages someone else's. */
static bool close_step(struct local_stage *stage, struct error *err)
{
    const bool caught_up = stage_catch_up(stage, err) && stage_await(stage, err);
    stage->rows = 0;
    return caught_up;
}

void stage_truncate(struct stage *base, int sequence, int count)
{
    struct local_stage *stage = stage_of(base);
    struct error reported_by_the_next_step;
    close_step(stage, &reported_by_the_next_step);
    page_table_cut(&stage->pages, sequence, DIVIDE_UP(count, PAGE_TOKENS));
}

bool stage_save(struct stage *base, const struct stage_saving *saving, struct error *err)
{
    struct local_stage *stage = stage_of(base);
    struct device *device = stage->device;
    if (!stage_catch_up(stage, err))
        return false;
    if (saving->state && stage->state.recurrent_bytes)
        device->ops->download(device, saving->state, recurrent_state(stage, saving->sequence),
                              stage->state.recurrent_bytes);
    const int32_t *numbers = page_table_row(&stage->pages, saving->sequence) + saving->first_page;
    for (int i = 0; i < saving->page_count && stage->state.page_bytes; i++)
        device->ops->download(device, (uint8_t *)saving->pages[i] + saving->page_offset,
                              page_address(stage, numbers[i]), stage->state.page_bytes);
    return device->ops->wait(device, err);
}

bool stage_restore(struct stage *base, const struct stage_restoration *saved, struct error *err)
{
    struct local_stage *stage = stage_of(base);
    struct device *device = stage->device;
    if (!close_step(stage, err))
        return false;
    const int pages = DIVIDE_UP(saved->count, PAGE_TOKENS);
    page_table_share(&stage->pages, saved->sequence, saved->source, saved->shared_pages);
    page_table_grow(&stage->pages, saved->sequence, pages);
    if (stage->offload)
        offload_lend(stage->offload, MIN(stage_unpaged_bytes(stage), stage->offload->kept));
    const int32_t *numbers = page_table_row(&stage->pages, saved->sequence);
    pacer_wait(&stage->pacer, (pages - saved->shared_pages) * stage->state.page_bytes + stage->state.recurrent_bytes);
    for (int i = saved->shared_pages; i < pages && stage->state.page_bytes; i++)
        device->ops->upload(device, page_address(stage, numbers[i]),
                            (const uint8_t *)saved->pages[i] + saved->page_offset, stage->state.page_bytes);
    if (saved->count && stage->state.recurrent_bytes)
        device->ops->upload(device, recurrent_state(stage, saved->sequence), saved->state,
                            stage->state.recurrent_bytes);
    return device->ops->wait(device, err);
}
