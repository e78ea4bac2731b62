#include "base/log.h"
#include "base/numbers.h"
#include "engine/internals.h"

/* A quarter of what the plan leaves free. */
#define LEAST_FREE_DIVISOR 64
#define LEAST_FREE_BYTES (128 * MIB)

static bool check_stage(const struct engine *engine, int index, struct error *err)
{
    struct stage *stage = engine_stage(engine, index);
    return stage->ops->check(stage, err);
}

bool engine_check_stages(const struct engine *engine, struct error *err)
{
    for (int i = 0; i < engine->pipeline.count; i++)
        if (!check_stage(engine, i, err))
            return false;
    return true;
}

static void read_reports(struct engine *engine, uint8_t *cells)
{
    struct engine_status *status = &engine->status;
    for (int i = 0; i < status->count && pipeline_is_settled(&engine->pipeline); i++) {
        struct stage *stage = engine_stage(engine, i);
        uint8_t *heat = cells ? cells + (size_t)status->stages[i].first_layer * status->experts : NULL;
        stage->ops->report(stage, &status->stages[i].report, heat);
    }
}

void engine_status(struct engine *engine, struct engine_status *status)
{
    read_reports(engine, NULL);
    *status = engine->status;
    for (int i = 0; i < status->count; i++)
        status->stages[i].away = !check_stage(engine, i, &status->stages[i].reason);
}

void engine_expert_map(struct engine *engine, uint8_t *cells)
{
    read_reports(engine, cells);
}

/* Under WSL the driver then moves memory to RAM without an error, and elsewhere it refuses the next graph. */
void engine_watch_vram(struct engine *engine)
{
    for (int i = 0; i < engine->map.count && !engine->warned_of_vram; i++) {
        const struct assignment *assignment = &engine->map.assignments[i];
        struct gpu *gpu = engine->map.devices[i].gpu;
        const struct gpu_memory now = gpu ? gpu_memory(gpu) : (struct gpu_memory){0};
        engine->warned_of_vram =
            now.total && now.free < MIN(assignment->vram.free / LEAST_FREE_DIVISOR, LEAST_FREE_BYTES);
        if (engine->warned_of_vram)
            log_warning(
                "%s has only %s free, so it may slow down or fail; close other programs that use it, or lower --vram",
                assignment->name, size_text(now.free).text);
    }
}

/* While stages lag, their work is not counted yet. */
struct expert_counts engine_expert_counts(struct engine *engine)
{
    if (!pipeline_is_settled(&engine->pipeline))
        return engine->counts;
    engine->counts = (struct expert_counts){0};
    for (int i = 0; i < engine->pipeline.count; i++) {
        const struct expert_counts part = engine_stage(engine, i)->ops->count_experts(engine_stage(engine, i));
        expert_counts_add(&engine->counts, &part);
    }
    return engine->counts;
}
