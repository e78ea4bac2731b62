/* Brings a step's embeddings and n-gram rows from the model's files to its device. A chunk's n-gram rows take a while,
 * so they are read while the layers before theirs run, and the disk is asked for them a chunk ahead. */
#pragma once

#include "experts/pacer.h"
#include "model/forward.h"
#include "stage/batch.h"

struct inputs {
    const struct model *model;
    struct pool *pool;
    struct pacer *pacer;
    float *embeddings, *ngram_rows; /* on the host, for the most rows of a step */

    bool announced;            /* the step before asked the disk for this one's n-gram rows */
    struct error read_failure; /* of those rows, where a chunk reads them as it runs */
};

static inline size_t row_bytes(int rows, int width)
{
    return sizeof(float) * rows * width;
}

bool inputs_read(struct inputs *inputs, const struct batch *batch, const struct batch *previous, struct error *err);

/* Before the pass's first layer, and once each of its sublayers is queued. */
void inputs_upload(const struct inputs *inputs, const struct pass *pass);
void inputs_follow_sublayer(struct inputs *inputs, const struct batch *batch, const struct pass *pass, int sublayer);

/* After a chunk. Fails if its rows could not be read. */
bool inputs_conclude(const struct inputs *inputs, struct error *err);
