"""The benchmark's model and side-car do what the measurements rely on, here at a small width."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import cases
import control_group
import crowd
import drive
import gguf
import link
import model_files
import numpy as np
import pytest
import report
import results
import servers
import shapes
import synth_model
from runner import Strata, id_text
from serving import serve
from shapes import Shape

NGRAM_ROWS, SEED = 1000, 1
TOKENS = np.arange(synth_model.FIRST + 1000, synth_model.FIRST + 1200)


@pytest.fixture(scope="module", params=["qwen4exp", pytest.param("qwen35moe", marks=pytest.mark.full)])
def model(request, tmp_path_factory):
    shape = Shape(request.param, 2, 1024, 2, 16, 16, 4, 256, "Q4_K", "Q2_0,Q2_0")
    path = tmp_path_factory.mktemp("bench") / "model.gguf"
    synth_model.write_model(path, shape, NGRAM_ROWS, SEED)
    yield SimpleNamespace(path=path, shape=shape)
    path.unlink()


def test_the_model_continues_its_chain(cpu, model):
    assert cpu.greedy(model, TOKENS[:10], 10) == list(TOKENS[10:20])


@pytest.mark.full
@pytest.mark.parametrize(("name", "layers", "heads"), [("gpt-oss", 2, 8), ("gemma4", 6, 8), ("inkling", 8, 3)])
def test_so_does_each_other_family(cpu, tmp_path, name, layers, heads):
    sizes = {"width": 1024, "experts": 16, "inner": 96, "vocabulary": 68_000}
    model = SimpleNamespace(path=tmp_path / "model.gguf")
    synth_model.write_shards(model.path, replace(shapes.SHAPES[name], layers=layers, heads=heads, **sizes), 0, SEED)
    assert cpu.greedy(model, TOKENS[:10], 30) == list(TOKENS[10:40])
    shutil.rmtree(tmp_path)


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


def stored_tensors(sharded):
    shards = (gguf.GGUFReader(synth_model.shard_path(sharded, i)) for i in range(synth_model.SHARDS))
    return {t.name: t for shard in shards for t in shard.tensors}


@pytest.mark.full
def test_shards_hold_the_model_and_its_plain_twin(tmp_path, monkeypatch):
    monkeypatch.setattr(shapes, "tokenizer", lambda _: {})  # GGUFReader is slow with so many strings
    tiny, whole, sharded, twin = shapes.SHAPES["tiny"], *(tmp_path / name for name in ("a.gguf", "b.gguf", "c.gguf"))
    synth_model.write_model(whole, tiny, NGRAM_ROWS, SEED)
    synth_model.write_shards(sharded, tiny, NGRAM_ROWS, SEED)
    synth_model.write_plain_twin(twin, sharded, tiny, NGRAM_ROWS, SEED)
    for path, shape in ((sharded, tiny), (twin, tiny.plain())):
        found = {name: (tuple(t.shape), t.tensor_type.name) for name, t in stored_tensors(path).items()}
        assert found == {t.name: (t.dims, t.type) for t in shapes.model_tensors(shape, NGRAM_ROWS)}
    stored = stored_tensors(sharded)
    assert all(np.array_equal(t.data, stored[t.name].data) for t in gguf.GGUFReader(whole).tensors)
    shutil.rmtree(tmp_path)


def run_of(engine, command, decode, short_ms, long_ms, **fields):
    requests = [
        results.Request(512, 64, {"prompt_ms": short_ms, "predicted_per_second": decode}),
        results.Request(8000, 1, {"prompt_ms": long_ms, "predicted_per_second": 1e6}),
    ]
    return results.Run("flash", engine, command, requests, **fields)


def test_strata_is_set_against_the_best_of_each_column(tmp_path):
    runs = [
        run_of("Strata", "outdated", 999, 1, 1),
        run_of("a", "these flags", 10, 800, 8000),
        run_of("a", "those flags", 20, 900, 5000),
        run_of("b <&>", "b", 5, 600, 4000),
        run_of("c", "c", 999, 1, 1, failure="wrong reply"),
        run_of("Strata", "latest", 100, 400, 1000),
    ]
    report.write(tmp_path, runs)
    assert results.load_runs(tmp_path / report.FIGURES) == runs
    assert (tmp_path / report.TABLES).read_text().splitlines()[2:6] == [
        "| `flash` | Strata | 100 | 400 | 8,000 | | | 0.0 |",
        "| | a | 20.0 | 800 | 1,600 | | | 0.0 |",
        "| | b <&> | 5.0 | 600 | 2,000 | | | 0.0 |",
        "| | Speed-up | **5.0×** | **1.50×** | **4.0×** | | | |",
    ]
    words = set(ElementTree.parse(tmp_path / report.CHART).getroot().itertext())
    assert {"100 (5.0×)", "1,280 (1.50×)", "8,000 (4.0×)", "b <&>"} <= words


@pytest.mark.full
@pytest.mark.parametrize(("shortening", "replies"), [((), (20, 20)), (("--peer-seconds", "0.001"), (1, 16))])
def test_a_case_is_run_by_strata_and_by_each_peer(strata, tmp_path, shortening, replies):
    peer = f"{strata.path} serve -m {{model}} --port {{port}} --ctx 2048"
    options = ["--strata", strata.path, "--folder", tmp_path, "--out", tmp_path / "out", "--prompts", "8,40"]
    options += ["--new", "20", "--rounds", "1", *shortening]
    options += ["--peer", "tiny", "broken", f"{peer} --no-such-flag", "--peer", "t*", "itself", peer]
    result = subprocess.run([sys.executable, cases.__file__, "tiny", *options], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "failed: tiny (broken)\n")
    runs = results.load_runs(tmp_path / "out" / report.FIGURES)
    requests = {run.engine: [(request.prompt, request.new) for request in run.requests] for run in runs}
    assert requests == {"Strata": [(8, 20), (40, 20)], "broken": [], "itself": [(8, replies[0]), (40, replies[1])]}
    assert "Speed-up" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.fixture
def control_groups():
    try:
        control_group.check()
    except drive.BenchError:
        pytest.skip("this machine does not allow control groups")


@pytest.mark.full
def test_a_cold_case_shares_its_files_and_runs_last(strata, tmp_path, control_groups):
    if model_files.is_in_ram(tmp_path):
        pytest.skip("the test's files cannot leave the system's cache")
    options = ["--strata", strata.path, "--disk", tmp_path, "--out", tmp_path / "out", "--new", "4", "--prompts", "8"]
    options += ["--baseline", "tiny", strata.path, "--rounds", "1"]
    output = subprocess.check_output([sys.executable, cases.__file__, "tiny-cold:8,40:2", "tiny", *options], text=True)
    warm, baseline, cold = results.load_runs(tmp_path / "out" / report.FIGURES)
    assert (output.count("model.gguf; the chain"), output.count("table-2000.gguf; the chain")) == (1, 1)
    assert (baseline.engine, baseline.command, warm.group) == ("Baseline", warm.command, None)
    assert [[request.prompt for request in run.requests] for run in (warm, cold)] == [[8], [8, 40, 8, 40]]
    assert (cold.group.limit, cold.group.kills, cold.group.swap) == (8 << 30, 0, 0)
    assert cold.group.peak > 200 << 20  # the output head, which the group has to read anew
    assert "| `tiny-cold` | Strata | `tiny` | 8 |" in output


def test_a_control_group_counts_a_kill(control_groups):
    with control_group.limited(32 << 20) as group:
        status = subprocess.run([*group.launcher(), sys.executable, "-c", "b'x' * (64 << 20)"], check=False).returncode
        usage = group.usage()
    assert (status, usage.limit, usage.kills, usage.swap, group.folder.exists()) == (-9, 32 << 20, 1, 0, False)


def test_a_control_group_of_version_2_goes_under_the_nearest_that_may_have_it(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (membership := tmp_path / "membership").write_text("0::/a/b\n")
    with pytest.raises(drive.BenchError, match="add [+]memory"):
        control_group.parent_group(tmp_path, membership)
    for name, controllers in {".": "cpu memory", "a": "memory pids", "a/b": ""}.items():
        (tmp_path / name / "cgroup.subtree_control").write_text(controllers)
    assert control_group.parent_group(tmp_path, membership) == tmp_path / "a"

    files = {"max": "max", "swap.max": "max", "peak": "700", "swap.current": "5", "events": "oom 3\noom_kill 2"}
    for name, text in files.items():
        (tmp_path / f"memory.{name}").write_text(f"{text}\n")
    group = control_group.Group(tmp_path)
    group.limit(900)
    assert (group.usage(), (tmp_path / "memory.swap.max").read_text()) == (results.GroupUsage(900, 700, 2, 5), "0")


def test_only_what_the_cache_lacks_counts_as_read(tmp_path):
    if model_files.is_in_ram(tmp_path):
        pytest.skip("the test's files cannot leave the system's cache")
    (shard := tmp_path / "model-00001-of-00001.gguf").write_bytes(os.urandom(4 << 20))
    model_files.drop_from_cache(tmp_path)
    counts = [servers.disk_bytes_read(os.getpid())]
    for read in (lambda: model_files.read_into_cache(tmp_path), shard.read_bytes):
        read()
        counts.append(servers.disk_bytes_read(os.getpid()))
    assert [size >> 22 for size in np.diff(counts)] == [1, 0]


@pytest.mark.full
def test_a_short_request_is_timed_beside_long_replies(strata, model, monkeypatch):
    monkeypatch.setattr(crowd, "LONG_REPLY", 300)
    with serve(strata, model, "--batch", 3) as server:
        crowds = list(crowd.measure(server.port, 0, 3))
    assert [(c.clients, c.rate > 0, c.waited) for c in crowds] == [
        (1, False, False),
        (2, True, False),
        (3, True, False),
    ]
    with serve(strata, model, "--batch", 1) as server:
        assert crowd.time_short_request(server.port, [0, 5000]).waited
        with pytest.raises(drive.BenchError, match="--batch"):
            crowd.time_short_request(server.port, [0, 5000, 10000])


# Each call adds its own digit to the number that it was handed, so the context tells which calls made it.
MOCK_DRIVER = """
int cuInit(void) { return 0; }
int cuDeviceGetAttribute(int *value) { *value = 132; return 0; }
int cuDevicePrimaryCtxRetain(long *context) { *context = 9; return 0; }
int cuDeviceGetDevResource(int card, long *all, int type) { *all = type; return 0; }
int cuDevSmResourceSplitByCount(long *part, int *n, long *all, long *rest, int flags, int least)
{ *part = *all * 100 + least; return 0; }
int cuDevResourceGenerateDesc(long *description, long *part) { *description = *part * 10 + 2; return 0; }
int cuGreenCtxCreate(long *green, long description) { *green = description * 10 + 3; return 0; }
int cuCtxFromGreenCtx(long *context, long green) { *context = green * 10 + 4; return 0; }
"""
DRIVER_USER = """
import ctypes, sys
driver, context, count, other = ctypes.CDLL(sys.argv[1]), ctypes.c_long(), ctypes.c_int(), ctypes.c_int()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuDeviceGetAttribute(ctypes.byref(count), 16, 0)
driver.cuDeviceGetAttribute(ctypes.byref(other), 17, 0)
print(context.value, count.value, other.value)
"""


@pytest.mark.parametrize(("card", "seen"), [((48, False), "148234 48 132\n"), ((0, True), "9 132 1\n")])
def test_a_small_gpu_is_a_green_context_or_claims_a_watchdog(tmp_path, card, seen):
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "driver.so"], input=MOCK_DRIVER.encode(), check=True)
    command = [*servers.small_gpu_launcher(tmp_path, *card), sys.executable, "-c", DRIVER_USER, tmp_path / "driver.so"]
    assert subprocess.check_output(command, text=True) == seen


def replay(strata, trace, *operands, **keywords):
    return Strata(strata.path.parent / "tests" / "cache_replay")(*operands, stdin=trace, **keywords)


def test_the_replay_has_the_textbook_figures_for_lru_and_belady(strata):
    """With three frames, LRU misses 12 of these 20 and Belady 9, or 8 if a page need not enter."""
    pages = "7 0 1 2 0 3 0 4 2 3 0 3 2 1 2 0 1 7 0 1"
    assert replay(strata, f"1 10 1 20 {pages}", 0, 20, 1, 30).stdout.endswith("| 40.0% | 60.0% |\n")
    assert "not a whole trace" in replay(strata, f"1 10 1 21 {pages}", 0, 20, 1, 30, status=1).stderr


def test_a_recorded_trace_can_be_replayed(cpu, models):
    model = models("granitemoe")
    texts = f"{id_text(model.tokens[:30])}\n" * 2
    whole, pieces = (
        cpu.program("routing_trace", model, options=("--exact", "--prefill", rows), stdin=texts).stdout
        for rows in (32, 11)
    )
    lines = whole.splitlines()
    assert (pieces, lines[1], lines[1:32]) == (whole, "30", lines[32:])
    assert len(set(lines)) > 20

    # A cache with room for all misses only the first use of an expert.
    layers, experts, used = map(int, lines[0].split())
    ids = np.loadtxt(lines[2:32], int) + np.arange(layers).repeat(used) * experts
    hits = 1 - len(np.setdiff1d(ids[10:], ids[:10])) / (2 * ids[10:].size)
    none, every = replay(cpu.strata, whole, 10, 20, used, 0, 100).stdout.splitlines()[2:]
    assert none == "| 0% | 0.0% | 0.0% | 0.0% | 0.0% |"
    assert every.endswith(f"| {hits:.1%} | {hits:.1%} |")


def test_the_joint_rate_counts_only_while_all_write():
    early, late = drive.Reply(arrivals=[0, 1, 2, 3, 4]), drive.Reply(arrivals=[2, 3, 3, 4, 9])
    assert drive.joint_rate([early, late]) == 5 / 2
    with pytest.raises(drive.BenchError, match="--batch"):
        drive.joint_rate([early, drive.Reply(arrivals=[5, 6])])


@pytest.mark.full
def test_the_load_generator_runs_clients_together(strata, parrot):
    with serve(strata, parrot, "--batch", 3) as server:
        options = ("--port", str(server.port), "--prompts", "16", "--new", "2000", "--rounds", "1", "--clients", "3")
        assert "3 clients: decode" in subprocess.check_output([sys.executable, drive.__file__, *options], text=True)


@pytest.mark.full
@pytest.mark.parametrize("pacing", [(), ("--relay",)], ids=["tc", "relay"])
def test_a_remote_stage_is_compared_with_one_process(strata, model, pacing):
    options = ("--strata", strata.path, "--layers", "1,2", "--prompt", "40", "--new", "4", "--rounds", "1", *pacing)
    report = subprocess.check_output([sys.executable, link.__file__, model.path, *options], text=True)
    assert ("there and back" in report, report.count("peak PSS"), report.count("over the link")) == (True, 2, 2)
