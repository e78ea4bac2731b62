"""Other converters' ways to store a model give the same logits."""

from dataclasses import replace

import numpy as np
import pytest
import scripted
from runner import id_text
from test_models import SHORT_INPUT, assert_exact, assert_same_bits
from variants import Variant


@pytest.fixture
def check(cpu, tmp_path):
    """`check(variant)` compares it with transformers' logits for the model that it was made from."""

    def compare(variant, device=cpu, name="model.gguf"):
        model = variant.write(tmp_path / name)
        assert_exact(device.logits(model, model.tokens[:SHORT_INPUT], "--exact"), model)
        assert "warning" not in device("plan", model).stderr
        return model

    return compare


def as_from_ollama(variant):
    """As its library has them: one file with the vision tower, and the draft layer under the checkpoint's names."""
    drafts = int(variant.metadata.get(variant.key(".nextn_predict_layers"), 0))
    layers = int(variant.get(".block_count")) - drafts
    attends = np.array([f"blk.{layer}.attn_k.weight" in variant.tensors for layer in range(layers)])
    sections = variant.get(".rope.dimension_sections")[:3]
    variant.set(
        {
            ".block_count": layers,
            ".nextn_predict_layers": None,
            ".full_attention_interval": None,
            ".attention.recurrent_layers": None,
            ".attention.head_count_kv": np.uint32(attends * variant.get(".attention.head_count_kv")),
            ".feed_forward_length": variant.metadata.get(variant.key(".feed_forward_length"), 0),
            ".rope.dimension_sections": sections,
            ".rope.mrope_section": sections,
            ".mrope_sections": sections,
            ".rope.mrope_interleaved": np.bool_(True),
            ".ssm.v_head_reordered": np.bool_(True),
            ".norm_top_k_prob": np.bool_(True),
            ".image_token_id": 300,
            ".vision.block_count": 1,
            ".vision.attention.head_count": 16,
            ".vision.deepstack_visual_indexes": np.int32([]),
        }
    )
    variant.rename("ssm_dt.bias", "ssm_dt")
    variant.rename(f"blk.{layers}.nextn.eh_proj", "mtp.fc")
    variant.rename(f"blk.{layers}.", "mtp.layers.0.")
    variant.add("v.patch_embed.weight", np.ones((24, 2, 4, 4)))
    variant.add("v.blk.0.attn_q.weight", np.ones((8, 8)))
    variant.add("mm.0.weight", np.ones((8, 8)))


@pytest.mark.parametrize("name", ["qwen35moe", "golden/qwen35moe", "golden/qwen35"])
def test_ollamas_qwen35(models, check, name):
    variant = Variant(models(name))
    as_from_ollama(variant)
    check(variant)


def test_ollamas_list_of_heads_may_end_before_the_draft_layer(cpu, models, check):
    variant = Variant(models("qwen35moe"))
    variant.set({".attention.head_count_kv": np.uint32([0, 1])})
    assert_same_bits(*(cpu.logits(model, model.tokens, "--draft") for model in (check(variant), variant.model)))


def test_every_end_token_in_ollamas_list_ends_a_reply(cpu, tmp_path):
    ends = np.int32([scripted.END, scripted.REPLY.encode()[3]])
    model = scripted.write(tmp_path, {"tokenizer.ggml.eos_token_ids": ends})
    result = cpu("run", model, "--tokens", "-", "--temp", 0, stdin=id_text(b"\n"))
    assert result.stdout.rstrip("\n") == scripted.REPLY[:3]


@pytest.mark.parametrize(
    ("device", "name", "stacked"),
    [
        *(("cpu", name, ["weight"]) for name in ("qwen4exp-odd", "qwen35moe", "olmoe", "llama")),
        ("cpu", "llama", ["weight", "bias"]),
        ("gpu", "llama", ["weight", "bias"]),
    ],
    indirect=["device"],
)
def test_fused_queries_keys_and_values(models, check, device, name, stacked):
    variant = Variant(models(name))
    for ending in stacked:
        assert variant.stack([f"attn_{part}.{ending}" for part in "qkv"], f"attn_qkv.{ending}")
    check(variant, device)


def test_fused_rows_of_a_quantised_type(cpu, models, tmp_path):
    variant = Variant(models("granitemoe"))
    for layer in range(2):
        parts = [variant.tensors.pop(f"blk.{layer}.attn_{part}.weight") for part in "qkv"]
        name, shape = f"blk.{layer}.attn_qkv.weight", (sum(part.shape[0] for part in parts), parts[0].shape[1])
        variant.tensors[name] = replace(parts[0], name=name, shape=shape, data=b"".join(part.data for part in parts))
    fused = variant.write(tmp_path / "model.gguf")
    assert_same_bits(*(cpu.logits(model, model.tokens) for model in (fused, variant.model)))


def test_fused_gate_and_up_of_experts(models, check):
    variant = Variant(models("granitemoe"))
    assert variant.stack(["ffn_gate_exps.weight", "ffn_up_exps.weight"], "ffn_gate_up_exps.weight", axis=1)
    check(variant)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("no-ple-tiny-Q4_K_M.gguf", "ple-tiny-Q8_0.gguf"),
        ("model.gguf", "ple-model.gguf"),
        ("F16/no-ple-tiny-F16.gguf", "ple-tiny-F16.gguf"),
    ],
)
def test_an_ngram_table_in_a_file_of_its_own(models, check, cpu_split, tmp_path, name, table):
    variant = Variant(models("qwen4exp-odd"))
    variant.move_table(tmp_path / table)
    (tmp_path / "ple-tiny-BF16.gguf").write_bytes(b"second best")
    check(variant, cpu_split, name)


def test_the_ngram_table_of_another_model_is_not_used(cpu, models, tmp_path):
    variant = Variant(models("qwen4exp-odd"))
    variant.move_table(tmp_path / "ple-tiny-Q8_0.gguf")
    message = cpu("plan", variant.write(tmp_path / "no-ple-tiny-Coder-Q8_0.gguf"), status=1).stderr
    assert "--no-ple" in message and "as ple-tiny-Coder-Q8_0.gguf" in message and "again" not in message


NEUTRAL = {
    ".attention.causal": np.bool_(True),
    ".attention.sliding_window": 4096,
    ".attention.max_alibi_bias": 0.0,
    ".final_logit_softcapping": 0.0,
    ".expert_weights_scale": 1.0,
    ".expert_weights_norm": np.bool_(True),
    ".expert_gating_func": 1,
    ".expert_group_count": 1,
    ".swiglu_clamp_exp": np.float32([0, 0]),
    ".hidden_activation": "silu",
    ".rope.scaling.type": "none",
    ".rope.scaling.factor": 4.0,
    ".rope.scaling.attn_factor": 1.0,
    ".rope.scaling.original_context_length": 1024,
    ".pooling_type": 0,
    ".a_label_of_tomorrow": 7,
    "gemma2.final_logit_softcapping": 30.0,
    "quantize.imatrix.file": "imatrix.gguf",
}
FOR_EACH_LAYER = {
    ".attention.head_count": np.uint32([4, 4]),
    ".attention.head_count_kv": np.uint32([2, 2]),
    ".expert_used_count": np.uint32([4, 4]),
}
WIDTHS_LEFT_TO_THE_TENSORS = {
    ".feed_forward_length": 6144,
    ".expert_feed_forward_length": None,
    ".expert_shared_feed_forward_length": None,
}


@pytest.mark.parametrize(
    ("name", "keys"),
    [("granitemoe", NEUTRAL), ("granitemoe", FOR_EACH_LAYER), ("qwen35moe", WIDTHS_LEFT_TO_THE_TENSORS)],
    ids=["neutral", "for each layer", "widths"],
)
def test_keys_that_change_nothing(models, check, name, keys):
    variant = Variant(models(name))
    variant.set(keys)
    check(variant)


@pytest.mark.parametrize(
    "keys",
    [
        {".rope.scaling.type": "linear", ".rope.scaling.factor": 4.0},
        {".rope.scaling.factor": 4.0},
        {".rope.scale_linear": 4.0},
    ],
    ids=["with its type", "alone", "old name"],
)
def test_a_rope_factor_is_applied(models, check, keys):
    """The model's own divisors shrink by as much, so that its logits stay."""
    variant = Variant(models("llama"))
    variant.set(keys)
    variant.add("rope_freqs.weight", np.frombuffer(variant.tensors["rope_freqs.weight"].data, np.float32) / 4)
    check(variant)


def test_norms_with_a_row_for_each_residual_stream(models, check):
    variant = Variant(models("qwen4exp-odd"))
    streams, width = int(variant.get(".hyper_connection.count")), int(variant.get(".embedding_length"))
    norms = [tensor for tensor in variant.tensors.values() if tensor.shape == (streams * width,)]
    assert norms
    variant.tensors |= {tensor.name: replace(tensor, shape=(streams, width)) for tensor in norms}
    check(variant)


def test_an_indexer_that_is_switched_off_is_no_fault(cpu, models, tmp_path):
    variant = Variant(models("qwen4exp-odd"))
    variant.set({".attention.compress_ratios": np.zeros(5, np.int32)})
    model = variant.write(tmp_path / "model.gguf")
    budget = int(variant.get(".attention.indexer.top_k"))
    assert_exact(cpu.logits(model, model.tokens[:budget], "--exact"), model)
    assert "warning" not in cpu("plan", model).stderr
