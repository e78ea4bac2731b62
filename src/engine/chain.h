/* The stages of a model, in order, with the operations of one. Steps go through its pipeline. The other operations go
 * to each stage in turn, and need the pipeline to have settled. */
#pragma once

#include "engine/pipeline.h"

/* Start from {0}. Set the setup's chunk, row_values and pinner, add the stages, and start it. */
struct chain {
    struct pipeline_setup setup;
    struct pipeline *pipeline;
    size_t state_bytes, page_bytes;
    struct expert_counts counts; /* as last read */
};

/* Takes over the stage. */
void chain_add(struct chain *chain, struct stage *stage, int piece);
bool chain_start(struct chain *chain, struct error *err);
void chain_close(struct chain *chain);

struct rounding chain_rounding(const struct chain *chain);

bool chain_commit(struct chain *chain, const int *kept, struct error *err);
void chain_truncate(struct chain *chain, int sequence, int count);
bool chain_save(struct chain *chain, const struct stage_saving *saving, struct error *err);
bool chain_restore(struct chain *chain, const struct stage_restoration *saved, struct error *err);
bool chain_holds(struct chain *chain, const int32_t *tokens, int count, bool *held, struct error *err);
bool chain_rejoin(struct chain *chain, bool *is_new, struct error *err);
void chain_set_cpu_share(struct chain *chain, double share);

/* While stages lag, their work is not counted yet. */
struct expert_counts chain_count_experts(struct chain *chain);
