#include "stage/parts.h"

#include "model/lookup.h"

static float *sublayer_rows(const struct stage *stage, int sublayer)
{
    return stage->sublayers + (size_t)sublayer * stage->plan.chunk * stage->model->config.width;
}

const float *stage_sublayer(const struct stage *stage, int sublayer)
{
    return sublayer_rows(stage, sublayer);
}

static size_t row_bytes(int rows, int width)
{
    return sizeof(float) * rows * width;
}

/* The host has time to spare once a layer is queued, so each layer asks the disk for a part of the next chunk's rows.
 */
static void after_sublayer(void *context, const struct pass *pass, int sublayer)
{
    const struct stage *stage = context;
    const struct stage_input *input = &stage->input;
    const int layer = sublayer / 2, layers = stage->model->config.layers;
    if (stage->sublayers)
        pass->device->ops->download(pass->device, sublayer_rows(stage, sublayer), pass->space->branch,
                                    row_bytes(pass->step.rows, stage->model->config.width));
    if (sublayer % 2 == 0 || !input->upcoming)
        return;
    const int first = input->upcoming * layer / layers, end = input->upcoming * (layer + 1) / layers;
    lookup_prefetch(stage->model, stage->devices.pool, input->tokens, input->position + input->rows + first,
                    end - first);
}

static struct pass make_pass(struct stage *stage, const struct workspace *space, int rows)
{
    return (struct pass){
        .model = stage->model,
        .device = stage->device,
        .step = {rows, stage->host.cursor->position, stage->window.cursor, stage->plan.exact},
        .space = space,
        .state = &stage->state,
        .experts = {.finish = host_experts_run, .context = &stage->host_experts},
        .observe = after_sublayer,
        .observer = stage,
    };
}

static size_t ngram_bytes(const struct stage *stage, int rows)
{
    const struct ngram_config *ngram = &stage->model->config.ngram;
    return row_bytes(rows, ngram->heads * ngram->head_width);
}

static void queue_layers(struct stage *stage, const struct pass *pass)
{
    struct device *device = stage->device;
    const int rows = pass->step.rows;
    device->ops->upload(device, stage->window.cursor, stage->host.cursor, sizeof(struct cursor));
    device->ops->upload(device, pass->space->branch, stage->host.embeddings,
                        row_bytes(rows, stage->model->config.width));
    if (ngram_bytes(stage, rows))
        device->ops->upload(device, pass->space->ngram_rows, stage->host.ngram_rows, ngram_bytes(stage, rows));
    forward_layers(pass);
}

/* The head always runs as a window, so a chunk needs no room for all its logits. */
static void queue_head(struct stage *stage, float *residual, int rows)
{
    const struct pass pass = make_pass(stage, &stage->window.workspace, rows);
    forward_head(&pass, residual, stage->window.logits);
    stage->device->ops->download(stage->device, stage->host.logits, stage->window.logits,
                                 row_bytes(rows, stage->model->config.vocabulary));
}

static void accept_logits(struct stage *stage, int first, int count)
{
    const struct model_config *config = &stage->model->config;
    stage->logits_first = first;
    stage->logits_count = count;
    if (config->logit_divisor != 1)
        for (size_t i = 0; i < (size_t)count * config->vocabulary; i++)
            stage->host.logits[i] /= config->logit_divisor;
}

static void queue_window(struct stage *stage, int rows)
{
    struct pass pass = make_pass(stage, &stage->window.workspace, rows);
    if (stage->offload)
        pass.experts = window_runner(stage->offload->windows);
    queue_layers(stage, &pass);
    queue_head(stage, pass.space->residual, rows);
}

static bool replay_window(struct stage *stage, int rows, struct error *err)
{
    struct gpu *gpu = stage->devices.gpu;
    struct gpu_graph **graph = &stage->graphs[rows - 1];
    if (!*graph) {
        gpu_record_begin(gpu);
        queue_window(stage, rows);
        *graph = gpu_record_end(gpu, err);
        if (!*graph)
            return false;
    }
    if (!stage->offload) {
        gpu_graph_launch(gpu, *graph);
        return stage->device->ops->wait(stage->device, err);
    }
    struct window_service *service = stage->offload->windows;
    window_prepare(service);
    gpu_graph_launch(gpu, *graph);
    return window_serve(service, rows, stage->host.cursor->ticket, err) &&
           stage->device->ops->wait(stage->device, err) && window_conclude(service, rows, err);
}

static bool run_window(struct stage *stage, int rows, struct error *err)
{
    if (stage->offload && !offload_reclaim(stage->offload, err))
        return false;
    stage->host.cursor->ticket++;
    if (!stage->devices.gpu)
        queue_window(stage, rows);
    if (!(stage->devices.gpu ? replay_window(stage, rows, err) : stage->device->ops->wait(stage->device, err)))
        return false;
    accept_logits(stage, 0, rows);
    return true;
}

/* The loan lasts until the next window, so the chunks of one prompt empty its slots only once. */
static bool run_chunk(struct stage *stage, int rows, struct error *err)
{
    struct offload *offload = stage->offload;
    const enum chunk_way way = offload ? chunk_choose_way(offload->chunks, rows) : CHUNK_STAGED;
    struct loan loan;
    const size_t kept = stage->plan.arena_bytes - loan_lay_out(&loan, stage->model, &stage->plan, rows, way, NULL);
    loan_lay_out(&loan, stage->model, &stage->plan, rows, way, stage->arena + kept);
    stage->residual = loan.workspace.residual;

    struct pass pass = make_pass(stage, &loan.workspace, rows);
    if (offload) {
        offload_lend(offload, kept);
        pass.experts = chunk_begin(offload->chunks, loan.experts);
    }
    queue_layers(stage, &pass);
    if (!stage->device->ops->wait(stage->device, err))
        return false;
    if (offload)
        chunk_conclude(offload->chunks, rows);
    return true;
}

static bool read_inputs(struct stage *stage, struct stage_input input, struct error *err)
{
    const struct stage_input *last = &stage->input;
    if (last->rows <= WINDOW_ROWS || last->position + last->rows != input.position || last->upcoming < input.rows)
        lookup_prefetch(stage->model, stage->devices.pool, input.tokens, input.position, input.rows);
    stage->input = input;
    const struct lookup lookup = {input.tokens, input.position, input.rows, stage->host.embeddings,
                                  stage->host.ngram_rows};
    if (!lookup_rows(stage->model, stage->devices.pool, &lookup, err))
        return false;
    pacer_wait(&stage->pacer, row_bytes(input.rows, stage->model->config.width) + ngram_bytes(stage, input.rows));
    return true;
}

bool stage_run(struct stage *stage, struct stage_input input, struct error *err)
{
    stage->rows = stage->logits_count = 0;
    if (!read_inputs(stage, input, err))
        return false;
    if (input.position == 0 && stage->state.recurrent_bytes)
        stage->device->ops->zero(stage->device, stage->state.recurrent, stage->state.recurrent_bytes);
    stage->host.cursor->position = input.position;
    if (!(input.rows <= WINDOW_ROWS ? run_window(stage, input.rows, err) : run_chunk(stage, input.rows, err)))
        return false;
    stage->rows = input.rows;
    return true;
}

const float *stage_logits(struct stage *stage, int row, struct error *err)
{
    const struct model_config *config = &stage->model->config;
    if (row < 0 || row >= stage->rows) {
        error_record(err, ERROR_USAGE, "there are no logits for row %d: the last step had %d rows", row, stage->rows);
        return NULL;
    }
    if (row < stage->logits_first || row >= stage->logits_first + stage->logits_count) {
        const int count = MIN(stage->rows - row, WINDOW_ROWS);
        stage->logits_count = 0;
        queue_head(stage, stage->residual + (size_t)row * config->streams * config->width, count);
        if (!stage->device->ops->wait(stage->device, err))
            return NULL;
        accept_logits(stage, row, count);
    }
    return stage->host.logits + (size_t)(row - stage->logits_first) * config->vocabulary;
}
