#include "model/config.h"

#include <limits.h>

#include "base/numbers.h"
#include "model/layer_keys.h"
#include "model/unapplied_keys.h"

#define MAX_VOCABULARY (1 << 22)

static bool read_vocabulary(struct model_config *config, const struct gguf *gguf, struct error *err)
{
    const struct gguf_tensor *embedding = gguf_find_tensor(gguf, "token_embd.weight");
    if (!embedding)
        return error_set(err, ERROR_BAD_MODEL, "%s: tensor token_embd.weight is missing; give a whole model",
                         gguf_path(gguf));
    if (embedding->shape[1] < 1 || embedding->shape[1] > MAX_VOCABULARY)
        return error_set(err, ERROR_BAD_MODEL, "%s: tensor token_embd.weight has %lld rows, but must have 1 to %d",
                         gguf_path(gguf), (long long)embedding->shape[1], MAX_VOCABULARY);
    config->vocabulary = config->vocabulary_rows = (int)embedding->shape[1];
    return true;
}

static void read_trunk(struct model_config *config, struct metadata *keys)
{
    const int blocks = metadata_int(keys, "block_count", 1, MAX_LAYERS - 1);
    config->layers = blocks - metadata_int_or(keys, "nextn_predict_layers", 0, blocks - 1, 0);
    config->blocks = config->layers;
    config->width = metadata_int(keys, "embedding_length", 1, MAX_WIDTH);
    config->trained_context = metadata_int(keys, "context_length", 1, INT_MAX);
    config->epsilon = metadata_real_or(keys, "attention.layer_norm_rms_epsilon",
                                       metadata_real_or(keys, "attention.layer_norm_epsilon", 1e-6F));
    config->embedding_scale = metadata_real_or(
        keys, "embedding_scale", config->architecture->scaled_embedding ? sqrtf((float)config->width) : 1);
    config->residual_scale = metadata_real_or(keys, "residual_scale", 1);
    config->logit_divisor = metadata_real_or(keys, "logit_scale", 1);
    if (architecture_applies(config->architecture, "final_logit_softcapping"))
        config->logit_cap = metadata_real_or(keys, "final_logit_softcapping", 0);
    config->vocabulary = metadata_int_or(keys, "vocab_size_unpadded", 1, config->vocabulary, config->vocabulary);
    config->streams = 1;
    if (config->architecture->hyper_connections) {
        config->streams = metadata_int(keys, "hyper_connection.count", 1, MAX_STREAMS);
        config->low_rank = metadata_int(keys, "hyper_connection.low_rank", 1, MAX_WIDTH);
    }
}

static const struct loop_keys {
    const char *first, *end, *laps;
} loop_keys[] = {
    [LOOP_BY_LAYERS] = {"loop.start", "loop.end", "loop.count"},
    [LOOP_BY_VISITS] = {"loop.core_start", "loop.core_end", "num_loops"},
};

/* A loop is of whole blocks, and each lap has state of its own. */
static void read_loop(struct model_config *config, struct metadata *keys)
{
    const struct loop_keys *names = &loop_keys[config->architecture->loop];
    const bool counts_visits = config->architecture->loop == LOOP_BY_VISITS;
    if (counts_visits && !metadata_find(keys, names->first))
        return;
    const int block = config->residual_blocks.layers;
    const int first = metadata_int(keys, names->first, 1, MAX_LAYERS);
    const int end = metadata_int(keys, names->end, first + 2, MAX(config->layers, first + 2));
    const int room = counts_visits ? MAX(config->layers - end, 0) : MAX_LAYERS - 1 - config->layers;
    const int repeats = metadata_int(keys, names->laps, 1, 1 + room / (end - first)) - 1;
    config->residual_blocks.message_rank = metadata_int(keys, "loop.gate_rank", 1, MAX_HEAD_WIDTH);
    if (first % block || end % block || end > config->layers)
        metadata_reject(keys, names->end, "is %d, but layers %d to %d are not whole blocks of %d of the model's %d",
                        end, first, end - 1, block, config->layers);
    if (keys->failed)
        return;
    config->loop = config->residual_blocks.whole_loop = (struct loop){first, end, repeats};
    if (counts_visits) {
        config->blocks = config->layers -= repeats * (end - first);
        keys->listed_loop = config->loop;
    }
}

static void read_blocks(struct model_config *config, struct metadata *keys)
{
    struct blocks_config *blocks = &config->residual_blocks;
    blocks->layers = metadata_int(keys, "attn_res.block_size", 1, MAX_LAYERS);
    blocks->taps = metadata_int(keys, "shortconv.l_cache", 2, MAX_TAPS);
    if (config->architecture->loop != LOOP_NONE)
        read_loop(config, keys);
    blocks->streams = 1 + DIVIDE_UP(config->layers, blocks->layers);
    config->streams = blocks->streams + (config->loop.end - config->loop.first) / blocks->layers;
    if (config->streams > MAX_STREAMS)
        metadata_reject(keys, "attn_res.block_size", "is %d, which takes %d residual streams, and Strata has %d",
                        blocks->layers, config->streams, MAX_STREAMS);
}

static void read_ngram(struct model_config *config, struct metadata *keys)
{
    struct ngram_config *ngram = &config->ngram;
    const struct gguf_value *layers = metadata_find(keys, "ple.layers");
    ngram->layer = -1;
    if (!layers || !layers->count)
        return;
    if (layers->count > 1)
        metadata_reject(keys, "ple.layers", "names %zu layers, but the file has room for one n-gram table",
                        layers->count);
    const int layer = metadata_int(keys, "ple.layers", 0, MAX_LAYERS);
    if (layer >= config->layers) /* a model cut short before that layer */
        return;
    ngram->layer = layer;
    ngram->size = metadata_int(keys, "ple.ngram_size", 2, MAX_NGRAM_SIZE);
    ngram->heads_per_size = metadata_int(keys, "ple.heads_per_ngram", 1, MAX_NGRAM_HEADS / (ngram->size - 1));
    ngram->heads = ngram->heads_per_size * (ngram->size - 1);
    ngram->head_width = metadata_int(keys, "embedding_length_per_layer_input", 1, MAX_WIDTH);
    ngram->taps = metadata_int(keys, "ple.conv_kernel", 1, MAX_TAPS);
    ngram->boundary_token = metadata_int(keys, "ple.eos_token_id", 0, INT_MAX);
    for (int i = 0; i < ngram->size; i++)
        ngram->multipliers[i] = metadata_element(keys, "ple.layer_multipliers", i, 0, INT64_MAX);
    for (int i = 0; i < ngram->heads; i++) {
        ngram->head_rows[i] = metadata_element(keys, "ple.head_vocab_sizes", i, 1, INT64_MAX / 2);
        ngram->head_offsets[i] = metadata_element(keys, "ple.head_offsets", i, 0, INT64_MAX / 2);
    }
}

int config_routed_layers(const struct model_config *config, int end)
{
    int count = 0;
    for (int i = 0; i < end; i++)
        count += config->layer[i].ffn.routed;
    return count;
}

static void number_expert_layers(struct model_config *config)
{
    for (int i = 0, next = 0; i < config->blocks; i++)
        config->layer[i].ffn.expert_layer = config->layer[i].ffn.routed ? next++ : -1;
}

static void widen(int *most, int value)
{
    *most = MAX(*most, value);
}

static void widen_maxima(struct model_config *config)
{
    struct layer_maxima *most = &config->maxima;
    for (const struct layer_config *layer = config->layer; layer < config->layer + config->blocks; layer++) {
        const struct attention_config *attention = &layer->attention;
        widen(&most->raw_queries, attention->heads * attention->query_stride);
        widen(&most->queries, attention->heads * attention->head_width);
        widen(&most->keys, attention->kv_heads * attention->head_width);
        widen(&most->attention_part, attention->heads * (attention->head_width + 4)); /* see struct attend_op */
        widen(&most->heads, attention->heads);
        widen(&most->kv_heads, attention->kv_heads);
        widen(&most->relative_queries, attention->heads * attention->relative_width);
        widen(&most->indexer_queries, attention->indexer_heads * attention->indexer_width);
        widen(&most->indexer_key, attention->indexer_width);
        widen(&most->indexer_tokens, attention->indexer_tokens);
        widen(&most->delta_channels, layer->delta.channels);
        widen(&most->delta_values, layer->delta.value_heads * layer->delta.value_width);
        widen(&most->delta_heads, layer->delta.value_heads);
        widen(&most->ffn_inner, layer->ffn.inner);
        widen(&most->expert_inner, layer->ffn.expert_inner);
        widen(&config->used_experts, layer->ffn.used);
    }
}

/* Flags that stretch the positions lengthen the context. */
static bool read_stretch(struct model_config *config, struct metadata *keys, const struct rope_flags *flags)
{
    config->stretch = rope_read_stretch(keys, flags, config->trained_context);
    if (keys->failed || !config->stretch.by_flags)
        return true;
    if (config->architecture->relative)
        return error_set(keys->err, ERROR_USAGE, "%s has no RoPE; leave out the flags that scale it",
                         config->architecture->name);
    const double stretched = (double)config->stretch.factor * config->stretch.original_context;
    config->trained_context = (int)fmin(fmax(stretched, config->trained_context), INT_MAX);
    return rope_check_flags(flags, &config->stretch, keys->err);
}

bool config_read(struct model_config *config, const struct gguf *gguf, const struct rope_flags *flags,
                 struct error *err)
{
    *config = (struct model_config){.architecture = architecture_find(gguf, err)};
    if (!config->architecture || !read_vocabulary(config, gguf, err))
        return false;
    struct metadata keys = {.gguf = gguf, .prefix = config->architecture->name, .err = err};
    read_trunk(config, &keys);
    if (!read_stretch(config, &keys, flags))
        return false;
    if (config->architecture->blocks)
        read_blocks(config, &keys);
    layer_keys_read(config, &keys);
    number_expert_layers(config);
    widen_maxima(config);
    read_ngram(config, &keys);
    reject_unapplied_keys(&keys, config);
    config->span = (struct layer_span){0, config->layers, .has_embedding = true, .has_head = true};
    return !keys.failed;
}

bool config_add_draft_layer(struct model_config *config, const struct gguf *source, struct error *err)
{
    const struct architecture *architecture = architecture_find(source, err);
    if (!architecture)
        return false;
    if (architecture != config->architecture || !architecture->draft_layer)
        return error_set(err, ERROR_BAD_MODEL,
                         "%s is a %s file, which holds no draft layer for a %s model; give that model's own side-car, "
                         "or --mtp off",
                         gguf_path(source), architecture->name, config->architecture->name);
    struct metadata keys = {.gguf = source, .prefix = architecture->name, .err = err};
    const int drafts = metadata_int(&keys, "nextn_predict_layers", 1, MAX_LAYERS);
    metadata_int(&keys, "block_count", config->layers + drafts, config->layers + drafts);
    metadata_int(&keys, "embedding_length", config->width, config->width);
    reject_unapplied_keys(&keys, config);
    layer_keys_read_draft(config, &keys);
    config->blocks = config->layers + 1;
    number_expert_layers(config);
    widen_maxima(config);
    return !keys.failed;
}

void config_narrow(struct model_config *config, struct layer_span span)
{
    const int draft_layers = span.has_head ? config->blocks - config->layers : 0;
    config->span = span;
    config->layers = span.end - span.first;
    config->blocks = config->layers + draft_layers;
    memmove(config->layer, config->layer + span.first, config->blocks * sizeof *config->layer);
    const struct loop loop = {MAX(config->loop.first - span.first, 0), MIN(config->loop.end, span.end) - span.first,
                              config->loop.repeats};
    config->loop = loop.first < loop.end ? loop : (struct loop){0};
    number_expert_layers(config);
    config->ngram.layer -= span.first;
    if (config->ngram.layer < 0 || config->ngram.layer >= config->layers)
        config->ngram = (struct ngram_config){.layer = -1};
}
