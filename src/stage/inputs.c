#include "stage/inputs.h"

#include "model/embeddings.h"

static int ngram_width(const struct local_stage *stage)
{
    return stage->model->config.ngram.heads * stage->model->config.ngram.head_width;
}

static bool reads_ngrams_late(const struct local_stage *stage, enum step_kind kind)
{
    return kind == STEP_PREFILL && stage->model->config.ngram.layer > 0;
}

static bool was_announced(const struct local_stage *stage, const struct stage_part *part)
{
    const struct stage_part *last = &stage->input.parts[0];
    return stage->input.kind == STEP_PREFILL && last->sequence == part->sequence &&
           last->position + last->rows == part->position && stage->input.upcoming >= part->rows;
}

static void request_ngrams(const struct local_stage *stage, const struct stage_part *part)
{
    if (!stage->announced)
        embeddings_prefetch(stage->model, stage->devices.pool, part->tokens, part->position, part->rows);
}

bool inputs_read(struct local_stage *stage, enum step_kind kind, const struct stage_part *part, size_t first_row,
                 struct error *err)
{
    const struct model *model = stage->model;
    const bool embeds = model->config.span.has_embedding;
    struct embedding_rows lookup = {embeds ? model->weights.embedding : NULL, part->tokens, part->position, part->rows,
                                    .embeddings = stage->host.embeddings + first_row * model->config.width};
    stage->announced = was_announced(stage, part);
    stage->read_failure.code = ERROR_NONE;
    if (!reads_ngrams_late(stage, kind)) {
        request_ngrams(stage, part);
        lookup.ngram_rows = stage->host.ngram_rows + first_row * ngram_width(stage);
    }
    pacer_wait(&stage->pacer, row_bytes(part->rows, (embeds ? model->config.width : 0) + ngram_width(stage)));
    return embeddings_read(model, stage->devices.pool, &lookup, err);
}

static void upload_ngrams(struct local_stage *stage, const struct pass *pass)
{
    stage->device->ops->upload(stage->device, pass->space->ngram_rows, stage->host.ngram_rows,
                               row_bytes(pass->step.rows, ngram_width(stage)));
}

void inputs_upload(struct local_stage *stage, const struct pass *pass)
{
    if (stage->model->config.span.has_embedding)
        stage->device->ops->upload(stage->device, pass->space->branch, stage->host.embeddings,
                                   row_bytes(pass->step.rows, stage->model->config.width));
    if (ngram_width(stage) && !reads_ngrams_late(stage, pass->step.kind))
        upload_ngrams(stage, pass);
}

static void read_ngrams_late(struct local_stage *stage, const struct pass *pass, int sublayer)
{
    const struct stage_part *part = &stage->input.parts[0];
    if (sublayer == 0)
        request_ngrams(stage, part);
    if (sublayer != 2 * stage->model->config.ngram.layer - 1)
        return;
    const struct embedding_rows lookup = {NULL, part->tokens, part->position, part->rows,
                                          .ngram_rows = stage->host.ngram_rows};
    (void)embeddings_read(stage->model, stage->devices.pool, &lookup, &stage->read_failure);
    upload_ngrams(stage, pass);
}

/* The host has time once a layer is queued. So when this chunk has its rows, each asks for a part of the next one's. */
static void announce_ngrams(const struct local_stage *stage, int layer)
{
    const struct stage_part *part = &stage->input.parts[0];
    const struct model *model = stage->model;
    const int busy = MAX(model->config.ngram.layer - 1, 0), turn = layer - busy, turns = model->config.layers - busy;
    const int first = stage->input.upcoming * turn / turns, end = stage->input.upcoming * (turn + 1) / turns;
    if (turn >= 0)
        embeddings_prefetch(model, stage->devices.pool, part->tokens, part->position + part->rows + first, end - first);
}

void inputs_follow_sublayer(struct local_stage *stage, const struct pass *pass, int sublayer)
{
    if (reads_ngrams_late(stage, pass->step.kind))
        read_ngrams_late(stage, pass, sublayer);
    if (sublayer % 2 && stage->input.upcoming)
        announce_ngrams(stage, sublayer / 2);
}

bool inputs_conclude(const struct local_stage *stage, struct error *err)
{
    if (stage->read_failure.code == ERROR_NONE)
        return true;
    *err = stage->read_failure;
    return false;
}
