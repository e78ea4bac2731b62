#include "model/config.h"

#include <limits.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "model/metadata.h"
#include "model/tensor_names.h"
#include "model/unapplied_keys.h"

/* Far above any real model, and low enough that no product of two sizes overflows. */
#define MAX_WIDTH (1 << 18)
#define MAX_HEADS 1024
#define MAX_EXPERTS 4096
#define MAX_VOCABULARY (1 << 22)
#define MAX_TAPS 16

#define KV_HEADS "attention.head_count_kv"
#define RATIOS "attention.compress_ratios"

static const struct architecture architectures[] = {
    {"qwen4exp", NULL, GATE_SIGMOID, QK_NORM_PER_HEAD, .gated_attention = true},
    {"qwen35moe", "post_attention_norm", GATE_SILU, QK_NORM_PER_HEAD, .gated_attention = true},
    {"qwen35", "post_attention_norm", GATE_SILU, QK_NORM_PER_HEAD, .gated_attention = true},
    {"qwen3moe", "ffn_norm", .qk_norm = QK_NORM_PER_HEAD},
    {"qwen3", "ffn_norm", .qk_norm = QK_NORM_PER_HEAD},
    {"llama", "ffn_norm", .interleaved_rope = true},
    {"granitemoe", "ffn_norm", .interleaved_rope = true},
    {"olmoe", "ffn_norm", .qk_norm = QK_NORM_WHOLE, .raw_expert_weights = true},
};

static const struct architecture *find_architecture(const struct gguf *gguf, struct error *err)
{
    struct gguf_string name;
    if (!gguf_text(gguf_find(gguf, "general.architecture"), 0, &name)) {
        error_record(err, ERROR_BAD_MODEL, "%s has no key general.architecture; give the GGUF of a language model",
                     gguf_path(gguf));
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (gguf_string_equals(name, architectures[i].name))
            return &architectures[i];

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", architectures[i].name);
    error_record(err, ERROR_BAD_MODEL, "%s: unknown architecture '%.*s'; Strata runs %s", gguf_path(gguf),
                 (int)MIN(name.length, 64), name.data, known.failed ? "others" : known.data);
    buffer_free(&known);
    return NULL;
}

static bool read_vocabulary(struct model_config *config, const struct gguf *gguf, struct error *err)
{
    const struct gguf_tensor *embedding = gguf_find_tensor(gguf, "token_embd.weight");
    if (!embedding)
        return error_set(err, ERROR_BAD_MODEL, "%s: tensor token_embd.weight is missing; give a whole model",
                         gguf_path(gguf));
    if (embedding->shape[1] < 1 || embedding->shape[1] > MAX_VOCABULARY)
        return error_set(err, ERROR_BAD_MODEL, "%s: tensor token_embd.weight has %lld rows, but must have 1 to %d",
                         gguf_path(gguf), (long long)embedding->shape[1], MAX_VOCABULARY);
    config->vocabulary = (int)embedding->shape[1];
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
    config->embedding_scale = metadata_real_or(keys, "embedding_scale", 1);
    config->residual_scale = metadata_real_or(keys, "residual_scale", 1);
    config->logit_divisor = metadata_real_or(keys, "logit_scale", 1);
    config->streams = 1;
    if (!config->architecture->ffn_norm) {
        config->streams = metadata_int(keys, "hyper_connection.count", 1, MAX_STREAMS);
        config->low_rank = metadata_int(keys, "hyper_connection.low_rank", 1, MAX_WIDTH);
    }
}

static void read_rope(struct attention_config *attention, struct metadata *keys)
{
    attention->rope_pairs =
        metadata_int_or(keys, "rope.dimension_count", 0, attention->head_width, attention->head_width) / 2;
    attention->rope_base = metadata_real_or(keys, "rope.freq_base", 10000);
    /* A factor without a type is linear. */
    attention->rope_stretch =
        metadata_real_or(keys, "rope.scaling.factor", metadata_real_or(keys, "rope.scale_linear", 1));
    struct gguf_string scaling;
    if (!gguf_text(metadata_find(keys, "rope.scaling.type"), 0, &scaling) || gguf_string_equals(scaling, "linear"))
        return;
    if (gguf_string_equals(scaling, "none") || gguf_string_equals(scaling, "default"))
        attention->rope_stretch = 1;
    else
        metadata_reject(keys, "rope.scaling.type", "is '%.*s', but only 'none' and 'linear' are supported",
                        (int)MIN(scaling.length, 64), scaling.data);
}

/* A list for each layer may say anything about the layers that have no attention. */
static int read_head_count(const struct model_config *config, struct metadata *keys, const char *key, int most)
{
    int heads = 0;
    for (int i = 0; i < config->layers; i++) {
        if (config->layer[i].recurrent)
            continue;
        const int own = metadata_of_layer(keys, key, i, 1, most);
        if (heads && own != heads)
            metadata_reject(keys, key, "is %d in layer %d and %d before, but Strata needs one value for all layers",
                            own, i, heads);
        heads = own;
    }
    return heads ? heads : MAX(metadata_of_layer(keys, key, 0, 0, most), 1);
}

static void read_attention(struct model_config *config, struct metadata *keys)
{
    struct attention_config *attention = &config->attention;
    attention->heads = read_head_count(config, keys, "attention.head_count", MAX_HEADS);
    attention->kv_heads =
        metadata_find(keys, KV_HEADS) ? read_head_count(config, keys, KV_HEADS, attention->heads) : attention->heads;
    if (attention->heads % attention->kv_heads)
        metadata_reject(keys, KV_HEADS, "is %d, which does not divide the %d heads", attention->kv_heads,
                        attention->heads);
    const int width =
        metadata_int_or(keys, "attention.key_length", 1, MAX_HEAD_WIDTH, config->width / attention->heads);
    attention->head_width = metadata_int_or(keys, "attention.value_length", width, width, width);
    attention->query_stride = width * (config->architecture->gated_attention ? 2 : 1);
    attention->scale = metadata_real_or(keys, "attention.scale", 1 / sqrtf((float)width));
    read_rope(attention, keys);
}

static void read_delta(struct model_config *config, struct metadata *keys)
{
    struct delta_config *delta = &config->delta;
    delta->taps = metadata_int(keys, "ssm.conv_kernel", 1, MAX_TAPS);
    delta->key_width = metadata_int(keys, "ssm.state_size", 1, MAX_HEAD_WIDTH);
    delta->key_heads = metadata_int(keys, "ssm.group_count", 1, MAX_HEADS);
    delta->value_heads = metadata_int(keys, "ssm.time_step_rank", delta->key_heads, MAX_HEADS);
    const int inner = metadata_int(keys, "ssm.inner_size", delta->value_heads, delta->value_heads * MAX_HEAD_WIDTH);
    if (inner % delta->value_heads)
        metadata_reject(keys, "ssm.inner_size", "is %d, which is not a multiple of the %d value heads", inner,
                        delta->value_heads);
    delta->value_width = inner / delta->value_heads;
    delta->channels = 2 * delta->key_heads * delta->key_width + inner;
}

static bool lists_a_zero(const struct gguf_value *value)
{
    int64_t number;
    for (size_t i = 0; gguf_integer(value, i, &number); i++)
        if (number == 0)
            return value->count > 1;
    return false;
}

static void read_layer_kinds(struct model_config *config, struct metadata *keys)
{
    const char *listed = "attention.recurrent_layers";
    const bool by_heads = lists_a_zero(metadata_find(keys, KV_HEADS)); /* as Ollama marks them */
    for (int i = 0; i < config->layers; i++)
        if (metadata_find(keys, listed))
            config->layer[i].recurrent = metadata_of_layer(keys, listed, i, 0, 1);
        else if (by_heads)
            config->layer[i].recurrent = !metadata_of_layer(keys, KV_HEADS, i, 0, MAX_HEADS);
        else
            config->layer[i].recurrent = (i + 1) % metadata_int_or(keys, "full_attention_interval", 1, INT_MAX, 4);
}

static void read_indexer(struct model_config *config, struct metadata *keys)
{
    if (!metadata_find(keys, RATIOS))
        return;
    int largest_block = 0;
    for (int i = 0; i < config->layers; i++) {
        if (!config->layer[i].recurrent)
            config->layer[i].block_tokens = metadata_of_layer(keys, RATIOS, i, 0, MAX_HEADS);
        largest_block = MAX(largest_block, config->layer[i].block_tokens);
    }
    if (!largest_block)
        return;
    struct attention_config *attention = &config->attention;
    attention->indexer_heads = metadata_int(keys, "attention.indexer.head_count", 1, MAX_HEADS);
    attention->indexer_width =
        metadata_int(keys, "attention.indexer.key_length", MAX(2 * attention->rope_pairs, 1), MAX_HEAD_WIDTH);
    attention->indexer_tokens = metadata_int(keys, "attention.indexer.top_k", largest_block, MAX_WIDTH);
}

/* Some converters leave these keys out, and the width is then that of the rows of `down`. 0 if there is neither. */
static int read_inner_width(struct metadata *keys, const char *key, const char *down)
{
    const int stated = metadata_int_or(keys, key, 0, MAX_WIDTH, 0);
    const struct gguf_tensor *tensor = layer_tensor(keys->gguf, 0, down);
    return stated || !tensor ? stated : (int)MIN(tensor->shape[0], MAX_WIDTH);
}

static void read_ffn(struct model_config *config, struct metadata *keys)
{
    struct ffn_config *ffn = &config->ffn;
    ffn->experts = metadata_int_or(keys, "expert_count", 0, MAX_EXPERTS, 0);
    if (!ffn->experts) {
        ffn->inner = metadata_int(keys, "feed_forward_length", 1, MAX_WIDTH);
        return;
    }
    ffn->used = metadata_int(keys, "expert_used_count", 1, MIN(ffn->experts, MAX_USED_EXPERTS));
    ffn->inner = read_inner_width(keys, "expert_shared_feed_forward_length", "ffn_down_shexp");
    ffn->expert_inner = read_inner_width(keys, "expert_feed_forward_length", "ffn_down_exps");
    if (!ffn->expert_inner)
        ffn->expert_inner = metadata_int(keys, "feed_forward_length", 1, MAX_WIDTH);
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

bool config_read(struct model_config *config, const struct gguf *gguf, struct error *err)
{
    *config = (struct model_config){.architecture = find_architecture(gguf, err)};
    if (!config->architecture || !read_vocabulary(config, gguf, err))
        return false;
    struct metadata keys = {.gguf = gguf, .prefix = config->architecture->name, .err = err};
    read_trunk(config, &keys);
    if (config->architecture->delta_gate != GATE_NONE) {
        read_layer_kinds(config, &keys);
        read_delta(config, &keys);
    }
    read_attention(config, &keys);
    read_indexer(config, &keys);
    read_ffn(config, &keys);
    config->experts = config->ffn.experts;
    config->used_experts = config->ffn.used;
    for (int i = 0; i < MAX_LAYERS; i++) {
        config->layer[i].attention = config->attention;
        config->layer[i].delta = config->delta;
        config->layer[i].ffn = config->ffn;
    }
    read_ngram(config, &keys);
    reject_unapplied_keys(&keys, config);
    config->span = (struct layer_span){0, config->layers, .has_embedding = true, .has_head = true};
    return !keys.failed;
}

/* Some side-cars list 0 or nothing for a layer that has an indexer, and so was trained with the trunk's blocks. */
static int read_draft_block_tokens(const struct model_config *config, struct metadata *keys)
{
    const struct gguf_value *listed = metadata_find(keys, RATIOS);
    int tokens = 0;
    if (listed && listed->count > (size_t)config->layers)
        tokens = (int)metadata_element(keys, RATIOS, config->layers, 0, config->attention.indexer_tokens);
    if (layer_has_tensor(keys->gguf, config->layers, "indexer.k_proj"))
        for (int i = config->layers - 1; i >= 0 && !tokens; i--)
            tokens = config->layer[i].block_tokens;
    return tokens;
}

bool config_add_draft_layer(struct model_config *config, const struct gguf *source, struct error *err)
{
    const struct architecture *architecture = find_architecture(source, err);
    if (!architecture)
        return false;
    if (architecture != config->architecture || architecture->delta_gate == GATE_NONE)
        return error_set(err, ERROR_BAD_MODEL,
                         "%s is a %s file, which holds no draft layer for a %s model; give that model's own side-car, "
                         "or --mtp off",
                         gguf_path(source), architecture->name, config->architecture->name);
    struct metadata keys = {.gguf = source, .prefix = architecture->name, .err = err};
    const int drafts = metadata_int(&keys, "nextn_predict_layers", 1, MAX_LAYERS);
    metadata_int(&keys, "block_count", config->layers + drafts, config->layers + drafts);
    metadata_int(&keys, "embedding_length", config->width, config->width);
    reject_unapplied_keys(&keys, config);
    if (config->attention.indexer_heads)
        config->layer[config->layers].block_tokens = read_draft_block_tokens(config, &keys);
    config->blocks = config->layers + 1;
    return !keys.failed;
}

void config_narrow(struct model_config *config, struct layer_span span)
{
    const int draft_layers = span.has_head ? config->blocks - config->layers : 0;
    config->span = span;
    config->layers = span.end - span.first;
    config->blocks = config->layers + draft_layers;
    memmove(config->layer, config->layer + span.first, config->blocks * sizeof *config->layer);
    config->ngram.layer -= span.first;
    if (config->ngram.layer < 0 || config->ngram.layer >= config->layers)
        config->ngram = (struct ngram_config){.layer = -1};
}
