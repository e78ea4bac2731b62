#include "model/unapplied_keys.h"

#include "base/numbers.h"

/* The values that change nothing. Converters write 0 for a factor that is not set. */
enum neutral { NEVER = 0, ZERO = 1, ONE = 2, TWO = 4 };

struct unapplied_key {
    const char *name;
    unsigned neutral;
    const char *meaning;
};

static const struct unapplied_key global_keys[] = {
    {"prism.hadamard.version", NEVER, "weights folded with a Hadamard transform"},
    {"prism.hadamard.weight_names", NEVER, "weights folded with a Hadamard transform"},
    {"prism.hadamard.inverse_weight_names", NEVER, "weights folded with a Hadamard transform"},
    {"xielu.alpha_p", NEVER, "the xIELU activation"},
    {"xielu.alpha_n", NEVER, "the xIELU activation"},
};

static const struct unapplied_key architecture_keys[] = {
    {"final_logit_softcapping", ZERO, "capped logits"},
    {"final_logit_sigmoid_capping", ZERO, "capped logits"},
    {"classifier_free_guidance", ZERO, "classifier-free guidance"},
    {"use_parallel_residual", ZERO, "parallel sublayers"},
    {"swin_norm", ZERO, "norms after the sublayers"},
    {"rescale_every_n_layers", ZERO, "a rescaled residual"},
    {"attn_res.block_size", ZERO, "attention over earlier layers"},
    {"metis.pass_count", ZERO | ONE, "repeated layers"},
    {"hrm.h_cycles", ZERO | ONE, "repeated layers"},
    {"hrm.l_cycles", ZERO | ONE, "repeated layers"},
    {"hyper_connection.sinkhorn_iterations", ZERO, "streams that mix"},
    {"hyper_connection.magnitude", ZERO, "other weights of the streams"},

    {"attn_logit_softcapping", ZERO, "capped attention scores"},
    {"attention.causal", ONE, "attention to later tokens"},
    {"attention.max_alibi_bias", ZERO, "ALiBi"},
    {"attention.relative_buckets_count", ZERO, "relative position biases"},
    {"attention.relative_extent", ZERO, "relative position biases"},
    {"attention.clamp_kqv", ZERO, "clamped queries, keys and values"},
    {"attention.qk_clip", ZERO, "clamped queries and keys"},
    {"attention.output_scale", ZERO | ONE, "scaled attention"},
    {"attention.value_scale", ZERO | ONE, "scaled attention"},
    {"attention.temperature_scale", ZERO, "attention scores scaled by position"},
    {"attention.temperature_length", ZERO, "attention scores scaled by position"},
    {"attention.log_scale_alpha", ZERO, "attention scores scaled by position"},
    {"attention.xsa_epsilon", ZERO, "exclusive self-attention"},
    {"attention.shared_kv_layers", ZERO, "layers that share a KV cache"},
    {"attention.kv_source_layers", NEVER, "layers that share a KV cache"},
    {"attention.kv_source_map", NEVER, "layers that share a KV cache"},
    {"attention.indexer.source_layers", NEVER, "layers that share an indexer"},
    {"attention.indexer.local_blocks", ZERO, "blocks that are always selected"},
    {"attention.indexer.kpool_select_tail", ONE, "an indexer that drops the newest tokens"},
    {"attention.compress_rope_freq_base", ZERO, "a second RoPE base"},
    {"attention.rope_pattern", ONE, "layers without RoPE"},
    {"rope.scaling.attn_factor", ZERO | ONE, "scaled RoPE"},
    {"rope.scaling.alpha", ZERO | ONE, "NTK-scaled RoPE"},
    {"ssm.v_head_reordered", ONE, "value heads in the checkpoint's order"},
    {"ssm.dt_b_c_rms", ZERO, "more norms in the recurrent layers"},

    {"swiglu_clamp", ZERO, "a clamped activation"},
    {"swiglu_clamp_exp", ZERO, "a clamped activation"},
    {"swiglu_clamp_shexp", ZERO, "a clamped activation"},
    {"activation.situ_beta", ZERO, "the SiTU activation"},
    {"router_logit_softcapping", ZERO, "capped router logits"},
    {"expert_weights_scale", ZERO | ONE, "scaled expert weights"},
    {"expert_group_count", ZERO | ONE, "experts chosen by groups"},
    {"hash_layer_count", ZERO, "experts chosen by a hash"},
};

static bool is_neutral(const struct gguf_value *value, size_t index, unsigned neutral)
{
    double number;
    return gguf_real(value, index, &number) &&
           ((neutral & ZERO && number == 0) || (neutral & ONE && number == 1) || (neutral & TWO && number == 2));
}

static void reject_value(struct metadata *keys, const char *name, size_t index, const char *meaning)
{
    const struct gguf_value *value = metadata_find(keys, name);
    struct gguf_string text;
    double number;
    if (gguf_text(value, index, &text))
        metadata_reject(keys, name, "is '%.*s', which calls for %s, and Strata does not apply that",
                        (int)MIN(text.length, 64), text.data, meaning);
    else if (gguf_real(value, index, &number))
        metadata_reject(keys, name, "is %g, which calls for %s, and Strata does not apply that", number, meaning);
}

static void check_key(struct metadata *keys, struct unapplied_key key)
{
    const struct gguf_value *value = metadata_find(keys, key.name);
    for (size_t i = 0; value && i < value->count && !keys->failed; i++)
        if (!is_neutral(value, i, key.neutral))
            reject_value(keys, key.name, i, key.meaning);
}

static void check_activation(struct metadata *keys, enum glu_kind kind)
{
    struct gguf_string name;
    if (!gguf_text(metadata_find(keys, "hidden_activation"), 0, &name))
        return;
    if (kind == GLU_GELU && !gguf_string_equals(name, "gelu_pytorch_tanh") && !gguf_string_equals(name, "geglu"))
        reject_value(keys, "hidden_activation", 0, "an activation other than GELU");
    if (kind != GLU_GELU && !gguf_string_equals(name, "silu") && !gguf_string_equals(name, "swish") &&
        !gguf_string_equals(name, "swiglu"))
        reject_value(keys, "hidden_activation", 0, "an activation other than SiLU");
}

/* Keys whose harmless values depend on the architecture. */
static void check_own_ways(struct metadata *keys, const struct architecture *architecture)
{
    check_key(keys,
              architecture->biased_router
                  ? (struct unapplied_key){"expert_gating_func", TWO, "a router without sigmoids"}
                  : (struct unapplied_key){"expert_gating_func", ZERO | ONE, "a router without the usual softmax"});
    if (architecture->loop != LOOP_BY_LAYERS)
        check_key(keys, (struct unapplied_key){"loop.count", ZERO | ONE, "repeated layers"});
    if (!keys->listed_loop.repeats)
        check_key(keys, (struct unapplied_key){"num_loops", ZERO | ONE, "repeated layers"});
    if (architecture->post_norms) /* Elsewhere it is the width of the n-gram table. */
        check_key(keys, (struct unapplied_key){"embedding_length_per_layer_input", ZERO, "embeddings for each layer"});
    check_activation(keys, architecture->glu.kind);
}

/* A window that spans the whole context hides nothing. */
static void check_sliding_window(struct metadata *keys, int context)
{
    const char *name = "attention.sliding_window";
    double window;
    for (size_t i = 0; gguf_real(metadata_find(keys, name), i, &window); i++)
        if (window > 0 && window < context)
            reject_value(keys, name, i, "a sliding window");
}

static void check_positions(struct metadata *keys, const struct architecture *architecture)
{
    /* Text has its position on the first three axes, and 0 on the fourth. */
    enum { FOURTH_AXIS = 3 };
    const char *sections = "rope.dimension_sections";
    const struct gguf_value *listed = metadata_find(keys, sections);
    if (listed && !is_neutral(listed, FOURTH_AXIS, ZERO))
        reject_value(keys, sections, FOURTH_AXIS, "a fourth position axis");
    if (architecture->finetuned_switches_rope)
        check_key(keys, (struct unapplied_key){"rope.scaling.finetuned", ONE, "attention without RoPE"});
}

static void check_expert_weights(struct metadata *keys, const struct architecture *architecture)
{
    const unsigned own = architecture->raw_expert_weights ? ZERO : ONE;
    const char *meaning = own == ZERO ? "renormalised expert weights" : "expert weights that are not renormalised";
    check_key(keys, (struct unapplied_key){"expert_weights_norm", own, meaning});
    check_key(keys, (struct unapplied_key){"norm_top_k_prob", own, meaning}); /* Ollama's name */
}

void reject_unapplied_keys(struct metadata *keys, const struct model_config *config)
{
    struct metadata global = {.gguf = keys->gguf, .err = keys->err, .failed = keys->failed};
    for (size_t i = 0; i < COUNT_OF(global_keys); i++)
        check_key(&global, global_keys[i]);
    keys->failed = global.failed;
    for (size_t i = 0; i < COUNT_OF(architecture_keys); i++)
        if (!architecture_applies(config->architecture, architecture_keys[i].name))
            check_key(keys, architecture_keys[i]);
    check_own_ways(keys, config->architecture);
    if (!config->architecture->windows)
        check_sliding_window(keys, config->trained_context);
    check_positions(keys, config->architecture);
    if (config->experts)
        check_expert_weights(keys, config->architecture);
    if (metadata_real_or(keys, "ssm.norm_epsilon", config->epsilon) != config->epsilon)
        reject_value(keys, "ssm.norm_epsilon", 0, "a second epsilon");
}
