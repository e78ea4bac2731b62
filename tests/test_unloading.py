"""A server gives the PC back, and wakes for the next request."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from remote_lab import ask, health, request, turn
from serving import read_events, wait_until

MODEL = "qwen4exp-odd"  # recurrent and attention layers, experts, an n-gram table and a draft layer
SMALL = ("--ctx=512", "--threads=1")
CARD_BYTES = 64 << 20

pytestmark = pytest.mark.threaded


def get(server, path):
    return server.ask(None, method="GET", path=path)


def is_sleeping(server):
    return get(server, "/props")["is_sleeping"]


def unload(server):
    assert server.ask(None, path="/unload") == {"status": "unloaded"}


def load(server):
    assert server.ask(None, path="/load")["status"] == "loaded"


def thread_count(server):
    return len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))


def two_turns(model):
    first = turn(model, 1, 140) + turn(model, 0, 3)
    return first, first + turn(model, 2, 20) + turn(model, 0, 3)


@pytest.mark.parametrize("device", ["cpu", "gpu", "gpu_split"], indirect=True)
def test_a_conversation_goes_on_from_the_cache_after_unloading(lab, device, models):
    model = models(MODEL)
    first, second = two_turns(model)
    process = lab.start(device, model, *SMALL)
    server = process.server()
    ask(server, first, 2)
    assert not is_sleeping(server) and server.metric("model_loaded") == 1

    unload(server)
    status = get(server, "/monitor")
    assert is_sleeping(server) and health(server) is None and server.metric("model_loaded") == 0
    assert (status["state"], status["stages"], status["context"]) == ("asleep", [], 512) and status["cache_bytes"] > 0
    assert server.ask({"content": "a"}, path="/tokenize")["tokens"] and get(server, "/slots")
    assert get(server, "/v1/models")["data"][0]["status"] == {"value": "sleeping"}
    assert is_sleeping(server)

    text, cached = ask(server, second, 4)
    assert cached >= 128 and not is_sleeping(server)
    assert (text, 0) == ask(server, second, 4, cache_prompt=False)
    process.stop_cleanly()
    assert "is closed with" not in process.log  # the emulated driver's word for VRAM that was not freed


def test_sleep_ends_the_engines_threads(lab, gpu, models):
    """The emulated driver has one for each queue."""
    server = lab.start(gpu, models("qwen3moe"), "--threads=3").server()
    awake = thread_count(server)
    unload(server)
    wait_until(lambda: thread_count(server) <= 5)  # the server's, the listener's, and those that watch
    load(server)
    wait_until(lambda: thread_count(server) == awake > 7)


def test_a_sequence_without_a_checkpoint_is_saved_first(lab, cpu, models):
    model = models("qwen3moe")
    long = turn(model, 1, 250)
    probe = lab.start(cpu, model, *SMALL).server()
    ask(probe, long, 2)
    unload(probe)
    too_little = get(probe, "/monitor")["cache_bytes"] * 3 // 4

    server = lab.start(cpu, model, *SMALL, "--cache-ram", f"{too_little}B").server()
    ask(server, long, 2)
    unload(server)
    assert get(server, "/monitor")["cache_bytes"] > too_little
    assert ask(server, long, 2)[1] == len(long) - 1
    ask(server, turn(model, 2, 20), 2)
    wait_until(lambda: get(server, "/monitor")["cache_bytes"] <= too_little)


@pytest.mark.parametrize("cache_ram", ["auto", "1K"], ids=["kept_before", "kept_for_the_sleep"])
def test_a_key_keeps_its_cache_to_itself_across_a_sleep(lab, cpu, models, tmp_path, cache_ram):
    model = models("qwen3moe")
    (tmp_path / "keys").write_text("first\nsecond\n")
    server = lab.start(cpu, model, *SMALL, "--api-key-file", tmp_path / "keys", "--cache-ram", cache_ram).server()

    def is_cached(key):
        headers = {"Authorization": f"Bearer {key}"}
        cached = server.ask(request(turn(model, 1, 140), 2), headers=headers)["timings"]["cache_n"]
        server.ask(None, path="/unload", headers=headers)
        return cached > 0

    assert [is_cached(key) for key in ("first", "first", "second", "second")] == [False, True, False, True]


def test_an_idle_server_unloads_but_not_during_a_reply(lab, cpu, parrot):
    process = lab.start(cpu, parrot, "--idle-unload=0.01s")
    server = process.server()
    for loads in (1, 2):
        wait_until(lambda: is_sleeping(server))
        assert server.ask(request("a", 200))["usage"]["completion_tokens"] == 200
        assert len(re.findall(r": loaded \S+ in", process.log)) == loads


def test_unloading_waits_for_the_reply_that_runs(lab, cpu, models):
    model = models(MODEL)
    server = lab.start(cpu, model, *SMALL).server()
    prompt = turn(model, 1, 10)
    right = ask(server, prompt, 300)[0]
    with server.send(request(prompt, 300, stream=True)) as connection:
        response = connection.getresponse()
        unload(server)
        assert server.metric("requests_finished_total") == 2
        assert "".join(event["choices"][0]["text"] for event in read_events(response)) == right


def test_waking_plans_for_what_a_game_leaves(lab, emulated_gpu, models, tmp_path):
    model, game = models("llama"), tmp_path / "game"
    env = emulated_gpu.env | {"CUDA_EMU_VRAM": str(CARD_BYTES), "CUDA_EMU_GAME": str(game)}
    process = lab.start(replace(emulated_gpu, name="auto", env=env), model, "--threads=1")
    server = process.server()
    whole = get(server, "/monitor")["context"]
    prompt = turn(model, 1, 20)
    right = ask(server, prompt, 3)[0]

    def leave(free):
        unload(server)
        game.write_text(str(CARD_BYTES - free))

    def wake():
        load(server)
        status = get(server, "/monitor")
        return status["context"], status["stages"][0]["name"].startswith("CUDA")

    free = CARD_BYTES // 4
    while wake() == (whole, True):
        leave(free := free * 9 // 10)
    context, on_gpu = wake()
    assert on_gpu and context < whole
    assert ask(server, prompt, 3) == (right, len(prompt) - 1)

    too_long = request([5] * (context + 1), 1)
    leave(free)
    assert server.ask(too_long, 400)["error"]["code"] == "context_length_exceeded"
    leave(free)
    assert server.events(too_long, "/v1/completions")[-1]["error"]["code"] == "context_length_exceeded"

    leave(0)
    assert wake() == (whole, False) and ask(server, prompt, 3)[1] == 0
    assert "the checkpoints in RAM are dropped" in process.log
    leave(CARD_BYTES)
    assert ask(server, prompt, 3) == (right, 0) and wake() == (whole, True)


def test_a_failed_wake_is_tried_again_by_the_next_request(lab, emulated_gpu, models, tmp_path):
    model, game = models("qwen3moe"), tmp_path / "game"
    env = emulated_gpu.env | {"CUDA_EMU_VRAM": str(CARD_BYTES), "CUDA_EMU_GAME": str(game)}
    server = lab.start(replace(emulated_gpu, env=env), model, *SMALL).server()
    prompt = turn(model, 1, 20)
    right = ask(server, prompt, 3)[0]
    unload(server)
    game.write_text(str(CARD_BYTES))
    for body, path in ((request(prompt, 3), "/v1/completions"), (None, "/load")):
        assert "close other programs" in server.ask(body, 500, path=path)["error"]["message"]
    game.unlink()
    assert ask(server, prompt, 3) == (right, len(prompt) - 1)


def test_a_file_that_changed_during_sleep_is_not_loaded(lab, cpu, models, tmp_path):
    model = replace(models("llama"), path=Path(shutil.copy(models("llama").path, tmp_path)))
    server = lab.start(cpu, model).server()
    unload(server)
    with model.path.open("ab") as file:
        file.write(b"more")
    assert "changed" in server.ask(request([5], 1), 503)["error"]["message"]
    assert "changed" in server.ask(None, 500, path="/load")["error"]["message"]
    unload(server)


def test_checkpoints_reach_the_disk_across_sleeps(lab, cpu, models, tmp_path):
    model = models(MODEL)
    first, second = two_turns(model)
    process = lab.start(cpu, model, *SMALL, "--cache-dir", tmp_path / "cache")
    unload(process.server())
    ask(process.server(), first, 2)
    unload(process.server())
    process.stop_cleanly()
    assert ask(lab.start(cpu, model, *SMALL, "--cache-dir", tmp_path / "cache").server(), second, 2)[1] >= 128


def test_a_remote_stage_keeps_its_part_and_has_the_timeout_to_come_back(lab, cpu, models):
    model, address = models(MODEL), lab.free_address()
    first, second = two_turns(model)
    stage = lab.stage(cpu, model, address, "1,3")
    process = lab.start(lab.coordinator(cpu, (address, "1,3")), model, *SMALL, "--prefill=48", "--stage-timeout=6")
    server = process.server()
    ask(server, first, 2)
    unload(server)
    text, cached = ask(server, second, 4)
    assert cached >= 128 and (text, 0) == ask(server, second, 4, cache_prompt=False)

    unload(server)
    stage.stop_cleanly()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.events, request(second, 4), "/v1/completions")
        wait_until(lambda: get(server, "/monitor")["state"] == "loading")
        assert server.metric("requests_waiting") == 1
        *keep_alives, last = waiting.result()
    assert keep_alives and last["error"]["code"] == "stage_away"

    lab.stage(cpu, model, address, "1,3").await_line("dialling")
    assert ask(server, second, 4) == (text, 0)
    process.stop_cleanly()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--idle-unload=soon",), "a time such as 90s"),
        (("--idle-unload=-1m",), "a time such as 90s"),
        (("--idle-unload=1m", "--remote-stage=127.0.0.1:0", "--remote-layers=1,2"), "a port other than 0"),
        (("--idle-unload=1h", "--stage-layers=1,2"), "to the coordinator"),
    ],
)
def test_what_could_not_unload_is_refused_at_the_start(cpu, models, options, reason):
    assert reason in cpu("serve", models(MODEL), "--port=0", *options, status=2).stderr
