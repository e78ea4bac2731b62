"""The benchmark's model and side-car do what the measurements rely on, here at a small width."""

from types import SimpleNamespace

import numpy as np
import pytest
import synth_model
from shapes import Shape

NGRAM_ROWS, SEED = 1000, 1
TOKENS = np.arange(synth_model.FIRST + 1000, synth_model.FIRST + 1200)


@pytest.fixture(scope="module", params=["qwen4exp", pytest.param("qwen35moe", marks=pytest.mark.full)])
def model(request, tmp_path_factory):
    shape = Shape(request.param, 2, 768, 2, 16, 16, 4, 256, "Q4_K", "Q2_0,Q2_0")
    path = tmp_path_factory.mktemp("bench") / "model.gguf"
    synth_model.write_model(path, shape, NGRAM_ROWS, SEED)
    yield SimpleNamespace(path=path, shape=shape)
    path.unlink()


def test_the_model_continues_its_chain(cpu, model):
    assert cpu.greedy(model, TOKENS[:10], 10) == list(TOKENS[10:20])


@pytest.mark.parametrize("acceptance", [0.75, *(pytest.param(share, marks=pytest.mark.full) for share in (0, 1))])
def test_the_sidecar_drafts_the_chosen_share_right(cpu, model, acceptance):
    sidecar = model.path.with_name("sidecar.gguf")
    synth_model.write_sidecar(sidecar, model.shape, NGRAM_ROWS, SEED, acceptance)
    right = cpu.logits(model, TOKENS, "--draft", "--mtp", sidecar).argmax(axis=1) == TOKENS[1:] + 1
    sidecar.unlink()
    deviation = np.sqrt(acceptance * (1 - acceptance) / len(right))
    assert abs(right.mean() - acceptance) <= 3 * deviation
