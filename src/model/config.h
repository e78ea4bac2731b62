/* A model's architecture and geometry, read from its metadata and checked against the limits of the operations. */
#pragma once

#include "experts/loop.h"
#include "model/architecture.h"
#include "model/rope.h"

#define MAX_LAYERS 512
#define MAX_NGRAM_SIZE 8
#define MAX_NGRAM_HEADS 128

struct attention_config {
    int heads, kv_heads, head_width;
    int query_stride; /* of a projected head, which is followed by its gate if `gated` */
    bool gated;
    enum head_norm qk_norm;
    float scale;
    int indexer_heads, indexer_width;
    int indexer_tokens; /* how many the indexer selects */
    int window;         /* in positions; 0 for none */

    /* Of relative attention. */
    int relative_width, relative_extent;
    float longest, longest_relative;
    struct growth growth;
};

struct delta_config {
    int key_heads, value_heads, key_width, value_width;
    int taps;
    int channels; /* q, k and v together */
    enum gate_function gate;
};

struct ffn_config {
    int inner;   /* of the dense network, or of the shared expert; 0 for none */
    bool routed; /* to experts; the other fields apply only then */
    int used, expert_inner;
    bool renormalize; /* the weights of the chosen experts */
    int expert_layer; /* the layer's index in the expert set, which leaves out dense layers */
    float total;      /* of a biased router's weights */
    struct glu glu;   /* also of a dense network */
};

struct layer_config {
    bool recurrent;   /* the layer runs `delta`, in place of `attention` and `rope` */
    int block_tokens; /* of the indexer; 0 for dense attention */
    struct attention_config attention;
    struct rope_config rope;
    struct delta_config delta;
    struct ffn_config ffn;
};

/* The most values in a row of each buffer that the layers of a model use one after another. */
struct layer_maxima {
    int raw_queries, queries, keys, attention_part;
    int heads, kv_heads, relative_queries;
    int indexer_queries, indexer_key, indexer_tokens;
    int delta_channels, delta_values, delta_heads;
    int ffn_inner, expert_inner;
};

struct ngram_config {
    int layer; /* -1 for none */
    int size, heads_per_size, heads, head_width;
    int taps;
    int32_t boundary_token, picture_token;
    uint64_t multipliers[MAX_NGRAM_SIZE];
    uint64_t head_rows[MAX_NGRAM_HEADS], head_offsets[MAX_NGRAM_HEADS];
};

/* See model/positions.h. A model can have it without having a tower at hand. */
struct picture_config {
    bool possible;
    int32_t pad;
    int block_tokens; /* of every indexer; 1 without any */
};

/* With attention residuals, each block of layers adds to a residual stream of its own. */
struct blocks_config {
    int layers;             /* in a block; 0 without attention residuals */
    int streams;            /* the embedding's and the blocks'. Any further ones are the loop's, for every other lap */
    int taps;               /* of the short convolutions */
    int message_rank;       /* of the gates that let one lap hear of the last */
    struct loop whole_loop; /* in a slice too, where it goes by the whole model's layers */
};

/* A part of a model's trunk. It may have no layers, and only the embedding or the head. */
struct layer_span {
    int first, end;
    bool has_embedding, has_head;
};

/* Describes a whole model or a slice of one. A slice numbers its own layers from 0. */
struct model_config {
    const struct architecture *architecture;
    struct layer_span span;
    int layers; /* of the trunk */
    int blocks; /* the same, plus the draft layer if there is one: that is layer[layers] */
    struct loop loop;
    int width, vocabulary, trained_context;
    int vocabulary_rows; /* of the embedding and the head, which may be padded */
    int streams;         /* residual streams; 1 without hyper-connections or attention residuals */
    int low_rank;        /* of the hyper-connections' gates */
    float epsilon;
    float embedding_scale, residual_scale, logit_divisor;
    float logit_cap; /* 0 for none */
    struct rope_stretch stretch;
    struct blocks_config residual_blocks;
    struct ngram_config ngram;
    struct picture_config pictures;
    struct layer_config layer[MAX_LAYERS];

    /* A slice keeps the whole model's values of these, even if it has no layers. */
    int experts;      /* in each routed layer; 0 in a dense model */
    int used_experts; /* the most that any layer picks for a token */
    struct layer_maxima maxima;
};

bool config_read(struct model_config *config, const struct gguf *gguf, const struct rope_flags *flags,
                 struct error *err);

/* Adds the draft layer of `source`, which is the model's own file or a side-car. */
bool config_add_draft_layer(struct model_config *config, const struct gguf *source, struct error *err);

/* Makes a whole model's configuration that of a slice. The draft layer goes with the head. */
void config_narrow(struct model_config *config, struct layer_span span);

/* How many of the layers before `end` are routed. */
int config_routed_layers(const struct model_config *config, int end);

static inline bool config_has_draft_layer(const struct model_config *config)
{
    return config->blocks > config->layers;
}

/* A step runs each of the trunk's layers once, and those of a loop again. */
static inline int config_visits(const struct model_config *config)
{
    return loop_visit(config->loop, config->layers, 0);
}

static inline int config_sublayers(const struct model_config *config)
{
    return 2 * config_visits(config);
}

/* The draft layer's visit follows the trunk's. */
static inline int config_all_visits(const struct model_config *config)
{
    return loop_visit(config->loop, config->blocks, 0);
}

static inline const struct layer_config *config_of_visit(const struct model_config *config, int visit)
{
    return &config->layer[loop_layer(config->loop, visit)];
}

/* A stage has all of a loop or none of it, so that the loop's experts are cached once. */
static inline bool config_can_cut_before(const struct model_config *whole, int layer)
{
    return layer <= whole->loop.first || layer >= whole->loop.end;
}

/* Of one token, in all residual streams. */
static inline int config_residual_width(const struct model_config *config)
{
    return config->streams * config->width;
}

/* What a layer with short convolutions has them for. */
enum convolved { CONVOLVED_KEYS, CONVOLVED_VALUES, CONVOLVED_ATTENTION, CONVOLVED_FFN, CONVOLVED_COUNT };

static inline int convolved_channels(const struct model_config *config, int layer, enum convolved which)
{
    const struct attention_config *attention = &config->layer[layer].attention;
    return which <= CONVOLVED_VALUES ? attention->kv_heads * attention->head_width : config->width;
}
