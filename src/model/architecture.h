/* The architectures that Strata runs, each as a description over the one forward pass. */
#pragma once

#include "device/operations.h"
#include "format/gguf.h"

/* How a file describes a loop. */
enum loop_layout {
    LOOP_NONE,
    LOOP_BY_LAYERS,
    LOOP_BY_VISITS, /* Unsloth's, in which a loop is optional: block_count and the lists for each layer count visits */
};

/* What a GGUF's architecture name implies, and no key records. */
struct architecture {
    const char *name;
    bool hyper_connections; /* in place of each sublayer's pre-norm and the plain residual */
    const char *ffn_norm;   /* the name of the feed-forward's pre-norm, without hyper-connections */
    bool delta_layers;      /* a gated delta net replaces attention in some layers */
    enum gate_function delta_gate;
    bool draft_layer; /* the file or a side-car may have a draft (MTP) layer */
    bool sees;        /* it may have a vision tower */
    enum head_norm qk_norm;
    bool gated_attention;
    bool interleaved_rope;
    bool finetuned_switches_rope; /* its converter writes rope.scaling.finetuned = false for "no rope" */
    bool gated_shared_expert;     /* the gate is required; other architectures apply it if the file has one */
    bool raw_expert_weights;      /* the softmax over all experts is not renormalised over the chosen */
    struct glu glu;
    bool unrounded_yarn; /* unless the file says otherwise */
    bool sinks;
    bool windows;                       /* some layers have a sliding window */
    int window_period;                  /* if the file does not list those, they are all but the last of each so many */
    bool local_rope;                    /* they have a rope of their own, without scaling or divisors */
    bool wide_heads;                    /* up to MAX_ATTENTION_WIDTH; without an indexer or a gate */
    bool normed_values, keys_as_values; /* the latter in layers that have no tensor for the values */
    bool unscaled_scores, scaled_embedding;
    bool post_norms; /* and the dense network is then no shared expert, but has norms of its own beside the experts */
    bool relative;   /* Inkling's attention: a distance bias for rope, clipped heads, and a sink for each token */
    bool blocks;     /* attention residuals, with a normed embedding and short convolutions; see block_residual.h */
    enum loop_layout loop;
    bool biased_router;      /* by sigmoids */
    const char *const *keys; /* those of unapplied_keys.c that do apply to it, up to a NULL */
};

/* NULL, with an error that lists the known ones, for any other. */
const struct architecture *architecture_find(const struct gguf *gguf, struct error *err);

/* Whether this is one of its `keys`. */
bool architecture_applies(const struct architecture *architecture, const char *key);
