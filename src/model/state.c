#include "model/state.h"

/* In the order of the layers, so that the states of slices join into that of the whole. */
static void lay_out_recurrent(struct sequence_state *state, const struct model_config *config, struct layout *layout)
{
    const struct ngram_config *ngram = &config->ngram;
    for (int i = 0; i < config->blocks; i++) {
        const struct delta_config *delta = &config->layer[i].delta;
        struct layer_state *layer = &state->layer[i];
        if (i == ngram->layer)
            state->ngram_history =
                layout_floats(layout, (ngram->taps - 1) * ngram->size, config_residual_width(config));
        if (config->layer[i].recurrent) {
            layer->convolution = layout_floats(layout, delta->taps - 1, delta->channels);
            layer->delta = layout_floats(layout, delta->value_heads, delta->key_width * delta->value_width);
        } else if (config->layer[i].block_tokens) {
            layer->open_block = layout_floats(layout, 1, config->layer[i].attention.indexer_width);
        }
    }
}

static size_t take_offset(struct layout *page, size_t bytes)
{
    const size_t offset = page->used;
    layout_take(page, bytes, 1);
    return offset;
}

size_t state_block_key_bytes(const struct attention_config *attention, enum kv_format format)
{
    return attention->indexer_width * (format == KV_F32 ? sizeof(float) : sizeof(uint16_t));
}

static void lay_out_page(struct sequence_state *state, const struct model_config *config, enum kv_format format)
{
    struct layout page = {0};
    for (int i = 0; i < config->blocks; i++) {
        if (config->layer[i].recurrent)
            continue;
        const struct attention_config *attention = &config->layer[i].attention;
        const size_t cache_bytes = kv_page_bytes(format, attention->kv_heads, attention->head_width);
        const size_t key_bytes = state_block_key_bytes(attention, format);
        struct layer_state *layer = &state->layer[i];
        layer->keys = take_offset(&page, cache_bytes);
        layer->values = take_offset(&page, cache_bytes);
        if (config->layer[i].block_tokens)
            layer->block_keys = take_offset(&page, DIVIDE_UP(PAGE_TOKENS, config->layer[i].block_tokens) * key_bytes);
    }
    state->page_bytes = page.used;
}

void state_lay_out(struct sequence_state *state, const struct model_config *config, int sequences,
                   enum kv_format format, struct layout *layout)
{
    *state = (struct sequence_state){0};
    lay_out_page(state, config, format);
    const size_t start = layout->used;
    state->recurrent = layout_take(layout, 0, 1);
    lay_out_recurrent(state, config, layout);
    state->recurrent_bytes = layout->used - start;
    layout_take(layout, sequences - 1, state->recurrent_bytes);
}

void journal_lay_out(struct journal *journal, const struct model_config *config, struct layout *layout)
{
    for (int i = 0; i < config->layers; i++) {
        struct layer_journal *layer = &journal->layer[i];
        if (config->layer[i].recurrent) {
            layer->projected = layout_floats(layout, MAX_DECODE_ROWS, config->layer[i].delta.channels);
            layer->alpha = layout_floats(layout, MAX_DECODE_ROWS, config->layer[i].delta.value_heads);
            layer->beta = layout_floats(layout, MAX_DECODE_ROWS, config->layer[i].delta.value_heads);
        } else if (config->layer[i].block_tokens) {
            layer->indexer_keys = layout_floats(layout, MAX_DECODE_ROWS, config->layer[i].attention.indexer_width);
        }
    }
    if (config->ngram.layer >= 0)
        journal->ngram_gated = layout_floats(layout, MAX_DECODE_ROWS, config_residual_width(config));
}
