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
}

void rig_close(struct rig *rig)
{
    close_sites(rig);
    pool_close(rig->pool);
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
        const int device = options->devices.count ? (int)options->devices.items[i]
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
static bool deal_layers(struct rig *rig, const struct model *whole, const int *ends, struct error *err)
{
    const struct layer_span all = whole->config.span;
    struct layer_span spans[MAX_STAGES];
    int kept = 0;
    for (int i = 0, first = all.first; i < rig->count; first = ends[i++]) {
        if (ends[i] == first) {
            log_info("%s is left out: a stage on it would be slower", rig->sites[i].name);
            close_site(&rig->sites[i], &rig->devices[i]);
            continue;
        }
        spans[kept] = (struct layer_span){first, ends[i], first == all.first, ends[i] == all.end};
        rig->sites[kept] = rig->sites[i];
        rig->devices[kept++] = rig->devices[i];
    }
    rig->count = kept;
    for (int i = 0; i < kept; i++) {
        rig->sites[i].model = model_slice(whole, spans[i], err);
        if (!rig->sites[i].model)
            return false;
    }
    return true;
}

static bool plan_on(struct rig *rig, const struct model *whole, int cards, const struct options *options,
                    struct error *err)
{
    const struct layer_span span = whole->config.span;
    int stages, ends[MAX_STAGES];
    return division_count_stages(options, span, &stages, err) && open_sites(rig, stages, cards, options, err) &&
           division_choose(whole, span, rig->sites, rig->count, options, look_at_machine(rig), ends, err) &&
           deal_layers(rig, whole, ends, err) &&
           plan_make(&rig->plan, rig->sites, rig->count, options, look_at_machine(rig), err);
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
