"""A prompt's experts: staged, shared with the CPU or streamed, with buffers borrowed from the cache."""

import functools
import re
from types import SimpleNamespace

import pytest
from runner import id_text, long_input, relative_errors, same_bits

SLOTS = ("--expert-cache", 6)


def prefill_counts(gpu, model, tokens, *options, env=None):
    """The counters of one prompt."""
    log = gpu("run", model, "--tokens", "-", "-n", 1, *options, stdin=id_text(tokens), env=env).stderr
    found = re.search(r"(\d+) picks cached, (\d+) fetched .*, (\d+) on the CPU; (\d+) chunks streamed", log)
    return SimpleNamespace(**dict(zip(["cached", "fetched", "cpu", "streamed"], map(int, found.groups()), strict=True)))


@pytest.fixture(scope="module")
def narrow(models):
    """So small that the emulated GPU prefills thousands of tokens in seconds."""
    return models("narrow")


@pytest.fixture(scope="module", params=[200, 1100], ids=["off stages", "off streams"])
def resident_run(request, gpu, narrow):
    """Two chunks and a decode step, with every expert in VRAM."""
    tokens = long_input(narrow, request.param + 60 + 5)
    options = ("--prefill", request.param)
    return SimpleNamespace(tokens=tokens, options=options, logits=gpu.logits(narrow, tokens, *options))


@pytest.mark.parametrize("share", ["off", 0.5, 1, "auto"])
@pytest.mark.parametrize("store", [(), ("--mmap-experts",)], ids=["copied", "mapped"])
def test_the_cpu_share_changes_no_bit(gpu, narrow, resident_run, share, store):
    options = (*resident_run.options, "--expert-cache", 30, "--prefill-cpu-share", share, *store)
    got = gpu.logits(narrow, resident_run.tokens, *options, env={"CUDA_EMU_JITTER": "1"})
    assert same_bits(got, resident_run.logits)


@pytest.mark.parametrize(("share", "store"), [(0.5, ("--mmap-experts",)), ("auto", ())])
def test_the_cpu_share_changes_no_bit_on_a_split(gpu_split, narrow, resident_run, share, store):
    options = (*resident_run.options, "--expert-cache", 15, "--prefill-cpu-share", share, *store)
    got = gpu_split.logits(narrow, resident_run.tokens, *options, env={"CUDA_EMU_JITTER": "2"})
    assert same_bits(got, resident_run.logits)


def test_every_stage_of_a_split_has_the_cpu_share(gpu_split, narrow):
    counts = prefill_counts(gpu_split, narrow, long_input(narrow, 200), "--expert-cache", 0, "--prefill-cpu-share", 1)
    assert (counts.fetched, counts.cpu) == (0, 200 * 2 * 3)


def test_a_stage_that_finds_the_pool_taken_goes_on_without_it(gpu_split, narrow):
    """The stages overlap for all chunks but the first and the last, and one of them always has the pool."""
    options = ("--expert-cache", 0, "--prefill-cpu-share", 1, "--prefill", 64)
    counts = prefill_counts(gpu_split, narrow, long_input(narrow, 20 * 64), *options)
    assert counts.fetched > 0 < counts.cpu
    assert counts.fetched + counts.cpu == 20 * 64 * 2 * 3


@pytest.mark.parametrize("share", ["off", 0.5])
def test_a_refused_pin_changes_no_bit(gpu, narrow, resident_run, share):
    options = (*resident_run.options, "--expert-cache", 30, "--prefill-cpu-share", share)
    got = gpu.logits(narrow, resident_run.tokens, *options, env={"CUDA_EMU_PIN_LIMIT": "0"})
    assert same_bits(got, resident_run.logits)


@pytest.mark.parametrize("name", ["qwen4exp", "qwen3moe", "mixtral"])
@pytest.mark.parametrize("share", [0.5, 1])
def test_the_cpu_share_changes_no_bit_for_any_type(gpu, models, name, share):
    model = models(name)
    tokens = model.tokens[:40]
    assert same_bits(gpu.logits(model, tokens, *SLOTS, "--prefill-cpu-share", share), gpu.logits(model, tokens))


@pytest.mark.parametrize("store", [(), ("--mmap-experts",)], ids=["copied", "mapped"])
def test_the_cpu_shares_below_the_limit_and_not_at_it(gpu, narrow, store):
    options = (*SLOTS, "--prefill", 4096, *store)
    env = {"STRATA_PREFILL_CPU_SHARE": "0.5"}
    below = prefill_counts(gpu, narrow, long_input(narrow, 3000), *options, env=env)
    assert 0 < below.cpu < below.fetched  # half the experts, but those with the fewest rows
    assert below.streamed == 0
    at_limit = prefill_counts(gpu, narrow, long_input(narrow, 3072), *options, env=env)
    assert (at_limit.cpu, at_limit.streamed) == (0, 1)


@pytest.mark.parametrize(
    ("length", "share", "limit", "streamed", "shared"),
    [
        (1023, "off", 3072, 0, False),
        (1024, "off", 3072, 1, False),
        (1023, "1", 100, 0, True),
        (1024, "1", 100, 1, False),
        (1100, "0", 3072, 0, False),
    ],
)
def test_the_limit(gpu, narrow, length, share, limit, streamed, shared):
    env = {"STRATA_PREFILL_CPU_SHARE": share, "STRATA_PREFILL_CPU_SHARE_MAX": str(limit)}
    counts = prefill_counts(gpu, narrow, long_input(narrow, length), *SLOTS, env=env)
    assert (counts.streamed, counts.fetched == 0, counts.cpu > 0) == (streamed, shared, shared)
    assert counts.cached + counts.fetched + counts.cpu == length * 2 * 3


def test_auto_gives_a_narrow_link_little(gpu, narrow):
    counts = prefill_counts(gpu, narrow, long_input(narrow, 40), *SLOTS, "--link-limit", 0.002)
    assert counts.cpu > counts.fetched


@pytest.mark.parametrize("variable", ["STRATA_PREFILL_CPU_SHARE", "STRATA_PREFILL_CPU_SHARE_MAX"])
@pytest.mark.parametrize("value", ["half", "-1", "1.5", "0,5", "0.5x", "nan"])
def test_a_malformed_value_names_its_variable(strata, variable, value):
    assert f"{variable} must be" in strata("plan", "-m", "x.gguf", env={variable: value}, status=2).stderr


def test_exact_logits_do_not_depend_on_the_chunk(gpu, narrow):
    tokens = long_input(narrow, 1100)
    streamed, staged = (gpu.logits(narrow, tokens, "--exact", *SLOTS, "--prefill", rows) for rows in (1024, 96))
    assert (relative_errors(staged, streamed) <= 1e-4).all()


def test_the_cache_holds_what_the_end_of_the_prompt_used(gpu, narrow):
    """The chunk borrows every slot. One more token is a decode step, and repeats the picks of those before it."""
    chunk = long_input(narrow, 300) + [7] * 300
    options = ("--expert-cache", 12, "--prefill", len(chunk))
    before, after = (prefill_counts(gpu, narrow, tokens, *options) for tokens in (chunk, [*chunk, 7]))
    assert after.cached - before.cached == 2 * 3


def test_the_automatic_chunk_is_the_largest_that_the_cache_can_fund(emulated_gpu, models):
    """A real driver alone takes many times this cap."""
    plan = functools.partial(emulated_gpu, "plan", models("qwen3moe"), "--vram", "11M", "--ctx", 1024)
    chunk = int(re.search(r"Chunk +(\d+) tokens, the most that", plan().stdout)[1])
    assert "as --prefill says" in plan("--prefill", chunk).stdout
    assert f"so it reads {chunk} tokens a step" in plan("--prefill", chunk + 256).stderr


def test_bench_compares_cpu_shares(gpu, narrow):
    table = gpu("bench", narrow, *SLOTS, "--prompts", "20,30", "-n", 2, "--rounds", 2, "--compare", "off,1").stdout
    rows = [line.split() for line in table.splitlines()[-4:]]
    assert [(row[0], row[1], row[5]) for row in rows] == [
        (length, share, on_cpu) for length in ("20", "30") for share, on_cpu in (("off", "0.0%"), ("1.00", "100.0%"))
    ]


def test_bench_replays_a_conversation(cpu, narrow):
    table = cpu("bench", narrow, "--replay", 50, "--turns", "20,30", "-n", 4, "--rounds", 1).stdout
    assert [line.split()[0] for line in table.splitlines()[-4:]] == ["50", "20", "30", "whole"]
    refusal = cpu("bench", narrow, "--replay", 50, "--turns", "20,30", "-n", 4, "--ctx", 111, status=2).stderr
    assert "needs 112 tokens" in refusal
