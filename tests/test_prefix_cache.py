"""The prefix cache: a random walk against fresh prefills, and what users see of it."""

import fcntl
import json
import os
import shutil
import stat
from dataclasses import replace

import pytest
from remote_lab import turn
from runner import id_text
from serving import serve

CHECKPOINT_SPACING = 8
AMPLE, TINY = 1000, 2  # room in RAM, counted in short conversations


@pytest.fixture
def walk(models):
    def run(device, name, seed, requests, room, *options):
        options = ("--threads=1", "--ctx=512", *options)
        result = device.program("conversation_walk", models(name), seed, requests, room, options=options)
        counts = json.loads(result.stdout)
        assert result.stderr == ""
        assert counts["worst"] <= (1e-4 if "--exact" in options else 0)
        assert counts["compared"] >= requests / 3
        return counts

    return run


CPU_WALKS = [("qwen4exp", 1, 3, 48), ("qwen4exp-odd", 2, 1, 200), ("qwen35moe", 3, 2, 19), ("qwen3", 4, 2, 48)]
MORE_WALKS = [
    pytest.param(name, 100 * repeat + seed, batch, prefill, marks=pytest.mark.full)
    for name, seed, batch, prefill in CPU_WALKS
    for repeat in range(1, 6)
]


@pytest.mark.parametrize(("name", "seed", "batch", "prefill"), CPU_WALKS + MORE_WALKS)
def test_nothing_is_prefilled_twice_given_room(walk, cpu, tmp_path, name, seed, batch, prefill):
    counts = walk(cpu, name, seed, 60, AMPLE, "--batch", batch, "--prefill", prefill, "--cache-dir", tmp_path)
    assert counts["forgotten"] == 0
    assert counts["reused"] > counts["tokens"] / 2
    assert min(counts["restored"], counts["recalled"], counts["cancelled"]) > 0


@pytest.mark.parametrize(("name", "seed", "batch", "prefill"), CPU_WALKS + MORE_WALKS)
def test_evictions_cost_only_time(walk, cpu, name, seed, batch, prefill):
    counts = walk(cpu, name, seed, 60, TINY, "--batch", batch, "--prefill", prefill)
    assert min(counts["restored"], counts["forgotten"]) > 0


@pytest.mark.parametrize(("room", "prefill"), [(AMPLE, 24), (TINY, 48)])
@pytest.mark.threaded
def test_a_walk_through_a_pipeline(walk, cpu, tmp_path, room, prefill):
    options = ("--batch=2", "--prefill", prefill, "--cache-dir", tmp_path)
    counts = walk(cpu.split(1, 2, 3), "qwen4exp-odd", 6, 60, room, *options)
    assert min(counts["restored"], counts["recalled"], counts["cancelled"]) > 0
    assert room == TINY or counts["forgotten"] == 0


@pytest.mark.parametrize(
    ("device", "name", "options"),
    [
        ("gpu_split", "qwen4exp", ("--exact",)),
        ("gpu", "qwen35moe", ()),
        ("gpu", "qwen3", ()),
        pytest.param("gpu_split", "qwen4exp", (), marks=pytest.mark.full),
    ],
    indirect=["device"],
)
def test_a_walk_on_the_gpu(walk, device, tmp_path, name, options):
    counts = walk(device, name, 5, 14, TINY, "--batch=2", "--prefill=70", "--cache-dir", tmp_path, *options)
    assert min(counts["restored"], counts["recalled"]) > 0


def ask(server, prompt, **fields):
    reply = server.ask({"prompt": prompt, "max_tokens": 6, "temperature": 0, "ignore_eos": True} | fields)
    assert reply["timings"]["cache_n"] + reply["timings"]["prompt_n"] == len(prompt)
    return reply["choices"][0]["text"], reply["timings"]["cache_n"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("device", "name"),
    [
        *(("cpu", name) for name in ("qwen4exp", "qwen35moe", "qwen3")),
        ("cpu_split", "qwen4exp-odd"),
        *(pytest.param(device, "qwen4exp-odd", marks=pytest.mark.full) for device in ("gpu", "gpu_split")),
    ],
    indirect=["device"],
)
def test_side_requests_do_not_displace_a_conversation(strata, device, models, tmp_path, name, restart):
    model = models(name)
    options = ("--exact", "--ctx=1024", *(("--cache-dir", tmp_path) if restart else ()))
    system, opening = turn(model, 1, 150), turn(model, 0, 3)
    first = system + turn(model, 2, 200) + opening
    answered = first + device.greedy(model, first, 6, "--exact", "--ignore-eos")
    second = answered + turn(model, 3, 40) + opening

    def begin(server):
        assert ask(server, first)[1] == 0
        assert ask(server, turn(model, 4, 60) + opening)[1] < CHECKPOINT_SPACING
        assert ask(server, system + turn(model, 5, 30) + opening)[1] >= len(system)

    if restart:
        with serve(strata, model, *options, device=device) as server:
            begin(server)
    with serve(strata, model, *options, device=device) as server:
        if not restart:
            begin(server)
        text, cached = ask(server, second)
        assert cached >= len(answered) - 1  # A reply's last token is sampled, but never enters the KV cache.
        again, cached = ask(server, second)
        assert (again, cached >= len(second) - CHECKPOINT_SPACING) == (text, True)
        assert ask(server, second, cache_prompt=False) == (text, 0)


@pytest.mark.parametrize("ceilings", ["256,0,512", "0,256,0"])
@pytest.mark.threaded
def test_checkpoints_fall_anywhere_in_a_capped_stage(strata, cpu, models, ceilings):
    """Each place that the prompt is edited at gets a checkpoint, so these lie at and around the end of a piece."""
    model, split = models("qwen4exp-odd"), cpu.split(1, 3)
    prompt = turn(model, 1, 800)
    with serve(strata, model, "--exact", "--prefill=640", "--prefill-max", ceilings, device=split) as server:
        ask(server, prompt)
        for place in (250, 256, 260, 300):
            prompt = turn(model, place, 800)
            for letter in b"AB":
                ask(server, [*prompt[:place], letter, *prompt[place + 1 :]])
            text, cached = ask(server, prompt)
            assert (text, cached) == (ask(server, prompt, cache_prompt=False)[0], place)


def test_another_split_reads_the_same_folder(strata, cpu, models, tmp_path):
    model = models("qwen4exp-odd")
    prompt = turn(model, 1, 300) + turn(model, 0, 3)
    replies = []
    for device in (cpu.split(2), cpu, cpu.split(1, 3)):
        with serve(strata, model, "--exact", "--cache-dir", tmp_path, device=device) as server:
            replies.append(ask(server, prompt))
    assert replies[1] == replies[2] == (replies[0][0], len(prompt) - 2)


@pytest.mark.parametrize(
    ("options", "edited", "reason"),
    [
        ((), 5, "the prompt differs from the nearest conversation, of 408, after 5"),
        (("--cache-ram=1K",), 390, "390 are known, but no later checkpoint was kept"),
    ],
)
def test_the_log_says_why_a_conversation_is_prefilled_again(strata, models, capfd, options, edited, reason):
    model = models("qwen4exp-odd")
    prompt = turn(model, 1, 400) + turn(model, 0, 3)
    with serve(strata, model, *options) as server:
        ask(server, prompt)
        prompt[edited] = 0
        assert ask(server, prompt)[1] == 0
    assert f"cache: reusing 0 of 403 tokens; {reason}" in capfd.readouterr().err


def test_a_verbose_log_explains_even_a_short_miss(strata, models, capfd):
    model = models("qwen4exp-odd")
    with serve(strata, model, "--verbose") as server:
        ask(server, [5] * 20)
        ask(server, [5] * 4 + [6] * 16)
    assert "cache: reusing 0 of 20 tokens; the prompt differs" in capfd.readouterr().err


def test_the_log_explains_a_miss_that_spares_most_of_the_conversation(strata, models, capfd):
    model = models("qwen4exp-odd")
    system, opening = turn(model, 1, 300), turn(model, 0, 3)
    with serve(strata, model) as server:
        ask(server, system + turn(model, 2, 280) + opening)
        cached = ask(server, system + turn(model, 3, 280) + opening)[1]
    assert cached > len(system)
    assert f"cache: reusing {cached} of 583 tokens; the prompt differs" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["qwen35moe", "qwen3"])
def test_a_key_reuses_only_its_own_state(strata, models, tmp_path, name):
    model = models(name)
    secret = turn(model, 1, 300) + turn(model, 0, 3)
    (tmp_path / "keys").write_text("first\nsecond\nthird\n")
    options = ("--api-key-file", tmp_path / "keys", "--cache-dir", tmp_path / "cache", "--batch=2")

    def cached(server, key, **fields):
        body = {"prompt": secret, "max_tokens": 2} | fields
        return (
            server.ask(body, headers={"Authorization": f"Bearer {key}"})["usage"]["prompt_tokens_details"][
                "cached_tokens"
            ]
            > 0
        )

    with serve(strata, model, *options) as server:
        assert [cached(server, key) for key in ("first", "second", "first", "second")] == [False, False, True, True]
        assert [cached(server, "first", cache_salt=salt) for salt in "aba"] == [False, False, True]
    with serve(strata, model, *options) as server:
        assert [cached(server, key) for key in ("first", "third")] == [True, False]


def test_short_requests_do_not_push_a_conversation_off_the_disk(strata, models, tmp_path):
    model = models("qwen4exp-odd")
    long = turn(model, 1, 3500) + turn(model, 0, 3)
    with serve(strata, model, "--cache-dir", tmp_path) as server:
        ask(server, long)
        for seed in range(2, 272):
            ask(server, turn(model, seed, 20))
    with serve(strata, model, "--cache-dir", tmp_path) as server:
        assert ask(server, long)[1] == len(long) - 2


def test_a_process_that_holds_the_folder_holds_up_nobody(strata, models, tmp_path):
    """The first release locks it while it writes, and may be stopped then."""
    model = models("qwen35moe")
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with serve(strata, model, "--cache-dir", tmp_path, "--cache-ram=2M") as server:
        for seed in range(12):
            ask(server, turn(model, seed, 40))
    os.close(descriptor)
    assert len(list(tmp_path.glob("*.strata-checkpoint"))) >= 12


class TestFolder:
    """One `strata run` after another."""

    @pytest.fixture(autouse=True)
    def first_run(self, cpu, models, tmp_path):
        self.cpu, self.model, self.folder = cpu, models("qwen35moe"), tmp_path / "new" / "cache"
        self.prompt = turn(self.model, 1, 150) + turn(self.model, 2, 150) + turn(self.model, 0, 3)
        self.reply = self.run().stdout

    def run(self, *options, model=None, status=0):
        options = ("--tokens=-", "-n", 4, "--temp=0", "--exact", "--cache-dir", self.folder, *options)
        return self.cpu("run", model or self.model, "--print-ids", *options, stdin=id_text(self.prompt), status=status)

    def cached(self, strata, model=None):
        with serve(strata, model or self.model, "--exact", "--cache-dir", self.folder) as server:
            return ask(server, self.prompt)[1]

    def test_it_is_private_and_follows_a_moved_model(self, strata, tmp_path):
        assert stat.S_IMODE(self.folder.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in self.folder.iterdir()} == {0o600}
        moved = shutil.copytree(self.model.path.parent, tmp_path / "moved") / self.model.path.name
        assert self.cached(strata, replace(self.model, path=moved)) >= len(self.prompt) - CHECKPOINT_SPACING

    def test_other_weights_do_not_use_it(self, tmp_path):
        changed = shutil.copytree(self.model.path.parent, tmp_path / "changed") / self.model.path.name
        last_shard = max(changed.parent.glob("*.gguf"))
        data = bytearray(last_shard.read_bytes())
        data[-64] ^= 1
        last_shard.write_bytes(data)
        assert "made with another model" in self.run(model=replace(self.model, path=changed)).stderr

    @pytest.mark.parametrize("kind", ["checkpoint", "page"])
    def test_damage_is_reported_and_repaired(self, strata, kind):
        for path in self.folder.glob(f"*.strata-{kind}"):
            data = bytearray(path.read_bytes())
            data[-100] ^= 1
            path.write_bytes(data)
        result = self.run()
        assert (result.stdout, "is damaged" in result.stderr) == (self.reply, True)
        assert self.cached(strata) >= len(self.prompt) - CHECKPOINT_SPACING

    def test_a_limit_that_holds_nothing_is_a_warning(self):
        (self.folder / "notes.txt").write_text("mine")
        result = self.run("--cache-disk=1K")
        assert (result.stdout, result.stderr.count("was not saved to disk")) == (self.reply, 1)
        assert [path.name for path in self.folder.iterdir()] == ["notes.txt"]

    def test_a_file_is_no_folder(self):
        assert "as --cache-dir" in self.run("--cache-dir", self.model.path, status=1).stderr
