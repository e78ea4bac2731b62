#include "stage/inputs.h"

#include "base/numbers.h"
#include "model/embeddings.h"

static int ngram_width(const struct inputs *inputs)
{
    return inputs->model->config.ngram.heads * inputs->model->config.ngram.head_width;
}

static bool reads_ngrams_late(const struct inputs *inputs, enum step_kind kind)
{
    return kind == STEP_PREFILL && inputs->model->config.ngram.layer > 0;
}

static bool was_announced(const struct segment *segment, const struct batch *previous)
{
    const struct segment *last = &previous->segments[0];
    return previous->kind == STEP_PREFILL && last->sequence == segment->sequence &&
           last->position + last->rows == segment->position && previous->upcoming >= (size_t)segment->rows;
}

static void request_ngrams(const struct inputs *inputs, const struct batch *batch, int index)
{
    const struct segment *segment = &batch->segments[index];
    if (!inputs->announced)
        embeddings_prefetch(inputs->model, inputs->pool, batch_history(batch, index), segment->position, segment->rows);
}

static bool read_segment(struct inputs *inputs, const struct batch *batch, int index, struct error *err)
{
    const struct model *model = inputs->model;
    const struct segment *segment = &batch->segments[index];
    const bool embeds = model->config.span.has_embedding;
    const size_t first_row = (size_t)segment->first_row;
    struct embedding_rows rows = {embeds ? model->weights.embedding : NULL, batch_history(batch, index),
                                  segment->position, segment->rows,
                                  .embeddings = inputs->embeddings + first_row * model->config.width};
    if (!reads_ngrams_late(inputs, batch->kind)) {
        request_ngrams(inputs, batch, index);
        rows.ngram_rows = inputs->ngram_rows + first_row * ngram_width(inputs);
    }
    pacer_wait(inputs->pacer, row_bytes(segment->rows, (embeds ? model->config.width : 0) + ngram_width(inputs)));
    return embeddings_read(model, inputs->pool, &rows, err);
}

bool inputs_read(struct inputs *inputs, const struct batch *batch, const struct batch *previous, struct error *err)
{
    inputs->read_failure.code = ERROR_NONE;
    for (int i = 0; i < batch->count; i++) {
        inputs->announced = was_announced(&batch->segments[i], previous);
        if (!read_segment(inputs, batch, i, err))
            return false;
    }
    return true;
}

static void upload_ngrams(const struct inputs *inputs, const struct pass *pass)
{
    pass->device->ops->upload(pass->device, pass->space->ngram_rows, inputs->ngram_rows,
                              row_bytes(pass->step.rows, ngram_width(inputs)));
}

void inputs_upload(const struct inputs *inputs, const struct pass *pass)
{
    const struct model_config *config = &inputs->model->config;
    if (config->span.has_embedding)
        pass->device->ops->upload(pass->device, pass->space->branch, inputs->embeddings,
                                  row_bytes(pass->step.rows, config->width));
    if (ngram_width(inputs) && !reads_ngrams_late(inputs, pass->step.kind))
        upload_ngrams(inputs, pass);
}

static void read_ngrams_late(struct inputs *inputs, const struct batch *chunk, const struct pass *pass, int sublayer)
{
    if (sublayer == 0)
        request_ngrams(inputs, chunk, 0);
    if (sublayer != 2 * inputs->model->config.ngram.layer - 1)
        return;
    const struct embedding_rows rows = {NULL, batch_history(chunk, 0), chunk->segments[0].position, chunk->rows,
                                        .ngram_rows = inputs->ngram_rows};
    (void)embeddings_read(inputs->model, inputs->pool, &rows, &inputs->read_failure);
    upload_ngrams(inputs, pass);
}

/* The host has time once a layer is queued. So when this chunk has its rows, each layer asks for a part of the next
 * chunk's. */
static void announce_ngrams(const struct inputs *inputs, const struct batch *batch, int layer)
{
    const struct model *model = inputs->model;
    const int busy = MAX(model->config.ngram.layer - 1, 0), part = layer - busy, parts = model->config.layers - busy;
    const int upcoming = (int)batch->upcoming, first = upcoming * part / parts, end = upcoming * (part + 1) / parts;
    if (part >= 0)
        embeddings_prefetch(model, inputs->pool, batch_history(batch, 0),
                            batch->segments[0].position + batch->rows + first, end - first);
}

void inputs_follow_sublayer(struct inputs *inputs, const struct batch *batch, const struct pass *pass, int sublayer)
{
    if (reads_ngrams_late(inputs, batch->kind))
        read_ngrams_late(inputs, batch, pass, sublayer);
    if (sublayer % 2 && batch->upcoming)
        announce_ngrams(inputs, batch, sublayer / 2);
}

bool inputs_conclude(const struct inputs *inputs, struct error *err)
{
    if (inputs->read_failure.code == ERROR_NONE)
        return true;
    *err = inputs->read_failure;
    return false;
}
