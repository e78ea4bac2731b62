"""A model with more experts than RAM holds. Its files are sparse: only the last few experts exist, and get picked."""

import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from fixtures.writer import Tensor, write_file
from runner import id_text
from scripted import tensor

WIDTH, VOCABULARY, EXPERTS, REAL_EXPERTS = 256, 64, 4096, 3
RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
INNER = (RAM // (EXPERTS * 3 * WIDTH * 4) // 32 + 1) * 32
TOKENS = list(range(11))


def write_model(folder, experts):
    """One shard for the dense tensors, and one for each part of the experts."""
    rng = np.random.default_rng(1)

    def random(*shape):
        return rng.standard_normal(shape, np.float32) * shape[-1] ** -0.5

    absent = experts - REAL_EXPERTS
    router_bias = tensor("blk.0.ffn_gate_inp", np.concatenate([np.full(absent, -100), np.zeros(REAL_EXPERTS)]))
    dense = [
        tensor("token_embd", random(VOCABULARY, WIDTH)),
        *(tensor(name, np.ones(WIDTH)) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")),
        *(tensor(f"blk.0.attn_{name}", random(WIDTH, WIDTH)) for name in ("q", "k", "v", "output")),
        tensor("blk.0.ffn_gate_inp", np.vstack([np.zeros((absent, WIDTH)), random(REAL_EXPERTS, WIDTH)])),
        replace(router_bias, name="blk.0.ffn_gate_inp.bias"),
    ]
    sizes = {
        "block_count": 1,
        "context_length": 64,
        "embedding_length": WIDTH,
        "feed_forward_length": INNER,
        "attention.head_count": 2,
        "expert_count": experts,
        "expert_used_count": 2,
    }
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in sizes.items()}

    def write_shard(index, keys, tensors):
        split = {"no": np.uint16(index), "count": np.uint16(4), "tensors.count": np.int32(len(dense) + 3)}
        path = folder / f"{experts}-{index + 1:05}-of-00004.gguf"
        write_file(path, keys | {f"split.{key}": value for key, value in split.items()}, tensors)
        return path

    for index, (part, shape) in enumerate(
        {"gate": (INNER, WIDTH), "up": (INNER, WIDTH), "down": (WIDTH, INNER)}.items()
    ):
        path = write_shard(index + 1, {}, [Tensor(f"blk.0.ffn_{part}_exps.weight", (experts, *shape), 0, b"")])
        with path.open("r+b") as file:
            file.seek(absent * INNER * WIDTH * 4, os.SEEK_END)
            file.write(random(REAL_EXPERTS, *shape).tobytes())
    return SimpleNamespace(path=write_shard(0, metadata, dense))


@pytest.mark.parametrize("device_name", ["cpu", "gpu"])
def test_it_runs_from_the_file_and_says_so(request, device_name, tmp_path):
    device = request.getfixturevalue(device_name)
    large, small = write_model(tmp_path, EXPERTS), write_model(tmp_path, REAL_EXPERTS)
    options = ("--expert-cache", 1, "--prefill", 9)
    assert "RAM cannot hold it all" in device("plan", large, *options).stdout
    log = device("run", large, "--tokens", "-", "-n", 2, "--print-ids", *options, stdin=id_text(TOKENS[:2])).stderr
    assert "the disk is read while it runs" in log
    want = device.logits(small, TOKENS, *options)
    assert np.ptp(want) > 1
    assert np.array_equal(device.logits(large, TOKENS, *options), want)
