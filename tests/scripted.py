"""A model whose every reply is known: each token has one successor, whatever came before it.

After a newline it writes REPLY a byte at a time, the end token, and then AFTER_END. From CHAIN_FIRST on, each id is
followed by the next, without end, as in the models of bench/synth_model.py.
"""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fixtures.vocabulary import NORMAL, byte_symbols, marker_id, tokenizer_metadata
from fixtures.writer import Tensor, write_file

REPLY = "Hi, 中😀!"
AFTER_END = b"z\xffy"
SMALL_VOCABULARY, CHAIN_FIRST, VOCABULARY = 300, 1024, 1024 + 65_536
END = marker_id(SMALL_VOCABULARY, "<|im_end|>")
WIDTH, CONTEXT = 32, 262_144


@dataclass(frozen=True)
class ScriptedModel:
    path: Path


def chain_text(after, count):
    return "".join(f" w{after + 1 + i}" for i in range(count))


def tensor(name, values):
    return Tensor(f"{name}.weight", values.shape, 0, values.astype("<f4").tobytes())


@functools.cache
def tensors():
    """An embedding spells its id in binary, the layer adds nothing, and a row of the head matches its predecessor."""
    codes = (np.arange(VOCABULARY)[:, None] >> np.arange(WIDTH) & 1) * 2.0 - 1
    head = np.zeros_like(codes)
    head[CHAIN_FIRST:] = np.roll(codes[CHAIN_FIRST:], 1, axis=0)
    for token, successor in itertools.pairwise([ord("\n"), *REPLY.encode(), END, *AFTER_END]):
        head[successor] = codes[token]
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    return [
        tensor("token_embd", codes),
        tensor("output", 20 * head),
        *(tensor(name, np.ones(WIDTH)) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")),
        *(tensor(f"blk.0.{name}", np.zeros((WIDTH, WIDTH))) for name in matrices),
    ]


def vocabulary():
    metadata = tokenizer_metadata(SMALL_VOCABULARY, "qwen2")
    space = byte_symbols()[ord(" ")]
    words = [f"{space}w{i}" for i in range(SMALL_VOCABULARY, VOCABULARY)]
    metadata["tokenizer.ggml.tokens"] += words
    metadata["tokenizer.ggml.token_type"] = np.int32([*metadata["tokenizer.ggml.token_type"], *[NORMAL] * len(words)])
    return metadata


def write(folder, changes=None):
    """`changes` replaces metadata; None as a value removes the key."""
    metadata = vocabulary() | {
        "general.architecture": "llama",
        "llama.block_count": 1,
        "llama.context_length": CONTEXT,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.attention.head_count": 1,
        "llama.attention.head_count_kv": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-6,
        "llama.rope.freq_base": 1e4,
    }
    metadata |= changes or {}
    path = folder / "scripted.gguf"
    write_file(path, {key: value for key, value in metadata.items() if value is not None}, tensors())
    return ScriptedModel(path)
