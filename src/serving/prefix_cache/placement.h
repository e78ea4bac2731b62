/* Where a prompt's checkpoints go, for a model with recurrent state. */
#pragma once

#include "engine/engine.h"

/* A long message gets a checkpoint about this often. */
#define CHECKPOINT_INTERVAL 4096

/* Checkpoints this near to each other are one. A prompt has one this near to its end, less what the unit takes. */
#define CHECKPOINT_SPACING 8

/* The tokens that separate a chat's turns. */
struct turn_marks {
    int32_t ids[8];
    int count;
};

/* The tokens that open a turn or, in a vocabulary without those, the ones that end it. `tokenizer` may be NULL. */
struct turn_marks placement_find_marks(const struct tokenizer *tokenizer, int vocabulary);

struct placement {
    struct token_list prompt;
    const struct turn_marks *marks;
    size_t unit;      /* checkpoints lie at its multiples */
    size_t departure; /* where the prompt leaves the nearest cached conversation */
};

struct checkpoint_places {
    size_t positions[MAX_SNAPSHOTS]; /* rising */
    int count;
};

/* Those of the chunk that has the tokens [done, end). */
struct checkpoint_places placement_plan(const struct placement *placement, size_t done, size_t end);
