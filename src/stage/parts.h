/* Shared by the files of a stage: setup.c loads it, steps.c runs the trunk on what inputs.c reads, drafts.c runs the
 * draft layer, decode steps.c records and replays, sequences.c looks after pages and saved state, and report.c and
 * profile.c tell how it is doing. */
#pragma once

#include "experts/chunk_service.h"
#include "experts/decode_service.h"
#include "model/forward.h"
#include "stage/local.h"
#include "stage/pages.h"
#include "stage/profile.h"

struct cursor {
    struct segment segments[MAX_DECODE_ROWS];
    int32_t segment_count;
};

enum graph_kind {
    GRAPH_DECODE,
    GRAPH_VERIFY, /* the trunk, tentatively */
    GRAPH_COMMIT,
    GRAPH_FOLLOW, /* only fills the draft layer's caches */
    GRAPH_DRAFT,
    GRAPH_DRAFT_HEAD,
    GRAPH_KINDS,
};

/* A decode step's own buffers, on the device. */
struct decode_space {
    struct workspace workspace;
    struct journal journal;
    struct cursor *cursor;
    int32_t *page_numbers;
    float *logits;
    struct block_maximum *maxima;

    /* With a draft layer on a GPU a commit runs beside the first draft, and so has these to itself. */
    struct workspace commit_workspace;
    struct cursor *commit_cursor;

    /* Rows gathered for the draft layer and for its head, and each sequence's open block from before its guesses. */
    float *draft_input, *draft_last, *draft_open_blocks;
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
    struct cursor *cursors; /* by kind, so that a decode step need not have ended when the next kind is prepared */
    int32_t *page_numbers;
    float *embeddings, *draft_embeddings, *ngram_rows, *logits;
    struct block_maximum *maxima;
};

struct local_stage {
    struct stage base;
    struct model *model;
    struct stage_plan plan;
    struct stage_devices devices;
    struct device *device;
    struct pacer pacer;

    uint8_t *memory, *arena, *host_memory;
    size_t memory_bytes, host_bytes;
    struct sequence_state state;
    struct page_table pages;
    struct decode_space decode;
    struct host_space host;

    /* A mixture of experts has one of these. */
    struct offload *offload;
    struct host_experts host_experts;

    struct gpu_graph *graphs[GRAPH_KINDS][MAX_DECODE_ROWS]; /* by rows - 1, recorded when first needed */
    struct gpu_fence *committed;                            /* NULL unless commits run in the background */

    /* The current or the last step. Its segments are what was kept of its parts. */
    struct stage_input input;
    struct cursor step;
    int rows;                  /* 0 once its buffers are gone */
    bool announced;            /* the step before asked the disk for its n-gram rows */
    struct error read_failure; /* of those rows, where a chunk reads them as it runs */
    struct loan loan;
    const struct workspace *space;
    int logits_first, logits_count; /* the rows that host.logits holds */
    int followed;                   /* of a chunk's rows, those that the draft layer has seen */
    bool caught_up;                 /* the draft layer has seen all of the step */
    struct cursor guesses;          /* the last row that it ran for each part */

    float *sublayers; /* [sublayer][rows][width] on the host, while watching */
    size_t sublayer_bytes;

    struct profiler *profiler; /* NULL unless profiling */
};

static inline struct local_stage *stage_of(struct stage *base)
{
    return (struct local_stage *)base;
}

bool stage_run(struct stage *base, const struct stage_input *input, struct error *err);
bool stage_commit(struct stage *base, const int *kept, struct error *err);
void stage_truncate(struct stage *base, int sequence, int count);
bool stage_save(struct stage *base, const struct stage_saving *saving, struct error *err);
bool stage_restore(struct stage *base, const struct stage_restoration *saved, struct error *err);
struct expert_counts stage_count_experts(struct stage *base);
void stage_report(struct stage *base, struct stage_report *report, uint8_t *heat);

/* Shows the last step to the draft layer, with a guess at what follows it, unless the layer has seen it. Later
 * work also comes after the step's commit. */
bool stage_catch_up(struct local_stage *stage, struct error *err);

static inline size_t row_bytes(int rows, int width)
{
    return sizeof(float) * rows * width;
}

struct pass stage_decode_pass(struct local_stage *stage, int rows);
struct pass stage_chunk_pass(struct local_stage *stage, struct segment chunk); /* in the loan */
void stage_upload_draft_embeddings(struct local_stage *stage, const struct pass *pass);
void stage_queue_trunk(struct local_stage *stage, const struct pass *pass);

/* Of the rows in decode step.logits. */
void stage_download_maxima(struct local_stage *stage, const struct pass *pass);
void stage_download_logits(struct local_stage *stage, int rows);

static inline int stage_logit_blocks(const struct model_config *config)
{
    return DIVIDE_UP(config->vocabulary, LOGIT_BLOCK);
}

/* Queues a decode step, from a graph on a GPU, and answers its misses. Until stage_await the host's inputs are in use.
 */
bool stage_launch(struct local_stage *stage, enum graph_kind kind, const struct cursor *cursor, int rows,
                  struct error *err);
bool stage_await(struct local_stage *stage, struct error *err);

/* Page-locked for a GPU. */
void *stage_allocate_host(struct local_stage *stage, size_t bytes, const char *what, struct error *err);
void stage_free_host(struct local_stage *stage, void *memory, size_t bytes);

/* They are recorded again when next needed. */
void stage_forget_graphs(struct local_stage *stage);

/* These count the work of a profile, and do nothing without one. A decode step's routing is fetched as each layer is
 * queued, and counted once the decode step has finished. */
void profile_count_step(struct local_stage *stage, enum graph_kind kind, const struct cursor *cursor, int rows);
void profile_count_head(struct local_stage *stage, int rows);
void profile_fetch_routing(const struct local_stage *stage, const struct pass *pass, int layer);
void profile_count_routing(struct local_stage *stage);
void profile_close(struct local_stage *stage);

/* Gives a part's rows, and the drafts after them, pages of their own. */
void stage_reserve_pages(struct local_stage *stage, const struct stage_part *part);
void stage_upload_page_table(struct local_stage *stage);

/* What the pages leave of the arena. */
size_t stage_unpaged_bytes(const struct local_stage *stage);
