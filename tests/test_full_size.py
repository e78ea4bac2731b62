"""Flash-Next's real shapes, past the point where its indexer starts to drop blocks. Needs a real GPU and 12 GB."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from runner import id_text, same_bits

pytestmark = pytest.mark.full

LAYERS, WIDTH = 8, 2560
TOKENS = list(range(1024, 1024 + 2500))
FIRST_SPARSE_POSITION = 2051
SUBLAYER_MEDIAN_ERROR = 0.05


@pytest.fixture(scope="module")
def model(pytestconfig, tmp_path_factory):
    if not pytestconfig.getoption("--real-gpu"):
        pytest.skip("the emulated GPU is too slow for real shapes")
    path = tmp_path_factory.mktemp("full-size") / "model.gguf"
    script = Path(__file__).resolve().parents[1] / "bench" / "synth_model.py"
    subprocess.run([sys.executable, script, "flash-next", path, "--layers", str(LAYERS)], check=True)
    yield SimpleNamespace(path=path)
    path.unlink()


def sublayers(device, model, tokens, *options):
    """[token][sublayer][width]"""
    path = model.path.with_name("sublayers.f32")
    device("logits", model, "--tokens", "-", "--out", "/dev/null", "--sublayers", path, *options, stdin=id_text(tokens))
    outputs = np.fromfile(path, "<f4").reshape(len(tokens), 2 * LAYERS, WIDTH)
    path.unlink()
    assert np.isfinite(outputs).all()
    return outputs


@pytest.fixture(scope="module")
def exact(cpu, model):
    return sublayers(cpu, model, TOKENS, "--exact")


@pytest.mark.parametrize("options", [(), ("--step", 8)], ids=["whole", "decode"])
def test_every_sublayer_of_the_fast_path_is_close(gpu, model, exact, options):
    got = sublayers(gpu, model, TOKENS, "--expert-cache", 600, *options)
    errors = np.linalg.norm(got - exact, axis=2) / np.linalg.norm(exact, axis=2)
    for positions in (errors, errors[FIRST_SPARSE_POSITION:]):
        medians = np.median(positions, axis=0)
        print(np.round(medians, 4))
        assert medians.max() <= SUBLAYER_MEDIAN_ERROR


@pytest.mark.parametrize("steps", [(1, 3, 8), (300, 300, 300)], ids=["decode", "chunks"])
def test_bits_depend_on_neither_placement_nor_step_size(gpu, model, steps):
    placements = ["", "--expert-cache 300 --threads 3 --cpu-tier avx2", "--expert-cache 50 --mmap-experts"]
    runs = [
        sublayers(gpu, model, TOKENS[:600], "--step", step, *placement.split())
        for step, placement in zip(steps, placements, strict=True)
    ]
    assert all(same_bits(run, runs[0]) for run in runs[1:])
