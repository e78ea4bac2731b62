#include "engine/internals.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

/* An engine that has everything but its stages. */
static struct engine *prepare(const struct options *options, struct error *err)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        (void)error_no_memory(err, "the engine");
        return NULL;
    }
    engine->model = model_open(options->model, options->spec == 1 ? "off" : options->mtp, err);
    if (engine->model && rig_open(&engine->rig, engine->model, options, err)) {
        plan_warn(&engine->rig.plan, options);
        return engine;
    }
    engine_close(engine);
    return NULL;
}

bool engine_describe_plan(const struct options *options, struct buffer *text, struct error *err)
{
    struct engine *engine = prepare(options, err);
    if (!engine)
        return false;
    plan_describe(&engine->rig.plan, engine->model, text);
    engine_close(engine);
    return !text->failed || error_no_memory(err, "the plan");
}

__attribute__((format(printf, 3, 4))) static void append(char *text, size_t capacity, const char *format, ...)
{
    const size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, capacity - length, format, arguments);
    va_end(arguments);
}

/* The two kinds of device lay their state out differently. Where the layers are divided among one kind is all the same.
 */
static void name_layout(struct engine *engine)
{
    const struct plan *plan = &engine->rig.plan;
    for (int i = 0; i < plan->count; i++) {
        const struct budget *budget = &plan->stages[i];
        const char *kind = budget->stage.on_gpu ? "cuda" : "cpu";
        if (i == 0)
            append(engine->state_layout, sizeof engine->state_layout, "%s, ", kind);
        else if (budget->stage.on_gpu != budget[-1].stage.on_gpu)
            append(engine->state_layout, sizeof engine->state_layout, "%s from %d, ", kind,
                   budget->site.model->config.span.first);
        append(engine->device, sizeof engine->device, "%s%s", i ? " + " : "", budget->site.name);
    }
    append(engine->state_layout, sizeof engine->state_layout, "%s, %d layers, pages of %d", plan_kv_name(plan),
           engine->model->config.blocks, PAGE_TOKENS);
}

static bool open_chain(struct engine *engine, struct error *err)
{
    const struct model_config *config = &engine->model->config;
    const struct rig *rig = &engine->rig;
    struct chain *chain = &engine->chain;
    chain->setup.chunk = rig->plan.chunk;
    chain->setup.row_values = (size_t)config->streams * config->width;
    engine->status = (struct engine_status){.layers = config->layers, .experts = config->ffn.experts};
    for (int i = 0; i < rig->count; i++) {
        const struct site *site = &rig->sites[i];
        const struct stage_plan *plan = &rig->plan.stages[i].stage;
        engine->head = engine->stages[i] = stage_open(site->model, plan, rig->devices[i], err);
        if (!engine->head)
            return false;
        chain_add(chain, stage_verbs(engine->head), plan->chunk);
        if (!chain->setup.pinner)
            chain->setup.pinner = rig->devices[i].gpu;
        engine->status.stages[engine->status.count++] = (struct stage_status){
            site->name, site->model->config.span.first, .end_layer = site->model->config.span.end};
    }
    return chain_start(chain, err) && stages_pin_experts(engine->stages, rig->count, err);
}

static bool load(struct engine *engine, struct error *err)
{
    const struct model_config *config = &engine->model->config;
    const struct stage_plan *plan = &engine->rig.plan.stages[0].stage;
    plan_announce(&engine->rig.plan, engine->model);
    if (!open_chain(engine, err))
        return false;
    name_layout(engine);
    engine->info = (struct engine_info){
        .gguf = engine->model->gguf,
        .device = engine->device,
        .vocabulary = config->vocabulary,
        .context = plan->context,
        .chunk = engine->rig.plan.chunk,
        .stages = engine->chain.setup.count,
        .width = config->width,
        .sublayers = 2 * config->layers,
        .has_expert_cache = engine->chain.setup.pinner && config->ffn.experts,
        .sequences = plan->sequences,
        .window = plan->window,
        .has_draft_layer = config->blocks > config->layers,
        .page_bytes = engine->chain.page_bytes,
        .state_bytes = engine->chain.state_bytes,
        .state_layout = engine->state_layout,
        .cache_ram = engine->rig.plan.cache_ram,
    };
    for (int i = 0; i < plan->sequences; i++) {
        engine->tokens[i] =
            (struct token_list){.ids = calloc(plan->context, sizeof(int32_t)), .capacity = plan->context};
        if (!engine->tokens[i].ids)
            return error_no_memory(err, "the context");
    }
    engine->tokenizer = tokenizer_open(engine->model->gguf, &engine->tokenizer_error);
    return true;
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
    chain_close(&engine->chain);
    rig_close(&engine->rig);
    if (engine->tokenizer)
        tokenizer_close(engine->tokenizer);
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
    struct error shown_by_its_empty_sequence;
    engine_settle(engine, &shown_by_its_empty_sequence);
    chain_set_cpu_share(&engine->chain, share);
}

struct expert_counts engine_expert_counts(struct engine *engine)
{
    return chain_count_experts(&engine->chain);
}
