#include "engine/internals.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/machine.h"
#include "device/cpu/cpu.h"

static bool open_cpu(struct engine *engine, const struct options *options, struct error *err)
{
    enum cpu_tier tier;
    if (!cpu_tier_parse(options->cpu_tier, &tier, err))
        return false;
    engine->devices.pool =
        pool_open(options->threads == OPTION_AUTO ? machine_default_threads() : options->threads, err);
    if (engine->devices.pool)
        engine->devices.cpu = cpu_open(engine->devices.pool, tier, err);
    return engine->devices.cpu;
}

static void close_gpu(struct engine *engine)
{
    if (engine->devices.gpu)
        gpu_device(engine->devices.gpu)->ops->close(gpu_device(engine->devices.gpu));
    engine->devices.gpu = NULL;
}

static bool plan_for_gpu(struct engine *engine, const struct options *options, int ordinal, struct error *err)
{
    struct gpu *gpu = engine->devices.gpu = gpu_open(ordinal, err);
    return gpu &&
           plan_make(&engine->plan, engine->model, options,
                     (struct resources){machine_available_memory(), gpu_device(gpu)->name, gpu_memory(gpu)}, err);
}

/* With no word about devices or VRAM, a GPU that cannot run the model gives way to the CPU. */
static bool make_plan(struct engine *engine, const struct options *options, struct error *err)
{
    if (options->device >= 0)
        return plan_for_gpu(engine, options, options->device, err);
    struct error why;
    if (options->device == OPTION_AUTO && gpu_count(&why) > 0) {
        if (plan_for_gpu(engine, options, 0, err))
            return true;
        if (err->code == ERROR_USAGE || options->vram || options->expert_cache != OPTION_AUTO)
            return false;
        log_warning("running on the CPU alone: %s", err->message);
        close_gpu(engine);
    } else if (options->device == OPTION_AUTO) {
        log_info("running on the CPU alone: %s", why.message);
    }
    return plan_make(&engine->plan, engine->model, options, (struct resources){.ram = machine_available_memory()}, err);
}

/* An engine that has everything but its stage. */
static struct engine *prepare(const struct options *options, struct error *err)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        (void)error_no_memory(err, "the engine");
        return NULL;
    }
    engine->model = model_open(options->model, options->spec == 1 ? "off" : options->mtp, err);
    if (engine->model && open_cpu(engine, options, err) && make_plan(engine, options, err))
        return engine;
    engine_close(engine);
    return NULL;
}

bool engine_describe_plan(const struct options *options, struct buffer *text, struct error *err)
{
    struct engine *engine = prepare(options, err);
    if (!engine)
        return false;
    plan_describe(&engine->plan, engine->model, engine->devices.cpu->name, text);
    engine_close(engine);
    return !text->failed || error_no_memory(err, "the plan");
}

static void announce(const struct engine *engine)
{
    const struct stage_plan *plan = &engine->plan.stage;
    const struct expert_set *experts = &engine->model->weights.experts;
    log_info("%s on %s; context of %d tokens", engine->model->config.architecture->name, engine->info.device,
             plan->context);
    log_info("prompt chunk: %s", plan_chunk_text(&engine->plan, engine->model).text);
    if (engine->info.has_draft_layer)
        log_info("drafts come from the layer in %s",
                 gguf_path(engine->model->sidecar ? engine->model->sidecar : engine->model->gguf));
    if (plan->resident)
        log_info("all %d experts are in VRAM", plan->slots);
    else if (engine->info.has_expert_cache)
        log_info("%d of %d experts are cached in VRAM (%s); misses go to the link and the %s", plan->slots,
                 expert_set_count(experts), size_text(expert_slots_bytes(experts, plan->slots)).text,
                 engine->devices.cpu->name);
    if (plan->store == STORE_PAGED && !plan->resident)
        log_warning("the model does not fit the %s of RAM that is available, so the disk is read while it runs; a "
                    "smaller quantisation would be faster",
                    size_text(engine->plan.resources.ram).text);
}

static bool load(struct engine *engine, struct error *err)
{
    const struct model_config *config = &engine->model->config;
    const struct stage_plan *plan = &engine->plan.stage;
    engine->info = (struct engine_info){
        .gguf = engine->model->gguf,
        .device = plan->on_gpu ? engine->plan.resources.gpu : engine->devices.cpu->name,
        .vocabulary = config->vocabulary,
        .context = plan->context,
        .chunk = plan->chunk,
        .width = config->width,
        .sublayers = 2 * config->layers,
        .has_expert_cache = plan->on_gpu && config->ffn.experts,
        .sequences = plan->sequences,
        .window = plan->window,
        .has_draft_layer = config->blocks > config->layers,
        .page_bytes = engine->plan.sizes.page,
        .state_bytes = engine->plan.sizes.recurrent,
        .state_layout = engine->state_layout,
        .cache_ram = engine->plan.cache_ram,
    };
    snprintf(engine->state_layout, sizeof engine->state_layout, "%s, %s, %d layers, pages of %d",
             plan->on_gpu ? "cuda" : "cpu", plan_kv_name(&engine->plan), config->blocks, PAGE_TOKENS);
    announce(engine);
    for (int i = 0; i < plan->sequences; i++) {
        engine->tokens[i] =
            (struct token_list){.ids = calloc(plan->context, sizeof(int32_t)), .capacity = plan->context};
        if (!engine->tokens[i].ids)
            return error_no_memory(err, "the context");
    }
    engine->greedy = sampler_create(&(struct sampling){.top_p = 1, .repeat_penalty = 1}, config->vocabulary, err);
    if (!engine->greedy)
        return false;
    engine->tokenizer = tokenizer_open(engine->model->gguf, &engine->tokenizer_error);
    engine->stage = stage_open(engine->model, plan, engine->devices, err);
    return engine->stage;
}

struct engine *engine_open(const struct options *options, struct error *err)
{
    struct engine *engine = prepare(options, err);
    if (!engine || load(engine, err))
        return engine;
    engine_close(engine);
    return NULL;
}

void engine_close(struct engine *engine)
{
    if (!engine)
        return;
    stage_close(engine->stage);
    close_gpu(engine);
    if (engine->devices.cpu)
        engine->devices.cpu->ops->close(engine->devices.cpu);
    if (engine->devices.pool)
        pool_close(engine->devices.pool);
    if (engine->tokenizer)
        tokenizer_close(engine->tokenizer);
    sampler_destroy(engine->greedy);
    for (int i = 0; i < WINDOW_ROWS; i++)
        token_list_free(&engine->tokens[i]);
    model_close(engine->model);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine)
{
    return &engine->info;
}

const struct tokenizer *engine_tokenizer(const struct engine *engine, struct error *err)
{
    if (!engine->tokenizer)
        *err = engine->tokenizer_error;
    return engine->tokenizer;
}

void engine_set_cpu_share(struct engine *engine, double share)
{
    stage_set_cpu_share(engine->stage, share);
}

struct expert_counts engine_expert_counts(const struct engine *engine)
{
    return stage_expert_counts(engine->stage);
}
