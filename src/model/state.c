#include "model/state.h"

static void lay_out_recurrent(struct sequence_state *state, const struct model_config *config, struct layout *layout)
{
    const struct delta_config *delta = &config->delta;
    for (int i = 0; i < config->layers; i++) {
        struct layer_state *layer = &state->layer[i];
        if (config->layer[i].recurrent) {
            layer->convolution = layout_floats(layout, delta->taps - 1, delta->channels);
            layer->delta = layout_floats(layout, delta->value_heads, delta->key_width * delta->value_width);
        } else if (config->layer[i].block_tokens) {
            layer->open_block = layout_floats(layout, 1, config->attention.indexer_width);
        }
    }
    const struct ngram_config *ngram = &config->ngram;
    if (ngram->layer >= 0)
        state->ngram_history = layout_floats(layout, (ngram->taps - 1) * ngram->size, config->streams * config->width);
}

static void lay_out_caches(struct sequence_state *state, const struct model_config *config, size_t value_bytes,
                           struct layout *layout)
{
    const struct attention_config *attention = &config->attention;
    const size_t token_bytes = attention->kv_heads * attention->head_width * value_bytes;
    for (int i = 0; i < config->layers; i++) {
        if (config->layer[i].recurrent)
            continue;
        struct layer_state *layer = &state->layer[i];
        layer->keys = layout_take(layout, state->context, token_bytes);
        layer->values = layout_take(layout, state->context, token_bytes);
        if (config->layer[i].block_tokens)
            layer->block_keys = layout_take(layout, state->context / config->layer[i].block_tokens + 1,
                                            attention->indexer_width * value_bytes);
    }
}

void state_lay_out(struct sequence_state *state, const struct model_config *config, int context, bool exact,
                   struct layout *layout)
{
    *state = (struct sequence_state){.context = context};
    lay_out_caches(state, config, exact ? sizeof(float) : sizeof(uint16_t), layout);
    const size_t start = layout->used;
    state->recurrent = layout_take(layout, 0, 1);
    lay_out_recurrent(state, config, layout);
    state->recurrent_bytes = layout->used - start;
}
