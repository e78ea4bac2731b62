#include "engine/profile.h"

#include "base/machine.h"
#include "base/numbers.h"
#include "device/rates.h"
#include "engine/internals.h"

/* The stage behind the loopback bridge belongs to another thread. */
static bool is_covered(const struct device_map *map, int index)
{
    return index == 0 || index != map->remote.bridged;
}

static bool measure_gpu(const struct engine *engine, int index, struct profiled_stage *stage, struct error *err)
{
    if (!stage_probe_vram_rate(engine->local_stages[index], &stage->memory_rate, err) ||
        !probe_link_rate(engine->map.devices[index].gpu, &stage->link_rate, err))
        return false;
    const double limit = engine->map.plan.stages[index].stage.link_rate;
    if (limit > 0)
        stage->link_rate = MIN(stage->link_rate, limit);
    return true;
}

int engine_start_profile(struct engine *engine, struct profiled_stage stages[MAX_STAGES], struct error *err)
{
    const struct device_map *map = &engine->map;
    double ram_rate = 0;
    if (!engine_settle(engine, err) ||
        !probe_ram_rate(pool_threads(map->pool), machine_available_memory(), &ram_rate, err))
        return 0;
    int count = 0;
    for (int i = 0; i < map->count; i++) {
        if (!is_covered(map, i))
            continue;
        struct profiled_stage *stage = &stages[count++];
        *stage = (struct profiled_stage){.number = map->assignments[i].number,
                                         .device = map->assignments[i].name,
                                         .span = map->assignments[i].model->config.span,
                                         .on_gpu = map->devices[i].gpu != NULL,
                                         .memory_rate = ram_rate,
                                         .ram_rate = ram_rate};
        if ((stage->on_gpu && !measure_gpu(engine, i, stage, err)) ||
            !stage_start_profile(engine->local_stages[i], err))
            return 0;
    }
    return count;
}

bool engine_collect_profile(struct engine *engine, struct stage_profile *sums, struct error *err)
{
    if (!engine_settle(engine, err))
        return false;
    for (int i = 0; i < engine->map.count; i++)
        if (is_covered(&engine->map, i) && !stage_collect_profile(engine->local_stages[i], sums++, err))
            return false;
    return true;
}
