/* Shared by the files of a local stage. setup.c and weights.c load it. decode.c and prefill.c run a step of the trunk,
 * which passes.c queues and graphs.c records and replays. logits.c and drafter.c go on from the last step.
 * saved_state.c saves and restores sequences. report.c and profile.c tell how the stage is doing. */
#pragma once

#include "device/cuda/transfer.h"
#include "experts/chunk_service.h"
#include "experts/decode_service.h"
#include "stage/graph_shelf.h"
#include "stage/inputs.h"
#include "stage/kv_cache.h"
#include "stage/local.h"
#include "stage/profile.h"
#include "stage/shortlist.h"

/* All that changes between the replays of a graph. */
struct graph_rows {
    struct segment segments[MAX_DECODE_ROWS];
    uint8_t *states[MAX_DECODE_ROWS];
    struct row_positions positions[MAX_DECODE_ROWS];
};

struct graphs {
    /* Only the trunk's graphs are large, so its two kinds share one shelf. Every other kind has its own. */
    struct graph_shelf shelves[GRAPH_KINDS];

    /* Their buffers, on the device. */
    struct workspace workspace;
    struct journal journal;
    struct graph_rows *rows;

    /* On the host, and by kind, so that one graph need not have ended when the next kind is prepared. */
    struct graph_rows *staged_rows;

    /* With a draft layer on a GPU, a commit runs beside the first draft, and so has these to itself. */
    struct gpu_fence *committed; /* otherwise NULL */
    struct workspace commit_workspace;
    struct graph_rows *commit_rows;
};

/* A prefill step of more rows than its chunk is a passage: all its chunks go through one sublayer before the next. */
struct loan_shape {
    int rows, chunk;
    int end; /* the position after its last row */
    enum chunk_way way;
};

/* What a prefill step borrows from the arena. */
struct loan {
    struct loan_shape shape;
    struct workspace workspace;
    struct chunk_space experts;
    struct row_positions *positions; /* NULL in a model that reads only text */
};

/* The step that is running, or else the last one. */
struct last_step {
    struct batch batch; /* after a commit, its segments have the rows that were kept */
    bool is_open;       /* it has run, and its buffers are still there */
    const struct workspace *space;
    struct loan loan;
};

/* The head's results for up to MAX_DECODE_ROWS rows of the last step. */
struct logits {
    float *on_device, *on_host;
    struct block_maximum *maxima_on_device, *maxima_on_host;
    int first, count;    /* the rows that the host has */
    unsigned whole_rows; /* a bit for each of them of which it has more than the best blocks */
};

enum { DRAFT_INPUT_ROWS, DRAFT_INPUT_EMBEDDINGS, DRAFT_INPUT_SHORTLIST, DRAFT_COMMON_INPUTS };

/* What a graph of the draft layer copies. The host rewrites it for each replay, which one launch then carries out. */
struct draft_copies {
    struct memory_copy inputs[DRAFT_COMMON_INPUTS + MAX_DECODE_ROWS]; /* then each segment's hidden state */
    struct memory_copy results[2 * MAX_DECODE_ROWS];                  /* each segment's last row and open block */
};

/* How far the draft layer has got. */
struct drafter {
    int followed;         /* of a chunk's rows, those that it has seen */
    bool caught_up;       /* it has seen all of the last step */
    struct batch guessed; /* the rows that it ran last */
    bool ran_on_guesses;  /* since the last step */

    struct shortlist shortlist;
    enum shortlist_size head_size;
    int32_t *starts_on_host, *starts_on_device; /* of the head's blocks */
    struct draft_copies *copies;                /* on the host */

    int32_t tokens[MAX_DECODE_ROWS]; /* of the rows that it is to run next */
    float *embeddings;               /* of those tokens, on the host */

    /* On the device: rows gathered for the layer and for its head, and each sequence's open block from before its
     * guesses. */
    float *input, *head_input, *open_blocks;
};

/* Host memory is page-locked for a GPU. */
struct memory_block {
    uint8_t *base;
    size_t bytes;
};

struct local_stage {
    struct stage base;
    struct model *model;
    struct stage_plan plan;
    struct stage_devices devices;
    struct device *device;
    struct pacer pacer;
    struct read_queue *reads;
    struct memory_block device_memory, host_memory;
    uint8_t *arena;

    /* A mixture of experts has one of these. */
    struct offload *offload;
    struct host_experts host_experts;

    struct kv_cache kv;
    struct inputs inputs;
    struct graphs graphs;
    struct last_step last;
    struct logits logits;
    struct drafter drafter;

    struct memory_block sublayers; /* [sublayer][rows][width] on the host; empty unless they are watched */
    struct profiler *profiler;     /* NULL unless profiling */
};

static inline struct local_stage *stage_of(struct stage *base)
{
    return (struct local_stage *)base;
}

static inline bool stage_has_offload(const struct model *model, const struct stage_plan *plan)
{
    return plan->on_gpu && model->weights.experts.layer_count;
}

/* Only a GPU that waits for the host's experts can give up on a step. */
static inline bool stage_may_lose_steps(const struct local_stage *stage)
{
    return stage->plan.has_watchdog && stage_has_offload(stage->model, &stage->plan) && !stage->plan.resident;
}

/* Its store is NULL in a dense model, and where every expert is resident. */
static inline struct host_experts *stage_host_experts(struct local_stage *stage)
{
    return stage->offload ? &stage->offload->host : &stage->host_experts;
}

/* What the KV cache leaves of the arena. */
static inline size_t stage_unpaged_bytes(const struct local_stage *stage)
{
    return stage->plan.arena_bytes - kv_cache_extent(&stage->kv);
}

/* The trunk's part of the expert set, or the draft layer's. */
static inline struct layer_range stage_expert_layers(const struct local_stage *stage, bool of_draft)
{
    const struct expert_set *set = &stage->model->weights.experts;
    return of_draft ? (struct layer_range){expert_set_trunk_visits(set), expert_set_visits(set)}
                    : (struct layer_range){0, expert_set_trunk_visits(set)};
}

static inline int stage_logit_blocks(const struct model_config *config)
{
    return DIVIDE_UP(config->vocabulary, LOGIT_BLOCK);
}

/* The entries of struct stage_ops. */
bool stage_decode(struct stage *base, const struct batch *batch, struct error *err);
bool stage_prefill(struct stage *base, const struct batch *chunk, struct error *err);
int stage_choose_rows(struct stage *base, struct segment wanted);
bool stage_commit(struct stage *base, const int *kept, struct error *err);
void stage_truncate(struct stage *base, int sequence, int count);
bool stage_save(struct stage *base, const struct stage_saving *saving, struct error *err);
bool stage_restore(struct stage *base, const struct stage_restoration *saved, struct error *err);
bool stage_forget_reads(struct stage *base);
struct expert_counts stage_count_experts(struct stage *base);
void stage_report(struct stage *base, struct stage_report *report, uint8_t *heat);

/* loan.c */

/* For a step of the rows that stage_choose_rows allows, once they have their pages. */
bool loan_choose_shape(const struct local_stage *stage, struct segment segment, struct loan_shape *shape,
                       struct error *err);
size_t loan_lay_out(struct loan *loan, const struct model *model, const struct stage_plan *plan,
                    struct loan_shape shape, uint8_t *base);

/* weights.c */

/* Close them whatever the result. */
bool stage_open_weights(struct local_stage *stage, struct error *err);
void stage_close_weights(struct local_stage *stage);

/* The KV cache is about to hold this much RAM. The context is the stage. */
void stage_leave_ram(void *context, size_t bytes);

/* setup.c */

void *stage_allocate_host(struct local_stage *stage, size_t bytes, const char *what, struct error *err);
void stage_free_host(struct local_stage *stage, void *memory, size_t bytes);

/* passes.c */

/* Ends the last step, makes the batch the next one, reads a decode step's inputs and gives it pages. */
bool stage_begin_step(struct local_stage *stage, const struct batch *batch, struct error *err);

/* Writes the positions of a batch's rows, if the model has any. Its sequences are those of the last step, and rows
 * beyond that are drafts. */
void stage_find_positions(const struct local_stage *stage, const struct batch *batch, struct row_positions *positions);

struct pass stage_decode_pass(struct local_stage *stage, int rows);
struct pass stage_chunk_pass(struct local_stage *stage, struct segment chunk); /* in the loan */
void stage_queue_trunk(struct local_stage *stage, const struct pass *pass);    /* of a decode step */

/* The pass has the step's rows from `first_row` on. */
void stage_queue_sublayer(struct local_stage *stage, const struct pass *pass, int first_row, int sublayer);

/* These copy the step's residual from the stage before, and for the stage after, if there is one. */
void stage_receive_residual(struct local_stage *stage);
void stage_hand_on_residual(struct local_stage *stage);

/* graphs.c */

/* Launches a graph and serves its expert misses. Until stage_await the host's inputs are in use. */
bool stage_launch(struct local_stage *stage, enum graph_kind kind, const struct batch *batch, struct error *err);
bool stage_await(struct local_stage *stage, struct error *err);

/* They are recorded again when next needed. */
void stage_forget_graphs(struct local_stage *stage);

/* logits.c */

/* After a head that made `count` logits a row. The host gets their maxima, and at least so many best blocks. */
void logits_download_best(struct local_stage *stage, const struct pass *pass, int count, int blocks);

/* Once they have arrived: they are these rows of the last step. */
void logits_accept(struct local_stage *stage, int first, int count);

/* drafter.c */

/* Shows the last step to the draft layer, with a guess at what follows it, unless the layer has seen it. Later work
 * also comes after the step's commit. */
bool drafter_catch_up(struct local_stage *stage, struct error *err);

/* The operations of GRAPH_FOLLOW or GRAPH_DRAFT, the upload of its struct graph_rows among them. */
void drafter_queue(struct local_stage *stage, const struct pass *pass, enum graph_kind kind);

/* profile.c. These count the work of a profile, and do nothing without one. A decode step's routing is fetched as each
 * layer is queued, and counted once the step has finished. */

void profile_count_step(struct local_stage *stage, enum graph_kind kind, const struct batch *batch, int rows);
void profile_count_head(struct local_stage *stage, int rows);
void profile_fetch_routing(const struct local_stage *stage, const struct pass *pass, int visit);
void profile_count_routing(struct local_stage *stage);
void profile_close(struct local_stage *stage);
