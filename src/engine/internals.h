/* Shared by engine.c, which opens an engine, and sequences.c, which runs it. */
#pragma once

#include "engine/engine.h"
#include "engine/plan.h"
#include "engine/sampler.h"

struct engine {
    struct model *model;
    struct stage_devices devices;
    struct plan plan;
    struct stage *stage;
    struct engine_info info;
    char state_layout[96];

    struct tokenizer *tokenizer;
    struct error tokenizer_error;
    struct sampler *greedy; /* for drafts */

    struct token_list tokens[WINDOW_ROWS]; /* by sequence, with room for the whole context */
    struct stage_input last;               /* the last step; without parts once it has failed */
    bool uncommitted;

    sublayer_fn *watcher;
    void *watcher_context;
};
