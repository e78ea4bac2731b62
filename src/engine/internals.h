/* Shared by engine.c, which opens an engine, sequences.c, which runs it, status.c and remote/. */
#pragma once

#include "engine/chain.h"
#include "engine/device_map.h"
#include "engine/status.h"

struct engine {
    struct model *model;
    struct device_map map;
    bool is_guest; /* behind the loopback bridge; the model and the device map are its coordinator's */
    struct local_stage *stages[MAX_STAGES]; /* the device map's */
    struct local_stage *head;               /* the last of them */
    struct coordinator *coordinator;        /* to the remote stages */
    const struct connector *connector;
    struct chain chain;
    float *incoming, *outgoing; /* the residual before and after a step, if it is a coordinator's stage */
    struct engine_status status;
    bool warned_of_vram;
    struct identity *identity;
    double files_checked_at;
    struct engine_info info;
    char device[256], state_layout[256];

    struct tokenizer *tokenizer;
    struct error tokenizer_error;

    struct token_list tokens[MAX_DECODE_ROWS]; /* by sequence, with room for the whole context */
    size_t reusable[MAX_DECODE_ROWS];
    struct stage_input last; /* the last step; without parts once it has failed */
    bool uncommitted;
    bool head_is_sound; /* a whole row of logits has been seen without a NaN */
    bool lost[MAX_DECODE_ROWS];

    sublayer_fn *watcher;
    void *watcher_context;
};

/* An engine over --stage-layers, which has no logits, for a coordinator whose steps have up to `chunk` rows. */
struct engine *engine_open_stage(const struct engine_options *options, int chunk, struct error *err);

/* The same over one of the assignments of a coordinator in this process, which must outlive it. */
struct engine *engine_open_guest(const struct engine *coordinator, int assignment, struct error *err);

/* The most rows of a chunk. */
static inline int engine_most_rows(const struct engine *engine)
{
    return engine->info.chunk > LEAST_STEP_ROWS ? engine->info.chunk : LEAST_STEP_ROWS;
}

/* Empties the sequences of the last step, which then needs no commit. */
void engine_drop_step(struct engine *engine);
