#include "engine/chain.h"

#include "base/numbers.h"

static struct stage *stage_at(const struct chain *chain, int index)
{
    return chain->setup.stages[index].stage;
}

void chain_add(struct chain *chain, struct stage *stage, int piece)
{
    piece = MAX(piece, LEAST_STEP_ROWS);
    chain->setup.stages[chain->setup.count++] =
        (struct pipeline_stage){stage, piece, chain->state_bytes, chain->page_bytes};
    chain->state_bytes += stage->state_bytes;
    chain->page_bytes += stage->page_bytes;
}

bool chain_start(struct chain *chain, struct error *err)
{
    chain->pipeline = pipeline_open(&chain->setup, err);
    return chain->pipeline;
}

void chain_close(struct chain *chain)
{
    pipeline_close(chain->pipeline);
    for (int i = chain->setup.count; i-- > 0;)
        stage_at(chain, i)->ops->close(stage_at(chain, i));
}

struct rounding chain_rounding(const struct chain *chain)
{
    struct rounding any = {0};
    for (int i = 0; i < chain->setup.count; i++) {
        any.decode_differs |= stage_at(chain, i)->rounding.decode_differs;
        any.has_tiles |= stage_at(chain, i)->rounding.has_tiles;
    }
    return any;
}

bool chain_commit(struct chain *chain, const int *kept, struct error *err)
{
    for (int i = 0; i < chain->setup.count; i++)
        if (!stage_at(chain, i)->ops->commit(stage_at(chain, i), kept, err))
            return false;
    return true;
}

void chain_truncate(struct chain *chain, int sequence, int count)
{
    for (int i = 0; i < chain->setup.count; i++)
        stage_at(chain, i)->ops->truncate(stage_at(chain, i), sequence, count);
}

bool chain_save(struct chain *chain, const struct stage_saving *saving, struct error *err)
{
    for (int i = 0; i < chain->setup.count; i++) {
        const struct pipeline_stage *member = &chain->setup.stages[i];
        struct stage_saving part = *saving;
        part.state = saving->state ? (uint8_t *)saving->state + member->state_offset : NULL;
        part.page_offset += member->page_offset;
        if (!member->stage->ops->save(member->stage, &part, err))
            return false;
    }
    return true;
}

bool chain_restore(struct chain *chain, const struct stage_restoration *saved, struct error *err)
{
    for (int i = 0; i < chain->setup.count; i++) {
        const struct pipeline_stage *member = &chain->setup.stages[i];
        struct stage_restoration part = *saved;
        part.state = saved->state ? (const uint8_t *)saved->state + member->state_offset : NULL;
        part.page_offset += member->page_offset;
        if (!member->stage->ops->restore(member->stage, &part, err))
            return false;
    }
    return true;
}

bool chain_holds(struct chain *chain, const int32_t *tokens, int count, bool *held, struct error *err)
{
    *held = true;
    for (int i = 0; *held && i < chain->setup.count; i++) {
        struct stage *stage = stage_at(chain, i);
        if (stage->ops->holds && !stage->ops->holds(stage, tokens, count, held, err))
            return false;
    }
    return true;
}

bool chain_rejoin(struct chain *chain, bool *is_new, struct error *err)
{
    bool joined = true;
    *is_new = false;
    for (int i = 0; joined && i < chain->setup.count; i++) {
        struct stage *stage = stage_at(chain, i);
        bool stage_is_new = false;
        joined = !stage->ops->rejoin || stage->ops->rejoin(stage, &stage_is_new, err);
        *is_new = *is_new || stage_is_new;
    }
    return joined;
}

void chain_set_cpu_share(struct chain *chain, double share)
{
    for (int i = 0; i < chain->setup.count; i++)
        stage_at(chain, i)->ops->set_cpu_share(stage_at(chain, i), share);
}

struct expert_counts chain_count_experts(struct chain *chain)
{
    if (!pipeline_is_settled(chain->pipeline))
        return chain->counts;
    chain->counts = (struct expert_counts){0};
    for (int i = 0; i < chain->setup.count; i++) {
        const struct expert_counts part = stage_at(chain, i)->ops->count_experts(stage_at(chain, i));
        expert_counts_add(&chain->counts, &part);
    }
    return chain->counts;
}
