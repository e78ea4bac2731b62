/* The forward pass of every architecture, written once over a device's operations. */
#pragma once

#include "experts/runner.h"
#include "model/model.h"
#include "model/state.h"
#include "model/workspace.h"

struct pass {
    const struct model *model;
    struct device *device;
    struct step step;
    const struct workspace *space;
    const struct sequence_state *state;
    struct expert_runner experts;

    /* Called once each sublayer has been queued; its output will be in space->branch. */
    void (*observe)(void *context, const struct pass *pass, int sublayer);
    void *observer;
};

/* From the embeddings in space->branch and the rows in space->ngram_rows, to space->residual. */
void forward_layers(const struct pass *pass);

/* From step.rows rows of `residual`, which need not be this workspace's, to their logits before logit_divisor. */
void forward_head(const struct pass *pass, float *residual, float *logits);
