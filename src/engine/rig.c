#include "engine/rig.h"

#include "base/machine.h"
#include "base/numbers.h"
#include "device/cpu/cpu.h"
#include "engine/plan/division.h"

static void close_site(struct site *site, struct stage_devices *devices)
{
    model_close(site->model);
    if (devices->gpu)
        gpu_device(devices->gpu)->ops->close(gpu_device(devices->gpu));
    if (devices->cpu)
        devices->cpu->ops->close(devices->cpu);
}

static void close_sites(struct rig *rig)
{
    for (; rig->count; rig->count--)
        close_site(&rig->sites[rig->count - 1], &rig->devices[rig->count - 1]);
    for (; rig->elsewhere.count; rig->elsewhere.count--)
        model_close(rig->elsewhere.sites[rig->elsewhere.count - 1].model);
}

void rig_close(struct rig *rig)
{
    close_sites(rig);
    pool_close(rig->pool);
}

struct rig rig_view(const struct rig *rig, int site)
{
    struct rig view = {rig->pool, {rig->sites[site]}, {rig->devices[site]}, 1, .plan = rig->plan};
    view.plan.stages[0] = rig->plan.stages[site];
    view.plan.count = 1;
    view.plan.cache_ram = rig->plan.bridged_cache_ram;
    return view;
}

/* Each stage has a CPU device of its own, since two may use the pool in turns. */
static bool open_site(struct rig *rig, int index, int device, const struct options *options, struct error *err)
{
    const struct stage_values *caps = &options->vram, *ceilings = &options->prefill_max;
    struct site site = {
        .device = device,
        .cap = caps->count ? (size_t)caps->items[MIN(index, caps->count - 1)] : 0,
        .ceiling = index < ceilings->count ? (int)ceilings->items[index] : 0,
    };
    enum cpu_tier tier;
    if (!cpu_tier_parse(options->cpu_tier, &tier, err))
        return false;
    struct stage_devices devices = {.pool = rig->pool, .cpu = cpu_open(rig->pool, tier, err)};
    if (devices.cpu && device != DEVICE_CPU)
        devices.gpu = gpu_open(device, err);
    if (!devices.cpu || (device != DEVICE_CPU && !devices.gpu)) {
        close_site(&site, &devices);
        return false;
    }
    log_phase("opening a device");
    site.name = devices.gpu ? gpu_device(devices.gpu)->name : devices.cpu->name;
    rig->sites[rig->count] = site;
    rig->devices[rig->count++] = devices;
    return true;
}

static bool check_list(const char *name, const struct stage_values *values, int stages, struct error *err)
{
    return values->count <= stages ||
           error_set(err, ERROR_USAGE, "%s has %d entries, but there %s %d stage%s; shorten it, or see --layer-split",
                     name, values->count, stages == 1 ? "is" : "are", stages, stages == 1 ? "" : "s");
}

/* `cards` is how many GPUs to take in order where the options name no devices. `stages` is 0 for one on each. */
static bool open_sites(struct rig *rig, int stages, int cards, const struct options *options, struct error *err)
{
    const int count = stages ? stages : MAX(MIN(cards, MAX_STAGES), 1);
    if (!check_list("--vram", &options->vram, count, err) ||
        !check_list("STRATA_PREFILL_MAX (--prefill-max)", &options->prefill_max, count, err))
        return false;
    for (int i = 0; i < count; i++) {
        const int device = options->devices.count ? (int)options->devices.items[MIN(i, options->devices.count - 1)]
                           : cards                ? MIN(i, cards - 1)
                                                  : DEVICE_CPU;
        if (open_site(rig, i, device, options, err))
            continue;
        if (stages || (i + 1 == count && !rig->count))
            return false;
        log_warning("going on without CUDA%d: %s", device, err->message);
    }
    return true;
}

static struct host look_at_machine(struct rig *rig)
{
    for (int i = 0; i < rig->count; i++)
        if (rig->devices[i].gpu)
            rig->sites[i].vram = gpu_memory(rig->devices[i].gpu);
    return (struct host){machine_available_memory(), pool_threads(rig->pool), rig->devices[0].cpu->name};
}

/* Closes the sites that get no layers. */
static void deal_layers(struct rig *rig, struct layer_span all, const int *ends, struct chain_spans *chain)
{
    int kept = 0;
    for (int i = 0, first = all.first; i < rig->count; first = ends[i++]) {
        if (ends[i] == first) {
            log_info("%s is left out: a stage on it would be slower", rig->sites[i].name);
            close_site(&rig->sites[i], &rig->devices[i]);
            continue;
        }
        chain->spans[kept] = (struct layer_span){first, ends[i], all.has_embedding && first == all.first,
                                                 all.has_head && ends[i] == all.end};
        rig->sites[kept] = rig->sites[i];
        rig->devices[kept++] = rig->devices[i];
    }
    chain->count = rig->count = kept;
}

/* The head stays with the driver, so a stage behind the bridge leaves it to a further one on the same device. */
static bool place_bridge(struct rig *rig, struct chain_spans *chain, const struct options *options, struct error *err)
{
    const int bridged = options->loopback + 1;
    if (bridged >= rig->count || rig->count == MAX_STAGES)
        return error_set(
            err, ERROR_USAGE,
            "STRATA_BRIDGE_LOOPBACK=%d needs a split of %d to %d stages, and this has %d; see --layer-split",
            options->loopback, bridged + 1, MAX_STAGES - 1, rig->count);
    rig->elsewhere.bridged = bridged;
    struct layer_span *span = &chain->spans[bridged];
    if (!span->has_head)
        return true;
    span->has_head = false;
    chain->spans[chain->count++] = (struct layer_span){span->end, span->end, .has_head = true};
    return open_site(rig, bridged, rig->sites[bridged].device, options, err);
}

static bool divide_own_layers(struct rig *rig, const struct model *whole, int cards, const struct options *options,
                              struct chain_spans *chain, struct error *err)
{
    struct layer_span span;
    int stages, ends[MAX_STAGES];
    if (!division_own_span(options, whole->config.span, &span, err) ||
        !division_count_stages(options, span, &stages, err) || !open_sites(rig, stages, cards, options, err) ||
        !division_choose(whole, span, rig->sites, rig->count, options, look_at_machine(rig), ends, err))
        return false;
    deal_layers(rig, span, ends, chain);
    return options->loopback == OPTION_AUTO || place_bridge(rig, chain, options, err);
}

/* One device may stand for all of a driver's stages. */
static bool divide_with_remotes(struct rig *rig, const struct model *whole, int cards, const struct options *options,
                                struct chain_spans *chain, struct error *err)
{
    if (!division_around_remotes(options, whole->config.span, chain, err))
        return false;
    const int stages = chain->count - options->remote_layers.count, devices = options->devices.count;
    if (devices > 1 && devices != stages)
        return error_set(err, ERROR_USAGE,
                         "the driver keeps %d stages, but --devices names %d; name one for each, or one for all",
                         stages, devices);
    return open_sites(rig, stages, cards, options, err);
}

static bool slice_model(struct rig *rig, const struct model *whole, const struct chain_spans *chain, struct error *err)
{
    for (int i = 0, local = 0; i < chain->count; i++) {
        struct site *site = chain->is_remote[i] ? &rig->elsewhere.sites[rig->elsewhere.count++] : &rig->sites[local++];
        site->number = i;
        site->model = model_slice(whole, chain->spans[i], err);
        if (!site->model)
            return false;
    }
    return true;
}

static bool plan_on(struct rig *rig, const struct model *whole, int cards, const struct options *options,
                    struct error *err)
{
    struct chain_spans chain = {0};
    const bool divided = options->remote_layers.count ? divide_with_remotes(rig, whole, cards, options, &chain, err)
                                                      : divide_own_layers(rig, whole, cards, options, &chain, err);
    return divided && slice_model(rig, whole, &chain, err) &&
           plan_make(&rig->plan, rig->sites, rig->count, &rig->elsewhere, options, look_at_machine(rig), err);
}

/* With no word about devices or VRAM, GPUs that cannot run the model give way to the CPU. */
bool rig_open(struct rig *rig, const struct model *whole, const struct options *options, struct error *err)
{
    rig->pool = pool_open(options->threads == OPTION_AUTO ? machine_default_threads() : options->threads, err);
    if (!rig->pool)
        return false;
    struct error why;
    const int cards = options->devices.count ? 0 : gpu_count(&why);
    if (cards) {
        log_phase("starting the NVIDIA driver");
        if (plan_on(rig, whole, cards, options, err))
            return true;
        if (err->code == ERROR_USAGE || options->vram.count || options->layer_split.count ||
            options->expert_cache != OPTION_AUTO)
            return false;
        log_warning("running on the CPU alone: %s", err->message);
        close_sites(rig);
    } else if (!options->devices.count) {
        log_info("running on the CPU alone: %s", why.message);
    }
    return plan_on(rig, whole, 0, options, err);
}
