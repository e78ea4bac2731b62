#include "engine/internals.h"

static bool check_stage(const struct engine *engine, int index, struct error *err)
{
    struct stage *stage = engine->chain.setup.stages[index].stage;
    return !stage->ops->check || stage->ops->check(stage, err);
}

bool engine_check_stages(const struct engine *engine, struct error *err)
{
    for (int i = 0; i < engine->chain.setup.count; i++)
        if (!check_stage(engine, i, err))
            return false;
    return true;
}

static void read_reports(struct engine *engine, uint8_t *cells)
{
    struct engine_status *status = &engine->status;
    for (int i = 0; i < status->count && pipeline_is_settled(engine->chain.pipeline); i++) {
        struct stage *stage = engine->chain.setup.stages[i].stage;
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
