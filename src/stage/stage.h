/* A stage: a model's layers on one device, with their expert cache and the sequences' state. */
#pragma once

#include "experts/chunk_policy.h"
#include "experts/counts.h"
#include "experts/store.h"
#include "model/model.h"
#include "model/snapshot.h"

/* What the memory plan settles. */
struct stage_plan {
    bool on_gpu, exact;
    enum kv_format kv;
    int context, sequences;
    int window;       /* the most rows of one sequence in a window with drafts */
    int chunk;        /* the most rows in a step */
    double cpu_share; /* a fraction, SHARE_AUTO or SHARE_OFF */
    int share_limit;  /* only a chunk with fewer rows may be shared */

    /* The arena holds the expert cache's slots. The sequences' pages take its end as they grow, and a chunk borrows
     * its buffers from just before them. */
    size_t arena_bytes;
    int slots;
    bool resident; /* every expert has a slot that no loan or page touches */
    enum store_mode store;
    double link_rate; /* bytes a second; 0 for no limit */
};

/* What a stage allocates besides its arena and its store. Of the arena's fields, only `resident` matters. */
struct stage_sizes {
    size_t weights, state, buffers; /* on its device */
    size_t host_buffers;
    size_t pages;           /* in the arena, once every sequence is full */
    size_t page, recurrent; /* one page, and one sequence's recurrent state */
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

/* Of any step. */
static inline int stage_most_rows(const struct stage_plan *plan)
{
    return plan->chunk > WINDOW_ROWS ? plan->chunk : WINDOW_ROWS;
}

/* tokens[position, position + rows) of a sequence, which must hold those before them. Position 0 starts afresh. */
struct stage_part {
    int sequence;
    const int32_t *tokens;
    int position, rows;
};

/* A window, or a chunk of one part. */
struct stage_input {
    struct stage_part parts[WINDOW_ROWS];
    int count;
    bool tentative; /* stage_commit must follow */
    int upcoming;   /* tokens that follow the only part in its array, and will be the next step's */
    const struct snapshot *snapshots;
    int snapshot_count;
};

/* The draft layer must have caught up. After a failure the parts' state is worthless. */
bool stage_run(struct stage *stage, const struct stage_input *input, struct error *err);
bool stage_commit(struct stage *stage, const int *kept, struct error *err);

/* Whether the last step's results are still there; truncating and restoring end that. */
bool stage_has_step(const struct stage *stage);

/* The logits of a row of the last step, valid until the next call. */
const float *stage_logits(struct stage *stage, int row, struct error *err);

/* Shows the last step to the draft layer, given the token that follows each part; or with a guess at those, unless it
 * has seen the step. */
bool stage_follow(struct stage *stage, const int32_t *next, struct error *err);
bool stage_catch_up(struct stage *stage, struct error *err);

/* Like stage_follow, but returns a row of the draft layer's logits for each part. stage_draft_next goes on with a guess
 * for each of those rows, or -1 to drop it. stage_draft_end undoes the guesses. */
const float *stage_draft_first(struct stage *stage, const int32_t *next, struct error *err);
const float *stage_draft_next(struct stage *stage, const int32_t *guesses, struct error *err);
void stage_draft_end(struct stage *stage);

/* The draft layer's logits for each row of a step of one part, in turn. */
const float *stage_draft_row(struct stage *stage, int row, int32_t next, struct error *err);

/* Frees the pages beyond a sequence's first `count` tokens. */
void stage_truncate(struct stage *stage, int sequence, int count);

bool stage_save(struct stage *stage, int sequence, void *state, int first, int count, void *const *pages,
                struct error *err);

struct stage_restoration {
    int sequence, count;
    int source, shared_pages; /* the sequence that has the first pages already */
    const void *state;
    const void *const *pages;
};
bool stage_restore(struct stage *stage, const struct stage_restoration *saved, struct error *err);

/* While watching, stage_sublayer gives each sublayer's output in the last step, [rows][width]. */
bool stage_watch(struct stage *stage, struct error *err);
const float *stage_sublayer(const struct stage *stage, int sublayer);

/* It has no effect on a stage that was planned without a CPU share. */
void stage_set_cpu_share(struct stage *stage, double share);

struct expert_counts stage_expert_counts(const struct stage *stage);
