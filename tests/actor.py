"""A model that writes one given reply, in which a tag may come any number of times.

Each token of the reply has its own axis of the embedding, and the head ranks its successors in the order of the reply.
The repeat penalty then demotes those that have been written. A piece may be a tuple: the model prefers its first text,
and takes the next that a constraint allows.
"""

import itertools
import re

import numpy as np
import scripted
from fixtures.vocabulary import NORMAL, USER_DEFINED, marker_id, tokenizer_metadata
from fixtures.writer import write_file
from replies import FORMS, TAGS

BASE, WIDTH = 300, 64
END = "<|im_end|>"


def split(*texts):
    """Each tag is a piece, and so is the text between two."""
    pattern = f"({'|'.join(map(re.escape, TAGS))})"
    lists = ([text] if isinstance(text, tuple) else re.split(pattern, text) for text in texts)
    return [piece for pieces in lists for piece in pieces if piece]


def write(folder, form, *reply, prompt=""):
    """The prompt is `prompt` and a question mark, whatever is asked."""
    metadata = tokenizer_metadata(BASE, "qwen2")
    texts, types = list(metadata["tokenizer.ggml.tokens"]), list(metadata["tokenizer.ggml.token_type"])
    for tag in ("<think>", "</think>", END):
        texts[marker_id(BASE, tag)], types[marker_id(BASE, tag)] = f"old{tag}", NORMAL
    texts += TAGS
    types += TAGS.values()

    def token(text):
        if text in TAGS:
            return texts.index(text)
        texts.append(text)
        types.append(USER_DEFINED)
        return len(texts) - 1

    steps = [[token(text) for text in (piece if isinstance(piece, tuple) else [piece])] for piece in split(*reply, END)]
    embedding, head = np.zeros((2, len(texts), WIDTH))
    axes = np.maximum(np.arange(len(texts)) - BASE + 1, 0)
    embedding[np.arange(len(texts)), axes] = 1
    for place, (before, after) in enumerate(itertools.pairwise([[0], *steps])):
        for first, (choice, second) in itertools.product(before, enumerate(after)):
            head[second, axes[first]] = 100 - place - choice / 2
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    tensors = [
        scripted.tensor("token_embd", embedding),
        scripted.tensor("output", head),
        *(scripted.tensor(name, np.ones(WIDTH)) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")),
        *(scripted.tensor(f"blk.0.{name}", np.zeros((WIDTH, WIDTH))) for name in matrices),
    ]
    metadata |= {
        "tokenizer.ggml.tokens": texts,
        "tokenizer.ggml.token_type": np.int32(types),
        "tokenizer.ggml.eos_token_id": texts.index(END),
        "tokenizer.chat_template": f"{{# tools tool_calls {FORMS[form]} #}}{prompt}?",
        "general.architecture": "llama",
        "general.sampling.temp": 0.0,
        "general.sampling.penalty_repeat": 2.0,
        "llama.block_count": 1,
        "llama.context_length": 256,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.attention.head_count": 1,
        "llama.attention.head_count_kv": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-6,
        "llama.rope.freq_base": 1e4,
    }
    write_file(folder / "actor.gguf", metadata, tensors)
    return scripted.ScriptedModel(folder / "actor.gguf")
