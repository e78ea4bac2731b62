/* Runs the draft (MTP) layer. Its row for position p takes the trunk's state after token p and the embedding of token
 * p + 1. So it follows the trunk, and can see a step's last row only once the next token is known. */
#include "stage/internals.h"

#include "device/block_maxima.h"
#include "model/embeddings.h"
#include "model/positions.h"

/* Of a prompt's last tokens, so many shape the shortlist. */
#define PROMPT_SAMPLE 256

static size_t hidden_values(const struct local_stage *stage)
{
    return (size_t)config_residual_width(&stage->model->config);
}

static struct memory_copy hidden_copy(const struct local_stage *stage, float *destination, int to, const float *source,
                                      int from, int rows)
{
    const size_t values = hidden_values(stage);
    return (struct memory_copy){destination + to * values, source + from * values, sizeof(float) * rows * values};
}

static void queue_copies(struct local_stage *stage, const struct memory_copy *list, int count)
{
    if (stage->devices.gpu)
        cuda_transfer_listed(stage->devices.gpu, &(struct listed_copies){list, count});
    for (int i = 0; !stage->devices.gpu && i < count; i++)
        if (list[i].bytes)
            stage->device->ops->copy(stage->device, list[i].destination, list[i].source, list[i].bytes);
}

/* The head gets a row for each segment that the graph could have. */
void drafter_queue(struct local_stage *stage, const struct pass *pass, enum graph_kind kind)
{
    const struct drafter *drafter = &stage->drafter;
    const int segments = pass->step.most_segments;
    queue_copies(stage, drafter->copies->inputs, DRAFT_COMMON_INPUTS + segments);
    forward_draft(pass, drafter->input, kind == GRAPH_FOLLOW);
    if (kind == GRAPH_FOLLOW)
        return;
    profile_fetch_routing(stage, pass, stage->model->config.layers);
    queue_copies(stage, drafter->copies->results, 2 * segments);
    const struct pass head = stage_decode_pass(stage, segments);
    const int32_t *starts = drafter->head_size == SHORTLIST_WHOLE ? NULL : drafter->starts_on_device;
    const int count = shortlist_count(&drafter->shortlist, drafter->head_size);
    forward_draft_head(&head, drafter->head_input, starts, count, stage->logits.on_device);
    logits_download_best(stage, &head, count, 1);
}

/* A chunk borrows the trunk's buffer, which is done with by then. */
static float *embeddings_for(const struct local_stage *stage, enum step_kind kind)
{
    return kind == STEP_PREFILL ? stage->inputs.embeddings : stage->drafter.embeddings;
}

static bool embed(struct local_stage *stage, const struct batch *batch, struct error *err)
{
    const struct embedding_rows rows = {stage->model->weights.draft.embedding, batch->tokens[0], 0, batch->rows,
                                        .embeddings = embeddings_for(stage, batch->kind)};
    pacer_wait(&stage->pacer, row_bytes(batch->rows, stage->model->config.width));
    return embeddings_read(stage->model, stage->devices.pool, &rows, err);
}

static bool launch(struct local_stage *stage, enum graph_kind kind, const struct batch *batch, struct error *err)
{
    struct graphs *graphs = &stage->graphs;
    struct memory_copy *inputs = stage->drafter.copies->inputs;
    inputs[DRAFT_INPUT_ROWS] = (struct memory_copy){graphs->rows, &graphs->staged_rows[kind], sizeof *graphs->rows};
    inputs[DRAFT_INPUT_EMBEDDINGS] = (struct memory_copy){graphs->workspace.branch, stage->drafter.embeddings,
                                                          row_bytes(batch->rows, stage->model->config.width)};
    return embed(stage, batch, err) && stage_launch(stage, kind, batch, err);
}

/* Adds rows to a batch of the draft layer, with the hidden state that they start from. Returns where their tokens go.
 */
static int32_t *add_rows(struct local_stage *stage, struct batch *batch, struct segment from, const float *hidden)
{
    struct drafter *drafter = &stage->drafter;
    int32_t *tokens = drafter->tokens + batch->rows;
    if (!batch->count)
        *drafter->copies = (struct draft_copies){0};
    drafter->copies->inputs[DRAFT_COMMON_INPUTS + batch->count] =
        hidden_copy(stage, drafter->input, batch->rows, hidden, from.first_row, from.rows);
    batch_add(batch, from.sequence, tokens, from.rows)->position = from.position;
    return tokens;
}

/* Adds rows [first, end) of a segment of the last step; `next` follows the last of them. */
static void add_step_rows(struct local_stage *stage, struct batch *batch, int index, int first, int end, int32_t next)
{
    const struct segment *kept = &stage->last.batch.segments[index];
    const struct segment from = {kept->sequence, kept->position + first, kept->first_row + first, end - first};
    int32_t *tokens = add_rows(stage, batch, from, stage->last.space->hidden);
    for (int row = first; row < end; row++)
        *tokens++ = row + 1 < end ? stage->last.batch.tokens[index][row + 1] : next;
}

/* After a decode step nobody waits for this, so it hides behind the preparation of the next step. */
static bool follow_rows(struct local_stage *stage, const struct batch *batch, struct error *err)
{
    return launch(stage, GRAPH_FOLLOW, batch, err) &&
           (stage->last.batch.kind == STEP_DECODE || stage_await(stage, err));
}

/* Rows [first, first + rows) of a prefill step, in its loan. */
static bool follow_in_loan(struct local_stage *stage, int first, int rows, struct error *err)
{
    const struct batch *step = &stage->last.batch;
    struct batch batch = {.kind = STEP_PREFILL};
    batch_add(&batch, step->segments[0].sequence, step->tokens[0] + first + 1, rows)->position =
        step->segments[0].position + first;
    if (!embed(stage, &batch, err))
        return false;
    const struct pass pass = stage_chunk_pass(stage, batch.segments[0]);
    profile_count_step(stage, GRAPH_FOLLOW, &batch, rows);
    device_mark(stage->device, PART_DRAFT);
    stage->device->ops->upload(stage->device, pass.space->branch, embeddings_for(stage, STEP_PREFILL),
                               row_bytes(rows, stage->model->config.width));
    forward_draft(&pass, stage->last.space->hidden + first * hidden_values(stage), true);
    device_mark(stage->device, PART_IDLE);
    return stage->device->ops->wait(stage->device, err);
}

/* All of a prefill step's rows but the last, which then goes the way of a decode step's. */
static bool follow_chunk(struct local_stage *stage, struct error *err)
{
    const struct batch *step = &stage->last.batch;
    const int first = stage->drafter.followed, end = step->rows - 1, chunk = stage->last.loan.shape.chunk;
    if (step->kind == STEP_DECODE || first >= end)
        return true;
    stage->drafter.followed = end;
    if (end - first <= MAX_LONE_ROWS) {
        struct batch batch = {0};
        add_step_rows(stage, &batch, 0, first, end, step->tokens[0][end]);
        return follow_rows(stage, &batch, err);
    }
    for (int row = first; row < end; row += chunk)
        if (!follow_in_loan(stage, row, MIN(chunk, end - row), err))
            return false;
    return true;
}

/* Gathers the rows that the draft layer has yet to see. A row that it saw with a guess is shown again. */
static bool gather_step(struct local_stage *stage, struct batch *batch, const int32_t *next, struct error *err)
{
    struct drafter *drafter = &stage->drafter;
    if ((drafter->caught_up && !stage_await(stage, err)) || !follow_chunk(stage, err))
        return false;
    for (int i = 0; i < stage->last.batch.count; i++) {
        const int rows = stage->last.batch.segments[i].rows;
        add_step_rows(stage, batch, i, drafter->caught_up ? rows - 1 : drafter->followed, rows, next[i]);
    }
    drafter->caught_up = true;
    return true;
}

static bool follow_step(struct local_stage *stage, const int32_t *next, struct error *err)
{
    struct batch batch = {0};
    return gather_step(stage, &batch, next, err) && follow_rows(stage, &batch, err);
}

static void observe(struct local_stage *stage, int32_t token, const struct block_maximum *maxima)
{
    if (!is_picture_row(token))
        shortlist_observe(&stage->drafter.shortlist, token, maxima);
}

/* Shows the shortlist what the last step has added to each text. Most of a prompt may have come from a cache. */
static void observe_step(struct local_stage *stage, const int32_t *next)
{
    const struct batch *step = &stage->last.batch;
    const struct logits *logits = &stage->logits;
    for (int i = 0; i < step->count; i++) {
        const struct segment *segment = &step->segments[i];
        const int32_t *history = batch_history(step, i);
        const int end = segment->position + segment->rows;
        for (int at = step->kind == STEP_DECODE ? segment->position : MAX(end - PROMPT_SAMPLE, 0); at < end; at++) {
            const int row = segment->first_row + at - segment->position - logits->first;
            const bool has_logits = row >= 0 && row < logits->count;
            observe(stage, at + 1 < end ? history[at + 1] : next[i],
                    has_logits ? logits->maxima_on_host + row * stage->drafter.shortlist.blocks : NULL);
        }
    }
}

bool stage_follow(struct local_stage *stage, const int32_t *next, struct error *err)
{
    if (!follow_step(stage, next, err))
        return false;
    observe_step(stage, next);
    return true;
}

bool drafter_catch_up(struct local_stage *stage, struct error *err)
{
    if (stage->graphs.committed)
        gpu_queue_follow(stage->devices.gpu, QUEUE_MAIN, stage->graphs.committed);
    if (!stage->last.is_open || stage->drafter.caught_up || !config_has_draft_layer(&stage->model->config))
        return true;
    const struct batch *step = &stage->last.batch;
    int32_t guesses[MAX_DECODE_ROWS];
    for (int i = 0; i < step->count; i++)
        guesses[i] = step->tokens[i][step->segments[i].rows - (step->upcoming ? 0 : 1)];
    return follow_step(stage, guesses, err);
}

/* Guesses must not stay in the indexer's open block, so this puts a sequence's aside. What they append to the KV cache
 * is simply written over. */
static struct memory_copy open_block_copy(const struct local_stage *stage, int segment)
{
    const struct model_config *config = &stage->model->config;
    if (!config->layer[config->layers].block_tokens)
        return (struct memory_copy){0};
    const int width = config->layer[config->layers].attention.indexer_width;
    const uint8_t *state = kv_cache_state(&stage->kv, stage->last.batch.segments[segment].sequence);
    return (struct memory_copy){stage->drafter.open_blocks + segment * width,
                                state + stage->kv.state.layer[config->layers].open_block, row_bytes(1, width)};
}

/* Runs the whole layer, and its head on each segment's last row. */
static bool run_layer(struct local_stage *stage, const struct batch *batch, struct error *err)
{
    struct drafter *drafter = &stage->drafter;
    for (int i = 0; i < batch->count; i++)
        drafter->copies->results[2 * i] =
            hidden_copy(stage, drafter->head_input, i, stage->graphs.workspace.draft_residual,
                        batch->segments[i].first_row + batch->segments[i].rows - 1, 1);
    drafter->guessed = *batch;
    stage->logits.count = 0;
    return launch(stage, GRAPH_DRAFT, batch, err) && stage_await(stage, err);
}

static bool guess(struct local_stage *stage, const struct batch *batch, int32_t *guesses, float *confidences,
                  struct error *err)
{
    if (!run_layer(stage, batch, err))
        return false;
    const struct drafter *drafter = &stage->drafter;
    const int count = shortlist_count(&drafter->shortlist, drafter->head_size), blocks = DIVIDE_UP(count, LOGIT_BLOCK);
    for (int i = 0; i < batch->count; i++) {
        const struct block_maximum *maxima = stage->logits.maxima_on_host + (size_t)i * blocks;
        const int32_t best = highest_maximum(maxima, blocks).id;
        guesses[i] = drafter->head_size == SHORTLIST_WHOLE
                         ? best
                         : drafter->starts_on_host[best / LOGIT_BLOCK] + best % LOGIT_BLOCK;
        confidences[i] = highest_probability(stage->logits.on_host + (size_t)i * count, maxima, count);
    }
    return true;
}

bool stage_draft_first(struct local_stage *stage, int32_t *tokens, float *confidences, struct error *err)
{
    struct drafter *drafter = &stage->drafter;
    struct batch batch = {0};
    if (!gather_step(stage, &batch, tokens, err))
        return false;
    observe_step(stage, tokens);
    drafter->head_size = shortlist_choose(&drafter->shortlist, drafter->starts_on_host);
    drafter->copies->inputs[DRAFT_INPUT_SHORTLIST] = (struct memory_copy){
        drafter->starts_on_device, drafter->starts_on_host, sizeof(int32_t) * drafter->shortlist.blocks};
    for (int i = 0; i < batch.count; i++)
        drafter->copies->results[2 * i + 1] = open_block_copy(stage, i);
    drafter->ran_on_guesses = false;
    return guess(stage, &batch, tokens, confidences, err);
}

bool stage_draft_next(struct local_stage *stage, int32_t *guesses, float *confidences, struct error *err)
{
    const struct batch *guessed = &stage->drafter.guessed;
    struct batch batch = {0};
    for (int i = 0; i < guessed->count; i++) {
        const struct segment *last = &guessed->segments[i];
        const struct segment from = {last->sequence, last->position + last->rows, last->first_row + last->rows - 1, 1};
        if (guesses[i] >= 0)
            *add_rows(stage, &batch, from, stage->graphs.workspace.draft_hidden) = guesses[i];
    }
    stage->drafter.ran_on_guesses = true;
    return guess(stage, &batch, guesses, confidences, err);
}

void stage_draft_end(struct local_stage *stage)
{
    for (int i = 0; stage->drafter.ran_on_guesses && i < stage->last.batch.count; i++) {
        const struct memory_copy kept = open_block_copy(stage, i);
        if (kept.bytes)
            stage->device->ops->copy(stage->device, (void *)kept.source, kept.destination, kept.bytes);
    }
}

const float *stage_draft_row(struct local_stage *stage, int row, int32_t next, struct error *err)
{
    struct drafter *drafter = &stage->drafter;
    const int rows = stage->last.is_open ? stage->last.batch.rows : 0;
    if (row != drafter->followed || row >= rows || drafter->caught_up) {
        error_record(err, ERROR_USAGE, "the draft layer takes a step's %d rows in order, so not row %d now", rows, row);
        return NULL;
    }
    struct batch batch = {0};
    add_step_rows(stage, &batch, 0, row, row + 1, next);
    drafter->caught_up = ++drafter->followed == rows;
    if (stage_may_lose_steps(stage)) /* A lost guess costs only speed, but these logits are a result. */
        decode_enter_lockstep(stage->offload->decodes);
    drafter->head_size = SHORTLIST_WHOLE;
    if (!run_layer(stage, &batch, err))
        return NULL;
    stage->device->ops->download(stage->device, stage->logits.on_host, stage->logits.on_device,
                                 row_bytes(1, stage->model->config.vocabulary));
    return stage->device->ops->wait(stage->device, err) ? stage->logits.on_host : NULL;
}
