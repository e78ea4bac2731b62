#include "engine/plan.h"

#include <strings.h>

#include "base/layout.h"
#include "engine/engine.h"

#define SMALLEST_CONTEXT 512

/* Where no experts cross the link, more rows than the preferred numbers are no faster. */
#define PREFERRED_RESIDENT_CHUNK 4096
#define PREFERRED_CPU_CHUNK 512
#define CHUNK_STEP 256
#define SMALLEST_CHUNK 32

/* An automatic chunk's host buffers get at most this part of the RAM. */
#define HOST_BUFFER_DIVISOR 8

/* Left free for the desktop and for the rest of the system. */
#define MOST_SPARE_VRAM (512 * MIB)
#define SPARE_RAM (2 * GIB)

#define PREFERRED_CACHE_RAM (8 * GIB)

static size_t less(size_t bytes, size_t taken)
{
    return bytes - MIN(bytes, taken);
}

static size_t fixed_bytes(const struct stage_sizes *sizes)
{
    return sizes->weights + sizes->state + sizes->buffers;
}

/* The CPU's buffers lie in the same memory as everything else. */
static size_t device_room(const struct plan *plan)
{
    return plan->stage.on_gpu ? less(plan->vram_limit, plan->driver_bytes)
                              : less(plan->resources.ram, plan->sizes.host_buffers);
}

/* Once every sequence is full. */
static size_t arena_room(const struct plan *plan)
{
    return less(device_room(plan), fixed_bytes(&plan->sizes) + plan->sizes.pages) / LAYOUT_ALIGNMENT * LAYOUT_ALIGNMENT;
}

/* Kernels may read a little past the last slot. */
static size_t slots_bytes(const struct model *model, int slots)
{
    return expert_slots_bytes(&model->weights.experts, slots) + LAYOUT_ALIGNMENT;
}

static void set_shape(struct plan *plan, const struct model *model, int context, int chunk)
{
    plan->stage.context = context;
    plan->stage.chunk = MAX(MIN(chunk, context), 1);
    plan->sizes = stage_sizes(model, &plan->stage);
}

static void limit_vram(struct plan *plan, size_t cap)
{
    const struct gpu_memory *vram = &plan->resources.vram;
    plan->driver_bytes = vram->driver + vram->driver / 8;
    plan->vram_limit = vram->driver + vram->free - MIN(vram->free / 16, MOST_SPARE_VRAM);
    if (cap)
        plan->vram_limit = MIN(plan->vram_limit, cap);
}

/* An automatic context leaves the experts, or the file's pages, as much as it takes itself. */
static void choose_context(struct plan *plan, const struct model *model, const struct options *options)
{
    const int chunk = options->prefill == OPTION_AUTO ? SMALLEST_CHUNK : options->prefill;
    if (options->context != OPTION_AUTO) {
        set_shape(plan, model, options->context, chunk);
        return;
    }
    const bool shares_memory = model->config.ffn.experts || !plan->stage.on_gpu;
    set_shape(plan, model, MIN(model->config.trained_context, PREFERRED_CONTEXT), chunk);
    while (plan->stage.context >= 2 * SMALLEST_CONTEXT &&
           arena_room(plan) < MAX(stage_loan_bytes(model, &plan->stage), shares_memory ? plan->sizes.pages : 0))
        set_shape(plan, model, plan->stage.context / 2, chunk);
}

/* A chunk pays for the absent experts whatever its length, so with a cache it is as long as the cache can fund. It does
 * not depend on --expert-cache or the CPU share, which must not change the output. */
static void choose_chunk(struct plan *plan, const struct model *model)
{
    const struct expert_set *experts = &model->weights.experts;
    const bool cached = arena_room(plan) < slots_bytes(model, expert_set_count(experts));
    const int preferred = !plan->stage.on_gpu ? PREFERRED_CPU_CHUNK : cached ? LARGEST_CHUNK : PREFERRED_RESIDENT_CHUNK;
    set_shape(plan, model, plan->stage.context, preferred);
    plan->chunk_limit = plan->stage.chunk < preferred ? CHUNK_BY_CONTEXT : CHUNK_PREFERRED;
    for (int chunk; (chunk = plan->stage.chunk) > SMALLEST_CHUNK;) {
        if (stage_loan_bytes(model, &plan->stage) > arena_room(plan))
            plan->chunk_limit = CHUNK_BY_DEVICE_MEMORY;
        else if (plan->sizes.host_buffers > plan->resources.ram / HOST_BUFFER_DIVISOR)
            plan->chunk_limit = CHUNK_BY_RAM;
        else
            return;
        const int smaller = chunk > CHUNK_STEP ? (chunk - 1) / CHUNK_STEP * CHUNK_STEP : chunk / 2;
        set_shape(plan, model, plan->stage.context, MAX(smaller, SMALLEST_CHUNK));
    }
}

static bool check_fit(const struct plan *plan, const struct model *model, const struct options *options,
                      struct error *err)
{
    const size_t buffers = plan->sizes.buffers + stage_loan_bytes(model, &plan->stage) + LAYOUT_ALIGNMENT;
    const size_t state = plan->sizes.state + plan->sizes.pages, needed = plan->sizes.weights + state + buffers;
    if (needed <= device_room(plan))
        return true;
    if (!plan->stage.on_gpu)
        return error_set(
            err, ERROR_MEMORY,
            "too little RAM: %s is needed (%s for a context of %d tokens, %s of buffers for chunks of %d), "
            "but %s is available; lower --ctx or --prefill, or close other programs",
            size_text(needed + plan->sizes.host_buffers).text, size_text(state).text, plan->stage.context,
            size_text(buffers).text, plan->stage.chunk, size_text(plan->resources.ram).text);
    const bool capped = options->vram == plan->vram_limit;
    return error_set(err, ERROR_MEMORY,
                     "too little VRAM on %s: %s is needed (%s of dense weights, %s for a context of %d tokens, %s of "
                     "buffers for chunks of %d, %s for the driver), but %s %s; %s, lower --ctx or --prefill, or use "
                     "--devices cpu",
                     plan->resources.gpu, size_text(needed + plan->driver_bytes).text,
                     size_text(plan->sizes.weights).text, size_text(state).text, plan->stage.context,
                     size_text(buffers).text, plan->stage.chunk, size_text(plan->driver_bytes).text,
                     capped ? "--vram allows" : "the card can give", size_text(plan->vram_limit).text,
                     capped ? "raise --vram" : "close other programs");
}

static bool size_arena(struct plan *plan, const struct model *model, const struct options *options, struct error *err)
{
    struct stage_plan *stage = &plan->stage;
    const struct expert_set *experts = &model->weights.experts;
    const int all = expert_set_count(experts);
    const size_t pages = plan->sizes.pages, room = arena_room(plan) + pages;
    stage->arena_bytes = stage_loan_bytes(model, &plan->stage) + pages;
    if (!stage->on_gpu || !all)
        return true;

    const int affordable = expert_slots_within(experts, less(room, LAYOUT_ALIGNMENT));
    stage->slots = options->expert_cache == OPTION_AUTO ? affordable : MIN(options->expert_cache, all);
    if (stage->slots > affordable)
        return error_set(err, ERROR_MEMORY,
                         "too little VRAM on %s: %d expert slots need %s, but %s is left, enough for %d; lower "
                         "--expert-cache or leave it at auto",
                         plan->resources.gpu, stage->slots, size_text(slots_bytes(model, stage->slots)).text,
                         size_text(room).text, affordable);
    stage->resident = true; /* to price a loan that has no ring */
    const size_t resident_bytes = slots_bytes(model, all) + stage_loan_bytes(model, &plan->stage) + pages;
    stage->resident = stage->slots == all && resident_bytes <= room;
    stage->arena_bytes =
        stage->resident ? resident_bytes : MAX(stage->arena_bytes, MIN(slots_bytes(model, stage->slots) + pages, room));
    return true;
}

size_t plan_host_bytes(const struct plan *plan)
{
    return plan->sizes.host_buffers + (plan->stage.on_gpu ? 0 : fixed_bytes(&plan->sizes) + plan->stage.arena_bytes);
}

/* The model comes first, and the conversation cache gets a part of what it leaves. */
static bool divide_ram(struct plan *plan, const struct model *model, const struct options *options, struct error *err)
{
    const size_t ram = plan->resources.ram, given = options->cache_ram == SIZE_MAX ? 0 : options->cache_ram;
    if (given > ram || plan_host_bytes(plan) > ram - given)
        return error_set(err, ERROR_MEMORY,
                         "too little RAM: buffers need %s and --cache-ram %s, but %s is available; lower --prefill or "
                         "--cache-ram, or close other programs",
                         size_text(plan_host_bytes(plan)).text, size_text(given).text, size_text(ram).text);
    const size_t room = less(ram, plan_host_bytes(plan) + given + MIN(SPARE_RAM, ram / 8));
    const size_t needed = (plan->stage.resident ? 0 : expert_store_arena_bytes(&model->weights.experts)) +
                          (plan->stage.on_gpu ? 0 : model_matrix_bytes(model));
    if (needed > room)
        plan->stage.store = STORE_PAGED;
    else
        plan->stage.store = plan->stage.on_gpu && !options->mmap_experts ? STORE_ARENA : STORE_MAPPED;

    /* A model that is read from disk anyway loses little to a cache, and gains the most from one. */
    const size_t spare = needed > room ? room / HOST_BUFFER_DIVISOR : (room - needed) / 2;
    plan->cache_ram = options->cache_ram == SIZE_MAX ? MIN(spare, PREFERRED_CACHE_RAM) : given;
    return true;
}

static enum kv_format choose_kv_format(const struct options *options)
{
    if (options->exact)
        return KV_F32;
    return strcasecmp(options->kv, "q8_0") == 0 ? KV_Q8_0 : strcasecmp(options->kv, "q4_0") == 0 ? KV_Q4_0 : KV_F16;
}

static bool check_options(const struct model *model, const struct options *options, struct error *err)
{
    if (options->context > model->config.trained_context)
        return error_set(err, ERROR_USAGE, "--ctx %d is more than the model's context of %d tokens; lower it",
                         options->context, model->config.trained_context);
    if (options->prefill > LARGEST_CHUNK)
        return error_set(err, ERROR_USAGE, "--prefill %d is more than the largest chunk, %d tokens; lower it",
                         options->prefill, LARGEST_CHUNK);
    return true;
}

bool plan_make(struct plan *plan, const struct model *model, const struct options *options, struct resources resources,
               struct error *err)
{
    *plan = (struct plan){
        .stage = {.on_gpu = resources.gpu,
                  .exact = options->exact,
                  .kv = choose_kv_format(options),
                  .sequences = options->batch,
                  .window = options->spec == OPTION_AUTO ? WINDOW_ROWS : options->spec,
                  .cpu_share = SHARE_OFF,
                  .share_limit = MAX(options->cpu_share_max, STAGING_LIMIT),
                  .link_rate = options->link_limit * 1e9},
        .resources = resources,
    };
    if (!check_options(model, options, err))
        return false;
    if (resources.gpu)
        limit_vram(plan, options->vram);
    choose_context(plan, model, options);
    if (options->prefill == OPTION_AUTO)
        choose_chunk(plan, model);
    if (!check_fit(plan, model, options, err) || !size_arena(plan, model, options, err))
        return false;
    plan->stage.cpu_share = options->cpu_share;
    plan->sizes = stage_sizes(model, &plan->stage);
    return divide_ram(plan, model, options, err);
}
