"""The benchmark's model and side-car do what the measurements rely on, here at a small width."""

import json
import subprocess
import sys
from types import SimpleNamespace

import drive
import numpy as np
import pytest
import synth_model
from serving import serve
from shapes import Shape

import link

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


@pytest.mark.full
@pytest.mark.parametrize("acceptance", [0, 1])
def test_the_sidecar_holds_to_its_share_at_every_depth(cpu, model, acceptance):
    sidecar = model.path.with_name("sidecar.gguf")
    synth_model.write_sidecar(sidecar, model.shape, NGRAM_ROWS, SEED, acceptance)
    options = ("--mtp", sidecar, "--temp", 0, "-n", 32)
    (reply,) = json.loads(cpu.program("batch_replies", model, options=options, stdin=f"[[{TOKENS[0]}]]").stdout)
    sidecar.unlink()
    assert reply["ids"] == list(TOKENS[1:33])
    assert reply["drafted"] > 1
    assert reply["accepted"] == acceptance * reply["drafted"]


def test_the_joint_rate_counts_only_while_all_write():
    early, late = drive.Reply(arrivals=[0, 1, 2, 3, 4]), drive.Reply(arrivals=[2, 3, 3, 4, 9])
    assert drive.joint_rate([early, late]) == 5 / 2
    with pytest.raises(drive.BenchError, match="--batch"):
        drive.joint_rate([early, drive.Reply(arrivals=[5, 6])])


@pytest.mark.full
def test_the_driver_runs_clients_together(strata, parrot):
    with serve(strata, parrot, "--batch", 3) as server:
        options = ("--port", str(server.port), "--prompts", "16", "--new", "2000", "--rounds", "1", "--clients", "3")
        assert "3 clients: decode" in subprocess.check_output([sys.executable, drive.__file__, *options], text=True)


@pytest.mark.full
@pytest.mark.parametrize("pacing", [(), ("--relay",)], ids=["tc", "relay"])
def test_the_link_is_compared_with_one_process(strata, model, pacing):
    options = ("--strata", strata.path, "--layers", "1,2", "--prompt", "40", "--new", "4", "--rounds", "1", *pacing)
    report = subprocess.check_output([sys.executable, link.__file__, model.path, *options], text=True)
    assert ("there and back" in report, report.count("peak PSS"), report.count("over the link")) == (True, 2, 2)
