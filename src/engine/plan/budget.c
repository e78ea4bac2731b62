#include "engine/plan/budget.h"

#include "base/layout.h"
#include "engine/engine.h"

/* Left free for the desktop. */
#define MOST_SPARE_VRAM (512 * MIB)

/* The GPU's page tables take 8 bytes for each 4 KiB of page-locked RAM. */
#define PINNED_BYTES_PER_TABLE_BYTE 512

/* The graphs that a stage keeps take about as much as the context for this many layers. */
#define LAYERS_PER_CONTEXT 200

/* The KV cache leaves at least this part of the arena to experts and loans, unless --ctx asks for more. */
#define CACHE_DIVISOR 4

/* Beyond this part, what can move to RAM does. */
#define KV_SHARE_DIVISOR 8

/* Under --batch auto, VRAM that experts have no use for is taken for one context, but for at least this many tokens. */
#define LEAST_SHARED_TOKENS 131072

static size_t fixed_bytes(const struct stage_sizes *sizes)
{
    return sizes->weights + sizes->buffers;
}

size_t budget_loan_bytes(const struct budget *budget)
{
    return stage_loan_bytes(budget->assignment.model, &budget->stage);
}

/* The CPU's buffers lie in the same memory as everything else. */
size_t budget_device_room(const struct budget *budget)
{
    return budget->stage.on_gpu ? bytes_left(budget->vram_limit, budget->driver_bytes)
                                : bytes_left(budget->ram, budget->sizes.host_buffers);
}

static int context_pages(const struct budget *budget)
{
    return DIVIDE_UP(budget->stage.context, PAGE_TOKENS);
}

size_t budget_sequence_bytes(const struct budget *budget)
{
    return kv_whole_bytes(&budget->sizes.kv, context_pages(budget));
}

size_t budget_least_kv_bytes(const struct budget *budget)
{
    const struct kv_sizes *sizes = &budget->sizes.kv;
    const size_t whole = budget_sequence_bytes(budget);
    const size_t spilled =
        kv_spilled_bytes(sizes, context_pages(budget)) + kv_staging_bytes(sizes, context_pages(budget));
    return budget->stage.on_gpu && whole <= budget->stage.kv_ram ? MIN(spilled, whole) : whole;
}

/* For slots, loans and the KV cache together. */
static size_t whole_room(const struct budget *budget)
{
    return bytes_left(budget_device_room(budget), fixed_bytes(&budget->sizes)) / LAYOUT_ALIGNMENT * LAYOUT_ALIGNMENT;
}

size_t budget_arena_room(const struct budget *budget)
{
    return bytes_left(whole_room(budget),
                      kv_whole_bytes(&budget->sizes.kv, budget->stage.on_gpu ? 1 : context_pages(budget)));
}

/* Kernels may read a little past the last slot. */
size_t budget_slots_bytes(const struct budget *budget, int slots)
{
    return expert_slots_bytes(&budget->assignment.model->weights.experts, slots) + LAYOUT_ALIGNMENT;
}

void budget_set_shape(struct budget *budget, int context, int chunk)
{
    budget->stage.context = context;
    budget->stage.chunk = MAX(MIN(chunk, context), 1);
    budget->sizes = stage_sizes(budget->assignment.model, &budget->stage);
}

/* What the stages on one card ask of it. */
struct demand {
    int stages;
    size_t pinned;   /* by all stages, since every card maps it */
    size_t context;  /* the largest of their drivers' */
    size_t drivers;  /* all of those */
    size_t capped;   /* by those with a cap */
    size_t uncapped; /* the least that the others need */
    int portions;    /* in which the others divide the rest */
};

static size_t least_bytes(const struct budget *budget)
{
    return budget->assignment.vram.driver + fixed_bytes(&budget->sizes) + budget->sizes.kv.state +
           budget_loan_bytes(budget);
}

static int shares_of(const struct budget *budget)
{
    return 1 + 16 * budget->assignment.model->config.blocks;
}

static struct demand add_up_demand(const struct budget *budgets, int count, int device)
{
    struct demand demand = {0};
    for (const struct budget *budget = budgets; budget < budgets + count; budget++) {
        if (budget->stage.on_gpu)
            demand.pinned += expert_set_bytes(&budget->assignment.model->weights.experts);
        if (budget->assignment.device != device)
            continue;
        demand.stages++;
        demand.context = MAX(demand.context, budget->assignment.vram.driver);
        demand.drivers += budget->assignment.vram.driver;
        demand.capped += budget->assignment.cap;
        demand.uncapped += budget->assignment.cap ? 0 : least_bytes(budget);
        demand.portions += budget->assignment.cap ? 0 : shares_of(budget);
    }
    return demand;
}

static size_t part_of(size_t bytes, size_t part, size_t whole)
{
    return part == whole ? bytes : (size_t)((double)bytes * (double)part / (double)whole);
}

void budgets_limit_vram(struct budget *budgets, int count)
{
    for (struct budget *budget = budgets; budget < budgets + count; budget++) {
        const struct assignment *assignment = &budget->assignment;
        if (!budget->stage.on_gpu)
            continue;
        const struct demand demand = add_up_demand(budgets, count, assignment->device);
        const size_t card = demand.drivers + assignment->vram.free - MIN(assignment->vram.free / 16, MOST_SPARE_VRAM);
        const size_t needed = demand.capped + demand.uncapped,
                     own = assignment->cap ? assignment->cap : least_bytes(budget);
        budget->driver_bytes =
            assignment->vram.driver + demand.pinned / PINNED_BYTES_PER_TABLE_BYTE / MAX(demand.stages, 1) +
            demand.context / 16 + demand.context * assignment->model->config.blocks / LAYERS_PER_CONTEXT;
        if (needed > card)
            budget->vram_limit = part_of(card, own, needed);
        else
            budget->vram_limit =
                own + (assignment->cap ? 0 : part_of(card - needed, shares_of(budget), demand.portions));
    }
}

static int count_experts(const struct budget *budget)
{
    return expert_set_count(&budget->assignment.model->weights.experts);
}

static size_t least_loan_bytes(const struct budget *budget)
{
    return budget->stage.on_gpu ? stage_least_loan_bytes(budget->assignment.model, &budget->stage)
                                : budget_loan_bytes(budget);
}

/* What the KV cache should leave of the room, so that the model still runs well. */
static size_t useful_bytes(const struct budget *budget, int slots)
{
    const size_t all = budget_slots_bytes(budget, slots) + budget_loan_bytes(budget);
    return MAX(least_loan_bytes(budget), MIN(whole_room(budget) / CACHE_DIVISOR, all));
}

/* What the KV cache must leave to a stage that keeps no copy of its experts. Its loan has no ring, and takes no slot.
 */
static size_t resident_bytes(const struct budget *budget)
{
    struct budget resident = *budget;
    resident.stage.resident = true;
    return budget_slots_bytes(budget, count_experts(budget)) + budget_loan_bytes(&resident);
}

static bool sequence_fits_beside(const struct budget *budget, size_t bytes)
{
    const size_t least = budget_least_kv_bytes(budget);
    return least + bytes <= whole_room(budget) &&
           least <= (budget->stage.on_gpu ? budget->kv_cap : budget->stage.kv_ram);
}

static int shorter_context(int context)
{
    return context > ORDINARY_CONTEXT ? MAX(context / 2, ORDINARY_CONTEXT) : context / 2;
}

/* Resident experts are faster and spare the RAM, which is worth the part of a context that is beyond the ordinary. */
static bool choose_resident_context(struct budget *budget, int context, int chunk)
{
    for (; context >= ORDINARY_CONTEXT; context = shorter_context(context)) {
        budget_set_shape(budget, context, SMALLEST_CHUNK);
        budget_choose_chunk(budget, chunk);
        if (sequence_fits_beside(budget, resident_bytes(budget)))
            return true;
    }
    return false;
}

/* On the CPU it leaves the file's pages as much as it takes itself. */
static bool honours_context(const struct budget *budget)
{
    return sequence_fits_beside(budget, budget->stage.on_gpu
                                            ? useful_bytes(budget, count_experts(budget))
                                            : MAX(budget_loan_bytes(budget), budget_sequence_bytes(budget)));
}

void budget_choose_context(struct budget *budget, int context, int chunk)
{
    if (budget->stage.on_gpu && count_experts(budget) && choose_resident_context(budget, context, chunk))
        return;
    budget_set_shape(budget, context, SMALLEST_CHUNK);
    while (budget->stage.context >= 2 * SMALLEST_CONTEXT && !honours_context(budget))
        budget_set_shape(budget, shorter_context(budget->stage.context), SMALLEST_CHUNK);
}

static bool check_fit(const struct budget *budget, struct error *err)
{
    const struct stage_sizes *sizes = &budget->sizes;
    const size_t buffers = sizes->buffers + least_loan_bytes(budget);
    const size_t state = budget_least_kv_bytes(budget), needed = sizes->weights + state + buffers;
    if (budget->stage.on_gpu && state > budget->kv_cap)
        return error_set(
            err, ERROR_MEMORY,
            "a context of %d tokens needs %s of VRAM on %s, but --kv-vram allows %s; raise it, or lower --ctx",
            budget->stage.context, size_text(state).text, budget->assignment.name, size_text(budget->kv_cap).text);
    if (needed <= budget_device_room(budget))
        return true;
    if (!budget->stage.on_gpu)
        return error_set(
            err, ERROR_MEMORY,
            "too little RAM: %s is needed (%s for a context of %d tokens, %s of buffers for chunks of %d), "
            "but %s is available; lower --ctx, or close other programs",
            size_text(needed + sizes->host_buffers).text, size_text(state).text, budget->stage.context,
            size_text(buffers).text, budget->stage.chunk, size_text(budget->ram).text);
    const bool capped = budget->assignment.cap == budget->vram_limit;
    return error_set(err, ERROR_MEMORY,
                     "too little VRAM on %s: %s is needed (%s of dense weights, %s for a context of %d tokens, %s of "
                     "buffers, %s for the driver), but %s %s; %s, lower --ctx, or give layers to "
                     "another device with --devices",
                     budget->assignment.name, size_text(needed + budget->driver_bytes).text,
                     size_text(sizes->weights).text, size_text(state).text, budget->stage.context,
                     size_text(buffers).text, size_text(budget->driver_bytes).text,
                     capped ? "--vram allows" : "the card can give", size_text(budget->vram_limit).text,
                     capped ? "raise --vram" : "close other programs");
}

static bool choose_slots(struct budget *budget, const struct engine_options *options, struct error *err)
{
    struct stage_plan *stage = &budget->stage;
    const size_t room = whole_room(budget);
    const int affordable =
        expert_slots_within(&budget->assignment.model->weights.experts, bytes_left(room, LAYOUT_ALIGNMENT));
    stage->slots =
        options->expert_cache == OPTION_AUTO ? affordable : MIN(options->expert_cache, count_experts(budget));
    if (stage->slots > affordable)
        return error_set(err, ERROR_MEMORY,
                         "too little VRAM on %s: %d expert slots need %s, but %s is left, enough for %d; lower "
                         "--expert-cache or leave it at auto",
                         budget->assignment.name, stage->slots,
                         size_text(budget_slots_bytes(budget, stage->slots)).text, size_text(room).text, affordable);
    stage->resident = stage->slots == count_experts(budget) && sequence_fits_beside(budget, resident_bytes(budget));
    stage->cpu_share = options->cpu_share;
    budget->sizes = stage_sizes(budget->assignment.model, stage);
    return true;
}

/* An arena is allocated whole, so a small model should not take a large card for sequences that may never come. */
static size_t wanted_kv_bytes(const struct budget *budget, const struct engine_options *options)
{
    const struct kv_sizes *sizes = &budget->sizes.kv;
    const size_t all = budget->stage.sequences * budget_sequence_bytes(budget);
    const int likely_pages = MAX(context_pages(budget), LEAST_SHARED_TOKENS / PAGE_TOKENS);
    const size_t likely = budget->stage.sequences * kv_whole_bytes(sizes, 1) + kv_whole_bytes(sizes, likely_pages);
    const size_t wanted = options->batch == OPTION_AUTO && budget->kv_cap == SIZE_MAX ? MIN(all, likely) : all;
    return MIN(wanted, budget->kv_cap / LAYOUT_ALIGNMENT * LAYOUT_ALIGNMENT);
}

static void size_gpu_arena(struct budget *budget, const struct engine_options *options)
{
    struct stage_plan *stage = &budget->stage;
    const size_t room = whole_room(budget), wanted = wanted_kv_bytes(budget, options);
    const size_t slots = stage->slots ? budget_slots_bytes(budget, stage->slots) : 0;
    const size_t others = stage->resident ? resident_bytes(budget) : MAX(slots, budget_loan_bytes(budget));
    const size_t left = stage->resident ? others : useful_bytes(budget, stage->slots);
    stage->arena_bytes = MIN(others + wanted, room);
    stage->kv_vram = MIN(wanted, MAX(bytes_left(room, left), budget_least_kv_bytes(budget)));
    const size_t spare = bytes_left(stage->arena_bytes, slots), modest = stage->arena_bytes / KV_SHARE_DIVISOR;
    stage->kv_share = budget->kv_cap == SIZE_MAX ? MIN(MAX(spare, modest), stage->kv_vram) : stage->kv_vram;
}

bool budget_size_arena(struct budget *budget, const struct engine_options *options, struct error *err)
{
    const bool on_gpu = budget->stage.on_gpu;
    if (!check_fit(budget, err) || (on_gpu && count_experts(budget) && !choose_slots(budget, options, err)))
        return false;
    if (on_gpu)
        size_gpu_arena(budget, options);
    else
        budget->stage.arena_bytes = budget_loan_bytes(budget);
    return true;
}

size_t budget_host_bytes(const struct budget *budget)
{
    return budget->sizes.host_buffers +
           (budget->stage.on_gpu ? 0 : fixed_bytes(&budget->sizes) + budget->stage.arena_bytes);
}
