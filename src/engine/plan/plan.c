#include "engine/plan/plan.h"

#include "base/numbers.h"
#include "base/text.h"
#include "engine/engine.h"
#include "engine/pipeline.h"
#include "engine/plan/pace.h"

/* Left free for the rest of the system. */
#define SPARE_RAM (2 * GIB)

#define PREFERRED_CACHE_RAM (8 * GIB)

/* The prompt for which a pipeline's chunk is chosen. */
#define LONG_PROMPT 32768

const char *kv_format_name(enum kv_format format)
{
    static const char *const names[] = {[KV_F16] = "f16", [KV_Q8_0] = "q8_0", [KV_Q4_0] = "q4_0", [KV_F32] = "f32"};
    return names[format];
}

const char *plan_kv_name(const struct plan *plan)
{
    return kv_format_name(plan->stages[0].stage.kv);
}

enum kv_format plan_kv_format(const struct engine_options *options)
{
    if (options->exact)
        return KV_F32;
    if (text_equal_caseless(options->kv, kv_format_name(KV_Q8_0)))
        return KV_Q8_0;
    return text_equal_caseless(options->kv, kv_format_name(KV_Q4_0)) ? KV_Q4_0 : KV_F16;
}

static bool check_options(const struct model *model, const struct engine_options *options, struct error *err)
{
    if (options->context > model->config.trained_context)
        return error_set(err, ERROR_USAGE, "--ctx %d is more than the model's context of %d tokens; lower it",
                         options->context, model->config.trained_context);
    if (options->prefill > LARGEST_CHUNK)
        return error_set(err, ERROR_USAGE, "--prefill %d is more than the largest chunk, %d tokens; lower it",
                         options->prefill, LARGEST_CHUNK);
    return true;
}

struct budget plan_first_budget(const struct assignment *assignment, const struct engine_options *options, size_t ram)
{
    struct budget budget = {
        .assignment = *assignment,
        .stage = {.on_gpu = assignment->device != DEVICE_CPU,
                  .exact = options->exact,
                  .kv = plan_kv_format(options),
                  .sequences = options->batch,
                  .spec_rows = options->spec == OPTION_AUTO ? 1 + MAX_DRAFT_TOKENS : options->spec,
                  .cpu_share = SHARE_OFF,
                  .share_limit = MAX(options->cpu_share_max, STAGING_LIMIT),
                  .link_rate = options->link_limit * 1e9},
        .ram = ram,
    };
    budget_set_shape(&budget, MIN(plan_wanted_context(assignment->model, options), SMALLEST_CONTEXT), SMALLEST_CHUNK);
    return budget;
}

int plan_wanted_context(const struct model *model, const struct engine_options *options)
{
    return options->context == OPTION_AUTO ? MIN(model->config.trained_context, PREFERRED_CONTEXT) : options->context;
}

static void choose_context(struct plan *plan, const struct engine_options *options)
{
    plan->context = plan_wanted_context(plan->stages[0].assignment.model, options);
    for (int i = 0; options->context == OPTION_AUTO && i < plan->count; i++) {
        budget_choose_context(&plan->stages[i], plan->context);
        plan->context = plan->stages[i].stage.context;
    }
    for (int i = 0; i < plan->count; i++)
        budget_set_shape(&plan->stages[i], plan->context, SMALLEST_CHUNK);
}

/* Two chunks of the residual for each. */
static size_t hops_bytes(const struct plan *plan, int hops)
{
    const struct model_config *config = &plan->stages[0].assignment.model->config;
    return pipeline_host_bytes(1 + hops, plan->chunk, (size_t)config_residual_width(config));
}

/* The ends of links at which this process is the stage. */
static int count_served(const struct plan *plan)
{
    return !plan->stages[0].assignment.model->config.span.has_embedding + (plan->remote->bridged > 0);
}

static size_t hand_off_bytes(const struct plan *plan)
{
    return hops_bytes(plan, plan->count - 1 + plan->remote->count + count_served(plan));
}

/* A remote stage is taken to have a device like the first one here, all to itself. */
static struct budget guess_remote_budget(const struct plan *plan, const struct assignment *remote,
                                         const struct engine_options *options)
{
    struct assignment assignment = plan->stages[0].assignment;
    assignment.model = remote->model;
    assignment.ceiling = 0;
    struct budget budget = plan_first_budget(&assignment, options, plan->host.ram);
    budgets_limit_vram(&budget, 1);
    budget_set_shape(&budget, plan->context, SMALLEST_CHUNK);
    budget_choose_chunk(&budget, options->prefill);
    return budget;
}

/* In the order of the pipeline. Leaves the plan with the largest chunk that any stage can take. */
static void survey_paces(struct plan *plan, const struct engine_options *options, struct pace *paces)
{
    const struct remote_layout *layout = plan->remote;
    for (int i = 0, local = 0, remote = 0; local < plan->count; i++) {
        const bool is_remote = remote < layout->count && layout->assignments[remote].number == i;
        const struct budget budget =
            is_remote ? guess_remote_budget(plan, &layout->assignments[remote++], options) : plan->stages[local++];
        paces[i] = pace_of_budget(&budget);
        if (is_remote)
            paces[i].device = DEVICE_CPU - remote;
        if (budget.stage.chunk > plan->chunk) {
            plan->chunk = budget.stage.chunk;
            plan->chunk_limit = budget.chunk_limit;
        }
    }
}

/* The largest chunk streams the experts least often, and a smaller one lets the stages overlap sooner. */
static void choose_chain_chunk(struct plan *plan, const struct pace *paces, int count, int tokens)
{
    while (plan->chunk > CHUNK_UNIT && hand_off_bytes(plan) > plan->host.ram / HOST_BUFFER_DIVISOR) {
        plan->chunk = (plan->chunk - 1) / CHUNK_UNIT * CHUNK_UNIT;
        plan->chunk_limit = CHUNK_BY_RAM;
    }
    const int fastest = count > 1 ? pace_choose_chunk(paces, count, plan->chunk, tokens) : plan->chunk;
    if (fastest < plan->chunk) {
        plan->chunk = fastest;
        plan->chunk_limit = CHUNK_BY_PACE;
    }
}

static void choose_chunks(struct plan *plan, const struct engine_options *options)
{
    struct pace paces[MAX_STAGES];
    for (int i = 0; i < plan->count; i++)
        budget_choose_chunk(&plan->stages[i], options->prefill);
    survey_paces(plan, options, paces);
    const int tokens = MIN(plan->context, LONG_PROMPT), count = plan->count + plan->remote->count;
    if (plan->remote->coordinator_chunk) {
        plan->chunk = plan->remote->coordinator_chunk;
        plan->chunk_limit = CHUNK_BY_COORDINATOR;
    } else if (options->prefill == OPTION_AUTO) {
        choose_chain_chunk(plan, paces, count, tokens);
    } else {
        plan->chunk = MIN(options->prefill, plan->context);
        plan->chunk_limit = plan->chunk < options->prefill ? CHUNK_BY_CONTEXT : CHUNK_AS_GIVEN;
    }
    int smallest = plan->chunk;
    for (struct budget *budget = plan->stages; budget < plan->stages + plan->count; budget++) {
        budget_set_shape(budget, plan->context, MIN(budget->stage.chunk, plan->chunk));
        smallest = MIN(smallest, budget->stage.chunk);
    }
    plan->gain_of_pieces =
        pace_prompt_seconds(paces, count, smallest, tokens) / pace_prompt_seconds(paces, count, plan->chunk, tokens);
    plan->hand_off_bytes = hand_off_bytes(plan);
    plan->network_bytes = hops_bytes(plan, plan->remote->count + count_served(plan));
}

/* The CPU has no use for a copy of the experts. Returns the RAM that the weights then take. */
static size_t store_weights(struct plan *plan, enum store_mode mode)
{
    size_t bytes = 0;
    for (struct budget *budget = plan->stages; budget < plan->stages + plan->count; budget++) {
        const struct model *model = budget->assignment.model;
        budget->stage.store = mode == STORE_COPIED && !budget->stage.on_gpu ? STORE_MAPPED : mode;
        bytes += (budget->stage.resident ? 0 : expert_store_copy_bytes(&model->weights.experts)) +
                 (budget->stage.on_gpu ? 0 : model_matrix_bytes(model)) - budget_weights_in_ram(budget);
    }
    return bytes;
}

/* The model comes first, and the prefix cache gets a part of what it leaves. */
static bool divide_ram(struct plan *plan, const struct engine_options *options, struct error *err)
{
    size_t buffers = plan->hand_off_bytes + plan->network_bytes;
    for (int i = 0; i < plan->count; i++)
        buffers += budget_host_bytes(&plan->stages[i]);
    const size_t ram = plan->host.ram, given = options->cache_ram == SIZE_MAX ? 0 : options->cache_ram;
    if (given > ram || buffers > ram - given)
        return error_set(err, ERROR_MEMORY,
                         "too little RAM: buffers need %s and --cache-ram %s, but %s is available; lower --prefill or "
                         "--cache-ram, or close other programs",
                         size_text(buffers).text, size_text(given).text, size_text(ram).text);
    const size_t room = bytes_left(ram, buffers + given + MIN(SPARE_RAM, ram / 8));
    size_t needed = store_weights(plan, options->mmap_experts ? STORE_MAPPED : STORE_COPIED);
    if (needed > room)
        needed = store_weights(plan, STORE_MAPPED);
    if (needed > room)
        store_weights(plan, STORE_PAGED);

    /* A model that is read from disk anyway loses little to a cache, and gains the most from one. */
    const size_t spare = needed > room ? room / HOST_BUFFER_DIVISOR : (room - needed) / 2;
    plan->cache_ram = options->cache_ram == SIZE_MAX ? MIN(spare, PREFERRED_CACHE_RAM) : given;
    plan->bridged_cache_ram = plan->remote->bridged ? plan->cache_ram / 2 : 0;
    plan->cache_ram -= plan->bridged_cache_ram;
    return true;
}

bool plan_make(struct plan *plan, const struct assignment *assignments, int count, const struct remote_layout *remote,
               const struct engine_options *options, struct host host, struct error *err)
{
    *plan = (struct plan){.count = count, .host = host, .remote = remote};
    if (!check_options(assignments[0].model, options, err))
        return false;
    for (int i = 0; i < count; i++)
        plan->stages[i] = plan_first_budget(&assignments[i], options, host.ram);
    budgets_limit_vram(plan->stages, count);
    choose_context(plan, options);
    choose_chunks(plan, options);
    for (int i = 0; i < count; i++) {
        if (!budget_size_arena(&plan->stages[i], options, err)) {
            if (count > 1)
                error_prefix(err, assignment_name(&assignments[i]).text);
            return false;
        }
    }
    return divide_ram(plan, options, err);
}
