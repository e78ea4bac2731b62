/* What a sequence keeps on a device between steps. */
#pragma once

#include "base/layout.h"
#include "model/config.h"

struct sequence_state {
    struct layer_state {
        /* Appended to by each token, so a shorter position undoes them. */
        void *keys, *values, *block_keys;
        /* Recurrent: overwritten by each token. */
        float *open_block, *convolution, *delta;
    } layer[MAX_LAYERS];
    float *ngram_history;

    /* All that is recurrent, in one piece. A sequence starts with zeros there. */
    void *recurrent;
    size_t recurrent_bytes;
    int context;
};

void state_lay_out(struct sequence_state *state, const struct model_config *config, int context, bool exact,
                   struct layout *layout);
