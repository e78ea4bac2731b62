/* A stage: a model's layers on one device, with their expert cache and a sequence's state. */
#pragma once

#include "experts/chunk_policy.h"
#include "experts/counts.h"
#include "experts/store.h"
#include "model/model.h"

/* What the memory plan settles. */
struct stage_plan {
    bool on_gpu, exact;
    int context;
    int chunk;        /* the most rows in a step */
    double cpu_share; /* a fraction, SHARE_AUTO or SHARE_OFF */
    int share_limit;  /* only a chunk with fewer rows may be shared */

    /* The arena holds the expert cache's slots. A prompt chunk borrows its buffers from the arena's end. */
    size_t arena_bytes;
    int slots;
    bool resident; /* every expert has a slot that no loan touches */
    enum store_mode store;
    double link_rate; /* bytes a second; 0 for no limit */
};

/* What a stage allocates besides its arena and its store. Of the arena's fields, only `resident` matters. */
struct stage_sizes {
    size_t weights, state, buffers; /* on its device */
    size_t host_buffers;
};
struct stage_sizes stage_sizes(const struct model *model, const struct stage_plan *plan);

/* The most that a chunk borrows. */
size_t stage_loan_bytes(const struct model *model, const struct stage_plan *plan);

/* The most rows in a chunk that the CPU shares; 0 if it shares none. */
int stage_shared_rows(const struct model *model, const struct stage_plan *plan);

struct stage_devices {
    struct pool *pool;
    struct device *cpu;
    struct gpu *gpu; /* NULL unless plan.on_gpu */
};

struct stage;

/* Loads the weights. The model and the devices must outlive the stage. */
struct stage *stage_open(struct model *model, const struct stage_plan *plan, struct stage_devices devices,
                         struct error *err);
void stage_close(struct stage *stage);

/* Runs tokens[position, position + rows). The state must hold those before them, and position 0 starts afresh. */
struct stage_input {
    const int32_t *tokens;
    int position, rows;
    int upcoming; /* tokens that follow in the array and will be the next step's */
};

/* After a failure the state holds nothing. */
bool stage_run(struct stage *stage, struct stage_input input, struct error *err);

/* The logits of a row of the last step, valid until the next call. */
const float *stage_logits(struct stage *stage, int row, struct error *err);

/* Without recurrent state, a step may begin at any earlier position. */
bool stage_can_rewind(const struct stage *stage);

/* While watching, stage_sublayer gives each sublayer's output in the last step, [rows][width]. */
bool stage_watch(struct stage *stage, struct error *err);
const float *stage_sublayer(const struct stage *stage, int sublayer);

/* It has no effect on a stage that was planned without a CPU share. */
void stage_set_cpu_share(struct stage *stage, double share);

struct expert_counts stage_expert_counts(const struct stage *stage);
