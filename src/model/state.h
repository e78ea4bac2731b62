/* What sequences keep on a device between steps. */
#pragma once

#include "base/layout.h"
#include "model/config.h"

struct sequence_state {
    struct layer_state {
        /* The KV cache, as offsets in a page. Tokens only append to it, so an earlier position undoes them. */
        size_t keys, values, block_keys;
        /* Recurrent: overwritten by each token. These are sequence 0's. */
        float *open_block, *convolution, *delta;
    } layer[MAX_LAYERS];
    float *ngram_history;

    /* All that is recurrent, in one piece for each sequence. A sequence starts with zeros there. */
    uint8_t *recurrent;
    size_t recurrent_bytes;
    size_t page_bytes;
};

/* Of the indexer's key for one block of tokens. */
size_t state_block_key_bytes(const struct attention_config *attention, enum kv_format format);

/* Takes the recurrent state from the layout; the pages lie elsewhere. */
void state_lay_out(struct sequence_state *state, const struct model_config *config, int sequences,
                   enum kv_format format, struct layout *layout);

/* The inputs of the recurrent operations in a tentative decode step. A commit runs the accepted rows through again. */
struct journal {
    struct layer_journal {
        float *projected, *alpha, *beta, *indexer_keys;
    } layer[MAX_LAYERS];
    float *ngram_gated;
};

void journal_lay_out(struct journal *journal, const struct model_config *config, struct layout *layout);
