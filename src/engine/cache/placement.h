/* Where a prompt's checkpoints go, and how it is cut into steps, for a model with recurrent state. */
#pragma once

#include "engine/engine.h"

/* A long message gets a checkpoint about this often. */
#define CHECKPOINT_INTERVAL 4096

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
    size_t chunk;
    size_t departure; /* where the prompt leaves the nearest cached conversation */
};

struct planned_step {
    size_t end;
    bool keep_end;                   /* a checkpoint belongs at `end` */
    size_t snapshots[MAX_SNAPSHOTS]; /* and at these positions, which rise and are spaced as a feed requires */
    int snapshot_count;
};

/* The step after `done` tokens. Its end depends only on the prompt and on `done`. */
struct planned_step placement_plan(const struct placement *placement, size_t done);
