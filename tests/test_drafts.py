"""Drafts and batches never change a reply."""

import functools
import json
import random
from dataclasses import replace
from types import SimpleNamespace

import gguf_files
import numpy as np
import pytest
from fixtures.writer import Tensor, write_file
from scripted import AFTER_END, CHAIN_FIRST, END, REPLY
from serving import serve

FAMILIES = ["qwen4exp-odd", "qwen35moe"]
SAMPLING = {
    "greedy": ("--temp", 0),
    "seeded": ("--temp", 0.3, "--top-k", 2, "--frequency-penalty", 0.01, "--seed", 3),
}
LETTERS = list(b"abcd")
NEW_TOKENS = 16

# More blocks of logits than a GPU sends with a step. The last of them is not whole, and has one of the letters.
LARGE_VOCABULARY = 20_001
FAR_LETTERS = [2_500, 10_000, 15_000, 20_000]  # among the ids that decode_walk draws


def placement(device):
    """On a GPU most experts miss the cache, so the CPU takes part."""
    return ("--threads", 1) if "cuda" not in device.name else ("--threads", 1, "--expert-cache", 5)


def walk(device, model, batch, *options):
    options = ("--batch", batch, "--ctx", 1024, *placement(device), *options)
    counts = json.loads(device.program("decode_walk", model, 1, 6 if device.emulated else 30, options=options).stdout)
    assert counts["kept"] > 0 < counts["rejected"]
    assert (counts["shared_decodes"] > 0) == (batch > 1)
    return counts


@pytest.mark.parametrize(
    ("device", "name", "batch", "kv"),
    [
        ("cpu", "qwen4exp-odd", 16, "f16"),
        ("cpu", "qwen4exp", 3, "q4_0"),
        ("cpu", "qwen35moe", 1, "q8_0"),
        ("cpu", "granitemoe", 4, "f16"),
        ("cpu_split", "qwen4exp-odd", 4, "f16"),
        ("gpu", "qwen35moe", 2, "q8_0"),
        ("gpu", "qwen3moe", 16, "f16"),
        ("gpu_split", "qwen35moe", 3, "f16"),
        pytest.param("gpu", "qwen4exp-odd", 3, "f16", marks=pytest.mark.full),
        pytest.param("gpu", "qwen4exp", 16, "q4_0", marks=pytest.mark.full),
        pytest.param("gpu", "granitemoe", 8, "f16", marks=pytest.mark.full),
    ],
    indirect=["device"],
)
def test_rejected_rows_leave_no_trace(device, models, name, batch, kv):
    walk(device, models(name), batch, "--kv", kv)


@pytest.mark.parametrize(
    ("device", "name"),
    [
        *(("cpu", name) for name in (*FAMILIES, "golden/qwen4exp")),
        ("gpu", "qwen4exp-odd"),
        ("cpu_split", "qwen4exp-odd"),
    ],
    indirect=["device"],
)
def test_guesses_leave_no_trace_in_the_draft_layer(device, models, name):
    counts = walk(device, models(name), 3, "--exact")
    assert counts["other_guesses"] == 0 < counts["guesses"]
    assert counts["draft_error"] <= 1e-4


def with_four_letters(name, values):
    """A head that writes nothing else, so that any guess is often right. Which letter still depends on all state."""
    if name != "output.weight":
        return None
    head = np.zeros_like(values)
    head[LETTERS] = values[0], -values[0], values[1] / 2, -values[1] / 2
    return head


def with_a_large_vocabulary(name, values):
    """Its head writes FAR_LETTERS, and gives every other id a little, so that no two blocks of logits tie."""
    if name not in ("output.weight", "token_embd.weight"):
        return None
    rows = np.resize(values, (LARGE_VOCABULARY, values.shape[1]))
    if name == "output.weight":
        rows = rows * np.random.default_rng(1).uniform(0, 0.01, (LARGE_VOCABULARY, 1))
        rows[FAR_LETTERS] = values[0], -values[0], values[1] / 2, -values[1] / 2
    return rows


def with_a_silent_draft_head(name, values):
    """The draft layer's logits are all zero, so it always guesses token 0."""
    return np.zeros_like(values) if name.endswith("head_norm.weight") else None


@pytest.fixture(scope="module")
def altered(models, tmp_path_factory):
    """`altered(name, change)` is a model in which `change(name, values)` may replace any tensor."""

    @functools.cache
    def write(name, change):
        def alter(tensor):
            values = change(tensor.name, gguf_files.values(tensor))
            if values is None:
                return tensor
            return Tensor(tensor.name, values.shape, 0, values.astype("<f4").tobytes())

        metadata, tensors = gguf_files.read(models(name).path)
        path = tmp_path_factory.mktemp(name) / "model.gguf"
        write_file(path, metadata, list(map(alter, tensors)))
        return replace(models(name), path=path)

    return write


@functools.cache
def replies_as_json(device, path, prompts, options):
    return device.program("batch_replies", SimpleNamespace(path=path), options=options, stdin=prompts).stdout


def replies(device, model, prompts, *options, count=NEW_TOKENS):
    """One request at a time, unless the options say otherwise."""
    options = ("--batch", 1, "--ctx", 512, "--prefill", 16, "-n", count, "--ignore-eos", *placement(device), *options)
    text = replies_as_json(device, model.path, json.dumps(prompts), options)
    return json.loads(text, object_hook=lambda fields: SimpleNamespace(**fields))


def ids(found):
    return [reply.ids for reply in found]


def total(found, count):
    return sum(getattr(reply, count) for reply in found)


def lettered_prompts():
    """Each is one step, so that no measured time has a say in the first drafts."""
    return [random.Random(length).choices(LETTERS, k=length) for length in (15, 3, 10)]


def cases(*quick_on_gpu):
    """Both devices, whole and split, both families and both ways of sampling."""
    every = [
        (device, name, way)
        for device in ("cpu", "cpu_split", "gpu", "gpu_split")
        for name in FAMILIES
        for way in SAMPLING
    ]
    quick = [case for case in every if "cpu" in case[0] or case in quick_on_gpu]
    marked = [pytest.param(*case, marks=() if case in quick else pytest.mark.full) for case in every]
    return pytest.mark.parametrize(("device", "name", "sampling"), marked, indirect=["device"])


@cases(("gpu", "qwen4exp-odd", "seeded"), ("gpu_split", "qwen35moe", "greedy"))
@pytest.mark.parametrize(
    "options", [(), ("--batch", 3), ("--batch", 2, "--mtp", "off")], ids=["alone", "batch", "lookup in a batch"]
)
def test_drafts_change_no_token(device, altered, name, sampling, options):
    model, prompts = altered(name, with_four_letters), lettered_prompts()
    plain = replies(device, model, prompts, *SAMPLING[sampling], "--spec", 1)
    drafted = replies(device, model, prompts, *SAMPLING[sampling], *options)
    assert ids(drafted) == ids(plain)
    assert total(plain, "drafted") == 0 < total(drafted, "accepted") < total(drafted, "drafted")


@pytest.mark.parametrize("device", ["cpu", "cpu_split", pytest.param("gpu", marks=pytest.mark.full)], indirect=True)
def test_a_shortlist_that_has_the_likeliest_token_guesses_it(device, altered):
    counts = walk(device, altered("qwen35moe", with_a_large_vocabulary), 3, "--exact")
    assert counts["other_guesses"] == 0 < counts["guesses"]


@pytest.mark.parametrize(
    "sampling", [("--top-k", 64), ("--top-k", 0), ("--top-k", 2, "--presence-penalty", 2)], ids=str
)
def test_a_gpu_sends_all_the_logits_that_the_sampler_reads(cpu, gpu, altered, sampling):
    model = altered("qwen35moe", with_a_large_vocabulary)
    options = ("--exact", "--temp", 2, "--top-p", 1, "--seed", 1, *sampling)
    found, expected = (replies(device, model, [FAR_LETTERS], *options, count=6) for device in (gpu, cpu))
    assert ids(found) == ids(expected)


@cases(("gpu", "qwen4exp-odd", "seeded"))
def test_a_batch_without_drafts_changes_no_token(device, altered, name, sampling):
    model, prompts = altered(name, with_four_letters), lettered_prompts()
    alone = replies(device, model, prompts, *SAMPLING[sampling], "--spec", 1)
    together = replies(device, model, prompts, *SAMPLING[sampling], "--spec", 1, "--batch", 3)
    assert ids(together) == ids(alone)
    assert not set.intersection(*(set(reply.steps) for reply in alone))
    assert len(set.intersection(*(set(reply.steps) for reply in together))) > NEW_TOKENS / 2


@cases(("gpu", "qwen4exp-odd", "greedy"))
@pytest.mark.parametrize("batch", [1, 2])
def test_drafts_that_are_always_wrong_change_no_token(device, models, altered, name, sampling, batch):
    model = altered(name, with_a_silent_draft_head)
    prompts = [model.tokens[:20], model.tokens[20:25]]
    plain = replies(device, models(name), prompts, *SAMPLING[sampling], "--spec", 1, count=12)
    wrong = replies(device, model, prompts, *SAMPLING[sampling], "--batch", batch, count=12)
    assert ids(wrong) == ids(plain)
    assert total(wrong, "accepted") == 0 < total(wrong, "drafted")


@pytest.mark.parametrize("device", ["cpu", "cpu_split", "gpu"], indirect=True)
def test_a_long_prompt_yields_to_those_who_decode(device, altered):
    model, chunks = altered("qwen4exp-odd", with_four_letters), 8
    prompts = [LETTERS, random.Random(1).choices(LETTERS, k=chunks * 16)]
    options = ("--temp", 0, "--spec", 1)
    short, long = replies(device, model, prompts, *options, "--batch", 2, count=chunks)
    assert ids([short, long]) == ids(replies(device, model, prompts, *options, count=chunks))
    assert sum(step < long.steps[0] for step in short.steps) >= chunks - 1


@pytest.mark.parametrize("spec", [2, 8])
def test_spec_limits_a_step_and_drafts_respect_the_last_token(cpu, parrot, spec):
    chain = list(range(CHAIN_FIRST, CHAIN_FIRST + 60))
    (reply,) = replies(cpu, parrot, [chain + chain[:10]], "--temp", 0, "--spec", spec, count=9)
    assert reply.ids == chain[10:19]
    assert reply.accepted == reply.drafted > 0
    assert max(map(reply.steps.count, reply.steps)) <= spec


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.full)], indirect=True)
def test_drafts_stop_at_the_end_of_the_context(device, altered):
    model, prompts = altered("qwen4exp-odd", with_four_letters), [LETTERS * 30]
    plain, drafted = (replies(device, model, prompts, "--temp", 0, "--ctx", 128, "--spec", spec) for spec in (1, 8))
    assert ids(drafted) == ids(plain)
    assert (len(drafted[0].ids), drafted[0].drafted > 0) == (8, True)


@pytest.mark.parametrize(
    ("fields", "written"), [({}, [*REPLY.encode(), END]), ({"stop": "中"}, [*"Hi, 中".encode()])], ids=["end", "stop"]
)
def test_drafts_beyond_the_end_of_a_reply_are_not_kept(strata, parrot, fields, written):
    """The prompt holds the reply and what would follow it, so the lookup drafts straight past the end."""
    script = [ord("\n"), *REPLY.encode(), END, *AFTER_END]
    prompt = [*script, ord("\n")]
    with serve(strata, parrot) as server:
        timings = server.ask({"prompt": prompt, "temperature": 0} | fields)["timings"]
        assert timings["predicted_n"] == len(written)
        assert timings["draft_n"] > timings["draft_n_accepted"] > 0
        timings = server.ask({"prompt": script + script, "max_tokens": 1})["timings"]
        assert timings["cache_n"] == len(prompt) + len(written) - 1
