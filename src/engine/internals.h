/* Shared by engine.c, which opens an engine, sequences.c, which runs it, status.c and remote/. */
#pragma once

#include "engine/chain.h"
#include "engine/rig.h"
#include "engine/status.h"

struct engine {
    struct model *model;
    struct rig rig;
    bool is_guest;                          /* behind the loopback bridge; the model and the rig are its driver's */
    struct local_stage *stages[MAX_STAGES]; /* the rig's */
    struct local_stage *head;               /* the last of them */
    struct links *links;                    /* to the stages elsewhere */
    struct chain chain;
    float *incoming, *outgoing; /* the residual before and after a step, if it is a driver's stage */
    struct engine_status status;
    bool warned_of_vram;
    struct identity *identity;
    double files_checked_at;
    struct engine_info info;
    char device[256], state_layout[256];

    struct tokenizer *tokenizer;
    struct error tokenizer_error;

    struct token_list tokens[WINDOW_ROWS]; /* by sequence, with room for the whole context */
    size_t reusable[WINDOW_ROWS];
    struct stage_input last; /* the last step; without parts once it has failed */
    bool uncommitted;
    bool head_is_sound; /* a whole row of logits has been seen without a NaN */
    bool lost[WINDOW_ROWS];

    sublayer_fn *watcher;
    void *watcher_context;
};

/* An engine over --stage-layers, which has no logits, for a driver whose steps have up to `chunk` rows. */
struct engine *engine_open_stage(const struct options *options, int chunk, struct error *err);

/* The same over one of the sites of a driver in this process, which must outlive it. */
struct engine *engine_open_guest(const struct engine *driver, int site, struct error *err);

/* The most rows of a chunk. */
static inline int engine_most_rows(const struct engine *engine)
{
    return engine->info.chunk > LEAST_STEP_ROWS ? engine->info.chunk : LEAST_STEP_ROWS;
}

/* Empties the sequences of the last step, which then needs no commit. */
void engine_drop_step(struct engine *engine);
