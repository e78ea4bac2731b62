#include "engine/engine.h"

#include <stdlib.h>

#include "base/machine.h"
#include "base/numbers.h"
#include "device/cpu/cpu.h"
#include "engine/plan.h"

struct engine {
    struct model *model;
    struct stage_devices devices;
    struct plan plan;
    struct stage *stage;
    struct engine_info info;

    struct tokenizer *tokenizer;
    struct error tokenizer_error;

    struct token_list tokens; /* with room for the whole context */
    sublayer_fn *watcher;
    void *watcher_context;
};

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
    engine->model = model_open(options->model, err);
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
    };
    announce(engine);
    engine->tokens = (struct token_list){.ids = calloc(plan->context, sizeof(int32_t)), .capacity = plan->context};
    if (!engine->tokens.ids)
        return error_no_memory(err, "the context");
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
    token_list_free(&engine->tokens);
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

const struct token_list *engine_tokens(const struct engine *engine)
{
    return &engine->tokens;
}

size_t engine_truncate(struct engine *engine, size_t count)
{
    if (count < engine->tokens.count)
        engine->tokens.count = stage_can_rewind(engine->stage) ? count : 0;
    return engine->tokens.count;
}

static bool check_step(const struct engine *engine, const int32_t *tokens, int count, struct error *err)
{
    const struct engine_info *info = &engine->info;
    if (count < 1 || count > info->chunk)
        return error_set(err, ERROR_USAGE, "a step takes 1 to %d tokens, not %d", info->chunk, count);
    if (engine->tokens.count + count > (size_t)info->context)
        return error_set(err, ERROR_USAGE, "%zu tokens do not fit the context of %d; raise --ctx",
                         engine->tokens.count + count, info->context);
    for (int i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= info->vocabulary)
            return error_set(err, ERROR_USAGE, "token id %d is outside the model's vocabulary; ids run from 0 to %d",
                             tokens[i], info->vocabulary - 1);
    return true;
}

bool engine_step(struct engine *engine, const int32_t *tokens, int count, size_t upcoming, struct error *err)
{
    if (!check_step(engine, tokens, count, err) || (engine->watcher && !stage_watch(engine->stage, err)))
        return false;
    const int position = (int)engine->tokens.count, room = engine->info.context - position - count;
    const struct stage_input input = {engine->tokens.ids, position, count,
                                      (int)MIN(upcoming, (size_t)MIN(room, engine->info.chunk))};
    memmove(engine->tokens.ids + position, tokens, (count + input.upcoming) * sizeof *tokens);
    if (!stage_run(engine->stage, input, err)) {
        engine->tokens.count = 0;
        return false;
    }
    engine->tokens.count += count;
    for (int sublayer = 0; engine->watcher && sublayer < engine->info.sublayers; sublayer++)
        engine->watcher(engine->watcher_context, sublayer, stage_sublayer(engine->stage, sublayer), count);
    return true;
}

const float *engine_logits(struct engine *engine, int row, struct error *err)
{
    return stage_logits(engine->stage, row, err);
}

void engine_watch_sublayers(struct engine *engine, sublayer_fn *watcher, void *context)
{
    engine->watcher = watcher;
    engine->watcher_context = context;
}

void engine_set_cpu_share(struct engine *engine, double share)
{
    stage_set_cpu_share(engine->stage, share);
}

struct expert_counts engine_expert_counts(const struct engine *engine)
{
    return stage_expert_counts(engine->stage);
}
