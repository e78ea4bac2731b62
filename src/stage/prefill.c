/* A prefill chunk on a local stage. Its operations are queued one by one, in buffers that the expert cache lends. */
#include "stage/internals.h"

/* The draft layer follows the chunk later, so a snapshot has only an empty open block for it. That costs the key of one
 * block of drafts. */
static void clear_draft_state(const struct local_stage *stage, const struct batch *chunk)
{
    const struct model_config *config = &stage->model->config;
    const struct sequence_state *state = &stage->kv.state;
    const float *open_block = config_has_draft_layer(config) ? state->layer[config->layers].open_block : NULL;
    for (int i = 0; open_block && i < chunk->snapshot_count; i++)
        memset((uint8_t *)chunk->snapshots[i].state + ((const uint8_t *)open_block - state->recurrent), 0,
               row_bytes(1, config->layer[config->layers].attention.indexer_width));
}

/* Lays the loan out just before the pages, and returns what it leaves of the arena. The loan lasts until the next
 * decode step, so the chunks of one prompt empty its slots only once. */
static size_t place_loan(struct local_stage *stage, int rows, enum chunk_way way)
{
    struct loan *loan = &stage->last.loan;
    const size_t kept = stage_unpaged_bytes(stage) - loan_lay_out(loan, stage->model, &stage->plan, rows, way, NULL);
    loan_lay_out(loan, stage->model, &stage->plan, rows, way, stage->arena + kept);
    stage->last.space = &loan->workspace;
    return kept;
}

bool stage_prefill(struct stage *base, const struct batch *chunk, struct error *err)
{
    struct local_stage *stage = stage_of(base);
    struct offload *offload = stage->offload;
    if (!stage_begin_step(stage, chunk, err))
        return false;
    const enum chunk_way way = offload ? chunk_choose_way(offload->chunks, chunk->rows) : CHUNK_STAGED;
    const size_t kept = place_loan(stage, chunk->rows, way);

    struct pass pass = stage_chunk_pass(stage, chunk->segments[0]);
    pass.snapshots = chunk->snapshots;
    pass.snapshot_count = chunk->snapshot_count;
    clear_draft_state(stage, chunk);
    stage_receive_residual(stage);
    if (offload) {
        offload_lend(offload, kept);
        pass.experts = chunk_begin(offload->chunks, stage->last.loan.experts);
    }
    if (!stage->devices.gpu)
        pool_hold(stage->devices.pool);
    stage_queue_trunk(stage, &pass);
    if (!stage->devices.gpu || way == CHUNK_SHARED)
        pool_release(stage->devices.pool);
    device_mark(stage->device, PART_IDLE);
    profile_count_step(stage, GRAPH_DECODE, chunk, chunk->rows);
    stage_hand_on_residual(stage);
    if (!stage->device->ops->wait(stage->device, err))
        return false;
    if (offload)
        chunk_conclude(offload->chunks, chunk->rows);
    stage->last.is_open = inputs_conclude(&stage->inputs, err);
    return stage->last.is_open;
}
