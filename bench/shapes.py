"""The tensors and metadata of the real models that the benchmarks imitate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from random_gguf import QUANTS, Tensor


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    width: int
    heads: int
    v_heads: int  # of a delta layer
    experts: int
    used: int
    inner: int
    dense_type: str
    expert_types: str  # gate and up, then down
    vocabulary: int = 248_320
    head_type: str = "Q6_K"

    def attends(self, layer: int) -> bool:
        """The draft layer, which follows the others, always does."""
        return layer % 4 == 3 or layer == self.layers

    def slides(self, layer: int) -> bool:
        """In Gemma and Inkling."""
        return layer % 6 != 5

    def plain(self) -> "Shape":
        """The same sizes without hyper-connections, n-gram table or indexer, for engines that lack those."""
        return replace(self, arch="qwen35moe") if self.arch == "qwen4exp" else self


FLASH_NEXT = Shape("qwen4exp", 48, 2560, 24, 48, 512, 10, 640, "Q4_K", "Q2_0,Q2_0")
INKLING = "IQ4_NL:20+Q8_0:4"
INKLING_PADDING = 966  # rows of the embedding and the head that are no token's
SHAPES = {
    "flash-next": FLASH_NEXT,
    "flash-next-plain": FLASH_NEXT.plain(),
    "35b": Shape("qwen35moe", 40, 2048, 16, 32, 256, 8, 512, "Q8_0", "Q4_K,Q5_K"),
    "qwen4": Shape("qwen4exp", 40, 2048, 16, 32, 256, 8, 512, "Q8_0", "Q4_K,Q5_K"),
    "gpt-oss": Shape("gpt-oss", 36, 2880, 64, 0, 128, 4, 2880, "Q8_0", "MXFP4,MXFP4", 201_088, "Q8_0"),
    "gemma4": Shape("gemma4", 30, 2816, 16, 0, 128, 8, 704, "Q8_0", "Q4_K,Q5_1", 262_144, "Q8_0"),
    "inkling": Shape("inkling2_loop", 24, 2304, 24, 0, 128, 8, 1152, "Q8_0", f"{INKLING},{INKLING}", 201_024, "Q8_0"),
    "tiny": Shape("qwen4exp", 4, 1024, 2, 16, 16, 4, 256, "Q4_K", "Q4_K,Q4_0"),
}


def norm(name: str, *dims: int) -> Tensor:
    return Tensor(f"{name}.weight", dims, constant=1.0)


def matrix(name: str, type_: str, *dims: int) -> Tensor:
    return Tensor(f"{name}.weight", dims, type_)


def hyper_connection(name: str, width: int) -> Iterator[Tensor]:
    yield norm(f"{name}_norm", 4 * width)
    yield matrix(f"{name}_down", "BF16", 4 * width, 320)
    yield matrix(f"{name}_up", "BF16", 320, 4 * width)


def type_for_layer(types: str, layer: int) -> str:
    """`types` is TYPE, or TYPE:LAYERS+TYPE:LAYERS..., whose types are spread evenly over the layers."""
    places = []
    for entry in types.split("+"):
        name, _, count = entry.partition(":")
        if name not in QUANTS or not (count or "1").isdigit():
            raise SystemExit(f"--experts: '{entry}' is not TYPE or TYPE:LAYERS; the types are {' '.join(QUANTS)}")
        layers = int(count or "1")
        places += [((i + 0.5) / layers, name) for i in range(layers)]
    return sorted(places)[layer % len(places)][1]


def experts(s: Shape, layer: int, fused: bool = False) -> Iterator[Tensor]:
    up, down = (type_for_layer(types, layer) for types in s.expert_types.split(","))
    for part in ("gate_up",) if fused else ("gate", "up"):
        yield matrix(f"ffn_{part}_exps", up, s.width, (1 + fused) * s.inner, s.experts)
    yield matrix("ffn_down_exps", down, s.inner, s.width, s.experts)


def qwen_layer(s: Shape, layer: int) -> Iterator[Tensor]:
    d, dense, flash = s.width, s.dense_type, s.arch == "qwen4exp"
    small = "BF16" if flash else "F32"
    if flash:
        for name in ("hc_attn", "hc_ffn"):
            yield from hyper_connection(name, d)
            yield matrix(f"{name}_inject", "BF16", 4 * d, 4)
    else:
        yield from (norm("attn_norm", d), norm("post_attention_norm", d))
    if flash and layer == 1 < s.layers:
        yield from (matrix("ple_key", "BF16", d, 4 * d), matrix("ple_value", "BF16", d, d))
        yield from (norm(f"ple_norm_{part}", 4 * d) for part in ("key", "query", "conv"))
        yield matrix("ple_conv1d", "F32", 4, 4 * d)
    if s.attends(layer):
        yield matrix("attn_q", dense, d, 512 * s.heads)
        yield from (matrix("attn_k", dense, d, 512), matrix("attn_v", dense, d, 512))
        yield from (norm("attn_q_norm", 256), norm("attn_k_norm", 256))
        yield matrix("attn_output", dense, 256 * s.heads, d)
        if flash:
            yield from (matrix("indexer.q_proj", "BF16", d, 512), matrix("indexer.k_proj", "BF16", d, 128))
            yield from (norm("indexer.q_norm", 128), norm("indexer.k_norm", 128))
    else:
        v = 128 * s.v_heads
        yield from (matrix("attn_qkv", dense, d, 4096 + v), matrix("attn_gate", dense, d, v))
        yield from (matrix("ssm_alpha", small, d, s.v_heads), matrix("ssm_beta", small, d, s.v_heads))
        yield Tensor("ssm_a", (s.v_heads,), constant=-0.1)
        yield Tensor("ssm_dt.bias", (s.v_heads,), constant=0.0)
        yield from (matrix("ssm_conv1d", "F32", 4, 4096 + v), norm("ssm_norm", 128))
        yield matrix("ssm_out", dense, v, d)
    yield from (matrix("ffn_gate_inp", small, d, s.experts), matrix("ffn_gate_inp_shexp", "F32", d))
    yield from (matrix(f"ffn_{part}_shexp", dense, d, s.inner) for part in ("gate", "up"))
    yield matrix("ffn_down_shexp", "Q8_0", s.inner, d)
    yield from experts(s, layer)


def gpt_oss_layer(s: Shape, layer: int) -> Iterator[Tensor]:
    d, dense = s.width, s.dense_type
    yield from (norm("attn_norm", d), norm("post_attention_norm", d), matrix("attn_sinks", "F32", s.heads))
    for t in (
        matrix("attn_q", dense, d, 64 * s.heads),
        *(matrix(f"attn_{part}", dense, d, 8 * s.heads) for part in "kv"),
        matrix("attn_output", dense, 64 * s.heads, d),
        matrix("ffn_gate_inp", "F32", d, s.experts),
        *experts(s, layer),
    ):
        yield from (t, Tensor(t.name.replace(".weight", ".bias"), t.dims[1:]))


def gemma_layer(s: Shape, layer: int) -> Iterator[Tensor]:
    d, dense, slides = s.width, s.dense_type, s.slides(layer)
    head = 256 if slides else 512
    yield from (norm(name, d) for name in ("attn_norm", "post_attention_norm", "ffn_norm", "pre_ffw_norm_2"))
    yield from (norm(f"post_ffw_norm{suffix}", d) for suffix in ("", "_1", "_2"))
    yield from (norm("attn_q_norm", head), Tensor("attn_k_norm.weight", (head,), constant=head**-0.5))
    yield from (matrix("attn_q", dense, d, head * s.heads), matrix("attn_output", dense, head * s.heads, d))
    yield from (matrix(f"attn_{part}", dense, d, head * gemma_kv_heads(s, layer)) for part in "kv"[: 1 + slides])
    yield from (matrix(f"ffn_{part}", dense, d, 3 * s.inner) for part in ("gate", "up"))
    yield from (matrix("ffn_down", dense, 3 * s.inner, d), matrix("ffn_gate_inp", "F32", d, s.experts))
    yield from (Tensor("ffn_gate_inp.scale", (d,), constant=d**0.5), norm("layer_output_scale", 1))
    yield from (*experts(s, layer, fused=True), Tensor("ffn_down_exps.scale", (s.experts,), constant=1.0))


def gemma_kv_heads(s: Shape, layer: int) -> int:
    return s.heads // (2 if s.slides(layer) else 8)


def inkling_layer(s: Shape, layer: int) -> Iterator[Tensor]:
    d, dense, slides, heads, kv = s.width, s.dense_type, s.slides(layer), 128 * s.heads, 128 * s.heads // 3
    inputs = () if slides else (3,)
    yield from (norm(name, d) for name in (["attn_norm"] if slides else [f"attn_{part}_inp_norm" for part in "qkv"]))
    yield from (norm("ffn_norm", d), matrix("ffn_res_query", "F32", d))
    if layer:
        yield matrix("attn_res_query", "F32", d, *inputs)
    yield from (matrix(f"attn_{part}", dense, d, heads) for part in ("q", "gate"))
    for part in "kv":
        yield from (matrix(f"attn_{part}", dense, d, kv), matrix(f"attn_{part}_conv", "F32", 4, kv))
        if not slides:
            yield matrix(f"attn_{part}_conv_proj", dense, d, 4 * s.heads // 3)
    yield from (matrix("attn_rel", dense, d, 16 * s.heads), matrix("attn_rel_bias", "F32", 16, 1024))
    yield from (norm("attn_q_clip", 128, s.heads), norm("attn_rel_clip", 16, s.heads))
    yield from (matrix("attn_sink_proj", dense, d, s.heads), matrix("attn_output", dense, heads, d))
    yield from (matrix(f"{part}_post_conv", "F32", 4, d) for part in ("attn", "ffn"))
    yield from (matrix("ffn_gate_inp", "F32", d, s.experts), Tensor("exp_probs_b.bias", (s.experts,), constant=0.0))
    yield from experts(s, layer, fused=True)
    if s.layers // 4 <= layer < 3 * s.layers // 4:
        yield matrix("loop_msg_query", "F32", d, 4)
        for part in ("q", "k", "v", "ffn"):
            yield matrix(f"loop_{part}_ctrl_down", dense, 2 * d, 64)
            yield from (matrix(f"loop_{part}_ctrl_{gate}", dense, 64, d) for gate in ("forget", "gain"))


def layer_tensors(s: Shape, layer: int) -> Iterator[Tensor]:
    families = {"gpt-oss": gpt_oss_layer, "gemma4": gemma_layer, "inkling2_loop": inkling_layer}
    return families.get(s.arch, qwen_layer)(s, layer)


def embedding(s: Shape) -> Tensor:
    return matrix("token_embd", "Q8_0", s.width, s.vocabulary)


def head(s: Shape) -> Tensor:
    """Gemma's is really the embedding, which could not name the chain's next token."""
    return matrix("output", s.head_type, s.width, s.vocabulary)


def draft_projection(s: Shape) -> Tensor:
    return matrix(f"blk.{s.layers}.nextn.eh_proj", "Q8_0", 2 * s.width, s.width)


def in_block(layer: int, tensors: Iterator[Tensor]) -> Iterator[Tensor]:
    return (replace(t, name=f"blk.{layer}.{t.name}") for t in tensors)


def model_tensors(s: Shape, ngram_rows: int) -> Iterator[Tensor]:
    yield from (embedding(s), head(s))
    if s.arch == "qwen4exp":
        yield from hyper_connection("output_hc", s.width)
        yield matrix("per_layer_token_embd", "IQ4_NL", s.width // 16, 16 * ngram_rows)
    else:
        yield norm("output_norm", s.width)
    if s.arch == "gemma4":
        yield norm("rope_freqs", 256)
    if s.arch == "inkling2_loop":
        yield from (norm("token_embd_norm", s.width), matrix("output_res_query", "F32", s.width))
    for layer in range(s.layers):
        yield from in_block(layer, layer_tensors(s, layer))


def sidecar_tensors(s: Shape) -> Iterator[Tensor]:
    yield from (embedding(s), head(s), draft_projection(s))
    yield from in_block(s.layers, layer_tensors(s, s.layers))
    nextn = f"blk.{s.layers}.nextn"
    yield norm(f"{nextn}.enorm", s.width)
    if s.arch == "qwen4exp":
        yield norm(f"{nextn}.hnorm", 4 * s.width)
        yield from hyper_connection(f"{nextn}.hc_head", s.width)
    else:
        yield from (norm(f"{nextn}.hnorm", s.width), norm(f"{nextn}.shared_head_norm", s.width))


def tokenizer(vocabulary: int) -> dict[str, object]:
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(c) for c in visible] + [chr(256 + i) for i in range(256 - len(visible))] + ["Ġw"]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    types = [1] * len(tokens) + [3] * len(special)
    tokens += special
    tokens += [f"Ġw{i}" for i in range(len(tokens), vocabulary)]
    types += [1] * (vocabulary - len(types))
    return {
        "model": "gpt2", "pre": "qwen35", "tokens": tokens, "merges": ["Ġ w"],
        "token_type": np.array(types, np.int32), "bos_token_id": 257, "eos_token_id": 259,
    }  # fmt: skip


def head_keys(width: int, suffix: str = "") -> dict[str, object]:
    return {f"attention.{part}_length{suffix}": width for part in ("key", "value")}


def window_keys(s: Shape, head_width: int) -> dict[str, object]:
    return {
        "attention.sliding_window": 1024, **head_keys(head_width, "_swa"), "final_logit_softcapping": 30.0,
        "attention.sliding_window_pattern": np.array([s.slides(layer) for layer in range(s.layers)]),
    }  # fmt: skip


def gpt_oss_keys(s: Shape) -> dict[str, object]:
    return {
        "feed_forward_length": s.inner, "attention.head_count_kv": s.heads // 8, **head_keys(64),
        "attention.sliding_window": 128, "rope.freq_base": 150_000.0, "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 4096, "context_length": 131_072,
    }  # fmt: skip


def gemma_keys(s: Shape) -> dict[str, object]:
    return {
        "feed_forward_length": 3 * s.inner, **head_keys(512), **window_keys(s, 256),
        "attention.head_count_kv": np.array([gemma_kv_heads(s, layer) for layer in range(s.layers)], np.int32),
        "rope.dimension_count": 512, "rope.freq_base": 1e6, "rope.dimension_count_swa": 256, "rope.freq_base_swa": 1e4,
        "attention.shared_kv_layers": 0, "embedding_length_per_layer_input": 0,
    }  # fmt: skip


def inkling_keys(s: Shape) -> dict[str, object]:
    block = s.layers // 4
    return {
        "attention.head_count_kv": s.heads // 3, **head_keys(128), **window_keys(s, 128), "rope.dimension_count": 0,
        "attention.relative_length": 16, "attention.relative_extent": 1024, "attention.relative_clip": 8.0,
        "attention.qk_clip": 512**0.5, "attention.log_scale_floor": 8192, "attention.log_scale_alpha": 0.1,
        "attn_res.block_size": block, "loop.start": block, "loop.end": 3 * block, "loop.count": 3, "loop.gate_rank": 64,
        "shortconv.l_cache": 4, "activation.situ_beta": 4.0, "activation.situ_linear_beta": 25.0,
        "expert_gating_func": 2, "expert_weights_scale": 8.0,
        "vocab_size": s.vocabulary, "vocab_size_unpadded": s.vocabulary - INKLING_PADDING,
    }  # fmt: skip


def qwen_keys(s: Shape, ngram_rows: int, draft_layers: int) -> dict[str, object]:
    blocks = s.layers + draft_layers
    keys: dict[str, object] = {
        "full_attention_interval": 4, "attention.head_count_kv": 2, **head_keys(256),
        "rope.dimension_count": 64, "rope.freq_base": 1e7,
        "rope.dimension_sections": np.array([11, 11, 10, 0], np.int32),
        "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16,
        "ssm.time_step_rank": s.v_heads, "ssm.inner_size": 128 * s.v_heads,
        "expert_shared_feed_forward_length": s.inner,
    }  # fmt: skip
    if draft_layers:
        keys["nextn_predict_layers"] = draft_layers
    if s.arch == "qwen4exp":
        keys |= {
            "hyper_connection.count": 4, "hyper_connection.low_rank": 320,
            "attention.indexer.head_count": 4, "attention.indexer.key_length": 128,
            "attention.indexer.top_k": 2048,
            "attention.compress_ratios": np.array([4 * s.attends(i) for i in range(blocks)], np.int32),
        }  # fmt: skip
    if s.arch == "qwen4exp" and not draft_layers:
        keys |= {
            "ple.layers": np.array([1], np.int32), "ple.ngram_size": 3, "ple.heads_per_ngram": 8,
            "ple.conv_kernel": 4, "ple.eos_token_id": 257, "embedding_length_per_layer_input": s.width // 16,
            "ple.layer_multipliers": np.array([23703573157769, 20109073645365, 8052911324071], np.uint64),
            "ple.head_offsets": np.arange(16, dtype=np.uint64) * ngram_rows,
            "ple.head_vocab_sizes": ngram_rows - np.arange(16, dtype=np.uint64),
        }  # fmt: skip
    return keys


def metadata(s: Shape, ngram_rows: int, draft_layers: int = 0) -> dict[str, object]:
    families = {"gpt-oss": gpt_oss_keys, "gemma4": gemma_keys, "inkling2_loop": inkling_keys}
    keys = {
        "block_count": s.layers + draft_layers, "context_length": 262_144, "embedding_length": s.width,
        "attention.head_count": s.heads, "attention.layer_norm_rms_epsilon": 1e-6,
        "expert_count": s.experts, "expert_used_count": s.used, "expert_feed_forward_length": s.inner,
        **(families[s.arch](s) if s.arch in families else qwen_keys(s, ngram_rows, draft_layers)),
    }  # fmt: skip
    tokens = s.vocabulary - (INKLING_PADDING if s.arch == "inkling2_loop" else 0)
    return (
        {"general.architecture": s.arch, "general.name": "synthetic benchmark model"}
        | {f"{s.arch}.{k}": v for k, v in keys.items()}
        | {f"tokenizer.ggml.{k}": v for k, v in tokenizer(tokens).items()}
    )
