/* A stage: a run of a model's layers, with their expert cache and their part of each sequence's KV cache and recurrent
 * state. The engine knows a local stage and a remote one alike by these operations. One thread at a time calls it. */
#pragma once

#include "base/error.h"
#include "experts/counts.h"
#include "stage/batch.h"
#include "stage/capacity.h"

#define MAX_STAGES 16

/* The most sequences of an engine, and so the most requests that it serves at once. */
#define MAX_SEQUENCES 32
_Static_assert(MAX_SEQUENCES <= 32, "a set of sequences is an unsigned mask");

static inline unsigned all_sequences(int count)
{
    return (unsigned)((UINT64_C(1) << count) - 1);
}

/* The most tokens that speculative decoding guesses for a sequence in one step. */
#define MAX_DRAFT_TOKENS 7

/* So a lone sequence's decode steps have at most these rows, and more are a prompt. */
#define MAX_LONE_ROWS (1 + MAX_DRAFT_TOKENS)
_Static_assert(MAX_LONE_ROWS <= MAX_DECODE_ROWS, "a token and its drafts are verified in one decode step");

/* Whatever its plan says, a stage takes a step of this many rows: a decode step, or a tile of the delta rule. */
#define LEAST_STEP_ROWS DELTA_TILE_ROWS
_Static_assert(LEAST_STEP_ROWS >= MAX_DECODE_ROWS, "a decode step always fits");

/* Saved state is that of all stages, one after another. A stage's part of a page begins at `page_offset`. */
struct stage_saving {
    int sequence;
    int count;   /* of its tokens that the checkpoint has; 0 if the pages are only looked at */
    void *state; /* or NULL */
    int first_page, page_count;
    void *const *pages;
    size_t page_offset;
};

struct stage_restoration {
    int sequence, count;
    const int32_t *tokens;
    int source, shared_pages; /* the sequence that has the first pages already */
    const void *state;
    const void *const *pages;
    size_t page_offset;
};

enum memory_use { MEMORY_WEIGHTS, MEMORY_EXPERTS, MEMORY_CONTEXT, MEMORY_BUFFERS, MEMORY_USES };

struct stage_report {
    size_t vram[MEMORY_USES], ram[MEMORY_USES]; /* a mapped file counts as RAM */
    int experts, cached_experts;
};

struct stage;

struct stage_ops {
    /* After a failure the state of the batch's sequences is worthless. */
    bool (*decode)(struct stage *stage, const struct batch *batch, struct error *err);
    bool (*prefill)(struct stage *stage, const struct batch *chunk, struct error *err);

    /* How many of these rows the next prefill step should have, by the memory that is free now. NULL for a remote
     * stage, which cuts its steps itself. */
    int (*choose_rows)(struct stage *stage, struct segment wanted);

    /* Sends a remote stage a chunk that `prefill` must later be given too, and may do so on another thread while
     * earlier chunks run. So rows travel while the stage computes. It takes every chunk whole. NULL for a local one. */
    void (*send_chunk)(struct stage *stage, const struct batch *chunk);

    /* Keeps the first kept[i] rows of each segment of a tentative batch. */
    bool (*commit)(struct stage *stage, const int *kept, struct error *err);

    /* Frees the pages beyond a sequence's first `count` tokens. */
    void (*truncate)(struct stage *stage, int sequence, int count);

    bool (*save)(struct stage *stage, const struct stage_saving *saving, struct error *err);
    bool (*restore)(struct stage *stage, const struct stage_restoration *saved, struct error *err);

    /* Whether a stage that keeps its saved state to itself can still restore these tokens. NULL for the others. */
    bool (*holds)(struct stage *stage, const int32_t *tokens, int count, bool *held, struct error *err);

    /* Forgets the weights that it has read from the model's files since it loaded, and returns whether there were any.
     * NULL for a remote stage, which watches its own files. */
    bool (*forget_reads)(struct stage *stage);

    /* It has no effect on a stage that was planned without a CPU share. */
    void (*set_cpu_share)(struct stage *stage, double share);

    struct expert_counts (*count_experts)(struct stage *stage);

    /* `heat` may be NULL. It gets a byte for each expert of the stage's trunk layers, as engine_expert_map gives. */
    void (*report)(struct stage *stage, struct stage_report *report, uint8_t *heat);

    /* Fails while the stage is out of reach, and once its GPU has failed. Any thread may call it at any time. */
    bool (*check)(struct stage *stage, struct error *err);

    /* A stage that has been out of reach fails every step with ERROR_AWAY until this has taken it back, for which it
     * waits a while. It then sets `is_new`, even if it fails: all the stage's sequences are empty. NULL if local. */
    bool (*rejoin)(struct stage *stage, bool *is_new, struct error *err);

    void (*close)(struct stage *stage);
};

/* Where a stage's bits depend on how a sequence is cut into steps. On the CPU, and under --exact, they never do. */
struct rounding {
    bool decode_differs; /* from prefill */
    bool has_tiles;      /* a chunk must begin at a multiple of DELTA_TILE_ROWS to have the bits of an uncut prompt */
};

/* The multiple at which chunks must begin. */
static inline int rounding_unit(struct rounding rounding)
{
    return rounding.has_tiles ? DELTA_TILE_ROWS : 1;
}

/* The longest chunk of at most `rows` that keeps the next one in step, or the shortest that does. */
static inline int rounding_chunk(struct rounding rounding, int rows)
{
    const int unit = rounding_unit(rounding);
    return rows < unit ? unit : rows - rows % unit;
}

struct stage {
    const struct stage_ops *ops;
    size_t state_bytes, page_bytes; /* its part of a sequence's recurrent state, and of a page */
    struct rounding rounding;       /* may change when it rejoins */
    struct kv_capacity capacity;    /* likewise */
};
