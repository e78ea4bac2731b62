"""A model's file is cut short while it is in use, or holds weights that are not numbers."""

import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from gguf import GGUFReader
from scripted import chain_text
from serving import TIMEOUT_SECONDS, serve

DAMAGED = "gives logits that are not numbers"

# One row of these would touch only one token, or rule one expert out.
WHOLLY = "token_embd|ffn_gate_inp"


def copy_of(model, folder):
    for shard in model.path.parent.glob("*.gguf"):
        shutil.copyfile(shard, folder / shard.name)
    return SimpleNamespace(path=folder / model.path.name)


@pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)
def test_a_file_that_is_cut_short_during_a_reply_is_named(strata, device, models, tmp_path):
    model = copy_of(models("narrow"), tmp_path)
    options = ("--raw", "-p", "Go", "--ignore-eos", "--print-ids", "--mmap-experts", "--threads", "2")
    command = [strata.path, "run", "-m", model.path, *device.options, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}  # so that the reply cannot end
    with subprocess.Popen(command, env=strata.environment(device.env), **pipes) as process:
        assert os.read(process.stdout.fileno(), 1)
        os.truncate(model.path, 0)
        message = process.communicate(timeout=TIMEOUT_SECONDS)[1].decode().splitlines()[-1]
    assert process.returncode == 1
    assert message.startswith(f"strata: error: cannot read {model.path}") and "became shorter" in message


def test_a_server_refuses_while_its_file_is_being_rewritten(strata, parrot, tmp_path):
    model = copy_of(parrot, tmp_path)
    request = {"prompt": [2000], "max_tokens": 2}
    with serve(strata, model, "--ctx", 64) as server:
        assert server.text(**request) == chain_text(2000, 2)
        os.truncate(model.path, 100)
        for refusal in (server.ask(request, 503), server.ask(None, 503, method="GET", path="/health")):
            assert f"{model.path} changed from {parrot.path.stat().st_size} to 100 bytes" in refusal["error"]["message"]
        shutil.copyfile(parrot.path, model.path)
        assert server.text(**request) == chain_text(2000, 2)


def spoil(tensor):
    """The last row of a matrix, or of each expert's. All bits set are a NaN in any float, a block's scale too."""
    rows = np.atleast_2d(tensor.data).view(np.uint8)
    rows[..., slice(None) if re.search(WHOLLY, tensor.name) else -1, :] = 0xFF


def spoiled(model, pattern):
    """Spoils each tensor whose name matches in turn, and yields its name."""
    for shard in sorted(model.path.parent.glob("*.gguf")):
        for tensor in GGUFReader(shard, "r+").tensors:
            if re.search(pattern, tensor.name):
                sound = np.array(tensor.data)
                spoil(tensor)
                yield tensor.name
                tensor.data[...] = sound


@pytest.mark.parametrize(
    ("device", "name", "pattern"),
    [
        ("cpu", "granitemoe", ""),
        ("gpu", "granitemoe", "attn_v|down_exps|0.ffn_gate_inp"),
        *(
            pytest.param(device, name, pattern, marks=pytest.mark.full)
            for device in ("cpu", "gpu")
            for name, pattern in {"qwen4exp-odd": r"^(?!blk.[134]|.*indexer)", "mixtral": "^(?!blk.1)"}.items()
        ),
    ],
    indirect=["device"],
)
def test_weights_that_are_not_numbers_are_an_error(device, name, pattern, models, tmp_path):
    model = copy_of(models(name), tmp_path)
    options = ("--tokens", "-", "-n", 2, "--print-ids", "--ctx", 64, "--spec", 1)
    results = {
        (tensor, length): device("run", model, *options, stdin="5 " * length, status=None)
        for tensor in spoiled(model, pattern)
        for length in (2, 10)  # a decode step and a chunk
    }
    assert results
    assert [case for case, result in results.items() if f"{model.path} {DAMAGED}" not in result.stderr] == []
    assert {(result.returncode, result.stdout) for result in results.values()} == {(1, "")}


@pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)
def test_a_damaged_draft_layer_costs_only_speed(device, models, tmp_path):
    sound = models("qwen4exp-odd")
    model = copy_of(sound, tmp_path)
    right = device.greedy(sound, [5, 6], 4, "--spec", 1)
    assert [device.greedy(model, [5, 6], 4) for _ in spoiled(model, "nextn.eh_proj")] == [right]


@pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)
def test_a_nan_in_one_conversation_leaves_the_next_alone(strata, device, models, tmp_path):
    """Only the last token's embedding is damaged."""
    sound = models("narrow")
    model = copy_of(sound, tmp_path)
    embedding = next(item for item in GGUFReader(model.path, "r+").tensors if item.name == "token_embd.weight")
    embedding.data[-1] = 0xFF
    request = {"prompt": [5, 6], "max_tokens": 6, "temperature": 0, "logprobs": 1}
    with serve(strata, model, "--ctx", 256, "--batch", 1, device=device) as server:
        right = server.ask(request)["choices"]
        refusal = server.ask(request | {"prompt": [len(embedding.data) - 1] * 20}, 500)
        assert DAMAGED in refusal["error"]["message"]
        assert server.ask(request)["choices"] == right
