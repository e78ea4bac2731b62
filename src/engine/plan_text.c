/* The plan as a table for people. */
#include "engine/plan.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"

__attribute__((format(printf, 4, 5))) static void add_row(struct buffer *text, const char *name, size_t bytes,
                                                          const char *format, ...)
{
    char note[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    buffer_printf(text, "  %-16s %10s  %s\n", name, size_text(bytes).text, note);
}

static size_t all_experts_bytes(const struct model *model)
{
    return expert_slots_bytes(&model->weights.experts, expert_set_count(&model->weights.experts));
}

struct chunk_text plan_chunk_text(const struct plan *plan, const struct model *model)
{
    const struct stage_plan *stage = &plan->stage;
    const bool borrows = stage->slots && !stage->resident;
    const char *const reasons[] = {
        [CHUNK_AS_GIVEN] = "as --prefill says",
        [CHUNK_PREFERRED] = borrows ? "the largest there is" : "beyond which nothing is gained",
        [CHUNK_BY_CONTEXT] = "the whole context",
        [CHUNK_BY_DEVICE_MEMORY] = borrows ? "the most that the expert cache can fund" : "the most that fits",
        [CHUNK_BY_RAM] = "the most that RAM has room for",
    };
    struct chunk_text result;
    const int length = snprintf(result.text, sizeof result.text, "%d tokens, %s; its buffers %s %s", stage->chunk,
                                reasons[plan->chunk_limit], borrows ? "borrow up to" : "take",
                                size_text(stage_loan_bytes(model, stage)).text);
    if (stage_shared_rows(model, stage))
        snprintf(result.text + length, sizeof result.text - length, "; the CPU shares chunks of under %d",
                 stage->share_limit);
    return result;
}

static void describe_model(const struct plan *plan, const struct model *model, struct buffer *text)
{
    const struct model_config *config = &model->config;
    buffer_printf(text, "Model    %s\n         %s, %d layers of width %d", gguf_path(model->gguf),
                  config->architecture->name, config->layers, config->width);
    if (config->ffn.experts)
        buffer_printf(text, ", %d of %d experts a layer", config->ffn.used, config->ffn.experts);
    if (config->blocks > config->layers)
        buffer_printf(text, "\nDrafts   from the layer in %s",
                      gguf_path(model->sidecar ? model->sidecar : model->gguf));
    buffer_printf(text, "\nContext  %d of the model's %d tokens\nChunk    %s\n", plan->stage.context,
                  config->trained_context, plan_chunk_text(plan, model).text);
}

static void describe_state(const struct plan *plan, struct buffer *text)
{
    add_row(text, "recurrent state", plan->sizes.state, "for %d conversation(s)", plan->stage.sequences);
    add_row(text, "decode buffers", plan->sizes.buffers, "for up to %d tokens a step", WINDOW_ROWS);
}

const char *plan_kv_name(const struct plan *plan)
{
    static const char *const names[] = {[KV_F16] = "f16", [KV_Q8_0] = "q8_0", [KV_Q4_0] = "q4_0", [KV_F32] = "f32"};
    return names[plan->stage.kv];
}

/* What the pages and a chunk's buffers add to the slots; they take the rest from the cache. */
static void describe_arena(const struct plan *plan, const struct model *model, size_t cache, struct buffer *text)
{
    const size_t extra = plan->stage.arena_bytes - cache, pages = MIN(extra, plan->sizes.pages);
    const size_t loan = stage_loan_bytes(model, &plan->stage);
    if (pages < plan->sizes.pages)
        add_row(text, "keys and values", pages, "%s; they take up to %s from the cache as the context grows",
                plan_kv_name(plan), size_text(plan->sizes.pages - pages).text);
    else
        add_row(text, "keys and values", pages, "%s, for the whole context", plan_kv_name(plan));
    if (extra - pages < loan)
        add_row(text, "prompt buffers", extra - pages, "a whole chunk needs %s, and borrows it from the cache",
                size_text(loan).text);
    else
        add_row(text, "prompt buffers", extra - pages, "for one chunk");
}

static void describe_gpu(const struct plan *plan, const struct model *model, struct buffer *text)
{
    const struct stage_plan *stage = &plan->stage;
    const struct expert_set *experts = &model->weights.experts;
    const size_t cache = expert_slots_bytes(experts, stage->slots);
    buffer_printf(text, "\n%s\n", plan->resources.gpu);
    add_row(text, "driver", plan->driver_bytes, "context, kernels and graphs");
    add_row(text, "dense weights", plan->sizes.weights, "everything but routed experts and lookup tables");
    describe_state(plan, text);
    if (experts->layer_count)
        add_row(text, "expert cache", cache, "%d of %d experts (%.1f%%)", stage->slots, expert_set_count(experts),
                100.0 * stage->slots / expert_set_count(experts));
    describe_arena(plan, model, cache, text);
    add_row(text, "total",
            plan->driver_bytes + plan->sizes.weights + plan->sizes.state + plan->sizes.buffers + stage->arena_bytes,
            "of %s allowed; the card has %s", size_text(plan->vram_limit).text,
            size_text(plan->resources.vram.total).text);
}

static void describe_ram(const struct plan *plan, const struct model *model, const char *cpu, struct buffer *text)
{
    static const char *const stores[] = {
        [STORE_ARENA] = "in a page-locked arena",
        [STORE_MAPPED] = "in the mapped file",
        [STORE_PAGED] = "in the mapped file; RAM cannot hold it all, so the disk is read while running",
    };
    const struct stage_plan *stage = &plan->stage;
    size_t total = plan_host_bytes(plan) + plan->cache_ram;
    buffer_printf(text, "\n%s\n", cpu);
    if (!stage->on_gpu) {
        add_row(text, "dense weights", model_matrix_bytes(model) + plan->sizes.weights, "%s", stores[stage->store]);
        describe_state(plan, text);
        describe_arena(plan, model, 0, text);
        total += model_matrix_bytes(model);
    }
    if (model->config.ffn.experts && !stage->resident) {
        add_row(text, "experts", all_experts_bytes(model), "%s", stores[stage->store]);
        total += all_experts_bytes(model);
    }
    add_row(text, "transfer buffers", plan->sizes.host_buffers, "embeddings, logits and the CPU's share of prompts");
    add_row(text, "conversations", plan->cache_ram, "at most, for their cache");
    add_row(text, "total", total, "of %s available", size_text(plan->resources.ram).text);
}

void plan_describe(const struct plan *plan, const struct model *model, const char *cpu, struct buffer *text)
{
    describe_model(plan, model, text);
    if (plan->stage.on_gpu)
        describe_gpu(plan, model, text);
    describe_ram(plan, model, cpu, text);
    buffer_append_text(text, "\nLeft in the file\n");
    add_row(text, "embedding", model->weights.embedding->bytes, "1 row read for each token");
    if (model->weights.ngram_table)
        add_row(text, "n-gram table", model->weights.ngram_table->bytes, "%d rows read for each token",
                model->config.ngram.heads);
}
