#include "engine/plan/division.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "engine/plan/pace.h"
#include "engine/plan/split.h"
#include "experts/host.h"
#include "experts/pacer.h"

/* Bytes a second, for a card whose driver does not say. */
#define LIKELY_GPU_BANDWIDTH 4e11

bool division_count_stages(const struct options *options, struct layer_span span, int *count, struct error *err)
{
    const struct stage_values *split = &options->layer_split;
    const int devices = options->devices.count;
    *count = split->count ? split->count + 1 : devices;
    for (int i = 0; i < split->count; i++)
        if (split->items[i] <= span.first || split->items[i] >= span.end)
            return error_set(
                err, ERROR_USAGE,
                "--layer-split %d lies outside the layers: they run from %d to %d, and each stage needs one",
                (int)split->items[i], span.first, span.end - 1);
    if (devices && devices != *count)
        return error_set(err, ERROR_USAGE,
                         "--layer-split makes %d stages, but --devices names %d; name one for each, repeating a device "
                         "if need be",
                         *count, devices);
    return true;
}

struct survey {
    const struct model *whole;
    struct layer_span span;
    const struct options *options;
    struct host host;
    int context;
    struct split_problem problem;
    size_t overhead; /* what a stage needs whatever its layers */
};

static bool survey_layer(struct survey *survey, int layer, struct error *err)
{
    const struct layer_span span = {layer, layer + 1,
                                    .has_head = survey->span.has_head && layer + 1 == survey->span.end};
    const struct site site = {.model = model_slice(survey->whole, span, err)};
    if (!site.model)
        return false;
    struct budget budget = plan_first_budget(&site, survey->options, survey->host.ram);
    budget_set_shape(&budget, survey->context, SMALLEST_CHUNK);
    const struct expert_set *experts = &site.model->weights.experts;
    survey->problem.layers[layer - survey->span.first] = (struct split_layer){
        .fixed = (double)(budget.sizes.weights + budget.sizes.state + budget.sizes.pages),
        .experts = (double)expert_slots_bytes(experts, expert_set_count(experts)),
        .dense = (double)model_matrix_bytes(site.model),
        .routed = routed_bytes_per_token(site.model),
        .picks = site.model->config.ffn.used,
    };
    survey->overhead = MAX(survey->overhead, budget.sizes.buffers + stage_loan_bytes(site.model, &budget.stage));
    model_close(site.model);
    return true;
}

/* Stages that share a card are priced as if they shared it equally. */
static void survey_devices(struct survey *survey, const struct site *sites, int count)
{
    struct budget budgets[MAX_STAGES];
    for (int i = 0; i < count; i++) {
        struct site site = sites[i];
        site.model = (struct model *)survey->whole;
        budgets[i] = plan_first_budget(&site, survey->options, survey->host.ram);
    }
    budgets_limit_vram(budgets, count);
    const double cpu_rate = LIKELY_READ_RATE * survey->host.threads;
    for (int i = 0; i < count; i++) {
        const double card_rate = sites[i].vram.bandwidth > 0 ? sites[i].vram.bandwidth : LIKELY_GPU_BANDWIDTH;
        const bool on_gpu = budgets[i].stage.on_gpu;
        survey->problem.devices[i] = (struct split_device){
            .room = on_gpu ? (double)bytes_left(budget_device_room(&budgets[i]), survey->overhead) : INFINITY,
            .bandwidth = on_gpu ? card_rate : cpu_rate,
            .miss_rate = cpu_rate + likely_link_rate(budgets[i].stage.link_rate),
        };
    }
}

/* An automatic context shrinks until the layers fit. If they never do, the plan of an even division says why. */
static bool choose_fastest(struct survey *survey, const struct site *sites, int count, int *ends, struct error *err)
{
    const int layers = survey->problem.layer_count = survey->span.end - survey->span.first;
    survey->problem.device_count = count;
    for (survey->context = plan_wanted_context(survey->whole, survey->options);; survey->context /= 2) {
        survey->overhead = 0;
        for (int layer = survey->span.first; layer < survey->span.end; layer++)
            if (!survey_layer(survey, layer, err))
                return false;
        survey_devices(survey, sites, count);
        if (split_choose(&survey->problem, ends))
            return true;
        if (survey->options->context != OPTION_AUTO || survey->context < 2 * SMALLEST_CONTEXT)
            break;
    }
    for (int i = 0; i < count; i++)
        ends[i] = DIVIDE_UP(layers * (i + 1), count);
    return true;
}

bool division_choose(const struct model *whole, struct layer_span span, const struct site *sites, int count,
                     const struct options *options, struct host host, int ends[MAX_STAGES], struct error *err)
{
    if (count == 1 || options->layer_split.count) {
        for (int i = 0; i < count; i++)
            ends[i] = i + 1 < count ? (int)options->layer_split.items[i] : span.end;
        return true;
    }
    struct survey *survey = malloc(sizeof *survey);
    if (!survey)
        return error_no_memory(err, "the plan");
    *survey = (struct survey){.whole = whole, .span = span, .options = options, .host = host};
    const bool chosen = choose_fastest(survey, sites, count, ends, err);
    for (int i = 0; chosen && i < count; i++)
        ends[i] += span.first;
    free(survey);
    return chosen;
}
