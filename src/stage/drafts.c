/* The draft layer's row for position p takes the trunk's state after token p and the embedding of token p + 1. So it
 * follows the trunk, and can see a step's last row only once the next token is known. */
#include "stage/parts.h"

#include "device/block_maxima.h"
#include "model/embeddings.h"

static size_t hidden_values(const struct local_stage *stage)
{
    return (size_t)config_residual_width(&stage->model->config);
}

static void copy_hidden(struct local_stage *stage, float *destination, int to, const float *source, int from, int rows)
{
    const size_t values = hidden_values(stage);
    stage->device->ops->copy(stage->device, destination + to * values, source + from * values,
                             sizeof(float) * rows * values);
}

static float *draft_embeddings(const struct local_stage *stage, int rows)
{
    return rows > MAX_DECODE_ROWS ? stage->host.embeddings : stage->host.draft_embeddings;
}

void stage_upload_draft_embeddings(struct local_stage *stage, const struct pass *pass)
{
    stage->device->ops->upload(stage->device, pass->space->branch, draft_embeddings(stage, pass->step.rows),
                               row_bytes(pass->step.rows, stage->model->config.width));
}

static bool embed(struct local_stage *stage, const int32_t *tokens, int rows, struct error *err)
{
    const struct embedding_rows lookup = {stage->model->weights.draft.embedding, tokens, 0, rows,
                                          draft_embeddings(stage, rows),         NULL};
    pacer_wait(&stage->pacer, row_bytes(rows, stage->model->config.width));
    return embeddings_read(stage->model, stage->devices.pool, &lookup, err);
}

/* A decode step for the draft layer, while it is being put together. */
struct draft_decode {
    struct cursor cursor;
    int32_t tokens[MAX_DECODE_ROWS];
    int rows;
};

/* Adds rows [first, end) of a part of the last step; `next` follows the last of them. */
static void add_step_rows(struct local_stage *stage, struct draft_decode *decode, int part, int first, int end,
                          int32_t next)
{
    const struct segment *kept = &stage->step.segments[part];
    const int32_t *tokens = stage->input.parts[part].tokens + kept->position + 1;
    decode->cursor.segments[decode->cursor.segment_count++] =
        (struct segment){kept->sequence, kept->position + first, decode->rows, end - first};
    copy_hidden(stage, stage->decode.draft_input, decode->rows, stage->space->hidden, kept->first_row + first,
                end - first);
    for (int row = first; row < end; row++)
        decode->tokens[decode->rows++] = row + 1 < end ? tokens[row] : next;
}

/* After a decode step of the trunk nobody waits for this one, so it hides behind the preparation of the next step. */
static bool follow_decode(struct local_stage *stage, const struct draft_decode *decode, struct error *err)
{
    return embed(stage, decode->tokens, decode->rows, err) &&
           stage_launch(stage, GRAPH_FOLLOW, &decode->cursor, decode->rows, err) &&
           (stage->input.kind == STEP_DECODE || stage_await(stage, err));
}

/* All of a chunk's rows but the last, which then goes the way of a decode step's. */
static bool follow_chunk(struct local_stage *stage, struct error *err)
{
    const struct stage_part *part = &stage->input.parts[0];
    const int first = stage->followed, rows = stage->rows - 1 - first;
    if (stage->input.kind == STEP_DECODE || rows <= 0)
        return true;
    stage->followed += rows;
    const int32_t *tokens = part->tokens + part->position + first + 1;
    if (rows <= MAX_DECODE_ROWS) {
        struct draft_decode decode = {0};
        add_step_rows(stage, &decode, 0, first, first + rows, tokens[rows - 1]);
        return follow_decode(stage, &decode, err);
    }
    if (!embed(stage, tokens, rows, err))
        return false;
    const struct pass pass = stage_chunk_pass(stage, (struct segment){part->sequence, part->position + first, 0, rows});
    profile_count_step(stage, GRAPH_FOLLOW, &(struct cursor){.segment_count = 1, .segments = {pass.step.chunk}}, rows);
    device_mark(stage->device, PART_DRAFT);
    stage_upload_draft_embeddings(stage, &pass);
    forward_draft(&pass, stage->space->hidden + first * hidden_values(stage), true);
    device_mark(stage->device, PART_IDLE);
    return stage->device->ops->wait(stage->device, err);
}

/* Of the rows that the draft layer has yet to see. One that it saw with a guess is shown again. */
static bool gather_step(struct local_stage *stage, struct draft_decode *decode, const int32_t *next, struct error *err)
{
    if ((stage->caught_up && !stage_await(stage, err)) || !follow_chunk(stage, err))
        return false;
    for (int part = 0; part < stage->step.segment_count; part++) {
        const int rows = stage->step.segments[part].rows;
        add_step_rows(stage, decode, part, stage->caught_up ? rows - 1 : stage->followed, rows, next[part]);
    }
    stage->caught_up = true;
    return true;
}

bool stage_follow(struct local_stage *stage, const int32_t *next, struct error *err)
{
    struct draft_decode decode = {0};
    return gather_step(stage, &decode, next, err) && follow_decode(stage, &decode, err);
}

bool stage_catch_up(struct local_stage *stage, struct error *err)
{
    if (stage->committed)
        gpu_queue_follow(stage->devices.gpu, QUEUE_MAIN, stage->committed);
    if (!stage->rows || stage->caught_up || !config_has_draft_layer(&stage->model->config))
        return true;
    int32_t guesses[MAX_DECODE_ROWS];
    for (int part = 0; part < stage->step.segment_count; part++) {
        const struct segment *kept = &stage->step.segments[part];
        guesses[part] = stage->input.parts[part].tokens[kept->position + kept->rows - (stage->input.upcoming ? 0 : 1)];
    }
    return stage_follow(stage, guesses, err);
}

/* Runs the whole layer, and guesses from each segment's last row. */
static bool run_draft_decode(struct local_stage *stage, const struct draft_decode *decode, int32_t *guesses,
                             struct error *err)
{
    const struct cursor *cursor = &decode->cursor;
    if (!embed(stage, decode->tokens, decode->rows, err) ||
        !stage_launch(stage, GRAPH_DRAFT, cursor, decode->rows, err))
        return false;
    stage->guesses = *cursor;
    for (int i = 0; i < cursor->segment_count; i++)
        copy_hidden(stage, stage->decode.draft_last, i, stage->decode.workspace.draft_residual,
                    cursor->segments[i].first_row + cursor->segments[i].rows - 1, 1);
    stage->logits_count = 0;
    if (!stage_launch(stage, GRAPH_DRAFT_HEAD, cursor, cursor->segment_count, err) || !stage_await(stage, err))
        return false;
    const int maxima = stage_logit_blocks(&stage->model->config);
    for (int i = 0; i < cursor->segment_count; i++)
        guesses[i] = highest_maximum(stage->host.maxima + (size_t)i * maxima, maxima).id;
    return true;
}

/* Guesses must not stay in the indexer's open block. What they append to the caches is simply written over. */
static void keep_open_blocks(struct local_stage *stage, bool restore)
{
    const struct model_config *config = &stage->model->config;
    const int width = config->layer[config->layers].attention.indexer_width;
    for (int part = 0; config->layer[config->layers].block_tokens && part < stage->step.segment_count; part++) {
        const size_t offset = stage->step.segments[part].sequence * stage->state.recurrent_bytes / sizeof(float);
        float *open = stage->state.layer[config->layers].open_block + offset;
        float *kept = stage->decode.draft_open_blocks + part * width;
        stage->device->ops->copy(stage->device, restore ? open : kept, restore ? kept : open, row_bytes(1, width));
    }
}

bool stage_draft_first(struct local_stage *stage, int32_t *tokens, struct error *err)
{
    struct draft_decode decode = {0};
    const bool guessed = gather_step(stage, &decode, tokens, err) && run_draft_decode(stage, &decode, tokens, err);
    keep_open_blocks(stage, false);
    return guessed;
}

bool stage_draft_next(struct local_stage *stage, int32_t *guesses, struct error *err)
{
    struct draft_decode decode = {0};
    for (int i = 0; i < stage->guesses.segment_count; i++) {
        const struct segment *last = &stage->guesses.segments[i];
        if (guesses[i] < 0)
            continue;
        copy_hidden(stage, stage->decode.draft_input, decode.rows, stage->decode.workspace.draft_hidden,
                    last->first_row + last->rows - 1, 1);
        decode.cursor.segments[decode.cursor.segment_count++] =
            (struct segment){last->sequence, last->position + last->rows, decode.rows, 1};
        decode.tokens[decode.rows++] = guesses[i];
    }
    return run_draft_decode(stage, &decode, guesses, err);
}

void stage_draft_end(struct local_stage *stage)
{
    keep_open_blocks(stage, true);
}

const float *stage_draft_row(struct local_stage *stage, int row, int32_t next, struct error *err)
{
    if (row != stage->followed || row >= stage->rows || stage->caught_up) {
        error_record(err, ERROR_USAGE, "the draft layer takes a step's %d rows in turn, so not row %d now", stage->rows,
                     row);
        return NULL;
    }
    struct draft_decode decode = {0};
    add_step_rows(stage, &decode, 0, row, row + 1, next);
    stage->caught_up = ++stage->followed == stage->rows;
    int32_t guesses[MAX_DECODE_ROWS];
    if (!run_draft_decode(stage, &decode, guesses, err))
        return NULL;
    stage_download_logits(stage, 1);
    return stage->device->ops->wait(stage->device, err) ? stage->host.logits : NULL;
}
