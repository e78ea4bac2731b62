/* Shared by setup.c, which loads a stage, and steps.c, which runs it. */
#pragma once

#include "experts/chunk_service.h"
#include "experts/window_service.h"
#include "model/forward.h"
#include "stage/stage.h"

/* A window's own buffers, on the device. */
struct window_space {
    struct workspace workspace;
    struct cursor *cursor;
    float *logits;
};

/* What a chunk borrows. */
struct loan {
    struct workspace workspace;
    struct chunk_space experts;
};
size_t loan_lay_out(struct loan *loan, const struct model *model, const struct stage_plan *plan, int rows,
                    enum chunk_way way, uint8_t *base);

/* What travels to and from the device; page-locked for a GPU. */
struct host_space {
    struct cursor *cursor;
    float *embeddings, *ngram_rows, *logits;
};

struct stage {
    struct model *model;
    struct stage_plan plan;
    struct stage_devices devices;
    struct device *device;
    struct pacer pacer;

    uint8_t *memory, *arena, *host_memory;
    size_t memory_bytes, host_bytes;
    struct sequence_state state;
    struct window_space window;
    struct host_space host;

    /* A mixture of experts has one of these. */
    struct offload *offload;
    struct host_experts host_experts;

    struct gpu_graph *graphs[WINDOW_ROWS]; /* by rows - 1, recorded when first needed */

    struct stage_input input; /* of the current or the last step */
    int rows;                 /* of the last step; 0 after a failure */
    float *residual;
    int logits_first, logits_count; /* the rows that host.logits holds */

    float *sublayers; /* [sublayer][chunk][width] on the host, while watching */
    size_t sublayer_bytes;
};
