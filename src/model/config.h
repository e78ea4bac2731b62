/* A model's architecture and geometry, read from its metadata and checked against the limits of the operations. */
#pragma once

#include "device/operations.h"
#include "format/gguf.h"

#define MAX_LAYERS 512
#define MAX_NGRAM_SIZE 8
#define MAX_NGRAM_HEADS 128

enum qk_norm { QK_NORM_NONE, QK_NORM_PER_HEAD, QK_NORM_WHOLE };

/* What a GGUF's architecture name implies, and no key records. */
struct architecture {
    const char *name;
    const char *ffn_norm;          /* the name of the tensor; NULL with hyper-connections */
    enum gate_function delta_gate; /* GATE_NONE without delta-net layers */
    enum qk_norm qk_norm;
    bool gated_attention;
    bool interleaved_rope;
    bool raw_expert_weights; /* the softmax over all experts is not renormalised over the chosen */
};

struct attention_config {
    int heads, kv_heads, head_width;
    int query_stride; /* of a projected head, which may be followed by its gate */
    int rope_pairs;
    float rope_base, rope_stretch;
    float scale;
    int indexer_heads, indexer_width;
    int indexer_tokens; /* how many the indexer selects */
};

struct delta_config {
    int key_heads, value_heads, key_width, value_width;
    int taps;
    int channels; /* q, k and v together */
};

struct ffn_config {
    int inner;         /* of the dense network, or of the shared expert; 0 for none */
    int experts, used; /* 0 in a dense model */
    int expert_inner;
};

struct ngram_config {
    int layer; /* -1 for none */
    int size, heads_per_size, heads, head_width;
    int taps;
    int32_t boundary_token;
    uint64_t multipliers[MAX_NGRAM_SIZE];
    uint64_t head_rows[MAX_NGRAM_HEADS], head_offsets[MAX_NGRAM_HEADS];
};

/* A part of a model's trunk. It may have no layers, and only the embedding or the head. */
struct layer_span {
    int first, end;
    bool has_embedding, has_head;
};

/* Of a whole model or of a slice, whose layers are numbered from 0 too. */
struct model_config {
    const struct architecture *architecture;
    struct layer_span span;
    int layers; /* of the trunk, without a draft layer */
    int blocks; /* with it, if there is one: it is layer number `layers` */
    int width, vocabulary, trained_context;
    int streams, low_rank; /* 1 and 0 without hyper-connections */
    float epsilon;
    float embedding_scale, residual_scale, logit_divisor;
    int experts, used_experts; /* of the layers that have experts, even in a slice without any; 0 in a dense model */
    struct attention_config attention;
    struct delta_config delta;
    struct ffn_config ffn;
    struct ngram_config ngram;
    struct layer_config {
        bool recurrent;   /* a delta net in place of attention */
        int block_tokens; /* of the indexer; 0 for dense attention */
        struct attention_config attention;
        struct delta_config delta;
        struct ffn_config ffn;
    } layer[MAX_LAYERS];
};

bool config_read(struct model_config *config, const struct gguf *gguf, struct error *err);

/* Adds the draft layer of `source`, which is the model's own file or a side-car. */
bool config_add_draft_layer(struct model_config *config, const struct gguf *source, struct error *err);

/* Makes a whole model's configuration that of a slice. The draft layer goes with the head. */
void config_narrow(struct model_config *config, struct layer_span span);

static inline bool config_has_draft_layer(const struct model_config *config)
{
    return config->blocks > config->layers;
}

/* Of one token, in all streams. */
static inline int config_residual_width(const struct model_config *config)
{
    return config->streams * config->width;
}
