/* The forward pass of every architecture, written once over a device's operations. */
#pragma once

#include "experts/runner.h"
#include "model/model.h"
#include "model/snapshot.h"
#include "model/state.h"
#include "model/workspace.h"

struct pass {
    const struct model *model;
    struct device *device;
    struct step step;
    const struct workspace *space;
    const struct sequence_state *state;
    struct expert_runner experts;
    const struct journal *journal; /* for a tentative window and its commit; otherwise NULL */
    const struct snapshot *snapshots;
    int snapshot_count;

    /* Called once each of the trunk's sublayers has been queued; its output will be in space->branch. */
    void (*observe)(void *context, const struct pass *pass, int sublayer);
    void *observer;
};

/* From the rows in space->ngram_rows and the embeddings in space->branch, or in a later slice from space->residual, to
 * space->residual and space->hidden. */
void forward_layers(const struct pass *pass);

/* From step.rows rows of `residual`, which need not be this workspace's, to their logits before logit_divisor. */
void forward_head(const struct pass *pass, float *residual, float *logits);

/* Moves the recurrent state on by the rows of the cursor's segments, which a tentative window left in the journal. */
void forward_commit(const struct pass *pass);

/* The draft layer, from the embeddings in space->branch and rows of `hidden` to space->draft_residual and
 * space->draft_hidden. With `caches_only` it stops once its caches have the rows, and needs no experts. */
void forward_draft(const struct pass *pass, const float *hidden, bool caches_only);
void forward_draft_head(const struct pass *pass, float *residual, float *logits);
