#include "model/architecture.h"

#include "base/buffer.h"
#include "base/numbers.h"

static const char *const gemma_keys[] = {"final_logit_softcapping", NULL};
static const char *const inkling_keys[] = {
    "final_logit_softcapping",   "attn_res.block_size",  "attention.relative_extent", "attention.qk_clip",
    "attention.log_scale_alpha", "activation.situ_beta", "expert_weights_scale",      NULL};

#define INKLING                                                                                                        \
    .ffn_norm = "ffn_norm", .qk_norm = HEAD_NORM_CLIP, .glu.kind = GLU_CAPPED, .windows = true, .normed_values = true, \
    .relative = true, .blocks = true, .biased_router = true, .keys = inkling_keys

static const struct architecture architectures[] = {
    {"qwen4exp", .hyper_connections = true, .delta_layers = true, .delta_gate = GATE_SIGMOID, .draft_layer = true,
     .sees = true, .qk_norm = HEAD_NORM_EACH, .gated_attention = true, .gated_shared_expert = true},
    {"qwen35moe", .ffn_norm = "post_attention_norm", .delta_layers = true, .delta_gate = GATE_SILU, .draft_layer = true,
     .sees = true, .qk_norm = HEAD_NORM_EACH, .gated_attention = true, .gated_shared_expert = true},
    {"qwen35", .ffn_norm = "post_attention_norm", .delta_layers = true, .delta_gate = GATE_SILU, .draft_layer = true,
     .sees = true, .qk_norm = HEAD_NORM_EACH, .gated_attention = true, .gated_shared_expert = true},
    {"qwen3moe", .ffn_norm = "ffn_norm", .qk_norm = HEAD_NORM_EACH},
    {"qwen3", .ffn_norm = "ffn_norm", .qk_norm = HEAD_NORM_EACH},
    {"qwen2", .ffn_norm = "ffn_norm"},
    {"llama", .ffn_norm = "ffn_norm", .interleaved_rope = true},
    {"granitemoe", .ffn_norm = "ffn_norm", .interleaved_rope = true, .finetuned_switches_rope = true},
    {"olmoe", .ffn_norm = "ffn_norm", .qk_norm = HEAD_NORM_WHOLE, .raw_expert_weights = true},
    {"gpt-oss", .ffn_norm = "post_attention_norm", .glu = {GLU_CLAMPED, 7, 7}, .unrounded_yarn = true, .sinks = true,
     .windows = true, .window_period = 2},
    {"gemma4", .ffn_norm = "ffn_norm", .qk_norm = HEAD_NORM_EACH, .glu.kind = GLU_GELU, .windows = true,
     .local_rope = true, .wide_heads = true, .normed_values = true, .keys_as_values = true, .unscaled_scores = true,
     .scaled_embedding = true, .post_norms = true, .keys = gemma_keys},
    {"inkling2", INKLING, .loop = LOOP_BY_VISITS},
    {"inkling2_loop", INKLING, .loop = LOOP_BY_LAYERS},
};

const struct architecture *architecture_find(const struct gguf *gguf, struct error *err)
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

bool architecture_applies(const struct architecture *architecture, const char *key)
{
    for (const char *const *own = architecture->keys; own && *own; own++)
        if (strcmp(*own, key) == 0)
            return true;
    return false;
}
