/* Shared by engine.c, which opens an engine, sequences.c, which runs it, and status.c. */
#pragma once

#include "engine/chain.h"
#include "engine/rig.h"
#include "engine/status.h"

struct engine {
    struct model *model;
    struct rig rig;
    struct local_stage *stages[MAX_STAGES]; /* the rig's */
    struct local_stage *head;               /* the last of them */
    struct chain chain;
    struct engine_status status;
    struct engine_info info;
    char device[256], state_layout[256];

    struct tokenizer *tokenizer;
    struct error tokenizer_error;

    struct token_list tokens[WINDOW_ROWS]; /* by sequence, with room for the whole context */
    struct stage_input last;               /* the last step; without parts once it has failed */
    bool uncommitted;

    sublayer_fn *watcher;
    void *watcher_context;
};
