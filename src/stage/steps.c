#include "stage/parts.h"

#include "base/activity.h"
#include "stage/inputs.h"

static float *sublayer_rows(const struct local_stage *stage, int sublayer)
{
    return stage->sublayers + (size_t)sublayer * stage_most_rows(&stage->plan) * stage->model->config.width;
}

const float *stage_sublayer(const struct local_stage *stage, int sublayer)
{
    return sublayer_rows(stage, sublayer);
}

static void observe_sublayer(struct local_stage *stage, const struct pass *pass, int sublayer)
{
    if (stage->sublayers)
        pass->device->ops->download(pass->device, sublayer_rows(stage, sublayer), pass->space->branch,
                                    row_bytes(pass->step.rows, stage->model->config.width));
    if (sublayer % 2)
        profile_fetch_routing(stage, pass, sublayer / 2);
}

static struct pass make_pass(struct local_stage *stage, const struct workspace *space, enum step_kind kind, int rows)
{
    const struct stage_plan *plan = &stage->plan;
    const size_t page_bytes = stage->state.page_bytes;
    return (struct pass){
        .model = stage->model,
        .device = stage->device,
        .step = {.kind = kind,
                 .rows = rows,
                 .segments = stage->decode.cursor->segments,
                 .most_segments = kind == STEP_PREFILL ? 1 : MIN(rows, plan->sequences),
                 .exact = plan->exact,
                 .state_stride = stage->state.recurrent_bytes / sizeof(float),
                 .pages = {stage->arena + plan->arena_bytes - page_bytes, page_bytes, stage->decode.page_numbers,
                           stage->pages.width, plan->kv}},
        .space = space,
        .state = &stage->state,
        .experts = {.finish = host_experts_run, .context = &stage->host_experts},
    };
}

struct pass stage_decode_pass(struct local_stage *stage, int rows)
{
    return make_pass(stage, &stage->decode.workspace, STEP_DECODE, rows);
}

struct pass stage_chunk_pass(struct local_stage *stage, struct segment chunk)
{
    struct pass pass = make_pass(stage, &stage->loan.workspace, STEP_PREFILL, chunk.rows);
    pass.step.chunk = chunk;
    return pass;
}

void stage_queue_trunk(struct local_stage *stage, const struct pass *pass)
{
    device_mark(stage->device, PART_DENSE);
    inputs_upload(stage, pass);
    struct residual_op update = forward_begin(pass);
    for (int sublayer = 0; sublayer < 2 * stage->model->config.layers; sublayer++) {
        update = forward_sublayer(pass, sublayer, update);
        activity_note();
        observe_sublayer(stage, pass, sublayer);
        inputs_follow_sublayer(stage, pass, sublayer);
    }
    forward_end(pass, update);
}

void stage_download_maxima(struct local_stage *stage, const struct pass *pass)
{
    const struct model_config *config = &stage->model->config;
    device_mark(stage->device, PART_SAMPLING);
    stage->device->ops->block_maxima(
        stage->device, &pass->step,
        &(struct block_maxima_op){stage->decode.logits, stage->decode.maxima, config->vocabulary});
    stage->device->ops->download(stage->device, stage->host.maxima, stage->decode.maxima,
                                 sizeof(struct block_maximum) * pass->step.rows * stage_logit_blocks(config));
}

void stage_download_logits(struct local_stage *stage, int rows)
{
    stage->device->ops->download(stage->device, stage->host.logits, stage->decode.logits,
                                 row_bytes(rows, stage->model->config.vocabulary));
}

static void accept_logits(struct local_stage *stage, int first, int count)
{
    const struct model_config *config = &stage->model->config;
    stage->logits_first = first;
    stage->logits_count = count;
    if (config->logit_divisor == 1)
        return;
    for (size_t i = 0; i < (size_t)count * config->vocabulary; i++)
        stage->host.logits[i] /= config->logit_divisor;
    for (int i = 0; i < count * stage_logit_blocks(config); i++)
        stage->host.maxima[i].value /= config->logit_divisor;
}

static size_t residual_bytes(const struct local_stage *stage, int rows)
{
    return row_bytes(rows, config_residual_width(&stage->model->config));
}

static void receive_residual(struct local_stage *stage, int rows)
{
    if (!stage->input.incoming)
        return;
    pacer_wait(&stage->pacer, residual_bytes(stage, rows));
    stage->device->ops->upload(stage->device, stage->space->residual, stage->input.incoming,
                               residual_bytes(stage, rows));
}

static void hand_on_residual(struct local_stage *stage, int rows)
{
    if (stage->input.outgoing)
        stage->device->ops->download(stage->device, stage->input.outgoing, stage->space->residual,
                                     residual_bytes(stage, rows));
}

static bool run_decode(struct local_stage *stage, int rows, struct error *err)
{
    stage->space = &stage->decode.workspace;
    if (stage->offload && !offload_reclaim(stage->offload, stage_unpaged_bytes(stage), err))
        return false;
    receive_residual(stage, rows);
    if (!stage_launch(stage, stage->input.tentative ? GRAPH_VERIFY : GRAPH_DECODE, &stage->step, rows, err))
        return false;
    hand_on_residual(stage, rows);
    if (!stage_await(stage, err))
        return false;
    if (stage->model->config.span.has_head)
        accept_logits(stage, 0, rows);
    return true;
}

/* The draft layer follows the chunk later, so a snapshot has only an empty open block for it. That costs the key of one
 * block of drafts. */
static void clear_draft_state(const struct local_stage *stage)
{
    const struct model_config *config = &stage->model->config;
    const float *open_block = config_has_draft_layer(config) ? stage->state.layer[config->layers].open_block : NULL;
    for (int i = 0; open_block && i < stage->input.snapshot_count; i++)
        memset((uint8_t *)stage->input.snapshots[i].state + ((const uint8_t *)open_block - stage->state.recurrent), 0,
               row_bytes(1, config->layer[config->layers].attention.indexer_width));
}

/* The loan lasts until the trunk's next decode step, so the chunks of one prompt empty its slots only once. */
static bool run_chunk(struct local_stage *stage, int rows, struct error *err)
{
    struct offload *offload = stage->offload;
    struct loan *loan = &stage->loan;
    const enum chunk_way way = offload ? chunk_choose_way(offload->chunks, rows) : CHUNK_STAGED;
    const size_t kept = stage_unpaged_bytes(stage) - loan_lay_out(loan, stage->model, &stage->plan, rows, way, NULL);
    loan_lay_out(loan, stage->model, &stage->plan, rows, way, stage->arena + kept);
    stage->space = &loan->workspace;

    struct pass pass = stage_chunk_pass(stage, stage->step.segments[0]);
    pass.snapshots = stage->input.snapshots;
    pass.snapshot_count = stage->input.snapshot_count;
    clear_draft_state(stage);
    receive_residual(stage, rows);
    if (offload) {
        offload_lend(offload, kept);
        pass.experts = chunk_begin(offload->chunks, loan->experts);
    }
    if (!stage->devices.gpu)
        pool_hold(stage->devices.pool);
    stage_queue_trunk(stage, &pass);
    if (!stage->devices.gpu || way == CHUNK_SHARED)
        pool_release(stage->devices.pool);
    device_mark(stage->device, PART_IDLE);
    profile_count_step(stage, GRAPH_DECODE, &stage->step, rows);
    hand_on_residual(stage, rows);
    if (!stage->device->ops->wait(stage->device, err))
        return false;
    if (offload)
        chunk_conclude(offload->chunks, rows);
    return inputs_conclude(stage, err);
}

bool stage_run(struct stage *base, const struct stage_input *input, struct error *err)
{
    struct local_stage *stage = stage_of(base);
    const bool caught_up = stage_catch_up(stage, err);
    stage->rows = stage->logits_count = stage->followed = 0;
    stage->caught_up = false;
    if (!caught_up)
        return false;
    stage->step = (struct cursor){.segment_count = input->count};
    int rows = 0;
    for (int i = 0; i < input->count; rows += input->parts[i++].rows) {
        const struct stage_part *part = &input->parts[i];
        if (!inputs_read(stage, input->kind, part, rows, err))
            return false;
        stage_reserve_pages(stage, part);
        stage->step.segments[i] = (struct segment){part->sequence, part->position, rows, part->rows};
    }
    stage_upload_page_table(stage);
    stage->input = *input;
    if (!(input->kind == STEP_DECODE ? run_decode(stage, rows, err) : run_chunk(stage, rows, err)))
        return false;
    stage->rows = rows;
    return true;
}

bool stage_commit(struct stage *base, const int *kept, struct error *err)
{
    struct local_stage *stage = stage_of(base);
    for (int i = 0; i < stage->step.segment_count; i++)
        stage->step.segments[i].rows = kept[i];
    return !stage->state.recurrent_bytes || stage_launch(stage, GRAPH_COMMIT, &stage->step, stage->rows, err);
}

bool stage_has_step(const struct local_stage *stage)
{
    return stage->rows;
}

/* The head always runs as a decode step, so a chunk needs no room for all its logits. */
const float *stage_logits(struct local_stage *stage, int row, struct error *err)
{
    const struct model_config *config = &stage->model->config;
    if (row < 0 || row >= stage->rows) {
        error_record(err, ERROR_USAGE, "there are no logits for row %d: the last step had %d rows", row, stage->rows);
        return NULL;
    }
    if (row < stage->logits_first || row >= stage->logits_first + stage->logits_count) {
        const int count = MIN(stage->rows - row, MAX_DECODE_ROWS);
        const struct pass pass = stage_decode_pass(stage, count);
        stage->logits_count = 0;
        profile_count_head(stage, count);
        device_mark(stage->device, PART_DENSE);
        forward_head(&pass, stage->space->residual + (size_t)row * config_residual_width(config), stage->decode.logits);
        stage_download_maxima(stage, &pass);
        stage_download_logits(stage, count);
        device_mark(stage->device, PART_IDLE);
        if (!stage->device->ops->wait(stage->device, err))
            return NULL;
        accept_logits(stage, row, count);
    }
    return stage->host.logits + (size_t)(row - stage->logits_first) * config->vocabulary;
}

const struct block_maximum *stage_block_maxima(const struct local_stage *stage, const float *logits)
{
    const struct model_config *config = &stage->model->config;
    return stage->host.maxima + (logits - stage->host.logits) / config->vocabulary * stage_logit_blocks(config);
}
