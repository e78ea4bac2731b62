"""A well-formed GGUF that is not a model Strata can run gets one message, with the cause and the numbers."""

import struct

import pytest
from fixtures.writer import pack_string


def replaced(old, new):
    return lambda data: data.replace(pack_string(old), pack_string(new), 1)


def with_key(key, value):
    def edit(data):
        at = data.index(pack_string(key)) + len(pack_string(key)) + 4
        return data[:at] + struct.pack("<I", value) + data[at + 4 :]

    return edit


FAULTS = {
    "architecture": (replaced("olmoe", "mamba"), ["unknown architecture 'mamba'", "qwen4exp", "granitemoe"]),
    "missing key": (replaced("olmoe.block_count", "olmoe.block_total"), ["olmoe.block_count is missing"]),
    "no heads": (with_key("olmoe.attention.head_count", 0), ["head_count is 0", "from 1 to"]),
    "too many picks": (with_key("olmoe.expert_used_count", 25), ["expert_used_count is 25", "from 1 to 24"]),
    "huge width": (with_key("olmoe.embedding_length", 1 << 31), ["embedding_length is"]),
    "too many layers": (with_key("olmoe.block_count", 3), ["blk.2.attn_norm.weight", "is missing"]),
    "wrong shape": (with_key("olmoe.expert_count", 23), ["blk.0.ffn_gate_inp.weight", "[256, 24]", "[256, 23]"]),
    "missing tensor": (
        replaced("blk.1.ffn_up_exps.weight", "blk.1.ffn_no_exps.weight"),
        ["blk.1.ffn_up_exps.weight", "[256, 64, 24]", "is missing"],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_model_is_explained(strata, models, tmp_path, fault):
    edit, words = FAULTS[fault]
    path = tmp_path / "model.gguf"
    path.write_bytes(edit(models("olmoe").path.read_bytes()))
    result = strata("run", "-m", path, "--tokens", "-", stdin="1 2 3", status=1)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    for expected in [str(path), *words]:
        assert expected in result.stderr


def test_a_tensor_that_would_be_ignored_gets_a_warning(strata, models, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(replaced("blk.1.attn_k.bias", "blk.1.attn_k.gain")(models("llama").path.read_bytes()))
    assert "tensor blk.1.attn_k.gain is no part of" in strata("plan", "-m", path).stderr
    assert "warning" not in strata("plan", "-m", models("qwen35moe").path).stderr  # it has a draft layer
