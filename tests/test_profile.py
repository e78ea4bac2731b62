"""`strata bench --profile`: its parts add up, and its bytes are those that the model's file gives."""

import functools
import re
import time
from types import SimpleNamespace

import gguf_files
import pytest

SERIAL = ("dense", "hits", "experts", "waiting", "draft", "sampling", "idle")
COLUMNS = ("ms", "floor", "reached", "mb", "rate", "tops")
LAST_DIGIT = 0.001
EXACT_BYTES = 4  # of a key or a value under --exact

SHORT, LONG, NEW = 7, 20, 3  # tokens: a prompt that fits a decode step, one that needs a chunk, and a reply
OFFLOADING = ("--expert-cache", 5)
PLACES = {
    "cpu": ("cpu", ()),
    "resident": ("gpu", ()),
    "offloading": ("gpu", OFFLOADING),
    "cpu split": ("cpu_split", ()),
    "gpu split": ("gpu_split", OFFLOADING),
}
EVERYWHERE = [*list(PLACES)[:-1], pytest.param("gpu split", marks=pytest.mark.full)]


def read_tables(text):
    """A table of rows by name for each stage, and any for all of them."""
    tables = []
    for block in re.split(r"^  part .*\n|^ all stages\n", text, flags=re.MULTILINE)[1:]:
        rows = [line.replace("%", "").split() for line in block.splitlines() if line.startswith("  ")]
        tables.append({name: dict(zip(COLUMNS, map(float, row), strict=False)) for name, *row in rows})
    return tables


def profile(device, model, *options, lengths=(SHORT, LONG), env=None):
    options = ("--prompts", ",".join(map(str, lengths)), "-n", NEW, "--rounds", 1, "--warm-up", 1, *options)
    started = time.monotonic()
    text = device("bench", model, "--profile", "--ctx", 128, *options, env=env).stdout
    found = SimpleNamespace(text=text, ms=1000 * (time.monotonic() - started), cases={})
    heading = r"^A (chunk|decode) \D+(\d+) tokens.*: mean of (\d+), with ([\d.]+) rows\n((?: .*\n)+)"
    for kind, length, steps, rows, body in re.findall(heading, text, re.MULTILINE):
        found.cases[kind, int(length)] = SimpleNamespace(steps=int(steps), rows=float(rows), tables=read_tables(body))
    return found


def megabytes(case, *parts):
    return sum(table.get(part, {}).get("mb", 0) for table in case.tables for part in parts)


def close_to(size):
    return pytest.approx(size / 1e6, abs=2 * LAST_DIGIT)


class Shapes:
    """What a step must read, from the file alone."""

    def __init__(self, model):
        metadata, self.tensors = gguf_files.read(model.path)
        self.keys = {key.partition(".")[2]: value.tolist() for key, value in metadata.items() if key[:4] == "qwen"}
        self.layers = self.keys["block_count"] - self.keys["nextn_predict_layers"]

    def size(self, pattern):
        return sum(len(tensor.data) for tensor in self.tensors if re.fullmatch(pattern + r"\.weight", tensor.name))

    def state(self, layer, held):
        keys = self.keys
        if keys["attention.recurrent_layers"][layer]:
            channels = 2 * keys["ssm.group_count"] * keys["ssm.state_size"] + keys["ssm.inner_size"]
            return 4 * (keys["ssm.state_size"] * keys["ssm.inner_size"] + (keys["ssm.conv_kernel"] - 1) * channels)
        token = 2 * EXACT_BYTES * keys["attention.head_count_kv"] * keys["attention.key_length"]
        block = EXACT_BYTES * keys["attention.indexer.key_length"]
        blocks, tail = divmod(held, keys["attention.compress_ratios"][layer])
        if held - tail <= keys["attention.indexer.top_k"]:
            return held * token
        return (keys["attention.indexer.top_k"] + tail) * token + blocks * block

    def dense(self, held):
        others = rf"blk\.{self.layers}\.|embd|_exps|conv1d|norm|ssm_a$|ssm_dt"
        weights = sum(len(tensor.data) for tensor in self.tensors if not re.search(others, tensor.name))
        return weights + sum(self.state(layer, held) for layer in range(self.layers))

    def token_experts(self):
        trunk = self.size(rf"blk\.[0-{self.layers - 1}]\.\w+_exps")
        return trunk * self.keys["expert_used_count"] / self.keys["expert_count"]


@pytest.fixture(scope="module")
def model(models):
    """It has every kind of layer."""
    return models("qwen4exp-odd")


@pytest.fixture(scope="module")
def shapes(model):
    return Shapes(model)


@pytest.fixture(scope="module")
def profiles(request, model):
    """Exact, so that every device routes alike."""

    @functools.cache
    def run(place):
        device, options = PLACES[place]
        return profile(request.getfixturevalue(device), model, "--spec", 1, "--exact", *options)

    return run


def check_sums(found):
    for case in found.cases.values():
        for table in (table for table in case.tables if "dense" in table):
            times = [table[part]["ms"] for part in SERIAL if part in table]
            assert sum(times) == pytest.approx(table["whole"]["ms"], abs=len(SERIAL) * LAST_DIGIT)


@pytest.mark.parametrize("place", EVERYWHERE)
def test_the_parts_add_up_to_the_steps_that_were_timed(profiles, place):
    found = profiles(place)
    check_sums(found)
    assert sum(case.steps * case.tables[0]["whole"]["ms"] for case in found.cases.values()) < found.ms
    for length in (SHORT, LONG):
        chunk, decode = found.cases["chunk", length], found.cases["decode", length]
        assert (chunk.steps, chunk.rows, decode.steps, decode.rows) == (1, length, NEW - 1, 1)
        prompt_ms = float(re.search(rf"^ +{length} +([\d.]+)", found.text, re.MULTILINE)[1])
        assert chunk.tables[0]["whole"]["ms"] >= 0.999 * prompt_ms - 0.05


@pytest.mark.parametrize("place", EVERYWHERE)
def test_bytes_follow_from_the_shapes(profiles, shapes, place):
    cases = profiles(place).cases
    for length in (SHORT, LONG):
        decode = cases["decode", length]
        dense = [shapes.dense(held) for held in range(length + 1, length + NEW)]
        assert megabytes(decode, "dense") == close_to(sum(dense) / len(dense))
        assert megabytes(decode, "hits", "experts", "pool") == close_to(shapes.token_experts())
        assert megabytes(cases["chunk", length], "dense") == close_to(shapes.dense(length))


@pytest.mark.parametrize("place", EVERYWHERE[1:])
@pytest.mark.parametrize("length", [SHORT, LONG])
def test_an_expert_that_several_rows_chose_counts_once(profiles, shapes, place, length):
    on_cpu = megabytes(profiles("cpu").cases["chunk", length], "experts")
    assert shapes.token_experts() < 1e6 * on_cpu < length * shapes.token_experts()
    assert megabytes(profiles(place).cases["chunk", length], "hits", "experts", "pool") == close_to(1e6 * on_cpu)


def test_only_offloading_uses_the_pool_and_the_link(profiles):
    def parts(place):
        return {part for case in profiles(place).cases.values() for part in case.tables[0]}

    assert parts("cpu") == {"dense", "experts", "sampling", "idle", "whole"}
    assert not parts("resident") & {"pool", "link"}
    assert parts("offloading") >= {"hits", "waiting", "link"}


def test_a_floor_is_bytes_over_the_measured_rate(gpu, model):
    found = profile(gpu, model, "--spec", 1, "--expert-cache", 0, "--link-limit", 0.01, lengths=[LONG])
    vram, link, ram = map(float, re.search(r"VRAM (\S+) GB/s, link (\S+) GB/s, RAM (\S+) GB/s", found.text).groups())
    assert link == 0.01
    (chunk,), (decode,) = found.cases["chunk", LONG].tables, found.cases["decode", LONG].tables
    assert chunk["link"]["floor"] * link == pytest.approx(chunk["link"]["mb"], abs=LAST_DIGIT)
    for row, rate in ((decode["dense"], vram), (decode["pool"], ram)):
        rounding = LAST_DIGIT * (1 + rate + 10 * row["floor"])
        assert row["floor"] * rate == pytest.approx(row["mb"], abs=rounding)
    on_gpu = sum(chunk[part]["floor"] for part in ("dense", "hits", "sampling"))
    assert chunk["whole"]["floor"] == pytest.approx(max(on_gpu, chunk["link"]["floor"]), abs=3 * LAST_DIGIT)
    in_turn = sum(decode[part]["floor"] for part in ("dense", "pool", "sampling"))
    assert decode["whole"]["floor"] == pytest.approx(in_turn, abs=3 * LAST_DIGIT)


@pytest.mark.parametrize("place", ["cpu", "offloading", pytest.param("gpu split", marks=pytest.mark.full)])
def test_drafts_are_a_part_of_their_own(request, model, shapes, place):
    device, options = PLACES[place]
    found = profile(request.getfixturevalue(device), model, "-n", 5, *options, lengths=[LONG])
    check_sums(found)
    chunk, decode = found.cases["chunk", LONG], found.cases["decode", LONG]
    caches = shapes.size(rf"blk\.{shapes.layers}\.(nextn\.eh_proj|hc_attn_(up|down\w*)|attn_[kv]|indexer\.k_proj)")
    assert megabytes(chunk, "draft") == close_to(2 * caches)  # the last row follows once the next token is known
    assert megabytes(decode, "draft") > caches / 1e6
    assert decode.rows > 1  # the warm-up is too short to draft, so the first drafts follow no measured time


def test_conversations_share_their_decode_steps(cpu, model):
    found = profile(cpu, model, "--spec", 1, "--batch", 3, "--prefill", 12, lengths=[LONG])
    check_sums(found)
    chunk, decode = found.cases["chunk", LONG], found.cases["decode", LONG]
    assert round(chunk.steps * chunk.rows) == 3 * LONG
    assert round(decode.steps * decode.rows) == 3 * (NEW - 1)


def test_a_remote_stage_is_said_to_be_left_out(cpu, model):
    found = profile(cpu.split(1, 2), model, "--bridge-loopback", 0, lengths=[LONG])
    check_sums(found)
    assert "Remote stages are not covered" in found.text
    assert re.findall(r"^Stage (\d)", found.text, re.MULTILINE) == ["0", "2"]
    assert "all stages" not in found.text
